//! Files of the home that are damaged while the daemon is down, or under it.

use std::fs;
use std::path::Path;

use aliquot_system_tests::api::{Hold, LeaseState};
use aliquot_system_tests::{ONE_GPU, Raw, Rig, TWO_GPUS};
use rustix::process::Signal;

use crate::{UNTIL_GO, detach, keeper_of, signal, state_file};

type Damage = fn(&Path);

fn halve(path: &Path) {
    let bytes = fs::read(path).unwrap();
    fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
}

fn scribble(path: &Path) {
    fs::write(path, [0x5a; 9000]).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn make_unreadable(path: &Path) {
    delete(path);
    fs::create_dir(path).unwrap();
}

/// Changes one digit after each `marker`, which leaves the JSON and the database well formed.
fn change_digit(path: &Path, marker: &str) {
    let mut bytes = fs::read(path).unwrap();
    let places = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(marker.as_bytes()));
    let places: Vec<_> = places.map(|at| at + marker.len()).collect();
    assert!(!places.is_empty(), "there is no {marker}");
    places
        .into_iter()
        .for_each(|at| bytes[at] = if bytes[at] == b'1' { b'2' } else { b'1' });
    fs::write(path, bytes).unwrap();
}

const DAMAGES: [Damage; 4] = [halve, scribble, delete, make_unreadable];

#[test]
fn a_job_whose_record_is_lost_keeps_its_slice_and_its_keeper_takes_it_up_again() {
    let wrong_pid: Damage = |path| change_digit(path, "\"pid\":");
    for damage in DAMAGES.into_iter().chain([wrong_pid]) {
        let rig = Rig::with_config(ONE_GPU);
        let job = detach(&rig, "", &format!("{UNTIL_GO}; exit 7"));
        let (next, keeper) = (detach(&rig, "", "exit 8"), keeper_of(&rig, job));
        signal(keeper, Signal::STOP);
        rig.run("stop").ok();
        damage(&state_file(&rig, "aliquot.db"));

        rig.run("acquire --no-wait").fails(75, "no room");
        assert!(!rig.status().warnings.is_empty());
        signal(keeper, Signal::CONT);
        rig.until("both are jobs again", |status| {
            let is_sure = !status.warnings.iter().any(|it| it.contains("no record"));
            is_sure && status.leases.iter().all(|it| it.hold == Hold::Processes)
        });
        rig.write("go", "");
        rig.run(&format!("wait {job}")).fails(7, "status 7");
        rig.run(&format!("wait {next}")).fails(8, "status 8");
    }
}

#[test]
fn a_lease_that_nobody_comes_back_for_stays_until_it_is_forced() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = Raw::new(&rig).ask(r#"{"op":"acquire","hold":"manual"}"#)["ok"]["lease"].clone();
    let lease = lease.as_str().unwrap();
    // A crash leaves the newest changes in the log, and a database with no log is well formed.
    rig.kill_daemon();
    fs::write(state_file(&rig, "aliquot.db-wal"), "").unwrap();
    for _ in 0..2 {
        rig.run("status")
            .prints(&format!("no record of what runs on lease {lease}"));
        rig.run("acquire --no-wait").fails(75, "no room");
        rig.kill_daemon();
    }
    rig.run(&format!("release --force {lease}")).ok();
    assert_eq!(rig.status().warnings, [""; 0]);
}

#[test]
fn a_database_that_is_gone_is_not_taken_for_a_new_home() {
    let rig = Rig::with_config(ONE_GPU);
    assert_eq!(rig.status().warnings, [""; 0]);
    rig.run("stop").ok();
    delete(&state_file(&rig, "aliquot.db"));
    assert!(rig.status().warnings[0].contains("the history is lost"));
}

#[test]
fn what_can_be_read_of_a_damaged_history_is_kept() {
    let rig = Rig::with_config(ONE_GPU);
    let first = detach(&rig, "", "exit 7");
    rig.run(&format!("wait {first}")).fails(7, "status 7");
    crate::history::flood(&rig, 200);
    rig.run("stop").ok();
    let path = state_file(&rig, "aliquot.db");
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes
        .windows(11)
        .position(|it| it == b"lease 100 (")
        .unwrap()
        / 4096
        * 4096;
    bytes[middle..middle + 4096].fill(0xff);
    fs::write(&path, bytes).unwrap();

    // It is met only when it is read, and then the daemon goes on with a new file.
    let live = rig.acquire("").lease;
    rig.run("events").fails(69, "try again");
    rig.run("events").prints("status 7").prints("lease 200 (");
    rig.run("status").prints("aliquot.damaged.db");
    rig.kill_daemon();
    assert_eq!(rig.status().warnings, [""; 0]);
    assert_eq!(rig.state(live), Some(LeaseState::Granted));
    rig.run(&format!("wait {first}")).fails(7, "status 7");
}

#[test]
fn a_damaged_side_file_costs_no_job_and_the_warning_names_what_to_do() {
    let wrong_digit: Damage = |path| change_digit(path, "\"crc\":");
    let config =
        format!("{TWO_GPUS}[[queue]]\nname = \"people\"\n[[queue]]\nname = \"people.*\"\n");
    for (name, fix) in [
        ("memory.json", "config show"),
        ("board.json", "board use"),
        ("queues.json", "next asked for"),
    ] {
        for damage in [halve, make_unreadable, wrong_digit] {
            let rig = Rig::with_config(&config);
            let held = rig.acquire("-q people.ann").lease;
            let mut job = rig.job("-q people.ann").granted();
            rig.run("stop").ok();
            damage(&state_file(&rig, name));

            let warnings = rig.status().warnings.concat();
            assert!(
                warnings.contains(name) && warnings.contains(fix),
                "{warnings}"
            );
            rig.run("acquire -q people.ann --no-wait")
                .fails(75, "no room");
            let status = rig.status();
            assert!(
                status
                    .queues
                    .iter()
                    .any(|it| it.name == "people.ann" && it.running == 2)
            );
            assert!(
                status
                    .leases
                    .iter()
                    .all(|it| it.env.contains_key("CUDA_VISIBLE_DEVICES"))
            );
            assert!(job.is_running() && job.finish().success());
            rig.run(&format!("release {held}")).ok();
        }
    }
}

#[test]
fn a_home_from_a_later_release_is_left_alone() {
    let rig = Rig::with_config(ONE_GPU);
    rig.run("stop").ok();
    let db = rusqlite::Connection::open(state_file(&rig, "aliquot.db")).unwrap();
    db.pragma_update(None, "user_version", 3).unwrap();
    rig.run("status").fails(69, "update it");
    db.pragma_update(None, "user_version", 2).unwrap();
    fs::write(
        state_file(&rig, "board.json"),
        r#"{"version":3,"value":[]}"#,
    )
    .unwrap();
    rig.run("status").fails(69, "update it");
}
