//! Dependencies, times, and what users do to their jobs.

use aliquot_system_tests::api::Status;
use aliquot_system_tests::{ONE_GPU, Outcome, Rig};

use crate::{Submitted, UNTIL_GO};

#[test]
fn only_done_satisfies_after_and_a_failure_cancels_the_whole_chain() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--hold --array 0-1", "exit $ALIQUOT_TASK");
    for flags in [
        "--after j1",
        "--after j2",
        "--after j1_0",
        "--after-any j1,j3",
    ] {
        rig.submit(flags, "echo $ALIQUOT_JOB >>ran");
    }
    rig.run("why j3").prints("j3 is pending: it follows j2");
    rig.run("unhold j1").ok();
    rig.run("wait --all")
        .fails(1, "j2 was cancelled: it was to follow j1, which failed");
    assert_eq!(
        rig.states("j2 j3 j4 j5"),
        ["cancelled", "cancelled", "done", "done"]
    );

    // It is the same when the job that it follows has ended already.
    rig.try_submit("--after j1_1", "echo late >>ran")
        .ok()
        .says("which failed");
    rig.submit("--after j1_0,j5", "echo $ALIQUOT_JOB >>ran");
    rig.run("wait j7").ok();
    let mut ran = rig.lines("ran");
    ran.sort();
    assert_eq!(ran, ["j4", "j5", "j7"]);
}

#[test]
fn rerun_takes_what_did_not_succeed_and_keeps_ids_and_order() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit(
        "-n x --array 0-2",
        "echo $ALIQUOT_TASK >>ran; [ $ALIQUOT_TASK != 1 -o -e mended ]",
    );
    rig.submit("-n x --after j1", "echo report >>ran");
    rig.run("wait --name x").fails(1, "j1 failed");
    rig.write("mended", "");
    rig.run("rerun --name x").says("j1, j2");
    rig.run("wait --name x").ok();
    rig.run("rerun --all").says("nothing has changed");
    rig.run("rerun j1_2").ok();
    rig.run("wait j1").ok();
    rig.run("rerun j2").ok();
    rig.run("wait j2").ok();
    assert_eq!(
        rig.lines("ran"),
        ["0", "1", "2", "1", "report", "2", "report"]
    );
    for verb in ["wait", "cancel", "hold", "rerun"] {
        rig.run(&format!("{verb} --name y"))
            .fails(2, "no job named");
    }
}

#[test]
fn a_name_does_not_reach_a_job_that_was_cancelled_and_submitted_afresh() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("-n x --hold --array 0-1", "echo old >>ran");
    rig.run("cancel --name x").ok();
    rig.run("wait --name x").fails(1, "j1 was cancelled");
    rig.submit("-n x", "echo new >>ran");
    rig.run("wait --name x").ok();
    rig.run("rerun --name x").says("nothing has changed");
    assert_eq!(rig.lines("ran"), ["new"]);
    assert_eq!(rig.rows("--all --name x").len(), 3);
}

#[test]
fn a_job_that_would_end_again_at_once_is_not_rerun() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("", "test -e mended");
    rig.submit("--after j1", "true");
    rig.run("wait j2").fails(1, "j1, which failed");
    rig.run("rerun j2").fails(2, "`aliquot rerun j1 j2`");
    rig.write("mended", "");
    rig.run("rerun j1 j2").ok();
    rig.run("wait j2").ok();
}

#[test]
fn tasks_are_held_let_go_and_cancelled_one_by_one_or_all_at_once() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--array 0-3", UNTIL_GO);
    rig.reach("j1", &["running", "pending", "pending", "pending"]);
    rig.run("hold j1").says("3 tasks");
    rig.until("the held tasks have left the line", |it| {
        it.leases.len() == 1
    });
    rig.run("unhold j1_2").ok();
    rig.run("cancel j1_3").ok();
    rig.write("go", "");
    rig.reach("j1", &["done", "held", "done", "cancelled"]);
    rig.run("jobs").prints("1 held, 1 cancelled, 2 done");
    rig.run("cancel --all").ok();
    rig.run("rerun j1_3").ok();
    rig.reach("j1", &["done", "cancelled", "done", "done"]);
}

#[test]
fn a_job_starts_no_earlier_than_begin_and_waits_no_longer_than_timeout() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--begin 2h", "true");
    rig.run("why j1").prints("it may start in");
    rig.submit("--begin 1s", "true");
    rig.run("wait j2").ok();
    let time = |name: &str| rig.rows("j2")[0][name].as_u64().unwrap();
    assert!(time("started_ms") >= time("submitted_ms") + 500);
    let _all = rig.acquire("--gpu 1");
    rig.submit("--timeout 1s", "true");
    rig.run("wait j3").fails(1, "did not start within");
    assert_eq!(rig.states("j1"), ["pending"]);
}

