//! Starting, stopping and killing the daemon, on the built-in arbiter.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use aliquot_system_tests::api::{
    EndReason, EventKind, Hello, Home, Lease, LeaseState, Notice, Subscribe,
};
use aliquot_system_tests::{ONE_GPU, Outcome, PATIENCE, Rig, eventually};
use rustix::process::Signal;

#[test]
fn fifty_racing_commands_start_one_daemon() {
    let rig = Rig::with_config(ONE_GPU);
    rig.run("stop").prints("stopped");
    let start = |_| {
        rig.command("acquire --gpu 1/50 --json")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let racers: Vec<_> = (0..50).map(start).collect();
    // Reading to the end also shows that the daemon kept none of their pipes.
    let outputs = racers
        .into_iter()
        .map(|racer| racer.wait_with_output().unwrap().stdout);
    let leases = outputs.map(|output| serde_json::from_slice::<Lease>(&output).unwrap().lease);
    assert_eq!(leases.collect::<BTreeSet<_>>().len(), 50);
    let log = fs::read_to_string(rig.home().log()).unwrap();
    assert_eq!(log.matches("the daemon started").count(), 2, "{log}");
    assert!(!log.contains("already runs"), "{log}");
}

#[test]
fn a_second_daemon_is_refused_and_stopping_none_is_no_error() {
    let rig = Rig::with_config(ONE_GPU);
    rig.run("serve").fails(2, "already runs");
    rig.run("stop").ok();
    rig.run("stop").prints("no daemon");
}

#[test]
fn a_bad_board_is_reported_by_the_command_that_starts_the_daemon() {
    Rig::new()
        .on_board("biultin")
        .run("status")
        .fails(2, "biultin");
}

#[test]
fn a_board_that_is_not_there_exits_69() {
    let rig = Rig::new();
    let rig = rig
        .clone()
        .on_board(format!("unix:{}/absent", rig.path().display()));
    rig.run("acquire").fails(69, "absent");
}

#[test]
fn a_home_may_have_a_long_path() {
    let rig = Rig::new();
    let home = rig.path().join("long".repeat(40));
    let rig = rig.env("ALIQUOT_HOME", home);
    let applied = rig.apply(ONE_GPU);
    rig.run("stop").prints("has stopped");
    applied.ok();
}

#[test]
fn a_users_own_daemon_says_once_that_it_is_private() {
    if fs::exists(Home::SYSTEM).unwrap() {
        return aliquot_system_tests::skip("a system daemon is installed");
    }
    let rig = Rig::new();
    let run = |arguments| {
        let mut command = rig.command(arguments);
        Outcome::of(
            command
                .env_remove("ALIQUOT_HOME")
                .env("XDG_STATE_HOME", rig.path()),
        )
    };
    let outcomes = ["events", "stop", "events", "stop"].map(run);
    assert_eq!(
        outcomes.map(|it| it.ok().stderr.contains("private")),
        [true, false, false, false]
    );
}

#[test]
fn jobs_keep_their_leases_and_places_when_the_daemon_is_killed() {
    let rig = Rig::with_config(ONE_GPU);
    let mut running: Vec<_> = (0..3).map(|_| rig.job("--gpu 1/3").granted()).collect();
    let [first, second] = [(); 2].map(|()| rig.job("--gpu 1/3").waiting());
    let ledger = || {
        rig.status()
            .leases
            .iter()
            .map(|it| (it.lease, it.state))
            .collect::<Vec<_>>()
    };
    let before = ledger();
    rig.kill_daemon();
    assert_eq!(ledger(), before);
    rig.run("stop").ok();
    assert_eq!(ledger(), before);

    assert!(running.pop().unwrap().finish().success());
    let (_first, _second) = (first.granted(), second.waiting());
    assert!(running.iter_mut().all(|job| job.is_running()));
}

#[test]
fn a_job_that_died_while_the_daemon_was_down_loses_its_lease() {
    let rig = Rig::with_config(ONE_GPU);
    let (mut dead, live) = (
        rig.job("--gpu 1/2").granted(),
        rig.job("--gpu 1/2").granted(),
    );
    let lease = dead.lease;
    rig.run("stop").ok();
    dead.signal(Signal::KILL);
    dead.finish();
    rig.until_state(lease, None);
    assert_eq!(rig.state(live.lease), Some(LeaseState::Granted));
}

#[test]
fn a_waiting_acquire_rides_out_a_restart() {
    let rig = Rig::with_config(ONE_GPU);
    let first = rig.acquire("").lease;
    let mut second = rig
        .command("acquire")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let waiting = rig
        .until("the second waits", |status| status.leases.len() == 2)
        .leases[1]
        .lease;
    rig.kill_daemon();
    rig.run(&format!("release {first}")).ok();
    assert!(eventually("it returns", || second.try_wait().unwrap()).success());
    assert_eq!(
        rig.status()
            .leases
            .iter()
            .map(|it| it.lease)
            .collect::<Vec<_>>(),
        [waiting]
    );
}

#[test]
fn a_reboot_ends_every_lease_with_an_event_and_keeps_the_configuration() {
    let rig = Rig::with_config(ONE_GPU);
    let old = [rig.acquire("").lease, rig.acquire("").lease];
    rig.kill_daemon();
    let rig = rig.env("ALIQUOT_BOOT_ID", "00000000-0000-4000-8000-000000000002");
    let new = rig.acquire("");
    assert_eq!(new.state, LeaseState::Granted);
    assert!(new.lease > old[1], "an id was used again");

    let ended = rig
        .events()
        .into_iter()
        .filter(|event| event.kind == EventKind::Ended);
    let ended: Vec<_> = ended
        .map(|event| (event.lease.unwrap().lease, event.reason))
        .collect();
    assert_eq!(ended, old.map(|lease| (lease, Some(EndReason::Reboot))));
}

#[test]
fn a_damaged_ledger_is_restored_from_the_daemons_copy() {
    let rig = Rig::with_config(ONE_GPU);
    let leases = [(); 3].map(|()| rig.acquire("--gpu 1/2").lease);
    rig.run("stop").ok();
    let path = rig.home().path().join("state/ledger.flash");
    let mut flash = fs::read(&path).unwrap();
    let name = flash
        .windows(4)
        .rposition(|bytes| bytes == b"gpu0")
        .expect("the stored names");
    flash[name] ^= 1;
    fs::write(&path, flash).unwrap();

    let states = leases.map(|lease| rig.state(lease).unwrap());
    assert_eq!(
        states,
        [
            LeaseState::Granted,
            LeaseState::Granted,
            LeaseState::Waiting
        ]
    );
    rig.run("events").prints("restored");
}

#[test]
fn a_ledger_that_was_deleted_is_named() {
    let rig = Rig::with_config(ONE_GPU);
    rig.run("stop").ok();
    fs::remove_file(rig.home().path().join("state/ledger.flash")).unwrap();
    rig.run("acquire").fails(69, "state/ledger.flash");
    rig.run("board use builtin").ok();
    rig.acquire("");
}

#[test]
fn a_daemon_whose_home_is_deleted_stops() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = rig.client();
    client.call(Hello {}).unwrap();
    fs::rename(rig.home().path(), rig.path().join("gone")).unwrap();
    assert_eq!(
        client.next_notice(Some(PATIENCE)),
        Ok(Some(Notice::Stopping))
    );
}

