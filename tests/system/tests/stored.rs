//! A home that was stored in version 1 of the daemon's formats opens whole.
//!
//! `fixtures/home-v1` is a real `state` folder, and is never made again: a later format gets a
//! folder of its own beside it. Only the blank end of the flash file is cut off.

use std::fs;
use std::path::Path;

use aliquot_system_tests::Rig;
use aliquot_system_tests::api::{DeviceState, Gpus};

const FLASH_BYTES: usize = 1 << 20;
/// The boot in which the fixture was stored.
const BOOT_ID: &str = "00000000-0000-4000-8000-000000000001";

fn stored_home() -> Rig {
    let rig = Rig::new().env("ALIQUOT_BOOT_ID", BOOT_ID);
    let state = rig.home().path().join("state");
    fs::create_dir_all(&state).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/home-v1");
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(file.path()).unwrap();
        if file.file_name() == "ledger.flash" {
            bytes.resize(FLASH_BYTES, 0xff);
        }
        fs::write(state.join(file.file_name()), bytes).unwrap();
    }
    rig
}

#[test]
fn its_configuration_leases_and_history_are_all_there() {
    let rig = stored_home();
    let status = rig.until("the arbiter is ready", |it| it.arbiter.connected);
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
