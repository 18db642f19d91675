//! What the arbiter sees of a backlog.

use aliquot_system_tests::api::{Acquire, LeaseState};
use aliquot_system_tests::{ONE_GPU, Rig};

use crate::{Submitted, UNTIL_GO};

#[test]
fn an_array_keeps_to_its_cap() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--gpu 1/8 --array 0-3%2", UNTIL_GO);
    rig.reach("j1", &["running", "running", "pending", "pending"]);
    assert_eq!(rig.status().leases.len(), 2);
    rig.run("why j1_3").prints("at most 2 at once");
    rig.write("go", "");
    rig.run("wait j1").ok();
}

#[test]
fn jobs_that_cannot_start_hide_none_that_could() {
    let rig = Rig::with_config(ONE_GPU);
    let _for_ever = rig.acquire("--gpu 1/2 --service");
    rig.submit("--gpu 1 --array 1-500", "true");
    for percent in (51..100).rev() {
        rig.submit(&format!("--gpu {percent}%"), "true");
    }
    let small = rig.submit("--gpu 1/2 --array 1-3", "true");
    rig.run(&format!("wait {small}")).ok();
    assert!(rig.status().leases.len() <= 33);
    rig.run("why j1").prints("500 pending").prints("1/2");
    rig.run("why j1_400").prints("behind j1_1");
}

#[test]
fn a_higher_priority_passes_a_full_window() {
    let rig = Rig::with_config(ONE_GPU);
    let all = rig.acquire("--gpu 1").lease;
    rig.submit("--array 1-20", "echo low >>order");
    rig.submit("--priority 1", "echo high >>order");
    rig.run(&format!("release {all}")).ok();
    rig.run("wait --all").ok();
    assert_eq!(rig.lines("order")[0], "high");
}

#[test]
fn ten_thousand_pending_fit_one_screen_and_leave_room_for_run() {
    let rig = Rig::with_config(ONE_GPU);
    let _most = rig.acquire("--gpu 3/4 --service");
    rig.submit("--gpu 1/2 --array 0-9999", "true");
    let status = rig.until("the window is full", |it| it.leases.len() == 9);
    assert!(
        status.leases[1..]
            .iter()
            .all(|it| it.state == LeaseState::Waiting)
    );
    let screen = rig.run("status").prints("10000 pending").stdout;
    assert!(screen.lines().count() <= 24, "{screen}");
    assert!(screen.contains("8 waiting"), "{screen}");
    assert_eq!(rig.run("jobs").ok().stdout.lines().count(), 3);
    let rows = rig.rows("");
    assert!(
        (rows.iter().map(|it| &it["job"]))
            .eq(&Vec::from_iter((0..10_000).map(|it| format!("j1_{it}"))))
    );
    rig.run("run --gpu 1/4 -- true").ok();
    rig.run("cancel j1").says("10000 tasks");
    rig.until("the line is empty", |it| it.leases.len() == 1);
}

#[test]
fn a_queue_is_made_on_demand_and_a_job_fails_if_its_queue_goes() {
    let queues =
        "[[queue]]\nname = \"old\"\n[[queue]]\nname = \"people\"\n[[queue]]\nname = \"people.*\"\n";
    let rig = Rig::with_config(&format!("{ONE_GPU}{queues}"));
    rig.submit("--queue people.ana", "true");
    rig.run("wait j1").ok();
    rig.submit("--queue old --hold", "true");
    assert_eq!(rig.rows("--all --queue people").len(), 1);
    rig.apply(&format!("{ONE_GPU}{}", queues.replace("old", "new")))
        .says("submitted jobs in old that will fail");
    rig.run("unhold j2").ok();
    rig.run("wait j2").fails(1, "no queue \"old\"");
    rig.run("rerun j2").fails(2, "`aliquot update j2`");
    rig.run("update j2 --queue new").ok();
    rig.run("rerun j2").ok();
    rig.run("wait j2").ok();
}

#[test]
fn a_full_table_points_to_submit_which_waits_for_room_in_it() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = rig.client();
    for _ in 0..512 {
        client.call(Acquire::default()).unwrap();
    }
    rig.run("run -- true").fails(75, "aliquot submit");
    rig.submit("", "true");
    rig.run("why j1").prints("table");
    drop(client);
    rig.run("wait j1").ok();
}
