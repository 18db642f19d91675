//! A home of the release, with jobs in every state, comes under the new daemon.

use aliquot_system_tests::api::Status;
use aliquot_system_tests::{Rig, binary, eventually};

use crate::{
    Board, Firmware, TWO_TEAMS, assert_never_restored, detach, old, ready_after_starts, until_file,
};

/// All of a status that an upgrade must not change.
fn lasting(status: &Status) -> String {
    let leases = status.leases.iter().map(|it| {
        let what = (&it.queue, it.gpu, &it.devices, &it.label, &it.command);
        format!(
            "{} {:?} {} {:?} {what:?}\n",
            it.lease, it.state, it.user, it.hold
        )
    });
    let devices = status.devices.iter();
    let devices = devices.map(|it| format!("{} {:?} {}\n", it.id, it.state, it.gpu_free));
    leases.chain(devices).collect()
}

fn upgrade(new: &Rig) {
    let old = old(new);
    let second_device = "[[device]]\nid = \"gpu1\"\ngpu-mem = \"24GiB\"\n";
    old.apply(&format!("{TWO_TEAMS}{second_device}")).ok();
    old.run("drain gpu1").ok();
    old.run("entitle vision --capacity 60%").ok();
    let ended = detach(&old, "--gpu 1/4", "exit 7");
    assert_eq!(old.run(&format!("wait {ended}")).status, Some(7));
    let kept = old.acquire("--gpu 1/4 --label kept");
    let running = old.job("--gpu 1/4").granted();
    let detached = detach(&old, "--gpu 1/2", &until_file("go", 5));
    let waiting = old.job("--gpu 1/4").waiting();
    let last = detach(&old, "--gpu 1/2", "exit 9");
    let (status, config) = (old.status(), old.run("config show").ok().stdout);
    let events = old.events();
    assert_eq!(status.leases.len(), 5);

    old.run("stop").ok();
    ready_after_starts(new, 1);
    let daemon = std::fs::read_link(format!("/proc/{}/exe", new.daemon_pid())).unwrap();
    assert_eq!(daemon, binary().canonicalize().unwrap());
    assert_eq!(lasting(&new.status()), lasting(&status));
    assert_eq!(new.run("config show").ok().stdout, config);
    assert_eq!(new.events()[..events.len()], events);
    assert_eq!(new.run(&format!("wait {ended}")).status, Some(7));

    assert!(!waiting.has_started());
    assert!(running.finish().success());
    assert!(waiting.granted().finish().success());
    new.write("go", "");
    assert_eq!(new.run(&format!("wait {detached}")).status, Some(5));
    assert_eq!(old.run(&format!("wait {last}")).status, Some(9));
    new.run(&format!("renew {}", kept.lease)).ok();
    new.run(&format!("release {}", kept.lease)).ok();
    new.until("all is free", |status| status.leases.is_empty());
    assert!(new.acquire("--gpu 1").lease.0 > last.parse::<u64>().unwrap());
    assert_never_restored(new);
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn jobs_go_on_across_an_upgrade_of_the_built_in_arbiter() {
    upgrade(&Rig::new());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn jobs_go_on_across_an_upgrade_of_a_host_with_a_board() {
    let board = Board::start(Firmware::Old);
    upgrade(&board.home());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn a_job_that_ends_between_the_two_daemons_hands_over_its_status() {
    let new = Rig::new();
    let old = old(&new);
    old.apply(TWO_TEAMS).ok();
    let script = format!(
        "touch began; trap 'touch ended' EXIT; {}",
        until_file("go", 5)
    );
    let lease = detach(&old, "--gpu 1", &script);
    let exists = |name| new.path().join(name).exists().then_some(());
    eventually("the job runs", || exists("began"));
    old.run("stop").ok();
    new.write("go", "");
    eventually("the job ends", || exists("ended"));
    assert_eq!(new.run(&format!("wait {lease}")).status, Some(5));
    new.until("all is free", |status| status.leases.is_empty());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_released_daemon_refuses_a_migrated_home_and_harms_nothing() {
    let new = Rig::new();
    let old = old(&new);
    old.apply(TWO_TEAMS).ok();
    let kept = old.acquire("--gpu 1/4");
    old.run("stop").ok();
    let status = new.status();
    new.run("stop").ok();
    old.run("status").fails(69, "update it");
    assert_eq!(lasting(&new.status()), lasting(&status));
    new.run(&format!("release {}", kept.lease)).ok();
}

/// A waiting keeper answers a crash by starting the daemon from its own, released, program.
#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn a_released_keeper_keeps_its_place_though_it_cannot_start_the_daemon() {
    let new = Rig::with_config(TWO_TEAMS);
    let running = old(&new).job("--gpu 1").granted();
    let waiting = old(&new).job("--gpu 1").waiting();
    new.kill_daemon();
    eventually("the released daemon has refused the home", || {
        let log = std::fs::read_to_string(new.home().log()).ok()?;
        (log + &waiting.output())
            .contains("update it")
            .then_some(())
    });
    eventually("the new daemon starts", || {
        (new.run("status").status == Some(0)).then_some(())
    });
    assert!(running.finish().success());
    assert!(waiting.granted().finish().success());
}
