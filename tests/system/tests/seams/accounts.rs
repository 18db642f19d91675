//! `usage`, and the filters of `events`. The expected figures are worked out by hand from the manual.

use std::fs;

use aliquot_system_tests::api::{Event, Usage, UsageRow};
use aliquot_system_tests::{ONE_GPU, Raw, Rig, TWO_GPUS, eventually};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::history::flood;
use crate::state_file;

/// 2100-03-01 at midnight (UTC), so that no event is ever too old to keep.
const MARCH: u64 = 4_107_542_400;
const HOUR: u64 = 3600;

/// The end of a lease that was held from `start` to `end`, in seconds.
fn ended(
    user: &str,
    queue: &str,
    gpu: &str,
    devices: &[&str],
    [start, end]: [u64; 2],
    waited: u64,
) -> Value {
    let lease = json!({"lease": "1", "user": user, "queue": queue, "gpu": gpu, "devices": devices});
    json!({"kind": "ended", "time_ms": end * 1000, "held_ms": (end - start) * 1000,
           "waited_ms": waited * 1000, "lease": lease})
}

/// A home of the first release with these events.
fn with_history(events: impl IntoIterator<Item = Value>) -> Rig {
    let rig = Rig::new().env("TZ", "UTC0");
    let line = |(seq, mut event): (u64, Value)| {
        event["seq"] = seq.into();
        format!("{event}\n")
    };
    let lines: String = (1..).zip(events).map(line).collect();
    fs::create_dir_all(state_file(&rig, "")).unwrap();
    fs::write(state_file(&rig, "events.jsonl"), lines).unwrap();
    rig
}

fn a_month_end() -> Rig {
    with_history([
        ended(
            "=bo",
            "lab.text",
            "1/3",
            &["gpu0"],
            [MARCH - 5 * HOUR, MARCH - 2 * HOUR],
            0,
        ),
        ended(
            "=bo",
            "lab.text",
            "1/2",
            &["gpu1"],
            [MARCH - 2 * HOUR, MARCH],
            10,
        ),
        ended(
            "ana",
            "vision",
            "1",
            &["gpu0", "gpu1"],
            [MARCH - HOUR, MARCH + 3 * HOUR],
            60,
        ),
        ended(
            "ana",
            "lab.speech",
            "1/4",
            &["gpu1"],
            [MARCH + 4 * HOUR, MARCH + 8 * HOUR],
            30,
        ),
    ])
}

fn rows(rig: &Rig, flags: &str) -> Vec<UsageRow> {
    rig.run(&format!("usage --json {flags}"))
        .json::<Usage>()
        .usage
}

