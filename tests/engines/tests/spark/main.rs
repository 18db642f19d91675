//! The Spark plugin, under real Spark and on the emulated board.
//!
//! Spark is slow to start, so this is one test in which the same two applications go through every
//! scene. Each scene leaves the ledger empty.

mod application;

use std::path::Path;

use aliquot_emulators::Qemu;
use aliquot_engines::checkout;
use aliquot_system_tests::api::{Lease, LeaseState, Status};
use aliquot_system_tests::{ONE_GPU, Rig, eventually};
use application::{Application, Spark};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const QUEUES: &str = r#"
[[queue]]
name = "local"
capacity = "50%"
[[queue]]
name = "spark"
capacity = "40%"
[[queue]]
name = "batch"
capacity = "10%"
preemptible = true
"#;

struct Stage {
    /// It uses Spark's own GPU scheduling, with the discovery script.
    profiled: Application,
    /// It has no GPU settings of Spark's. Its jobs name their amounts.
    plain: Application,
    spark: Spark,
    rig: Rig,
}

#[test]
#[ignore = "needs Java and Spark; run `cargo xtask engines`"]
fn spark_shares_a_device_with_local_jobs() {
    let mut board = Qemu::start();
    let rig = Rig::new().on_board(board.address());
    rig.apply(&format!("{ONE_GPU}{QUEUES}")).ok();
    let discovered: Value = rig.run("spark discover").json();
    assert_eq!(discovered, json!({"name": "gpu", "addresses": ["gpu0"]}));

    let spark = Spark::new(&rig);
    let script = checkout("adapters/spark/discover.sh");
    let resources = [
        &format!(
            "spark.worker.resource.gpu.discoveryScript={}",
            script.display()
        ),
        "spark.worker.resource.gpu.amount=1",
        "spark.executor.resource.gpu.amount=1",
    ];
    let mut stage = Stage {
        profiled: spark.submit("profiled", &resources),
        plain: spark.submit("plain", &["spark.aliquot.connectTimeout=2s"]),
        spark,
        rig,
    };
    stage.profiled.until_ready();
    stage.plain.until_ready();
    for scene in [
        tasks_that_need_no_gpu_pass_a_full_device,
        two_applications_and_a_local_job_never_exceed_three_thirds,
        jvm_and_barrier_tasks_read_their_slices,
        a_refusal_fails_the_job,
        cancelling_wakes_a_waiting_task,
        preemption_stops_a_task_and_spark_runs_it_again,
        a_restart_of_the_daemon_loses_and_leaks_nothing,
        an_unreachable_daemon_fails_the_job,
        a_killed_executors_slices_come_back,
    ] {
        scene(&stage);
        stage
            .rig
            .until("no lease is left", |now| now.leases.is_empty());
    }
    board.kill();
    an_unreachable_board_fails_the_job(&stage);
}

fn tasks_that_need_no_gpu_pass_a_full_device(stage: &Stage) {
    let _whole = stage.rig.job("--queue local --gpu 1").granted();
    for (application, job) in [(&stage.profiled, "cpu-1"), (&stage.plain, "cpu-2")] {
        application.order(json!({"job": job}));
        assert_eq!(stage.spark.finish(job)[0]["lease"], Value::Null);
    }
}

fn two_applications_and_a_local_job_never_exceed_three_thirds(stage: &Stage) {
    let Stage { spark, rig, .. } = stage;
    let _third = rig.job("--queue local --gpu 1/3").granted();
    let marker = rig.write("local.running", "");
    stage
        .profiled
        .order(json!({"job": "a", "tasks": 6, "profile": 1.0 / 3.0}));
    stage
        .plain
        .order(json!({"job": "b", "tasks": 6, "settings": {"gpu": "1/3"}}));

    // Spark lets the first run three tasks at once, and the second four.
    let full = rig.until("seven tasks have asked", |now| now.leases.len() == 8);
    assert_eq!(granted(&full).len(), 3);
    eventually("two tasks run beside the local job", || {
        let files = rig.path().read_dir().unwrap().flatten();
        let running = files.filter(|file| file.path().extension() == marker.extension());
        (running.count() >= 3).then_some(())
    });

    spark.let_go("b");
    let results = [spark.finish("a"), spark.finish("b")];
    let tasks: Vec<_> = results
        .iter()
        .flat_map(|job| job.as_array().unwrap())
        .collect();
    assert_eq!(tasks.len(), 12);
    for task in &tasks {
        assert_eq!(
            (&task["gpu"], &task["devices"]),
            (&json!("1/3"), &json!("gpu0"))
        );
        assert_eq!(task["env"]["CUDA_VISIBLE_DEVICES"], "gpu0");
        assert_eq!(task["env"]["ALIQUOT_LEASE"], task["lease"]);
    }
    let most = tasks
        .iter()
        .filter_map(|task| task["at_once"].as_u64())
        .max();
    assert_eq!(most, Some(3));
    let logs = spark.executor_logs();
    assert!(!logs.contains("WARN Slice"), "{logs}");
}

