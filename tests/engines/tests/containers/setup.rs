//! `container setup` and its script, with `echo` for a runtime. These need no engine.

use std::fs;
use std::process::Command;

use aliquot_system_tests::{Outcome, Rig, binary};

const SETUP: &str = "container setup docker --cdi-kind none";

#[test]
fn the_script_passes_calls_on_even_once_aliquot_is_gone() {
    let rig = Rig::new();
    let program = rig.path().join("it's aliquot");
    Outcome::of(Command::new("cp").arg(binary()).arg(&program)).ok();
    let setup = format!("{SETUP} --runtime echo --output bin/runtime");
    rig.with_program(program.clone())
        .run(&setup)
        .prints("default-runtime");
    let call = || {
        let mut script = Command::new(rig.path().join("bin/runtime"));
        Outcome::of(script.args(["--json", "create", "--", "a  b"]))
            .ok()
            .stdout
    };
    assert_eq!(call(), "--json create -- a  b\n");
    fs::remove_file(program).unwrap();
    assert_eq!(call(), "--json create -- a  b\n");
    assert!(!rig.home().path().exists());
}

#[test]
fn it_neither_overwrites_another_file_nor_stands_in_front_of_itself() {
    let rig = Rig::new();
    let setup = |flags: &str| rig.run(&format!("{SETUP} {flags}"));
    rig.write("mine", "kept");
    setup("--runtime echo --output mine").fails(2, "is another file");
    setup("--runtime echo --output runtime").ok();
    setup("--runtime true --output runtime").ok();
    setup("--runtime ./runtime --output runtime").fails(2, "cannot find the real runtime");
    let warned =
        rig.run("container setup podman --runtime echo -o runtime --cdi-kind a.example/gpu");
    warned
        .says("describes a.example/gpu")
        .prints("[engine.runtimes]");
}