/// Each row's name, GPU-hours and jobs.
fn summary(rig: &Rig, flags: &str) -> String {
    let describe = |row: UsageRow| {
        let name = row.user.or(row.queue).or(row.device).unwrap();
        format!("{name} {} {}", row.gpu_seconds / 3600.0, row.jobs)
    };
    rows(rig, flags)
        .into_iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn use_is_summed_and_cut_as_the_manual_says() {
    let rig = a_month_end();
    for (flags, expected) in [
        ("", "ana 9 2, =bo 2 2"),
        ("--by queue", "vision 8 1, lab.text 2 2, lab.speech 1 1"),
        ("--by device", "gpu1 6 3, gpu0 5 2"),
        ("--until 2100-03", "=bo 2 2, ana 2 1"),
        ("--since 2100-03-01", "ana 7 2"),
        (
            "--since 2100-03-01T02:30 --until 2100-03-01T06:00",
            "ana 1.5 2",
        ),
        ("--since 2100-03-02", ""),
    ] {
        assert_eq!(summary(&rig, flags), expected, "{flags}");
    }
    assert_eq!(
        summary(&rig.clone().env("TZ", "CET-1"), "--since 2100-03"),
        "ana 9 2, =bo 0.5 1"
    );
    rig.kill_daemon();
    assert_eq!(
        rig.run("usage --csv").ok().stdout,
        "user,gpu_hours,gpu_seconds,jobs,running,mean_wait_seconds,max_wait_seconds,\
         gpu_busy_percent,gpu_mem_used_percent\n\
         ana,9.0000,32400.0000,2,0,45.0000,60.0000,,\n\
         '=bo,2.0000,7200.0000,2,0,5.0000,10.0000,,\n"
    );
    rig.run("usage")
        .prints("ana         9.00   81.8%     2        0        45s        1m\n");
    rig.run("usage --since 03/01/2100").fails(2, "year first");
    rig.run("usage --since 1d --until 2d")
        .fails(2, "period is empty");
    rig.run("--json usage --csv").fails(2, "two formats");
}

#[test]
fn a_job_that_a_reboot_ended_under_the_first_release_counts_until_the_last_event() {
    let mut end = ended(
        "ana",
        "vision",
        "1",
        &["gpu0"],
        [MARCH, MARCH + 9 * HOUR],
        0,
    );
    (end["held_ms"], end["reason"]) = (Value::Null, "reboot".into());
    let daemon = |hour, what| json!({"kind": "daemon", "time_ms": (MARCH + hour * HOUR) * 1000, "message": what});
    let granted = json!({"kind": "granted", "time_ms": MARCH * 1000, "lease": end["lease"]});
    let rig = with_history([
        granted,
        daemon(2, "the daemon stopped"),
        daemon(9, "the daemon started (version 0.1.0)"),
        end,
    ]);
    assert_eq!(summary(&rig, ""), "ana 2 1");
}

#[test]
fn a_running_job_counts_and_keeps_its_time_through_a_reboot() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("--gpu 1/2").lease;
    rig.acquire("--gpu 1");
    rig.until("it has run for a while", |status| {
        status.leases[0].age_ms > 200
    });
    let before = rows(&rig, "").remove(0);
    assert_eq!((before.jobs, before.running), (1, 1));
    assert!(before.gpu_seconds >= 0.1);
    rig.run("stop").ok();

    let rebooted = rig.env("ALIQUOT_BOOT_ID", "00000000-0000-4000-8000-000000000002");
    rebooted.run(&format!("why {lease}")).prints("rebooted");
    let after = rows(&rebooted, "").remove(0);
    assert_eq!((after.jobs, after.running), (1, 0));
    // The two clocks that date it are each read to a millisecond.
    assert!(after.gpu_seconds >= before.gpu_seconds - 0.001);
    rebooted.kill_daemon();
    assert_eq!(rows(&rebooted, ""), [after]);
}

#[test]
fn every_lease_counts_once_through_floods_and_crashes() {
    let rig = Rig::with_config(&format!("history-size = \"1MiB\"\n{TWO_GPUS}"));
    let mut jobs = 0;
    for leases in [1, 127, 130, 2_500, 40] {
        flood(&rig, leases);
        jobs += leases as u64;
        let before = rows(&rig, "");
        assert_eq!(before[0].jobs, jobs);
        rig.kill_daemon();
        assert_eq!(rows(&rig, ""), before);
    }
    let ends = rig.run("events").ok().stdout.matches(" ended ").count();
    assert!((ends as u64) < jobs / 2, "the history was not trimmed");
}

#[test]
fn a_lease_whose_events_have_gone_still_counts_after_a_crash() {
    let rig = Rig::with_config(TWO_GPUS);
    flood(&rig, 20);
    rig.apply(&format!("history-age = \"1ms\"\n{TWO_GPUS}"))
        .ok();
    eventually("the events are gone", || {
        (!rig.run("events").ok().stdout.contains(" ended ")).then_some(())
    });
    rig.kill_daemon();
    assert_eq!(rows(&rig, "")[0].jobs, 20);
}

