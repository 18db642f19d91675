use std::process::{Command, Stdio};

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{
    Adopt, DeviceState, EndReason, Enforcement, LeaseState, SensorState,
};
use aliquot_system_tests::eventually;

use crate::{lease_in, pid_of};

pub const ENDING: &str = "[[queue]]\nname = \"default\"\noveruse = \"end\"\n";

#[test]
fn overuse_ends_the_job_where_the_queue_says_so_and_spares_its_neighbour() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    rig.apply(ENDING).ok();
    let (mut greedy, modest) = (
        rig.job("--gpu 1/2").granted(),
        rig.job("--gpu 1/2").granted(),
    );
    let held_by = lease_in(&rig.status(), greedy.lease).enforcement;
    assert_eq!(held_by, Some(Enforcement::Watched));

    machine.set_processes(&[
        computing(pid_of(&rig, &greedy), 12_000),
        computing(pid_of(&rig, &modest), 11_400),
    ]);
    assert!(!greedy.exit_status().success());
    let reasons: Vec<_> = rig
        .events()
        .iter()
        .filter_map(|event| event.reason)
        .collect();
    assert!(reasons.contains(&EndReason::Overuse), "{reasons:?}");
    assert!(modest.finish().success());
}

#[test]
fn a_process_that_a_lease_adopts_is_measured_and_is_no_stranger() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let job = rig.job("--gpu 1/2").granted();
    let mut container = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    machine.set_processes(&[computing(container.id(), 8000)]);
    rig.until("it is a stranger", |status| {
        !status.devices[0].strangers.is_empty()
    });

    let adopt = Adopt {
        lease: job.lease,
        pid: Some(container.id()),
        ..Adopt::default()
    };
    rig.client().call(adopt).unwrap();
    rig.until("it is the job's", |status| {
        lease_in(status, job.lease).gpu_mem_used_mib == Some(8000)
            && status.devices[0].foreign_mem_mib == 0
    });
    container.wait().unwrap();
}

#[test]
fn strict_takes_only_what_is_enforced() {
    let cards = [card(), mig_card(&[9856])];
    let machine = Machine::with_cards(&cards);
    let rig = machine.rig();
    let half = format!("--strict --gpu 1/2 --device {}", cards[0].uuid);
    rig.run(&format!("acquire {half}")).fails(65, "mps = true");

    let both = [
        rig.acquire("--strict --gpu 1"),
        rig.acquire("--strict --gpu 1"),
    ];
    for level in [Enforcement::Whole, Enforcement::Mig] {
        assert!(both.iter().any(|lease| lease.enforcement == Some(level)));
    }
    rig.run(&format!("release {} {}", both[0].lease, both[1].lease))
        .ok();

    rig.apply("mps = true").ok();
    assert_eq!(rig.acquire(&half).enforcement, Some(Enforcement::Mps));
}

#[test]
fn a_job_under_mps_gets_its_limits_survives_a_restart_and_leaves_mps_before_it_is_killed() {
    let card = card();
    let machine = Machine::with_cards(std::slice::from_ref(&card));
    let rig = machine.rig();
    rig.apply("mps = true").ok();
    let limits = rig.run("run --gpu 1/4 -- env");
    let limits = limits.prints("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25\n");
    limits.prints("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=5700M\n");

    let mut job = rig.job("--gpu 1/2").granted();
    let pid = pid_of(&rig, &job);
    rig.write("home/mps-clients", format!("{pid}\n"));
    rig.run("stop").ok();
    rig.until("it is still held by MPS", |status| {
        lease_in(status, job.lease).enforcement == Some(Enforcement::Mps)
    });

    rig.run(&format!("release {}", job.lease)).ok();
    job.exit_status();
    rig.run("stop").ok();
    let expected = [
        format!("start {}", card.uuid),
        format!("terminate_client 900 {pid} alive"),
        "quit".into(),
    ];
    let mut commands = mps_commands(rig.home().path());
    // The daemon and the keeper both ask. The signal waits for the first, so the second may be late.
    commands.retain(|command| !command.ends_with("gone"));
    let first_quit = commands.iter().position(|command| command == "quit");
    commands.truncate(first_quit.map_or(usize::MAX, |index| index + 1));
    commands.dedup();
    assert_eq!(commands, expected);
}

#[test]
fn the_gpus_own_heat_and_power_pause_grants_on_the_built_in_arbiter() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let sensor = |kind, pause| {
        format!("[[sensor]]\nkind = \"{kind}\"\npause = \"{pause}\"\nhold-down = \"1s\"\n")
    };
    rig.apply(&(sensor("gpu-temperature", "80C") + &sensor("gpu-power", "70W")))
        .ok();
    let mut running = rig.job("--gpu 1/2").granted();

    machine.change(|driver| driver.cards[0].celsius = 83);
    let status = rig.until("it is paused", |status| {
        status.devices[0].state == DeviceState::Paused
    });
    assert_eq!(status.sensors[0].temperature_mc, Some(83_000));
    assert_eq!(status.sensors[1].power_mw, Some(30_000));
    let waiting = rig.acquire("--gpu 1/2");
    assert_eq!(waiting.state, LeaseState::Waiting);
    rig.run(&format!("why {}", waiting.lease)).prints("83");

    machine.change(|driver| driver.cards[0].celsius = 60);
    rig.until_state(waiting.lease, Some(LeaseState::Granted));
    assert!(running.is_running());

    machine.change(|driver| {
        _ = driver.cards[0]
            .faults
            .insert(Call::Telemetry, Fault::Unknown)
    });
    eventually("no reading is not a cool one", || {
        let status = rig.status();
        let is_paused = status.devices[0].state == DeviceState::Paused;
        (is_paused && status.sensors[0].state == SensorState::Silent).then_some(())
    });
}
