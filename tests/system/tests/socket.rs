//! The socket API as a client in any language sees it, and the limits that it is held to.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::{Child, Command, Stdio};

use aliquot_system_tests::api::line::MAX_LINE_BYTES;
use aliquot_system_tests::api::{
    Acquire, Adopt, Attach, Client, Code, EndReason, Hold, LeaseId, LeaseState, Notice, Release,
};
use aliquot_system_tests::{ONE_GPU, Outcome, PATIENCE, Raw, Rig};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

fn slice(gpu: &str) -> Acquire {
    Acquire {
        gpu: Some(gpu.into()),
        ..Acquire::default()
    }
}

fn notice(client: &mut Client) -> Notice {
    client
        .next_notice(Some(PATIENCE))
        .unwrap()
        .expect("a notice")
}

#[test]
fn a_lease_ends_with_its_connection_and_the_next_is_told() {
    let rig = Rig::with_config(ONE_GPU);
    let (mut first, mut second) = (Raw::new(&rig), Raw::new(&rig));
    let granted = first.ask(r#"{"v":1,"id":7,"op":"acquire","gpu":"2/3"}"#);
    assert_eq!((&granted["v"], &granted["id"]), (&json!(1), &json!(7)));
    assert_eq!(granted["ok"]["env"]["ALIQUOT_GPU"], "2/3");
    assert_eq!(
        second.ask(r#"{"op":"acquire","gpu":"1/2"}"#)["ok"]["state"],
        "waiting"
    );

    drop(first);
    let notice = second.read();
    assert_eq!(
        (&notice["notice"], &notice["devices"]),
        (&json!("granted"), &json!(["gpu0"]))
    );
}

#[test]
fn bad_lines_get_errors_and_the_connection_goes_on() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = Raw::new(&rig);
    let deep = "[".repeat(100_000);
    for (line, code, text) in [
        (&b"status"[..], "invalid", "JSON object"),
        (b"\xff\xfe", "invalid", "JSON object"),
        (deep.as_bytes(), "invalid", "JSON object"),
        (b"{}", "invalid", "op"),
        (br#"{"op":"aquire"}"#, "invalid", "acquire"),
        (
            br#"{"op":"acquire","gpu_men":"1GiB"}"#,
            "invalid",
            "gpu_men",
        ),
        (br#"{"op":"acquire","ttl":"1h"}"#, "invalid", "deadline"),
        (br#"{"op":"status","id":"x"}"#, "invalid", "whole number"),
        (br#"{"op":"status","v":2}"#, "version", "update the daemon"),
        (
            br#"{"op":"attach","lease":5}"#,
            "unknown_lease",
            "no lease 5",
        ),
    ] {
        let error = &client.ask(line)["error"];
        assert_eq!(error["code"], code, "{error}");
        assert!(error["message"].as_str().unwrap().contains(text), "{error}");
    }
    assert_eq!(
        client.ask("\r\n {\"op\":\"status\"}\r")["ok"]["leases"],
        json!([])
    );
}

#[test]
fn requests_take_effect_in_order_even_after_the_client_stops_writing() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = Raw::new(&rig);
    let lines = "{\"op\":\"acquire\",\"hold\":\"deadline\"}\n{\"op\":\"status\"}";
    client.0.get_mut().write_all(lines.as_bytes()).unwrap();
    client.0.get_mut().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read()["ok"]["state"], "granted");
    assert_eq!(client.read()["ok"]["devices"][0]["gpu_free"], "0");
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_endless_line_is_refused() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = Raw::new(&rig);
    client
        .0
        .get_mut()
        .write_all(&vec![b'x'; MAX_LINE_BYTES])
        .unwrap();
    let error = &client.read()["error"];
    assert_eq!(error["code"], "limit");
    assert!(error["message"].as_str().unwrap().contains("1048576 bytes"));
}

#[test]
fn a_client_that_never_reads_is_dropped_and_delays_nobody() {
    let rig = Rig::with_config(ONE_GPU);
    let mut stuck = Raw::new(&rig);
    stuck.ask(r#"{"op":"acquire"}"#);
    let requests = "{\"op\":\"status\"}\n".repeat(200);
    while stuck.0.get_mut().write_all(requests.as_bytes()).is_ok() {
        rig.status();
    }
    rig.until("its lease has ended", |status| status.leases.is_empty());
}

#[test]
fn a_key_makes_a_request_safe_to_repeat() {
    let rig = Rig::with_config(ONE_GPU);
    let request = Acquire {
        key: Some("claim".into()),
        hold: Hold::Manual,
        ..slice("1/4")
    };
    let leases: Vec<_> = std::thread::scope(|scope| {
        let ask = |_| scope.spawn(|| rig.client().call(request.clone()).unwrap().lease);
        let askers: Vec<_> = (0..8).map(ask).collect();
        askers
            .into_iter()
            .map(|asker| asker.join().unwrap())
            .collect()
    });
    rig.kill_daemon();
    assert_eq!(leases, [rig.client().call(request).unwrap().lease; 8]);
    assert_eq!(rig.status().leases.len(), 1);
}

#[test]
fn a_manual_lease_is_freed_only_by_its_holder() {
    let rig = Rig::with_config(&format!("grace = \"0s\"\n{ONE_GPU}"));
    let mut holder = rig.client();
    let lease = holder
        .call(Acquire {
            hold: Hold::Manual,
            ..slice("1")
        })
        .unwrap()
        .lease;
    rig.client().send(Release::new(lease)).unwrap();
    assert!(matches!(notice(&mut holder), Notice::Preempting(_)));
    rig.kill_daemon();
    assert_eq!(rig.state(lease), Some(LeaseState::Preempting));
    rig.run(&format!("release --force {lease}")).ok();
    assert_eq!(rig.state(lease), None);
}

/// A connection with a lease, and a process that the lease only watches.
fn holder_with_worker(rig: &Rig) -> (Client, LeaseId, Child) {
    let mut holder = rig.client();
    let lease = holder.call(slice("1")).unwrap().lease;
    let worker = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    holder
        .call(Adopt {
            lease,
            pid: Some(worker.id()),
            cgroup: None,
            watch_only: true,
        })
        .unwrap();
    (holder, lease, worker)
}

#[test]
fn a_holder_that_will_not_let_go_loses_its_work_and_then_its_lease() {
    let rig = Rig::with_config(&format!("grace = \"50ms\"\n{ONE_GPU}"));
    let (mut holder, lease, mut worker) = holder_with_worker(&rig);
    rig.run(&format!("release {lease}")).ok();
    assert!(worker.try_wait().unwrap().is_some());
    assert!(matches!(notice(&mut holder), Notice::Preempting(_)));
    assert!(matches!(notice(&mut holder), Notice::Ended(it) if it.reason == EndReason::Released));
}

#[test]
fn a_watched_process_outlives_a_lease_that_is_given_back() {
    let rig = Rig::with_config(ONE_GPU);
    let (mut holder, lease, mut worker) = holder_with_worker(&rig);
    holder.call(Release::new(lease)).unwrap();
    assert!(worker.wait().unwrap().success(), "it was signalled");
}

#[test]
fn a_connections_lease_survives_a_restart_and_can_be_attached_again() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = rig.client();
    let lease = client.call(slice("1/2")).unwrap().lease;
    rig.run("stop").ok();
    assert_eq!(notice(&mut client), Notice::Stopping);
    assert_eq!(
        client.next_notice(None).unwrap_err().code,
        Code::Disconnected
    );
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));

    client.reconnect().unwrap();
    assert_eq!(client.call(Attach { lease }).unwrap().devices, ["gpu0"]);
    drop(client);
    rig.until_state(lease, None);
}

#[test]
fn a_full_table_is_an_ordinary_refusal() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = rig.client();
    for _ in 0..512 {
        client.call(slice("1/1000")).unwrap();
    }
    rig.run("acquire --gpu 1/1000").fails(75, "512 leases");
    drop(client);
    rig.until("all are released", |status| status.leases.is_empty());
}