#[test]
fn accounts_that_outgrow_their_room_are_condensed_and_keep_their_sums() {
    // One job of two seconds starts in each second, for five hours.
    let job = |second| {
        ended(
            "ana",
            "vision",
            "1/2",
            &["gpu0"],
            [MARCH + second, MARCH + second + 2],
            0,
        )
    };
    let rig = with_history((0..5 * HOUR).map(job));
    let (hour, minute) = (
        "--since 2100-03-01T00:15 --until 2100-03-01T01:15",
        "--since 2100-03-01T00:20 --until 2100-03-01T00:21",
    );
    assert_eq!(rows(&rig, minute)[0].gpu_seconds, 60.0);
    rig.apply(&format!("history-size = \"1MiB\"\n{ONE_GPU}"))
        .ok();
    eventually("the oldest are condensed", || {
        let warnings = rig.run(&format!("usage {minute}")).ok().stderr;
        warnings.contains("quarter hours").then_some(())
    });
    assert_eq!(summary(&rig, hour), "ana 1 3601");
    assert_eq!(summary(&rig, ""), "ana 5 18000");

    rig.run("stop").ok();
    let db = Connection::open(state_file(&rig, "aliquot.db")).unwrap();
    let damage = "UPDATE accounts SET crc = crc + 1 WHERE id = (SELECT min(id) FROM accounts)";
    db.execute(damage, []).unwrap();
    drop(db);
    rig.run("usage").prints("ana").says("damaged in 1 page");
}

#[test]
fn the_socket_serves_usage_and_refuses_what_it_does_not_know() {
    let rig = a_month_end();
    rig.client();
    let mut client = Raw::new(&rig);
    let reply = client.ask(format!(
        r#"{{"op":"usage","by":"queue","since_ms":{}}}"#,
        (MARCH + 4 * HOUR) * 1000
    ));
    assert_eq!(reply["ok"]["usage"][0]["gpu_seconds"], 3600.0);
    assert_eq!(
        client.ask(r#"{"op":"usage","since_ms":18446744073709551615}"#)["ok"],
        json!({"usage": []})
    );
    for bad in [
        r#"{"op":"usage","by":"day"}"#,
        r#"{"op":"usage","since":1}"#,
    ] {
        assert_eq!(client.ask(bad)["error"]["code"], "invalid");
    }
}

#[test]
fn events_are_filtered_by_time_user_and_queue() {
    let event = |second: u64| {
        let (user, queue) =
            [("ana", "lab.text"), ("bo", "lab"), ("bo", "label")][second as usize % 3];
        let mut event = ended(user, queue, "1", &["gpu0"], [MARCH, MARCH + second], 0);
        // A board reports some late.
        if second % 50 == 25 {
            event["time_ms"] = ((MARCH - HOUR) * 1000).into();
        }
        event
    };
    let drain = json!({"kind": "device", "time_ms": (MARCH + 3000) * 1000, "by": "ana"});
    let rig = with_history((0..3000).map(event).chain([drain]));
    let seconds = |flags: &str| -> Vec<u64> {
        let lines = rig.run(&format!("events --json {flags}")).ok().stdout;
        let events = lines
            .lines()
            .map(|line| serde_json::from_str::<Event>(line).unwrap());
        events.map(|event| event.seq - 1).collect()
    };
    let expected: Vec<_> = (600..=3000).filter(|second| second % 50 != 25).collect();
    assert_eq!(seconds("--since 2100-03-01T00:10"), expected);
    assert_eq!(seconds("--user ana --last 3"), [2994, 2997, 3000]);
    assert_eq!(seconds("--queue lab --last 3"), [2995, 2997, 2998]);
    assert_eq!(
        seconds("--queue lab --user bo --since 2100-03-01T00:49:53"),
        [2995, 2998]
    );
    assert_eq!(seconds("--user nobody --last 1"), [0; 0]);
    let trace = rig.run("events --csv --queue label --last 2").ok().stdout;
    assert_eq!(
        trace.matches(",label,bo,").count(),
        trace.lines().count() - 1
    );
}
