//! What the socket API has gained since its first release, as `docs/socket-api.md` gives it.

use std::fs;

use aliquot_system_tests::{ONE_GPU, Raw, Rig};
use serde_json::json;

use crate::state_file;

#[test]
fn a_newer_word_goes_only_to_a_client_that_knows_it() {
    let rig = Rig::with_config(ONE_GPU);
    Raw::new(&rig).ask(r#"{"op":"acquire","hold":"manual"}"#);
    rig.run("stop").ok();
    fs::remove_file(state_file(&rig, "aliquot.db")).unwrap();
    rig.status();

    let (mut old, mut new) = (Raw::new(&rig), Raw::new(&rig));
    let greeting = new.ask(r#"{"op":"hello","knows":["hold:unknown","hold:from-the-future"]}"#);
    assert_eq!(
        greeting["ok"]["capabilities"],
        json!([
            "board_test",
            "caps",
            "jobs",
            "knows",
            "ledger",
            "out_of_memory",
            "place",
            "power",
            "release_many",
            "shutdown",
            "update",
            "usage",
            "watchdog"
        ])
    );
    for (client, hold) in [(&mut old, "manual"), (&mut new, "unknown")] {
        assert_eq!(
            client.ask(r#"{"op":"status"}"#)["ok"]["leases"][0]["hold"],
            hold
        );
        let notice = client.ask(r#"{"op":"release","lease":1}"#);
        assert_eq!(
            [&notice["v"], &notice["notice"], &notice["hold"]],
            [&json!(1), &json!("preempting"), &json!(hold)]
        );
    }
}

#[test]
fn release_many_names_each_lease_that_it_refuses() {
    let rig = Rig::with_config(ONE_GPU);
    let (ended, live) = (rig.acquire("").lease, rig.acquire("").lease);
    rig.run(&format!("release {ended}")).ok();
    let request = json!({"id": 4, "op": "release_many", "leases": [ended, 99, live]});
    let reply = Raw::new(&rig).ask(request.to_string());
    let refusal = json!({"lease": "99", "code": "unknown_lease", "message": "there is no lease 99; `aliquot status` lists them"});
    assert_eq!(
        reply,
        json!({"v": 1, "id": 4, "ok": {"refusals": [refusal]}})
    );
    rig.until_state(live, None);
}

#[test]
fn the_newer_fields_are_checked_like_any_other() {
    let rig = Rig::with_config(ONE_GPU);
    let (lease, mut client) = (rig.acquire("").lease, Raw::new(&rig));
    let ledger = client.ask(r#"{"op":"hello"}"#)["ok"]["ledger"].clone();
    for (request, code) in [
        (json!({"op": "release_many"}), "invalid"),
        (
            json!({"op": "release_many", "leases": [lease], "forse": true}),
            "invalid",
        ),
        (
            json!({"op": "release_many", "leases": vec![lease; 4097]}),
            "invalid",
        ),
        (
            json!({"op": "release_many", "leases": [lease], "v": 2}),
            "version",
        ),
        (json!({"op": "hello", "knows": "all"}), "invalid"),
        (json!({"op": "status", "knows": []}), "invalid"),
        (
            json!({"op": "release", "lease": lease, "ledger": 7}),
            "invalid",
        ),
        (
            json!({"op": "release", "lease": lease, "ledger": "another"}),
            "unknown_lease",
        ),
        (
            json!({"op": "why", "lease": lease, "ledger": "another"}),
            "unknown_lease",
        ),
        (
            json!({"op": "release_many", "leases": [lease], "ledger": "another"}),
            "unknown_lease",
        ),
    ] {
        assert_eq!(
            client.ask(request.to_string())["error"]["code"],
            code,
            "{request}"
        );
    }
    let release = json!({"op": "release", "lease": lease, "ledger": ledger});
    assert_eq!(client.ask(release.to_string())["ok"]["reason"], "released");
}