fn jvm_and_barrier_tasks_read_their_slices(stage: &Stage) {
    stage
        .plain
        .order(json!({"job": "jvm", "jvm": true, "settings": {"gpu": "1/7"}}));
    assert_eq!(stage.spark.finish("jvm"), "1/7 of gpu0");
    stage
        .plain
        .order(json!({"job": "gang", "barrier": true, "settings": {"gpu": "25%"}}));
    assert_eq!(stage.spark.finish("gang")[0]["gpu"], "1/4");
}

fn a_refusal_fails_the_job(stage: &Stage) {
    stage
        .plain
        .order(json!({"job": "typo", "settings": {"gpu": "1/3", "queue": "sprak"}}));
    stage.spark.fails_unstarted("typo", "sprak");
    stage
        .plain
        .order(json!({"job": "huge", "settings": {"gpu": "2"}}));
    stage
        .spark
        .fails_unstarted("huge", "Aliquot gave no GPU slice");
}

fn cancelling_wakes_a_waiting_task(stage: &Stage) {
    let _whole = stage.rig.job("--queue local --gpu 1").granted();
    stage
        .plain
        .order(json!({"job": "late", "settings": {"gpu": "1/3"}}));
    stage
        .rig
        .until("the task waits", |now| now.leases.len() == 2);
    stage.plain.order(json!({"cancel": "late"}));
    stage
        .rig
        .until("the task has left the line", |now| now.leases.len() == 1);
    stage.spark.fails_unstarted("late", "cancelled");
}

fn preemption_stops_a_task_and_spark_runs_it_again(stage: &Stage) {
    let Stage { spark, rig, .. } = stage;
    stage
        .plain
        .order(json!({"job": "low", "settings": {"gpu": "1", "queue": "batch"}}));
    let first = spark.until_started("low");
    let owed = rig.job("--queue local --gpu 1/3").granted();
    let worker = format!("/proc/{}/cwd", first["pid"]);
    eventually("the Python worker is gone", || {
        (!Path::new(&worker).exists()).then_some(())
    });
    assert_eq!(spark.started("low").as_ref(), Some(&first));
    assert!(owed.finish().success());
    assert_ne!(spark.finish("low")[0]["lease"], first["lease"]);
}

fn a_restart_of_the_daemon_loses_and_leaks_nothing(stage: &Stage) {
    let Stage { spark, rig, .. } = stage;
    for job in ["long", "short"] {
        stage
            .plain
            .order(json!({"job": job, "settings": {"gpu": "1/3"}}));
    }
    let long = spark.until_started("long");
    spark.until_started("short");
    rig.kill_daemon();
    spark.finish("short");

    rig.until(
        "only the running task has a lease",
        |now| matches!(granted(now)[..], [only] if long["lease"] == only.lease.to_string()),
    );
    assert_eq!(spark.finish("long")[0], long);
}

fn an_unreachable_daemon_fails_the_job(stage: &Stage) {
    stage.rig.run("stop").ok();
    stage
        .plain
        .order(json!({"job": "alone", "settings": {"gpu": "1/3"}}));
    stage
        .spark
        .fails_unstarted("alone", "cannot reach the daemon");
}

fn an_unreachable_board_fails_the_job(stage: &Stage) {
    stage
        .rig
        .until("the link is down", |now| !now.arbiter.connected);
    stage
        .plain
        .order(json!({"job": "unplugged", "settings": {"gpu": "1/3"}}));
    stage
        .spark
        .fails_unstarted("unplugged", "Aliquot gave no GPU slice");
}

fn a_killed_executors_slices_come_back(stage: &Stage) {
    let rig = &stage.rig;
    stage
        .profiled
        .order(json!({"job": "doomed", "tasks": 3, "profile": 1.0 / 3.0}));
    let full = rig.until("three tasks run", |now| granted(now).len() == 3);
    let next = rig.job("--queue local --gpu 1").waiting();
    let executor = full.leases[0].pid.expect("a lease names its holder");
    kill_process(Pid::from_raw(executor.cast_signed()).unwrap(), Signal::KILL).unwrap();
    let _next = next.granted();
    stage.profiled.order(json!({"cancel": "doomed"}));
}

fn granted(status: &Status) -> Vec<&Lease> {
    let leases = status.leases.iter();
    leases
        .filter(|lease| lease.state == LeaseState::Granted)
        .collect()
}
