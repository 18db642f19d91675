//! A dead board with no fallback: who waits for it, for how long, and what people are told.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::api::DeviceState;
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, eventually};

use crate::sensors::THERMOMETER;
use crate::{configured, until_device};

/// A command that says what it does in a file, and is killed if the test fails.
struct Background(Child, std::path::PathBuf);

impl Background {
    fn start(rig: &Rig, name: &str, arguments: &str) -> Self {
        let path = rig.path().join(name);
        let mut command = rig.command(arguments);
        command.stdout(Stdio::null());
        let child = command.stderr(File::create(&path).unwrap()).spawn();
        Self(child.unwrap(), path)
    }

    #[track_caller]
    fn until_it_says(&self, words: &str) {
        eventually(&format!("it says {words:?}"), || {
            let said = fs::read_to_string(&self.1).unwrap();
            said.contains(words).then_some(())
        });
    }

    #[track_caller]
    fn exit_status(&mut self) -> Option<i32> {
        eventually("it exits", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn services_and_timeouts_wait_for_the_board_as_long_as_they_were_told() {
    let mut board = Qemu::start();
    let rig = configured(&board.address(), ONE_GPU);
    board.kill();
    let start = |name, arguments| Background::start(&rig, name, arguments);
    let began = Instant::now();
    let mut patient = [
        start("a", "run --gpu 1/4 --service -- true"),
        start("b", "run --gpu 1/4 --timeout 1h -- true"),
        start("c", "acquire --gpu 1/4 --service"),
    ];
    let mut stopped = start("d", "run --gpu 1/4 --service -- touch never");
    let mut plain = start("e", "run --gpu 1/4 -- touch never");
    let mut limited = start("f", "run --gpu 1/4 --timeout 11s -- touch never");
    rig.run("submit --gpu 1/4 --service -- true").ok();
    rig.run("run --timeout 1s -- touch never")
        .fails(69, "--timeout");

    assert_eq!(plain.exit_status(), Some(69));
    stopped.until_it_says("waiting for the arbiter");
    Outcome::of(Command::new("kill").arg(stopped.0.id().to_string())).ok();
    assert_eq!(stopped.exit_status(), Some(143));
    assert_eq!(limited.exit_status(), Some(69));
    assert!(began.elapsed() >= Duration::from_secs(11));

    (patient.iter()).for_each(|it| it.until_it_says("waiting for the arbiter"));
    rig.kill_daemon();
    board.restart();
    for command in &mut patient {
        assert_eq!(command.exit_status(), Some(0));
    }
    rig.run("wait j1").ok();
    rig.until("only what was acquired is left", |it| it.leases.len() == 1);
    assert!(!rig.path().join("never").exists());
}

#[test]
fn a_wait_in_line_ends_at_its_timeout_though_the_board_is_dead() {
    let mut board = Qemu::start();
    let rig = configured(&board.address(), ONE_GPU);
    let holder = rig.acquire("").lease;
    let mut waiting = [
        Background::start(&rig, "a", "run --timeout 10s -- true"),
        Background::start(&rig, "b", "acquire --timeout 10s"),
    ];
    rig.until("both are in line", |it| it.leases.len() == 3);
    board.kill();
    for command in &mut waiting {
        assert_eq!(command.exit_status(), Some(75));
        command.until_it_says("nothing is granted now");
    }
    board.restart();
    let status = rig.until("the line is empty", |it| it.leases.len() == 1);
    assert_eq!(status.leases[0].lease, holder);
}

#[test]
fn the_advice_for_a_dead_board_leads_to_a_box_that_works() {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}"));
    let rig = rig.on_board("auto");
    until_device(&rig, DeviceState::Ready);
    assert!(rig.run("doctor").stdout.contains("within its limits"));

    board.kill();
    let refusal = rig
        .run("acquire --timeout 1s")
        .fails(69, "board use builtin");
    refusal.says("when-silent = \"ignore\"");
    let doctor = rig.run("doctor").stdout;
    assert!(doctor.contains("no current reading") && !doctor.contains("within its limits"));
    rig.run("status").prints("stale");

    let moved = rig.run("board use builtin").ok();
    moved
        .says("paused on gpu0")
        .says("when-silent = \"ignore\"");
    rig.run("acquire --no-wait").fails(75, "cannot read sensor");
    assert!(
        rig.run("doctor")
            .stdout
            .contains("only a board can read it")
    );
    let shown = rig.run("config show").ok().stdout;
    let applied = rig.apply(&format!("{shown}when-silent = \"ignore\"\n"));
    applied.ok().says("does not guard gpu0");
    rig.run("acquire --no-wait").ok();
}

#[test]
fn moving_to_a_board_that_lacks_a_sensor_says_what_pauses() {
    let board = Qemu::start();
    let rig = Rig::new();
    let applied = rig.apply(&format!("{ONE_GPU}{THERMOMETER}"));
    applied.ok().says("the built-in arbiter cannot read sensor");
    let moved = rig.run(&format!("board use {}", board.address())).ok();
    moved.says("the board cannot read sensor lm75@0x48, so new work is paused on gpu0");
}

#[test]
fn cancel_stops_a_job_and_does_not_wait_for_the_board() {
    let mut board = Qemu::start();
    let rig = configured(&board.address(), ONE_GPU);
    rig.run("submit --gpu 1 -- sleep 1000").ok();
    rig.until("it runs", |status| {
        status.leases.iter().any(|it| it.pid.is_some())
    });
    board.kill();
    rig.until("the board is gone", |status| !status.arbiter.connected);
    rig.run("cancel j1").fails(69, "the jobs are stopped");
    board.restart();
    eventually("it to be cancelled", || {
        (rig.run("jobs --all").stdout.contains("cancelled") && rig.status().leases.is_empty())
            .then_some(())
    });
}

#[test]
fn cancel_returns_if_the_board_dies_while_the_job_is_ending_and_wait_stays() {
    let mut board = Qemu::start();
    let rig = configured(&board.address(), &format!("grace = \"10m\"\n{ONE_GPU}"));
    let script = "trap 'touch told' TERM; touch up; \
                  until [ -e go ] || [ ! -e home ]; do sleep 0.02; done";
    Outcome::of(rig.command("submit -- sh -c").arg(script)).ok();
    let until_file = |name| eventually(name, || rig.path().join(name).exists().then_some(()));
    until_file("up");
    let mut wait = Background::start(&rig, "wait", "wait j1");
    let mut cancel = Background::start(&rig, "cancel", "cancel j1");
    until_file("told");
    rig.status();
    board.kill();

    // By the time that a request is given up, so would the cancel be, but its job is still there.
    rig.run("acquire").fails(69, "board");
    assert_eq!(cancel.0.try_wait().unwrap(), None);
    rig.write("go", "");
    assert_eq!(cancel.exit_status(), Some(69));
    cancel.until_it_says("the jobs are stopped");
    board.restart();
    assert_eq!(wait.exit_status(), Some(1));
    wait.until_it_says("j1 was cancelled");
}
