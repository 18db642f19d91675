//! The release's keepers, and its Kubernetes driver's client, under the new daemon.

use std::process::Command;

use aliquot_system_tests::api::LeaseState;
use aliquot_system_tests::{Outcome, Rig, eventually};

use crate::{TWO_TEAMS, detach, old, released_program, until_file};

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn a_released_keeper_is_ended_by_release_and_by_its_time() {
    let new = Rig::with_config(TWO_TEAMS);
    let mut running = old(&new).job("--gpu 1").granted();
    let mut waiting = old(&new).job("--gpu 1").waiting();
    new.run(&format!("release {}", waiting.lease)).ok();
    new.run(&format!("release {}", running.lease)).ok();
    assert_eq!(running.exit_status().code(), Some(143));
    assert_eq!(waiting.exit_status().code(), Some(143));
    assert!(!waiting.has_started());
    assert_eq!(old(&new).run("run --time 1s -- sleep 90").status, Some(143));
    new.until("all is free", |status| status.leases.is_empty());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn a_released_keeper_is_preempted_and_requeued() {
    let new = Rig::with_config(TWO_TEAMS);
    let script = format!("echo >> starts; {}", until_file("go", 5));
    let lease = detach(&old(&new), "--gpu 1 --requeue", &script);
    let starts = || std::fs::read(new.path().join("starts")).map_or(0, |it| it.len());
    eventually("the job runs", || (starts() == 1).then_some(()));
    let owner = new.job("--queue vision --gpu 1/2").granted();
    new.until("the job is back in line", |status| {
        (status.leases.iter()).any(|it| it.state == LeaseState::Waiting)
    });
    new.write("go", "");
    assert!(owner.finish().success());
    assert_eq!(old(&new).run(&format!("wait {lease}")).status, Some(5));
    assert_eq!(starts(), 2);
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn released_keepers_find_the_new_daemon_again_after_it_restarts() {
    let new = Rig::with_config(TWO_TEAMS);
    let running = old(&new).job("--gpu 1").granted();
    let waiting = old(&new).job("--gpu 1").waiting();
    new.run("stop").ok();
    new.run("status").ok();
    let waiting = waiting.waiting();
    assert!(running.finish().success());
    assert!(waiting.granted().finish().success());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_released_driver_gets_the_same_from_the_new_daemon() {
    let transcript = |rig: Rig| {
        rig.apply(TWO_TEAMS).ok();
        let mut driver = Command::new(released_program("driver"));
        driver.env("ALIQUOT_HOME", rig.home().path());
        Outcome::of(&mut driver).prints("Preempting").stdout
    };
    let released = transcript(old(&Rig::new()));
    println!("{released}");
    assert_eq!(transcript(Rig::new()), released);
}
