//! The caps, under NVIDIA's own Python packages and beside its real driver library.

use std::path::Path;
use std::process::Command;

use aliquot_engines::{checkout, programs};
use aliquot_gpu_tests::{Machine, card};
use aliquot_system_tests::{Outcome, Rig, binary};

fn capped() -> Rig {
    let machine = Machine::with_cards(&[card(), card()]);
    machine.install_cuda();
    let rig = machine.rig().keeping(machine);
    rig.apply("caps = true").ok();
    rig
}

/// A script of `tests/engines/cuda`, as a job with 1 GiB on each of two cards.
fn job(rig: &Rig, variables: &[String], script: &str) -> Command {
    let mut command = rig.command("run --gpu-mem 1GiB --count 2 -- env");
    command.env("PYTHONPATH", programs::cuda_packages().unwrap());
    command.args(variables).args(["python3", "-B"]);
    command.arg(checkout("tests/engines/cuda").join(script));
    command
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn every_allocating_call_is_capped_with_either_kind_of_default_stream() {
    let rig = capped();
    let scenes = Outcome::of(&mut job(&rig, &[], "calls.py")).ok().stdout;
    assert!(scenes.lines().count() > 10, "{scenes}");
    for per_thread in 0..2 {
        let streams = [format!(
            "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM={per_thread}"
        )];
        for scene in scenes.lines() {
            Outcome::of(job(&rig, &streams, "calls.py").arg(scene)).prints("passed");
        }
    }
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn the_real_driver_hands_out_our_hooks_and_has_no_allocating_call_that_we_have_not_seen() {
    let (rig, driver) = (capped(), programs::cuda_driver().unwrap());
    let libraries = [format!("LD_LIBRARY_PATH={}", driver.display())];
    let mut command = job(&rig, &libraries, "real_driver.py");
    command
        .arg(driver)
        .arg(programs::cuda_packages().unwrap().join("nvidia/cu13"));
    print!("{}", Outcome::of(&mut command).prints("passed").stdout);
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn the_script_for_a_real_card_works_as_far_as_a_stand_in_can_show() {
    let machine = Machine::with_cards(&[card()]);
    machine.install_cuda();
    let script = |checks: &[&str]| {
        let (rig, mut python) = (machine.rig().command(""), Command::new("python3"));
        python.envs(
            rig.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        python.env("PYTHONPATH", programs::cuda_packages().unwrap());
        python.arg("-B").arg(checkout("tests/gpu/real_card.py"));
        Outcome::of(python.arg(binary()).args(checks))
    };
    script(&["tally", "two-jobs", "allocation-time", "doctor"]).prints("passed  doctor");
    assert!(script(&["torch"]).fails(1, "").stdout.starts_with("FAILED"));
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn programs_that_use_no_gpu_behave_as_before() {
    let (rig, jemalloc) = (capped(), programs::jemalloc().unwrap());
    let threads = "import threading, ssl, sqlite3; threading.stack_size(32768); \
                   threading.Thread(target=print, args=['ran']).start()";
    for preloaded in [Path::new(""), &jemalloc] {
        let mut command = rig.command("run --gpu 1/2 -- env");
        command.arg(format!("LD_PRELOAD={}", preloaded.display()));
        let outcome = Outcome::of(command.args(["python3", "-c", threads])).ok();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ran\n", ""));
    }
}
