//! `acquire`, `release`, `renew`, `why` and `events`, with their exit statuses and messages.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use aliquot_system_tests::api::{EndReason, Event, EventKind, Lease, LeaseState};
use aliquot_system_tests::{ONE_GPU, Rig, TWO_GPUS, eventually};
use serde_json::{Value, json};

#[test]
fn a_lease_and_the_status_have_the_documented_shape() {
    let rig = Rig::with_config(ONE_GPU);
    let lease: Value = rig.run("acquire --gpu 1/3 --json").json();
    let expected = json!({"lease": "1", "state": "granted", "queue": "default",
        "devices": ["gpu0"], "gpu": "1/3", "gpu_mem_mib": 8192});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&lease[key], value, "{key}");
    }
    assert_eq!(lease["env"]["CUDA_VISIBLE_DEVICES"], "gpu0");

    let status: Value = rig.run("status --json").json();
    let device = &status["devices"][0];
    assert_eq!(
        (&device["state"], &device["gpu_free"]),
        (&json!("ready"), &json!("2/3"))
    );
    assert_eq!(device["gpu_mem_free_mib"], 16384);
    assert_eq!(status["queues"][0]["name"], "root");
    assert_eq!(status["leases"][0]["lease"], "1");
}

#[test]
fn a_half_a_third_and_a_sixth_fill_a_device_exactly() {
    let rig = Rig::with_config(ONE_GPU);
    for amount in ["50%", "0.3333333333333333", "1/6"] {
        rig.run(&format!("acquire --no-wait --gpu {amount}")).ok();
    }
    rig.run("acquire --no-wait --gpu 1/6000")
        .fails(75, "largest free gap is 0, on gpu0");
    assert_eq!(
        rig.status().leases.len(),
        3,
        "a refusal leaves nothing in line"
    );
}

#[test]
fn bad_requests_exit_2_and_name_the_value() {
    let rig = Rig::with_config(ONE_GPU);
    for (request, message) in [
        ("--gpu lots", "lots"),
        ("--gpu 1/0", "1/0"),
        ("--gpu 0 --count 2", "no device"),
        ("--gpu -1", "-1"),
        ("--gpu 1/7000", "1/6000"),
        ("--gpu 1.5", "--count"),
        ("--gpu-mem 8", "GiB"),
        ("--gpu-mem 0GiB", "0"),
        ("--count 0", "count"),
        ("--cpu many", "many"),
        ("--ttl soon", "soon"),
        ("--ttl 0s", "0"),
        ("--priority 99999", "99999"),
        ("--queue defualt", "did you mean \"default\""),
        ("--queue root", "takes no requests"),
        ("--device gpu9", "gpu0"),
        ("--partition fast", "fast"),
    ] {
        rig.run(&format!("acquire {request}")).fails(2, message);
    }
    rig.run("release 99").fails(2, "no lease 99");
    rig.run("why soon").fails(2, "such as 17");
    assert_eq!(rig.status().leases, []);
}

#[test]
fn what_can_never_be_granted_exits_65_at_once() {
    let rig = Rig::with_config(&format!("[host]\ncpu = 4\n{TWO_GPUS}"));
    rig.run("acquire --gpu 3")
        .fails(65, "needs 3 devices, and may use 2");
    rig.run("acquire --gpu 1/4 --count 300")
        .fails(65, "300 devices");
    rig.run("acquire --gpu-mem 25GiB").fails(65, "24GiB");
    rig.run("acquire --cpu 5").fails(65, "the host has 4");
}

#[test]
fn a_timeout_exits_75_with_the_reason_and_leaves_nothing() {
    let rig = Rig::with_config(ONE_GPU);
    rig.acquire("--gpu 3/5");
    rig.run("acquire --gpu 1/2 --timeout 50ms")
        .fails(75, "largest free gap is 2/5, on gpu0");
    assert_eq!(rig.status().leases.len(), 1);
}

#[test]
fn a_request_for_two_devices_is_told_that_it_needs_two() {
    let rig = Rig::with_config(TWO_GPUS);
    rig.acquire("--gpu 2");
    let lease = rig.acquire("--gpu 2").lease;
    rig.run(&format!("why {lease}"))
        .prints("on each of 2 devices");
}

#[test]
fn a_waiting_acquire_returns_when_room_opens() {
    let rig = Rig::with_config(ONE_GPU);
    let first = rig.acquire("");
    let mut command = rig.command("acquire --gpu 1/2 --json");
    let second = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    rig.until("the second waits", |status| status.leases.len() == 2);
    rig.run(&format!("release {}", first.lease))
        .prints("released by");

    let output = second.wait_with_output().unwrap();
    let lease: Lease = serde_json::from_slice(&output.stdout).unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("waits: largest free gap is 0"));
    assert_eq!(
        rig.state(lease.lease),
        Some(LeaseState::Granted),
        "it outlives its command"
    );
}

#[test]
fn a_waiting_acquire_that_is_killed_leaves_nothing_behind() {
    let rig = Rig::with_config(ONE_GPU);
    rig.acquire("");
    let mut second = rig
        .command("acquire")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    rig.until("the second waits", |status| status.leases.len() == 2);
    second.kill().unwrap();
    second.wait().unwrap();
    rig.until("it is withdrawn", |status| status.leases.len() == 1);
}

