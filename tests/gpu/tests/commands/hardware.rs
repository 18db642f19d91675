//! What real GPUs, their drivers and the programs on them do that a tidy model would not.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{DeviceState, Enforcement, Lease, LeaseState};
use aliquot_system_tests::{Rig, eventually};

use crate::{lease_in, pid_of};

const SENSOR: &str = "[[sensor]]\nkind = \"gpu-temperature\"\npause = \"85C\"\nhold-down = \"1s\"";

fn until_device(rig: &Rig, state: DeviceState) -> Option<i32> {
    let status = rig.until("its state is so", |it| it.devices[0].state == state);
    status.sensors[0].temperature_mc
}

#[test]
fn a_sleeping_jetson_takes_work_and_is_still_guarded() {
    let machine = Machine::with_cards(&[orin()]);
    let zone = |number: u32, kind: &str, reading: &str| {
        machine.write(
            &format!("sys/class/thermal/thermal_zone{number}/type"),
            kind,
        );
        machine.write(
            &format!("sys/class/thermal/thermal_zone{number}/temp"),
            reading,
        );
    };
    zone(0, "cpu-thermal", "47000");
    zone(1, "gpu-thermal", "-256000");
    zone(2, "cv0-thermal", "-256000");
    let rig = machine.rig();
    rig.apply(SENSOR).ok();
    rig.run("run --gpu 1/2 -- true").ok();
    assert_eq!(until_device(&rig, DeviceState::Ready), Some(47_000));
    zone(0, "cpu-thermal", "90000");
    until_device(&rig, DeviceState::Paused);
    // Later kernels refuse to read the zone of a GPU that is powered down.
    zone(1, "gpu-thermal", "");
    zone(0, "cpu-thermal", "50000");
    until_device(&rig, DeviceState::Ready);
}

#[test]
fn a_suspended_amd_card_takes_work_and_a_silent_one_that_is_awake_does_not() {
    let machine = Machine::bare();
    let write =
        |file: &str, line| machine.write(&format!("sys/class/drm/card0/device/{file}"), line);
    write("vendor", "0x1002");
    write("mem_info_vram_total", "17163091968");
    write("power/runtime_status", "suspended");
    let rig = machine.rig();
    rig.apply(SENSOR).ok();
    rig.run("run --gpu 1/2 -- true").ok();
    write("power/runtime_status", "active");
    until_device(&rig, DeviceState::Paused);
    // An MI300 has only this one.
    write("hwmon/hwmon2/temp2_input", "61000");
    assert_eq!(until_device(&rig, DeviceState::Ready), Some(61_000));
}

#[test]
fn index_names_follow_the_bus_and_count_only_the_cards_that_the_job_can_open() {
    let on_bus = |bus, minor| Card {
        bus,
        minor: Some(minor),
        ..card()
    };
    let cards = [on_bus(0x81, 0), on_bus(0x01, 2), on_bus(0x41, 1)];
    let machine = Machine::with_cards(&cards);
    let rig = machine.rig();
    let names = |rig: &Rig, card: usize, flag: &str| {
        let request = format!("run --device {} {flag} -- printenv", cards[card].uuid);
        rig.run(&format!("{request} CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER"))
            .stdout
    };
    assert_eq!(names(&rig, 0, ""), format!("{}\n", cards[0].uuid));
    assert_eq!(names(&rig, 0, "--device-names index"), "2\nPCI_BUS_ID\n");
    rig.apply("device-names = \"index\"").ok();
    assert_eq!(names(&rig, 1, ""), "0\nPCI_BUS_ID\n");
    assert_eq!(
        names(&rig, 1, "--device-names uuid"),
        format!("{}\n", cards[1].uuid)
    );
    rig.run("run --gpu 3 -- printenv CUDA_VISIBLE_DEVICES")
        .prints("0,1,2\n");

    machine.write("dev/nvidia1", "");
    let set_mode =
        |path, mode| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    set_mode(machine.path().join("dev/nvidia1"), 0o000);
    set_mode(machine.path().into(), 0o755);
    let is_root = std::fs::read(machine.path().join("dev/nvidia1")).is_ok();
    let user = if is_root {
        rig.as_user(4321, 4321)
    } else {
        rig.clone()
    };
    set_mode(rig.home().path().into(), 0o755);
    assert_eq!(names(&user, 0, ""), "1\nPCI_BUS_ID\n");

    rig.apply("device-names = \"index\"\nmps = true").ok();
    assert_eq!(names(&rig, 0, "--gpu 1/2"), format!("{}\n", cards[0].uuid));
}

#[test]
fn compute_instances_that_share_memory_are_not_called_isolated_or_counted_twice() {
    let mut card = mig_card(&[19_968, 19_968, 19_968, 9856]);
    for instance in card.instances.iter_mut().flatten().flatten().take(3) {
        instance.gpu_instance = Some(1);
    }
    let machine = Machine::with_cards(&[card]);
    let rig = machine.rig();
    let sizes = Vec::from_iter(rig.status().devices.iter().map(|it| it.gpu_mem_mib));
    assert_eq!(sizes, [6656, 6656, 6656, 9856]);
    let strict = rig.acquire("--strict");
    assert_eq!(
        (strict.enforcement, strict.gpu_mem_mib),
        (Some(Enforcement::Mig), 9856)
    );
    assert_eq!(rig.acquire("--strict").state, LeaseState::Waiting);

    let job = rig.job("").granted();
    assert_eq!(
        lease_in(&rig.status(), job.lease).enforcement,
        Some(Enforcement::Advisory)
    );
    let (pid, id) = (
        pid_of(&rig, &job),
        lease_in(&rig.status(), job.lease).devices[0].clone(),
    );
    machine.change(|driver| {
        let mut instances = driver.cards[0].instances.iter_mut().flatten().flatten();
        instances.find(|it| it.uuid == id).unwrap().processes = vec![computing(pid, 9000)];
    });
    rig.until("it is over", |status| lease_in(status, job.lease).overuse);
}