#[test]
fn naming_another_board_than_the_running_daemons_is_pointed_out() {
    let rig = Rig::with_config(ONE_GPU);
    assert_eq!(rig.run("status").ok().stderr, "");
    rig.run("status --board unix:other")
        .ok()
        .says("running on builtin, not on unix:other");
}

#[test]
fn jobs_never_overlap_while_the_daemon_is_killed_again_and_again() {
    let rig = Rig::with_config(ONE_GPU);
    rig.write("job.sh", "mkdir inside && sleep 0.01 && rmdir inside");
    std::thread::scope(|scope| {
        let work = || (0..25).for_each(|_| drop(rig.run("run -- sh job.sh").ok()));
        let workers = [(); 3].map(|()| scope.spawn(work));
        let mut seen = 0;
        while !workers.iter().all(|worker| worker.is_finished()) {
            // Each daemon lives for a few events, so that the jobs get on.
            let newest = rig.client().call(Subscribe::default()).unwrap().seq;
            if newest > seen + 8 {
                seen = newest;
                rig.kill_daemon();
            }
            std::thread::sleep(Duration::from_millis(3));
        }
    });
    rig.until("nothing is left", |status| status.leases.is_empty());
    let log = fs::read_to_string(rig.home().log()).unwrap();
    assert!(log.matches("the daemon started").count() > 2, "{log}");
}
