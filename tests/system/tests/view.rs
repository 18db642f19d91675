//! `status` through a pipe, and `top` in a real terminal, which tmux provides.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use aliquot_system_tests::api::{LeaseState, Status};
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, binary, eventually, skip};
use rustix::process::{Pid, Signal, kill_process};

/// A tmux server of its own, with `top` in its one window and then a report of how that ended.
struct Terminal(Rig);

impl Terminal {
    fn top(rig: &Rig) -> Option<Self> {
        if Command::new("tmux").arg("-V").output().is_err() {
            skip("tmux is not installed");
            return None;
        }
        let terminal = Self(rig.clone());
        let script = r#"before=$(stty -g); "$0" top -n 100ms; echo "exit $?"
            [ "$before" = "$(stty -g)" ] && echo "terminal restored"; read line"#;
        let mut start = terminal.tmux("new-session -d -x 80 -y 24 sh -c");
        Outcome::of(start.arg(script).arg(binary())).ok();
        terminal.shows("q quit");
        Some(terminal)
    }

    fn tmux(&self, arguments: &str) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("tmux"));
        command
            .args(arguments.split(' '))
            .env("ALIQUOT_HOME", self.0.home().path());
        command.env("ALIQUOT_BOARD", "builtin");
        command
    }

    fn run(&self, arguments: &str) -> String {
        Outcome::of(&mut self.tmux(arguments)).ok().stdout
    }

    #[track_caller]
    fn until(&self, what: &str, wanted: impl Fn(&str) -> bool) {
        eventually(what, || wanted(&self.run("capture-pane -p")).then_some(()));
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        self.until(&format!("the screen shows {text:?}"), |screen| {
            screen.contains(text)
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.tmux("capture-pane -p").status();
        }
        let _ = self.tmux("kill-server").output();
    }
}

#[test]
fn status_shows_who_runs_what_and_why_another_waits() {
    let rig = Rig::with_config(ONE_GPU);
    let held = rig.acquire("--gpu 2/3 --label \x1b[2Jnight");
    let waiting = rig.acquire("--gpu 1/2");
    let text = rig.run("status").ok().stdout;
    let pieces = [
        "2/3 of 1 GPU",
        "8G of 24G",
        "└ default",
        &held.user,
        "night",
        "waiting",
        "1/3",
    ];
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in\n{text}");
    }
    assert_eq!(waiting.state, LeaseState::Waiting);
    assert!(
        text.lines()
            .any(|line| line.starts_with("  ↳ ") && line.contains("gpu0")),
        "{text}"
    );
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    assert!(!text.contains('\x1b'), "{text:?}");
}

#[test]
fn colour_is_for_terminals_unless_forced_or_refused() {
    let rig = Rig::with_config(ONE_GPU);
    let coloured = |variables: &[&str]| {
        let mut command = rig.command("status");
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
        command.envs(variables.iter().map(|name| (name, "1")));
        Outcome::of(&mut command).ok().stdout.contains('\x1b')
    };
    assert!(!coloured(&[]));
    assert!(coloured(&["CLICOLOR_FORCE"]));
    assert!(!coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn top_through_a_pipe_gives_json_until_the_reader_leaves() {
    let rig = Rig::with_config(ONE_GPU);
    rig.run("top").fails(2, "needs a terminal");
    rig.run("top -n 1ms").fails(2, "100ms");
    let mut top = rig
        .command("top --json -n 100ms")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    for line in BufReader::new(top.stdout.take().unwrap()).lines().take(2) {
        let status: Status = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(status.devices[0].id, "gpu0");
    }
    assert!(top.wait().unwrap().success());
}

#[test]
fn top_inspects_and_releases_a_lease_and_leaves_the_terminal_as_it_was() {
    let rig = Rig::with_config(ONE_GPU);
    let (first, second) = (rig.acquire("--gpu 1").lease, rig.acquire("--gpu 1/2").lease);
    let Some(terminal) = Terminal::top(&rig) else {
        return;
    };
    terminal.run("send-keys Down Enter");
    terminal.shows(&format!("Lease {second}"));
    terminal.run("send-keys q Up r");
    terminal.shows(&format!("Release lease {first}?"));
    terminal.run("send-keys y");
    terminal.shows("1/2 of 1 GPU");
    assert_eq!(
        [rig.state(first), rig.state(second)],
        [None, Some(LeaseState::Granted)]
    );
    terminal.run("send-keys q");
    terminal.shows("exit 0\nterminal restored");
}

#[test]
fn top_survives_resizes_and_a_daemon_that_dies_or_hangs() {
    let rig = Rig::with_config(ONE_GPU);
    rig.acquire("--gpu 1/3");
    let Some(terminal) = Terminal::top(&rig) else {
        return;
    };
    terminal.run("resize-window -x 12 -y 3");
    terminal.shows("1/3 of 1 GP…");
    terminal.run("resize-window -x 130 -y 40");
    terminal.shows("ENFORCED");

    rig.kill_daemon();
    terminal.shows("no daemon:");
    rig.acquire("--gpu 1/3");
    terminal.until("it is back", |screen| {
        screen.contains("2/3 of 1 GPU") && !screen.contains("no daemon")
    });

    let frozen = Frozen::new(rig.daemon_pid());
    terminal.shows("it does not answer");
    terminal.run("send-keys C-c");
    terminal.shows("exit 0\nterminal restored");
    drop(frozen);
}

/// A stopped process, which goes on when this is dropped.
struct Frozen(Pid);

impl Frozen {
    fn new(pid: u32) -> Self {
        let pid = Pid::from_raw(pid.try_into().unwrap()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
fn top_shows_ten_thousand_pending_jobs_in_a_line() {
    let rig = Rig::with_config(ONE_GPU);
    rig.acquire("--gpu 1");
    rig.run("submit --array 1-10000 -- true").ok();
    let Some(terminal) = Terminal::top(&rig) else {
        return;
    };
    terminal.shows("submitted: 10000 pending");
    terminal.shows("8 waiting");
}