#[test]
fn a_full_disk_is_an_ordinary_error() {
    let rig = Rig::with_config(ONE_GPU);
    let held = rig.acquire("--gpu 1/2").lease;
    let daemon = Pid::from_raw(rig.daemon_pid().cast_signed());
    let limit_files = |current| {
        prlimit(
            daemon,
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
    };
    limit_files(Some(0)).unwrap();
    rig.run("acquire --gpu 1/4").fails(69, "store");
    rig.apply(&format!("placement = \"first\"\n{ONE_GPU}"))
        .fails(69, "store");
    assert_eq!(rig.status().leases.len(), 1);

    limit_files(None).unwrap();
    rig.run("acquire --gpu 1/2 --no-wait").ok();
    rig.kill_daemon();
    assert_eq!(rig.status().leases.len(), 2);
    assert_eq!(rig.state(held), Some(LeaseState::Granted));
}

#[test]
fn the_python_client_of_the_manual_works() {
    let page = include_str!("../../../docs/socket-api.md");
    let program = page
        .split_once("```python\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    assert_eq!(program.lines().count(), 10);
    let rig = Rig::with_config(ONE_GPU);
    let mut python = Command::new("python3");
    python
        .args(["-c", program])
        .env("ALIQUOT_HOME", rig.home().path());
    Outcome::of(&mut python).prints("working on 1/3 of gpu0");
    rig.until("the slice is back", |status| status.leases.is_empty());
}
