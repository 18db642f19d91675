//! What is kept of the past, for how long, and through a backup.

use std::fs;

use aliquot_system_tests::{ONE_GPU, Raw, Rig, TWO_GPUS, eventually, skip};
use rusqlite::Connection;

use crate::{UNTIL_GO, detach, state_file};

/// One client takes and gives back this many leases, as fast as it can.
pub fn flood(rig: &Rig, leases: usize) {
    let mut client = Raw::new(rig);
    let acquire = format!(
        r#"{{"op":"acquire","gpu":"1/100","label":"{}"}}"#,
        "x".repeat(250)
    );
    for _ in 0..leases {
        let lease = client.ask(&acquire)["ok"]["lease"].clone();
        let ended = client.ask(format!(r#"{{"op":"release","lease":{lease}}}"#));
        assert_eq!(ended["ok"]["lease"], lease);
    }
}

fn stored_bytes(rig: &Rig) -> u64 {
    rig.run("stop").ok();
    fs::metadata(state_file(rig, "aliquot.db")).unwrap().len()
}

#[test]
fn a_flood_pushes_out_only_itself() {
    if !rustix::process::geteuid().is_root() {
        return skip("acting as two Unix users needs root");
    }
    let rig = Rig::with_config(&format!("history-size = \"2MiB\"\n{TWO_GPUS}"));
    let others = rig.as_user(61_001, 61_001).acquire("--label hers").lease;
    let own = rig.acquire("--label his-own").lease;
    rig.run(&format!("release {others} {own}")).ok();
    let job = detach(&rig, "", &format!("{UNTIL_GO}; exit 7"));
    flood(&rig, 2_000);
    rig.write("go", "");
    rig.until_state(job, None);
    flood(&rig, 3_000);

    assert!(stored_bytes(&rig) <= 2 << 20);
    let events = rig
        .run("events --json")
        .prints("hers")
        .prints("his-own")
        .prints("applied");
    assert!(events.stdout.lines().count() < 3_000, "nothing was dropped");
    rig.run("events --last 6")
        .prints(&format!("lease {} (", job.0 + 5_000));
    rig.run(&format!("wait {job}")).fails(7, "status 7");
    rig.run(&format!("why {others}")).prints("released");
}

#[test]
fn the_job_that_ended_last_is_remembered_longest_across_a_restart() {
    let rig = Rig::with_config(&format!("history-size = \"1MiB\"\n{TWO_GPUS}"));
    let mut holder = Raw::new(&rig);
    let oldest = holder.ask(r#"{"op":"acquire","hold":"manual"}"#)["ok"]["lease"].clone();
    flood(&rig, 4_000);
    holder.ask(format!(
        r#"{{"op":"release","lease":{oldest},"done":true,"exit_status":7}}"#
    ));
    rig.run("stop").ok();
    rig.client();
    flood(&rig, 600);
    rig.run(&format!("wait {}", oldest.as_str().unwrap()))
        .fails(7, "status 7");
    rig.run("wait 500").fails(2, "there is no lease");
}

#[test]
fn the_past_goes_when_it_is_old_and_a_smaller_size_shrinks_the_file() {
    let rig = Rig::with_config(ONE_GPU);
    let [old, young] = [3, 4].map(|status| detach(&rig, "", &format!("exit {status}")));
    rig.until_state(young, None);
    flood(&rig, 1_500);
    assert!(stored_bytes(&rig) > 2 << 20);
    let db = Connection::open(state_file(&rig, "aliquot.db")).unwrap();
    for table in ["events", "outcomes"] {
        let last_old = format!("(SELECT max(seq) FROM {table} WHERE lease = {old})");
        let age = format!("iif(seq <= {last_old}, 401, 399) * 86400000");
        db.execute(&format!("UPDATE {table} SET time_ms = time_ms - {age}"), [])
            .unwrap();
    }
    drop(db);

    rig.status();
    eventually("it is forgotten", || {
        (rig.run(&format!("wait {old}")).status == Some(2)).then_some(())
    });
    rig.run(&format!("wait {young}")).fails(4, "status 4");
    assert!(
        !rig.run("events")
            .prints("status 4")
            .stdout
            .contains("status 3")
    );
    rig.apply(&format!("history-size = \"1MiB\"\n{ONE_GPU}"))
        .ok();
    eventually("it has shrunk", || {
        rig.status();
        (stored_bytes(&rig) <= 1 << 20).then_some(())
    });
}

/// As `docs/home.md` says to.
#[test]
fn a_backup_of_a_running_home_opens_whole() {
    let rig = Rig::with_config(&format!("placement = \"spread\"\n{ONE_GPU}"));
    let job = detach(&rig, "", "exit 7");
    rig.until_state(job, None);
    let restored = Rig::new().env("ALIQUOT_BOOT_ID", "00000000-0000-4000-8000-000000000002");
    fs::create_dir_all(state_file(&restored, "")).unwrap();
    let db = Connection::open(state_file(&rig, "aliquot.db")).unwrap();
    db.execute(
        "VACUUM INTO ?",
        [state_file(&restored, "aliquot.db").to_str()],
    )
    .unwrap();
    for name in ["memory.json", "board.json", "ledger.flash"] {
        fs::copy(state_file(&rig, name), state_file(&restored, name)).unwrap();
    }
    restored.run(&format!("wait {job}")).fails(7, "status 7");
    restored.run("config show").prints("spread");
    restored.run("events").prints("applied");
    assert!(restored.acquire("").lease > job);
}
