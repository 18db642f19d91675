//! A home that was stored in any version of the daemon's formats opens whole.
//!
//! Each `fixtures/home-vN` is a real `state` folder, and is never made again: a later format gets a
//! folder of its own beside it. Only the blank end of the flash file is cut off.

use std::fs;
use std::path::Path;

use aliquot_system_tests::Rig;
use aliquot_system_tests::api::{DeviceState, Gpus, Usage};

const FLASH_BYTES: usize = 1 << 20;
/// The boot in which the fixture was stored.
const BOOT_ID: &str = "00000000-0000-4000-8000-000000000001";

fn stored_home(version: u32) -> Rig {
    let rig = Rig::new().env("ALIQUOT_BOOT_ID", BOOT_ID);
    let state = rig.home().path().join("state");
    fs::create_dir_all(&state).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/home-v{version}"));
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(file.path()).unwrap();
        if file.file_name() == "ledger.flash" {
            bytes.resize(FLASH_BYTES, 0xff);
        }
        fs::write(state.join(file.file_name()), bytes).unwrap();
    }
    date_in_the_future(&state, version);
    rig
}

/// Keeps the history from growing too old to keep, as the fixtures age.
fn date_in_the_future(state: &Path, version: u32) {
    if version == 1 {
        let path = state.join("events.jsonl");
        let events = fs::read_to_string(&path).unwrap();
        return fs::write(path, events.replace(r#""time_ms":1"#, r#""time_ms":9"#)).unwrap();
    }
    let db = rusqlite::Connection::open(state.join("aliquot.db")).unwrap();
    let later =
        "UPDATE events SET time_ms = 5 * time_ms; UPDATE outcomes SET time_ms = 5 * time_ms";
    db.execute_batch(later).unwrap();
    let db = rusqlite::Connection::open(state.join("jobs.db")).unwrap();
    db.execute_batch("UPDATE jobs SET closed_ms = 5 * closed_ms")
        .unwrap();
}

#[test]
fn version_1_is_migrated_and_the_old_files_go() {
    let rig = stored_home(1);
    all_is_there(&rig);
    let names = fs::read_dir(rig.home().path().join("state")).unwrap();
    assert!(
        !names
            .map(|it| it.unwrap().path())
            .any(|it| it.extension() == Some("jsonl".as_ref()))
    );
}

#[test]
fn a_file_of_version_1_with_damaged_lines_is_kept_with_a_warning() {
    let rig = stored_home(1);
    let state = rig.home().path().join("state");
    let events = fs::read_to_string(state.join("events.jsonl")).unwrap();
    let damaged = events.replace(r#""kind":"link""#, "\0\0");
    fs::write(state.join("events.jsonl"), &damaged).unwrap();
    let torn = fs::read_to_string(state.join("outcomes.jsonl")).unwrap() + "[9,{";
    fs::write(state.join("outcomes.jsonl"), torn).unwrap();

    let status = rig.until("the arbiter is ready", |it| it.arbiter.connected);
    let [warning] = &status.warnings[..] else {
        panic!("{:?}", status.warnings)
    };
    assert!(warning.contains("events.jsonl was damaged (2 lines could not be read, first line 2)"));
    assert_eq!(
        fs::read_to_string(state.join("events.damaged.jsonl")).unwrap(),
        damaged
    );
    rig.run("events").prints("exited with status 7");
}

#[test]
fn version_2_opens() {
    let rig = stored_home(2);
    all_is_there(&rig);
    rig.run("why j1_0").prints("is done");
    rig.run("wait j1_1").fails(1, "exited with status 1");
    rig.run("jobs --user *")
        .prints("1 held, 1 failed, 1 done")
        .prints("it follows j1");
    let row = rig.run("jobs j2 --json").prints(r#""name":"kept""#);
    row.prints(r#""log":"/logs/kept.log""#)
        .prints(r#""priority":3"#);
    rig.run("submit -q vision --hold -- true").prints("j3");
}

fn all_is_there(rig: &Rig) {
    let status = rig.until("the arbiter is ready", |it| it.arbiter.connected);
    assert_eq!(status.warnings, [""; 0]);
    let [lease] = &status.leases[..] else {
        panic!("{:?}", status.leases)
    };
    assert_eq!(
        (&*lease.queue, lease.gpu, lease.label.as_deref()),
        ("people.ann", Gpus(12_012_000), Some("kept"))
    );
    assert_ne!(status.devices[1].state, DeviceState::Ready);
    rig.run("config show").prints("30%").prints("people.*");
    rig.run("events")
        .prints("entitled vision")
        .prints("exited with status 7");
    let usage: Usage = rig.run("usage --json --by queue").json();
    let vision = usage
        .usage
        .iter()
        .find(|it| it.queue.as_deref() == Some("vision"));
    assert!(
        vision.is_some_and(|it| it.jobs == 1 && it.gpu_seconds > 0.0),
        "{usage:?}"
    );
    assert_eq!(rig.command("wait 1").status().unwrap().code(), Some(7));
    assert!(rig.acquire("--queue vision --gpu 1/8").lease > lease.lease);
    let writes = rig
        .run("events")
        .ok()
        .stdout
        .matches("wrote its ledger")
        .count();
    assert_eq!(
        writes, 1,
        "the stored flash is read, and not written afresh"
    );
}
