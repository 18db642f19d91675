use aliquot_gpu_tests::*;
use aliquot_system_tests::Rig;
use serde_json::Value;

/// The findings that are not `ok`, as "result check: message; fix".
fn complaints(rig: &Rig, status: i32) -> Vec<String> {
    let outcome = rig.run("doctor --json");
    assert_eq!(outcome.status, Some(status), "{outcome:#?}");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let findings = report["checks"].as_array().unwrap().iter();
    let line = |finding: &Value| {
        let [result, check, message, fix] =
            ["result", "check", "message", "fix"].map(|key| finding[key].as_str().expect(key));
        format!("{result} {check}: {message}; {fix}")
    };
    findings
        .filter(|it| it["result"] != "ok")
        .map(line)
        .collect()
}

#[track_caller]
fn assert_one(complaints: &[String], start: &str, part: &str) {
    let matches = |line: &String| line.starts_with(start) && line.contains(part);
    assert!(complaints.iter().any(matches), "{complaints:#?}");
}

#[test]
fn a_healthy_box_passes_every_check() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    assert_eq!(complaints(&rig, 0), [""; 0]);
    let text = rig.run("doctor").ok().stdout;
    for check in [
        "daemon",
        "permissions",
        "versions",
        "board",
        "driver",
        "devices",
        "mps",
    ] {
        assert!(text.contains(&format!("ok    {check}")), "{text}");
    }
}

#[test]
fn each_fault_comes_with_its_fix() {
    let machine = Machine::bare();
    assert_one(
        &complaints(&machine.rig(), 1),
        "fail devices",
        "aliquot init",
    );

    let unplugged = machine.rig();
    let socket = format!("unix:{}/no-board", machine.path().display());
    assert_one(
        &complaints(&unplugged.on_board(socket), 1),
        "fail board",
        "aliquot board",
    );

    machine.install_driver(&[Card {
        exclusive: true,
        ..card()
    }]);
    let rig = machine.rig();
    assert_one(&complaints(&rig, 0), "warn mps", "-c DEFAULT");

    rig.write("home/mps-cannot-start", "");
    rig.apply("mps = true").ok();
    assert_one(&complaints(&rig, 1), "fail mps", "Failed to start");

    machine.change(|driver| driver.fault = Some(Fault::DriverNotLoaded));
    assert_one(&complaints(&rig, 1), "fail driver", "nvidia-smi");
}

#[test]
fn the_trial_tells_how_each_kind_of_enforcement_catches_an_overuse() {
    let machine = Machine::with_cards(&[card()]);
    machine.install_cuda();
    let rig = machine.rig();
    for (config, outcome) in [
        ("", "14450 of 11400 MiB was reported"),
        (crate::enforcement::ENDING, "the job was ended"),
        ("mps = true", "MPS refused the memory"),
    ] {
        rig.apply(config).ok();
        rig.until("the card is idle", |status| {
            status.devices[0].gpu_mem_used_mib == Some(0)
        });
        rig.run("doctor --gpu")
            .prints(outcome)
            .prints("both halves came back");
    }
}

#[test]
fn the_trial_leaves_a_busy_gpu_alone() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    rig.acquire("--gpu 1/8");
    let outcome = rig.run("doctor --gpu");
    assert_eq!(outcome.status, Some(1));
    assert!(
        outcome.stdout.contains("no idle NVIDIA GPU"),
        "{outcome:#?}"
    );
}