#[test]
fn two_mig_instances_are_granted_together_only_where_a_process_would_see_both() {
    let cards = [mig_card(&[9856, 9856]), card(), card()];
    let machine = Machine::with_cards(&cards[..1]);
    machine.change(|driver| driver.version = Some("565.57.01".into()));
    let rig = machine.rig();
    for request in ["run --gpu 2", "run --gpu 1 --count 2", "submit --gpu 2"] {
        rig.run(&format!("{request} -- true"))
            .fails(65, "driver 570");
    }
    machine.change(|driver| driver.version = Some("570.86.15".into()));
    machine.await_scans(2);
    rig.run("run --gpu 2 -- true").ok();

    let mixed = Machine::with_cards(&cards[1..]);
    mixed.change(|driver| {
        driver.version = Some("565.57.01".into());
        driver.cards.insert(0, mig_card(&[9856, 9856]));
    });
    assert_eq!(
        mixed.rig().acquire("--gpu 2").devices,
        [&*cards[1].uuid, &cards[2].uuid]
    );
}

#[test]
fn a_card_that_a_job_did_not_lease_is_that_jobs_overuse() {
    for request in ["--gpu 1/2", "--gpu 1", "--gpu 0"] {
        let cards = [card(), card()];
        let machine = Machine::with_cards(&cards);
        let rig = machine.rig();
        rig.run(&format!("drain {}", cards[0].uuid)).ok();
        let mut job = rig.job(request).granted();
        machine.set_processes(&[computing(pid_of(&rig, &job), 9000)]);
        let status = rig.until("it is blamed", |it| lease_in(it, job.lease).overuse);
        assert_eq!(status.devices[0].strangers, []);
        assert!(
            status.devices[0].foreign_mem_mib > 0,
            "nobody else is given that memory"
        );
        let words = format!("on {}, which it did not lease", cards[0].uuid);
        eventually("it is told", || job.output().contains(&words).then_some(()));
        rig.apply(crate::enforcement::ENDING).ok();
        assert!(!job.exit_status().success());
    }
}

#[test]
fn an_adopted_process_that_was_on_another_card_first_is_its_leases_overuse() {
    let cards = [card(), card()];
    let machine = Machine::with_cards(&cards);
    let rig = machine.rig();
    let mut process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = process.id();
    machine.change(|driver| driver.cards[1].processes = vec![computing(pid, 9000)]);
    rig.until("it is a stranger", |it| !it.devices[1].strangers.is_empty());
    let adopt = |flag: &str| {
        let lease = rig.acquire(&format!("--gpu 1/4 --device {}", cards[0].uuid));
        rig.run(&format!("adopt {} {flag} --pid {pid}", lease.lease))
            .ok();
        lease.lease
    };
    // A worker that is only watched may have come there for another lease.
    let watcher = adopt("--watch-only");
    machine.await_scans(4);
    assert!(!lease_in(&rig.status(), watcher).overuse);

    let lease = adopt("");
    rig.until("it is blamed", |it| lease_in(it, lease).overuse);
    let status = rig
        .run("status")
        .prints(&format!("is taken by the overuse of lease {lease}\n"));
    assert!(!status.stdout.contains("outside Aliquot"), "{status:#?}");
    rig.apply(crate::enforcement::ENDING).ok();
    rig.until_state(lease, None);
    assert!(!process.wait().unwrap().success());
}

#[test]
fn acquire_takes_in_a_process_that_is_on_a_card_already() {
    let cards = [card(), card()];
    let machine = Machine::with_cards(&cards);
    let rig = machine.rig();
    let mut process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = process.id();
    machine.change(|driver| driver.cards[1].processes = vec![computing(pid, 15_000)]);
    rig.until("it is a stranger", |it| !it.devices[1].strangers.is_empty());
    let acquire = |request: &str| rig.run(&format!("acquire --json --pid {pid} {request}"));
    acquire("--gpu 1/2").fails(2, "ask for more");
    acquire(&format!("--device {}", cards[0].uuid)).fails(2, "leave --device out");
    acquire("--gpu 2").fails(2, "ask for 1 of the devices");

    // Were its memory let go of, this one would be started on top of it.
    let waiter = rig.acquire(&format!("--device {}", cards[1].uuid));
    acquire("--gpu 3/4").fails(75, "cannot have a lease there now");
    machine.await_scans(2);
    assert_eq!(rig.state(waiter.lease), Some(LeaseState::Waiting));
    rig.run(&format!("release {}", waiter.lease)).ok();

    let lease: Lease = acquire("--gpu 3/4").json();
    assert_eq!(
        (lease.state, &*lease.devices[0]),
        (LeaseState::Granted, &*cards[1].uuid)
    );
    rig.until("it is the lease's", |it| {
        lease_in(it, lease.lease).gpu_mem_used_mib == Some(15_000)
            && it.devices[1].foreign_mem_mib == 0
    });
    process.wait().unwrap();
    rig.until_state(lease.lease, None);
}
