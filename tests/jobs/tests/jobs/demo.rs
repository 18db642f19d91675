//! `aliquot demo`

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use aliquot_emulators::Qemu;
use aliquot_system_tests::api::LeaseState;
use aliquot_system_tests::{ONE_GPU, Rig};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// A rig whose temporary files go in a folder of their own.
fn rig() -> (Rig, PathBuf) {
    let rig = Rig::new();
    let temporary = rig.path().join("tmp");
    fs::create_dir(&temporary).unwrap();
    (rig.env("TMPDIR", &temporary), temporary)
}

/// How many processes have the folder in their environment, as all that the demo starts do.
fn processes(temporary: &std::path::Path) -> usize {
    let variable = format!("TMPDIR={}\0", temporary.display());
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let environments = entries.flat_map(|entry| fs::read(entry.path().join("environ")));
    environments
        .filter(|bytes| String::from_utf8_lossy(bytes).contains(&variable))
        .count()
}

fn story<'a>(demo: &'a Value, job: &str) -> Vec<&'a str> {
    let steps = demo["steps"].as_array().unwrap().iter();
    let steps = steps.filter(|step| step["job"] == job);
    steps.map(|step| step["event"].as_str().unwrap()).collect()
}

#[test]
fn it_shows_waiting_borrowing_and_giving_back_and_leaves_nothing() {
    let (rig, temporary) = rig();
    let demo: Value = rig.run("demo --json").json();
    let story = |job| story(&demo, job);
    assert_eq!(story("pose"), ["waiting", "started", "finished"]);
    assert_eq!(story("sweep-1"), ["started", "finished"]);
    assert_eq!(
        story("sweep-2"),
        ["started", "preempted", "started", "finished"]
    );

    assert_eq!(processes(&temporary), 0);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    assert!(!rig.home().path().exists());
}

#[test]
fn it_leaves_nothing_when_it_is_interrupted() {
    let (rig, temporary) = rig();
    let mut demo = rig.command("demo").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("pose waits")));
    kill_process(Pid::from_child(&demo), Signal::TERM).unwrap();
    demo.wait().unwrap();
    assert_eq!(processes(&temporary), 0);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn it_runs_on_a_board_and_again_on_the_same_one() {
    let board = Qemu::start();
    let rig = Rig::new().on_board(board.address());
    for _ in 0..2 {
        rig.run("demo").prints("the board at").prints("1 borrowed");
    }
}

#[test]
fn the_second_scene_shows_the_budget_and_shedding_on_a_board_that_the_first_can_use_again() {
    let (board, (rig, temporary)) = (Qemu::start(), rig());
    let rig = rig.on_board(board.address());
    let shown = rig.run("demo power").ok();
    shown
        .prints("index waits: it needs 300W, and 200W of the 500W power budget is free")
        .prints("600W of 600W claimed")
        .prints("retrain was shed, and is back in line: sensor gpu-temperature@amd-demo-0 read 90C")
        .prints("2 of 2 GPUs are free");
    assert_eq!(processes(&temporary), 0);
    rig.run("demo").prints("1 borrowed");
}

#[test]
fn in_the_second_scene_the_camera_never_waits() {
    let demo: Value = Rig::new().run("demo power --json").json();
    assert_eq!(
        story(&demo, "camera"),
        ["started", "finished", "started", "finished"]
    );
    assert_eq!(
        story(&demo, "retrain"),
        ["started", "preempted", "started", "finished"]
    );
    assert_eq!(story(&demo, "index"), ["waiting", "started", "finished"]);
}

#[test]
fn it_leaves_a_board_that_serves_a_real_box_alone() {
    let board = Qemu::start();
    let rig = Rig::new().on_board(board.address());
    rig.apply(ONE_GPU).ok();
    let mut job = rig.job("--gpu 1/2").granted();
    let held = rig.acquire("--gpu 1/4");
    rig.run("stop").ok();

    rig.run("demo").fails(2, "is in use");
    rig.run("config show").prints("gpu0");
    for lease in [job.lease, held.lease] {
        assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    }
    assert!(job.is_running());
}