#[test]
fn a_lease_expires_unless_it_is_renewed() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("--gpu 1/2").lease;
    let renewed: Lease = rig.run(&format!("renew {lease} --ttl 9h --json")).json();
    assert!(renewed.remaining_ms.unwrap() > 8 * 3_600_000);

    rig.run(&format!("renew {lease} --ttl 1ms"));
    rig.until_state(lease, None);
    rig.run(&format!("why {lease}"))
        .prints("time to live ran out");
    rig.run(&format!("renew {lease}")).fails(2, "ended");
}

#[test]
fn repeating_a_release_touches_no_other_lease() {
    let rig = Rig::with_config(ONE_GPU);
    let old = rig.acquire("").lease;
    rig.run(&format!("release {old} {old}")).ok();
    let new = rig.acquire("").lease;
    assert!(new > old);
    rig.run(&format!("release {old}")).ok();
    rig.run(&format!("renew {old}")).fails(2, "ended");
    assert_eq!(rig.state(new), Some(LeaseState::Granted));
}

#[test]
fn one_bad_lease_does_not_keep_the_others_from_being_released() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("").lease;
    rig.run(&format!("release 999 {lease}"))
        .fails(2, "no lease 999");
    assert_eq!(rig.state(lease), None);
}

#[test]
fn an_adopted_process_is_stopped_before_an_expired_slice_is_free() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("").lease;
    let mut stranger = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    rig.run(&format!("adopt {lease} --pid {}", stranger.id()))
        .ok();
    rig.run(&format!("renew {lease} --ttl 1ms")).ok();
    rig.until_state(lease, None);
    assert!(
        stranger.try_wait().unwrap().is_some(),
        "the slice was freed under a live process"
    );
}

#[test]
fn a_process_that_has_a_lease_is_not_taken_in_by_a_second() {
    let rig = Rig::with_config(ONE_GPU);
    let take_in = |pid: u32| rig.run(&format!("acquire --gpu 1/8 --pid {pid}"));
    let adopt = |lease, flags, pid| rig.run(&format!("adopt {lease} {flags} --pid {pid}")).ok();
    let cat = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut cats = [cat(), cat(), cat()];
    let [taken, adopted, watched] = cats.each_ref().map(|it| it.id());
    take_in(taken).prints("1");
    adopt(rig.acquire("--gpu 1/8").lease, "", adopted);
    adopt(rig.acquire("--gpu 1/8").lease, "--watch-only", watched);
    for (lease, pid) in [(1, taken), (2, adopted), (3, watched)] {
        take_in(pid).fails(
            2,
            &format!("process {pid} belongs to lease {lease} already"),
        );
    }
    take_in(std::process::id()).fails(2, "a descendant of");
    let mut job = rig.command("run --gpu 1/8 -- sh -c");
    job.arg(r#""$0" acquire --gpu 1/8 --pid $$"#);
    aliquot_system_tests::Outcome::of(job.arg(aliquot_system_tests::binary()))
        .fails(2, "belongs to lease 4 already");
    assert_eq!(rig.status().leases.len(), 3);

    // As in the first release, `adopt` may be repeated, and may give a process several leases.
    for lease in [2, 3] {
        let lease = aliquot_system_tests::api::LeaseId(lease);
        adopt(lease, "", adopted);
    }
    for cat in &mut cats {
        assert!(cat.wait().unwrap().success());
    }
}

#[test]
fn events_say_who_and_why() {
    let rig = Rig::with_config(ONE_GPU);
    let mut follower = rig
        .command("events --follow --json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = |kind| {
        eventually("the event comes", || {
            let event: Event = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            (event.kind == kind).then_some(event)
        })
    };
    let lease = rig.acquire("--gpu 1/4");
    assert!(
        next(EventKind::Granted)
            .message
            .ends_with("has 1/4 of gpu0")
    );

    rig.kill_daemon();
    rig.run(&format!("release {}", lease.lease)).ok();
    let ended = next(EventKind::Ended);
    assert_eq!(
        (ended.reason, ended.by),
        (Some(EndReason::Released), Some(lease.user))
    );
    follower.kill().unwrap();
    follower.wait().unwrap();
    rig.run("events")
        .prints("applied")
        .prints("has 1/4 of gpu0");
}

#[test]
fn labels_stay_plain_text() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("--label \x1b[2J\u{202e}x");
    assert_eq!(lease.label.unwrap(), "\\u{1b}[2J\\u{202e}x");
    let refused = rig.run("acquire --queue \x1b[2J").fails(2, "queue name");
    assert!(!refused.stderr.contains('\x1b'));
}

#[test]
fn a_device_can_be_named_as_status_shortens_it() {
    let ids = ["GPU-1a2b3c4d-0001", "GPU-1a2b3c4d-0002"];
    let rig = Rig::with_config(
        &ids.map(|id| format!("[[device]]\nid = \"{id}\"\n"))
            .concat(),
    );
    rig.run("drain GPU-1a2b3c4…01").ok();
    assert_eq!(rig.acquire("").devices, [ids[1]]);
    rig.run("resume GPU-1a2b…").fails(2, &ids.join(", "));
}
