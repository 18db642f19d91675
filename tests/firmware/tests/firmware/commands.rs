//! `aliquot run` and `aliquot board`, against the QEMU image.

use aliquot_emulators::{Line, Options, Qemu, firmware};
use aliquot_system_tests::api::LeaseState;
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, eventually};
use serde_json::Value;

use crate::{after_start, configured, connected, rig_on};

fn runs_a_job_and_outlasts_a_power_cut(line: Line) {
    let mut board = Qemu::start_with(Options {
        line,
        ..Options::default()
    });
    let rig = configured(&board.address(), ONE_GPU);
    rig.run("run --gpu 1/3 -- printenv ALIQUOT_GPU CUDA_VISIBLE_DEVICES")
        .ok()
        .prints("1/3\ngpu0\n");

    let job = rig.job("--gpu 2/3").granted();
    let first = connected(&rig);
    assert_eq!((&*first.kind, &*first.reset_cause), ("qemu", "power on"));
    assert_eq!(first.boot_count, 1);
    board.restart();
    assert_eq!(after_start(&rig, 2).boot_count, 2);
    assert_eq!(rig.state(job.lease), Some(LeaseState::Granted));
    rig.run("acquire --gpu 1/2 --no-wait").fails(75, "1/3");
    assert!(job.finish().success());
}

#[test]
fn a_job_runs_through_a_socket() {
    runs_a_job_and_outlasts_a_power_cut(Line::Socket);
}

#[test]
fn a_job_runs_through_a_pty() {
    runs_a_job_and_outlasts_a_power_cut(Line::Pty);
}

#[test]
fn logs_are_decoded_only_with_the_matching_build() {
    let board = Qemu::start();
    let rig = configured(&board.address(), ONE_GPU);
    let granted = format!("info  lease {} granted", rig.acquire("--gpu 1/2").lease);
    eventually("the grant to be logged", || {
        let logs = rig.run("board logs").ok();
        logs.stdout.contains(&granted).then_some(())
    });

    let mut with_another = rig.command("board logs --elf");
    let refused = Outcome::of(with_another.arg(firmware("aliquot-pico.elf")));
    assert_eq!(refused.stdout, "");
    refused.fails(
        2,
        &format!("the board runs build {}", connected(&rig).build),
    );
}

#[test]
fn a_dump_is_read_with_no_board_and_no_daemon() {
    let mut board = Qemu::start();
    let rig = configured(&board.address(), ONE_GPU);
    let lease = rig.acquire("--gpu 1/3").lease;
    rig.run("board dump ledger.bin").ok();
    rig.run("board dump ledger.bin").fails(2, "--force");
    board.kill();

    let elsewhere = Rig::new();
    let dump = std::fs::read(rig.path().join("ledger.bin")).unwrap();
    assert_eq!(dump.len(), 1024 * 1024);
    elsewhere.write("ledger.bin", dump);
    let line = format!("lease {lease} granted: 1/3 in default");
    elsewhere.run("board inspect ledger.bin").ok().prints(&line);
    let found: Value = elsewhere.run("board inspect ledger.bin --json").json();
    assert_eq!(found["leases"][0]["devices"][0], "gpu0");
    let config = elsewhere.run("board inspect ledger.bin --config");
    config.ok().prints("id = \"gpu0\"");
    elsewhere.write("notes.txt", "not a dump");
    elsewhere
        .run("board inspect notes.txt")
        .fails(2, "notes.txt");
    assert!(!elsewhere.home().socket().exists());
}

#[test]
fn a_box_moves_to_a_board_and_back_with_its_jobs_untouched() {
    let board = Qemu::start();
    let rig = Rig::with_config(ONE_GPU);
    let mut running = rig.job("--gpu 2/3").granted();
    let waiting = rig.job("--gpu 1/2").waiting();
    let rig = rig.on_board("auto");

    for (target, kind) in [(&*board.address(), "qemu"), ("builtin", "builtin")] {
        rig.run(&format!("board use {target}")).ok();
        let info = connected(&rig);
        assert_eq!((&*info.kind, info.arbiter.link.reconnects), (kind, 0));
        assert_eq!(rig.state(running.lease), Some(LeaseState::Granted));
        assert_eq!(rig.state(waiting.lease), Some(LeaseState::Waiting));
        assert!(running.is_running() && !waiting.has_started());
    }
    assert!(running.finish().success());
    assert!(waiting.granted().finish().success());
}

#[test]
fn flash_refuses_a_bad_file_and_a_board_with_no_bootloader() {
    let board = Qemu::start();
    let rig = rig_on(&board.address());
    let image = std::fs::read(firmware("aliquot-pico.uf2")).unwrap();
    rig.write("half.uf2", &image[..image.len() / 2]);
    rig.run("board flash half.uf2").fails(2, "incomplete");
    rig.run("board flash missing.uf2").fails(2, "missing.uf2");
    let installed = rig.write("aliquot-pico.uf2", "");
    (rig.clone().env("ALIQUOT_FIRMWARE_DIR", rig.path()))
        .run("board flash missing.uf2")
        .fails(2, &installed.display().to_string());
    rig.write("whole.uf2", image);
    let flash = rig.run("board flash whole.uf2 --drive drive");
    flash.fails(2, "no bootloader");
}

#[test]
fn flash_explains_the_button_when_no_board_runs() {
    let rig = Rig::new();
    let rig = (rig.clone()).on_board(format!("unix:{}/absent", rig.path().display()));
    rig.write(
        "image.uf2",
        std::fs::read(firmware("aliquot-pico.uf2")).unwrap(),
    );
    let flash = rig.run("board flash image.uf2 --drive drive --timeout 1s");
    flash.fails(69, "nothing was written").says("BOOTSEL");
}
