//! `run` is as transparent as `env`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use aliquot_system_tests::{Outcome, Rig, binary};
use rustix::process::Signal;

use crate::script::{Script, assert_all_free, one_gpu, run};

/// Runs a script in which `$0` is the `aliquot` command.
fn in_shell(rig: &Rig, script: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(binary());
    Outcome::of(shell.env("ALIQUOT_HOME", rig.home().path()))
}

#[test]
fn streams_and_the_exit_status_pass_through_with_nothing_added() {
    let rig = one_gpu("", "");
    let job = "cat; echo err >&2; echo three >&3; exit 42";
    let done = in_shell(&rig, &format!("echo in | $0 run -- sh -c '{job}' 3>&1"));
    assert_eq!(done.status, Some(42));
    assert_eq!((&*done.stdout, &*done.stderr), ("in\nthree\n", "err\n"));
    assert_all_free(&rig);
}

#[test]
fn the_job_is_told_its_slice() {
    let rig = one_gpu("", "");
    let script = "echo $CUDA_VISIBLE_DEVICES $ALIQUOT_GPU $ALIQUOT_LEASE";
    let done = run(&rig, "--json --gpu 0.25", script);
    let lease: serde_json::Value = serde_json::from_str(&done.stderr).unwrap();
    done.prints(&format!("gpu0 1/4 {}\n", lease["lease"].as_str().unwrap()));
}

#[test]
fn the_slices_variables_replace_the_callers_and_the_rest_stay() {
    let rig = one_gpu("", "");
    let mut command = rig.command("run env");
    command
        .env("CUDA_VISIBLE_DEVICES", "stale")
        .env("CUDA_VISIBLE", OsStr::from_bytes(b"a=\xff"));
    let printed = command.output().unwrap().stdout;
    let mut lines: Vec<_> = printed
        .split(|&byte| byte == b'\n')
        .filter(|line| line.starts_with(b"CUDA_VISIBLE"))
        .collect();
    lines.sort();
    assert_eq!(
        lines,
        [&b"CUDA_VISIBLE=a=\xff"[..], b"CUDA_VISIBLE_DEVICES=gpu0"]
    );
}

#[test]
fn a_script_with_no_interpreter_line_is_given_to_the_shell() {
    let rig = one_gpu("", "");
    rig.write("bare", "echo $ALIQUOT_GPU $1\n");
    let script = format!(
        "cd {} && chmod +x bare && PATH=.:$PATH $0 run --gpu 1/2 bare ran",
        rig.path().display()
    );
    in_shell(&rig, &script).prints("1/2 ran\n");
}

#[test]
fn arguments_arrive_untouched() {
    let rig = one_gpu("", "");
    let mut command = rig.command("run --gpu 1/2 printf %s| --json --gpu");
    command.arg("a b").arg(OsStr::from_bytes(b"\xff"));
    assert_eq!(command.output().unwrap().stdout, b"--json|--gpu|a b|\xff|");
}

#[test]
fn the_job_inherits_the_callers_signal_state_and_open_files_and_no_more() {
    let rig = one_gpu("", "");
    for show in [
        "grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "ls /proc/self/fd",
    ] {
        let under = |wrapper| {
            in_shell(&rig, &format!("trap '' HUP; {wrapper} {show}"))
                .ok()
                .stdout
        };
        assert_eq!(under("$0 run --"), under("env"));
    }
}

#[test]
fn a_job_that_dies_of_a_signal_gives_128_plus_its_number() {
    let rig = one_gpu("", "");
    assert_eq!(run(&rig, "", "kill -KILL $$").status, Some(137));
    assert_all_free(&rig);
}

#[test]
fn signals_reach_the_job_which_may_survive_them() {
    let rig = one_gpu("", "");
    let script = "for s in HUP USR1 USR2; do trap \"echo got $s\" $s; done; trap 'exit 7' TERM
                  exec 3<&0; cat <&3 & echo ready; while kill -0 $!; do wait; done";
    let mut job = Script::start(&rig, "", script);
    job.says("ready");
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        job.signal(signal);
        job.says(&format!("got {name}"));
    }
    job.signal(Signal::TERM);
    assert_eq!(job.exit(), Some(7));
}

/// Partial rollback: a step after the grant fails, and the slice comes back each time.
#[test]
fn a_command_that_cannot_start_gives_126_or_127_and_its_slice_back() {
    let rig = one_gpu("", "");
    rig.write("plain", "true\n");
    std::fs::create_dir(rig.path().join("folder")).unwrap();
    for (arguments, status, text) in [
        (
            "-- no-such-program",
            127,
            "command not found: `no-such-program`",
        ),
        ("-- plain", 127, "write `./plain`"),
        ("-- ./plain", 126, "chmod +x ./plain"),
        ("-- ./folder", 126, "cannot run `./folder`"),
        (
            "--detach --log folder -- true",
            2,
            "cannot write the log folder",
        ),
    ] {
        rig.run(&format!("run {arguments}")).fails(status, text);
        assert_all_free(&rig);
    }
}

#[test]
fn bad_requests_run_nothing() {
    let rig = one_gpu("", "");
    for (flags, status, text) in [
        ("--gpu 1.5", 2, "1.5"),
        ("--gpu -1", 2, "-1"),
        ("--mem 12", 2, "12"),
        ("--timeout soon", 2, "soon"),
        ("--queue defualt", 2, "default"),
        ("--gpu 2", 65, "error:"),
    ] {
        assert_eq!(run(&rig, flags, "echo ran").fails(status, text).stdout, "");
    }
    assert_all_free(&rig);
}
