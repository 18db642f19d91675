//! An edge box that gets too hot, through the real command, with QEMU's `tmp105` and `adm1272`.

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::api::{DeviceState, EndReason, EventKind, LeaseState};
use aliquot_system_tests::{Job, ONE_GPU, Rig, eventually};
use serde_json::Value;

use crate::{configured, until_device};

const EDGE_BOX: &str = r#"
[[queue]]
name = "camera"
critical = true

[[queue]]
name = "background"
preemptible = true

[[sensor]]
kind = "lm75"
address = 0x48
shed = "85C"
brake = "95C"
hold-down = "1s"

[[sensor]]
kind = "pmbus"
address = 0x10
direct = { m = 3160, r = -3 }
shed = "60W"
hold-down = "1s"
"#;

fn edge_box() -> (Qemu, Rig) {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    board.set_power(40);
    let rig = configured(&board.address(), &format!("{ONE_GPU}{EDGE_BOX}"));
    until_device(&rig, DeviceState::Ready);
    (board, rig)
}

fn starts(job: &Job) -> usize {
    job.output().lines().filter(|&it| it == "started").count()
}

#[test]
fn the_retrain_is_shed_and_comes_back_and_the_camera_restarts_unless_the_brake_is_on() {
    let (mut board, rig) = edge_box();
    let camera = rig.job("--queue camera --gpu 1/2").granted();
    let retrain = rig.job("--queue background --gpu 1/2 --requeue").granted();

    board.set_temperature(88_000);
    rig.until_state(retrain.lease, None);
    let why = "it was shed: sensor lm75@0x48 read 88C, above its shed of 85C";
    rig.run("events").ok().prints(why);
    let mut events = rig.events().into_iter();
    let told = events.find(|it| it.kind == EventKind::Preempting).unwrap();
    assert_eq!(told.reason, Some(EndReason::Preempted));
    assert_eq!(told.by.as_deref(), Some("sensor lm75@0x48"));
    rig.run("status").ok().prints("SHED");

    assert!(camera.finish().success());
    let camera = rig.job("--queue camera --gpu 1/4").granted();
    assert!(retrain.output().contains(why), "{}", retrain.output());

    board.set_temperature(99_000);
    until_device(&rig, DeviceState::Braking);
    let second = rig.job("--queue camera --gpu 1/4").waiting();
    let why = rig.run(&format!("why {}", second.lease)).ok();
    why.prints("above its brake of 95C");
    board.set_temperature(83_000);
    let _second = second.granted();
    assert_eq!(starts(&retrain), 1);

    board.set_temperature(60_000);
    eventually("the retrain to start again", || {
        (starts(&retrain) == 2).then_some(())
    });
    assert_eq!(rig.state(camera.lease), Some(LeaseState::Granted));
    assert!(retrain.finish().success());
}

#[test]
fn too_many_watts_shed_a_job_that_did_not_ask_to_come_back_and_others_are_held_back() {
    let (mut board, rig) = edge_box();
    // The first try is then far off, so that there is time to ask why.
    let patient = format!("{ONE_GPU}{EDGE_BOX}").replace("\"1s\"", "\"5s\"");
    rig.apply(&patient).ok();
    let mut job = rig.job("--queue background --gpu 1/2").granted();
    board.set_power(72);
    assert!(!job.exit_status().success());
    board.set_power(40);
    assert!(
        job.output().contains("above its shed of 60W"),
        "{}",
        job.output()
    );

    until_device(&rig, DeviceState::Ready);
    let next = rig.job("--queue background --gpu 1/2").waiting();
    let why = rig.run(&format!("why {}", next.lease)).ok();
    why.prints("sensor pmbus@0x10 has shed work")
        .prints("if it reads below 55W");
    let status: Value = rig.run("status --json").json();
    assert_eq!(status["shedding"][1]["shed"], 60_000);
    assert!(status["shedding"][1]["held_back_ms"].as_u64() > Some(0));
    assert!(next.granted().finish().success());
}

#[test]
fn in_the_manuals_edge_box_a_retrain_that_draws_too_much_gives_way_to_the_camera() {
    let (mut board, rig) = edge_box();
    let example = include_str!("../../../../examples/edge-box.toml");
    let meter = "\"pmbus\"\naddress = 0x10\ndirect = { m = 3160, r = -3 }";
    let example = example.replace("\"ina226\"\naddress = 0x40\nshunt = \"2mOhm\"", meter);
    assert_eq!(rig.apply(&example).ok().stderr, "");
    let retrain = rig.job("--gpu 1/2").granted();
    board.set_power(110);
    eventually("the watts to be measured", || {
        let status: Value = rig.run("status --json").json();
        (status["power"]["unclaimed_mw"] == 40_000).then_some(())
    });
    let camera = rig.job("--queue camera --gpu 1/2 --power 45W");
    rig.until_state(retrain.lease, None);
    board.set_power(10);
    assert!(camera.granted().finish().success());
}