#[test]
fn a_bad_submission_is_refused_at_once_and_stores_nothing() {
    let rig = Rig::with_config(ONE_GPU);
    for (flags, status, text) in [
        ("--gpu 2", 65, "never"),
        ("--gpu 1.5", 2, "--count"),
        ("--queue nope", 2, "no queue"),
        ("--array 0-100000", 2, "at most 100000"),
        ("--array 9-1", 2, "not an array"),
        ("--after j9", 2, "no job j9"),
        ("--after 9", 2, "try j17"),
        ("--log %x", 2, "%j"),
        ("--signal KILL", 2, "catch"),
        ("--begin soon", 2, "22:00"),
        ("--no-wait", 2, "made to wait"),
    ] {
        rig.try_submit(flags, "true").fails(status, text);
    }
    rig.run("submit -- no-such-program").fails(127, "not found");
    let large = ["A", "B", "C"].map(|name| (name, "x".repeat(100_000)));
    Outcome::of(rig.command("submit -- true").envs(large)).fails(2, "262144");
    rig.run("cancel").fails(2, "JOB");
    assert_eq!(rig.submit("", "true"), "j1");
    rig.run("wait j1").ok();

    for _ in 0..10 {
        rig.submit("--hold --array 1-100000", "true");
    }
    rig.try_submit("", "true").fails(75, "1000000");
}

#[test]
fn an_update_changes_a_pending_job_in_place_or_else_nothing() {
    let queues = "[[queue]]\nname = \"a\"\n[[queue]]\nname = \"b\"\nmax-time = \"1h\"\n";
    let rig = Rig::with_config(&format!("{ONE_GPU}{queues}"));
    let all = rig.acquire("-q a").lease;
    for _ in 0..12 {
        rig.submit("-q a", "echo $ALIQUOT_JOB >>order");
    }
    rig.submit("-q a --hold", UNTIL_GO);
    rig.run("update j12 --priority 2").ok();
    rig.run("update j2 --priority 1").ok();
    rig.run("update j13 -q b --time 2h").fails(65, "max-time");
    rig.run("update j13").fails(2, "--priority");
    assert_eq!(rig.rows("j13")[0]["queue"], "a");
    rig.run("update j13 -q b --time 1s").ok();
    rig.kill_daemon();
    rig.run(&format!("release {all}")).ok();
    assert_eq!(rig.until_lines("order", 12)[..4], ["j12", "j2", "j1", "j3"]);
    rig.run("unhold j13").ok();
    assert_eq!(rig.reach("--all -q b", &["timeout"])["job"], "j13");
    rig.run("update j13 --time 1h").ok().says("rerun");
    rig.run("rerun j13").ok();
    let status = rig.until("it runs again", |it| it.leases.len() == 1);
    assert_eq!(status.leases[0].time_ms, Some(3_600_000));
    rig.run("cancel j13").ok();
}

#[test]
fn an_update_reaches_the_leases_of_a_job_and_moves_its_warning() {
    let rig = Rig::with_config(ONE_GPU);
    let script = format!("trap 'echo warned >>heard' USR2; echo up >>heard; {UNTIL_GO}");
    rig.submit("--array 0-1 --time 9h --signal USR2@59m59s", &script);
    rig.until_lines("heard", 1);
    let before = rig.until("one runs and one waits", |it| it.leases.len() == 2);
    rig.run("update j1 --time 1h --priority 3").ok();
    let after = rig.until("both have changed", |it| {
        (it.leases.iter()).all(|it| (it.priority, it.time_ms) == (3, Some(3_600_000)))
    });
    let ids = |status: &Status| Vec::from_iter(status.leases.iter().map(|it| it.lease));
    assert_eq!(ids(&before), ids(&after));
    assert_eq!(rig.until_lines("heard", 2), ["up", "warned"]);
    rig.run("update j1 --time 1ms")
        .fails(2, "only later tries of j1");
    rig.run("cancel j1").ok();
}

#[test]
fn a_name_in_place_of_an_id_is_told_where_to_find_that() {
    let rig = Rig::new();
    for name in ["train", "jupyter"] {
        rig.run(&format!("why {name}"))
            .fails(2, "j17")
            .says("aliquot jobs --all --name");
    }
}

#[test]
fn a_mistyped_queue_is_an_error_and_one_that_is_gone_still_lists_its_jobs() {
    let vision = format!("{ONE_GPU}[[queue]]\nname = \"vision\"\n");
    let rig = Rig::with_config(&format!("{vision}[[queue]]\nname = \"old\"\n"));
    rig.submit("-q old", "true");
    rig.run("wait j1").ok();
    rig.apply(&vision).ok();
    for flags in ["", "--all", "--json"] {
        rig.run(&format!("jobs --queue vison {flags}"))
            .fails(2, "no queue \"vison\"")
            .says("vision");
    }
    for queue in ["vision", "root"] {
        assert!(rig.rows(&format!("--queue {queue}")).is_empty());
    }
    for queue in ["old", "root.old"] {
        assert_eq!(rig.states(&format!("--all --queue {queue}")), ["done"]);
    }
}

#[test]
fn why_names_the_tasks_of_an_array_that_failed() {
    let rig = Rig::with_config(ONE_GPU);
    let job = rig.submit("--array 0-2", "test $ALIQUOT_TASK != 1 || exit 7");
    rig.reach(&job, &["done", "failed", "done"]);
    rig.run(&format!("why {job}"))
        .prints("j1_1")
        .prints("status 7");
}
