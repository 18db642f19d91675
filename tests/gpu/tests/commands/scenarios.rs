//! Faults that users of other GPU schedulers report.

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{DeviceState, Enforcement, EventKind, LeaseState};
use aliquot_system_tests::{Rig, eventually};

use crate::{lease_in, pid_of};

fn events_of(rig: &Rig, kind: EventKind) -> Vec<String> {
    let events = rig.events().into_iter().filter(|event| event.kind == kind);
    events.map(|event| event.message).collect()
}

#[test]
fn limit_only_advisory() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let job = rig.job("--gpu 1/4").granted();
    let held_by = lease_in(&rig.status(), job.lease).enforcement;
    assert_eq!(held_by, Some(Enforcement::Advisory));

    machine.set_processes(&[computing(pid_of(&rig, &job), 24_000)]);
    let status = rig.until("it is over", |status| lease_in(status, job.lease).overuse);
    assert_eq!(lease_in(&status, job.lease).gpu_mem_used_mib, Some(24_000));
    assert_eq!(events_of(&rig, EventKind::Overuse).len(), 1);
    eventually("its user is told", || {
        job.output().contains("GPU memory").then_some(())
    });

    rig.until("it counts", |status| status.devices[0].foreign_mem_mib > 0);
    rig.run("acquire --gpu 1/4 --no-wait").fails(75, "");
    assert!(job.finish().success(), "it was only reported");
}

#[test]
fn stranger_on_the_card() {
    let machine = Machine::with_cards(&[card()]);
    let stranger = computing(std::process::id(), 12_288);
    machine.set_processes(&[stranger]);
    let rig = machine.rig();
    assert_eq!(rig.acquire("--gpu 1/2").state, LeaseState::Granted);
    machine.await_scans(3);
    let second = rig.acquire("--gpu 1/2");
    assert_eq!(second.state, LeaseState::Waiting);

    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    let why = rig.run(&format!("why {}", second.lease));
    why.prints(name.trim()).prints(&stranger.pid.to_string());

    machine.set_processes(&[]);
    rig.until_state(second.lease, Some(LeaseState::Granted));
}

#[test]
fn a_desktop_does_not_block_a_whole_card() {
    let machine = Machine::with_cards(&[card()]);
    machine.set_processes(&[Process {
        role: Role::Graphics,
        ..computing(std::process::id(), 1400)
    }]);
    machine.rig().run("run --gpu 1 --no-wait -- true").ok();
}

#[test]
fn sick_for_ever() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let mut running = rig.job("--gpu 1/2").granted();

    machine.change(|driver| driver.cards[0].faults = [(Call::Memory, Fault::GpuLost)].into());
    rig.until("it is lost", |status| {
        status.devices[0].state == DeviceState::Lost
    });
    let waiting = rig.acquire("--gpu 1/2");
    assert_eq!(waiting.state, LeaseState::Waiting);
    rig.run(&format!("why {}", waiting.lease))
        .prints("does not answer");

    machine.change(|driver| driver.cards[0].flaps = true);
    machine.await_scans(30);
    assert_eq!(rig.state(waiting.lease), Some(LeaseState::Waiting));

    machine.change(|driver| driver.cards[0].faults.clear());
    rig.until_state(waiting.lease, Some(LeaseState::Granted));
    assert!(running.is_running());
    let changes = events_of(&rig, EventKind::Device);
    assert_eq!(changes.len(), 3, "found, lost and back: {changes:?}");
}

#[test]
fn jetson() {
    let machine = Machine::with_cards(&[orin()]);
    let rig = machine.rig();
    let status = rig.status();
    let [device] = &status.devices[..] else {
        panic!("{status:#?}");
    };
    assert_eq!((&*device.id, device.gpu_mem_mib), ("tegra", 14_000));
    assert_eq!(device.gpu_mem_used_mib, None);
    let job = rig.run("run --gpu 1/2 -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(job.ok().stdout, "0\n");

    // `mem` and `gpu-mem` draw on one pool.
    let first = rig.acquire("--gpu 1/4 --gpu-mem 6000MiB --mem 6000MiB");
    assert_eq!(first.state, LeaseState::Granted);
    rig.run("acquire --no-wait --gpu 1/4 --gpu-mem 2001MiB")
        .fails(75, "");
    rig.run("acquire --no-wait --gpu 1/4 --gpu-mem 2000MiB")
        .ok();
}
