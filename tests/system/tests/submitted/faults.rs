//! A backlog while the daemon is killed, the board loses power and the host reboots.

use std::collections::BTreeMap;
use std::fs;

use aliquot_emulators::Qemu;
use aliquot_system_tests::api::Hello;
use aliquot_system_tests::{ONE_GPU, Rig, TWO_GPUS, eventually};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{Submitted, UNTIL_GO};

fn in_boot(rig: Rig, boot: u32) -> Rig {
    rig.env(
        "ALIQUOT_BOOT_ID",
        format!("00000000-0000-4000-8000-{boot:012}"),
    )
}

/// Kills the daemon and all of its jobs at one stroke, and gives the home as the next boot sees it.
fn reboot(rig: Rig, boot: u32) -> Rig {
    let pid = |pid: u32| Pid::from_raw(pid.cast_signed()).unwrap();
    let daemon = rig.client().call(Hello {}).unwrap().pid;
    kill_process(pid(daemon), Signal::STOP).unwrap();
    // Each job's processes are a group, led by a keeper with this home in its environment.
    let marks = [
        format!("={}\0", rig.home().path().display()),
        "aliquot\0launch".into(),
    ];
    let is_keeper = |process: &u32| {
        let read = |name| fs::read(format!("/proc/{process}/{name}")).unwrap_or_default();
        let text =
            String::from_utf8_lossy(&[read("environ"), read("cmdline")].concat()).into_owned();
        marks.iter().all(|mark| text.contains(mark))
    };
    eventually("the jobs are gone", || {
        let names = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|it| it.file_name());
        let keepers = names
            .filter_map(|it| it.to_str()?.parse().ok())
            .filter(is_keeper);
        let killed = keepers.inspect(|&keeper| {
            let _ = kill_process_group(pid(keeper), Signal::KILL);
            let _ = kill_process(pid(keeper), Signal::KILL);
        });
        (killed.count() == 0).then_some(())
    });
    kill_process(pid(daemon), Signal::KILL).unwrap();
    let stat = format!("/proc/{daemon}/stat");
    eventually("the daemon is gone", || {
        (!fs::read_to_string(&stat).is_ok_and(|it| !it.contains(") Z"))).then_some(())
    });
    in_boot(rig, boot)
}

#[test]
fn after_a_reboot_pending_jobs_are_pending_and_running_ones_fail_unless_they_asked_not_to() {
    let rig = in_boot(Rig::new(), 1);
    rig.apply(ONE_GPU).ok();
    for flags in [
        "",
        "--requeue",
        "--retry 1",
        "--restart",
        "",
        "--hold",
        "--after j1",
    ] {
        rig.submit(
            &format!("--gpu 1/4 {flags}"),
            &format!("echo $ALIQUOT_JOB >>starts; {UNTIL_GO}"),
        );
    }
    rig.until_lines("starts", 4);
    let rig = reboot(rig, 2);
    let row = rig.reach(
        "--all",
        &[
            "failed",
            "running",
            "running",
            "running",
            "running",
            "held",
            "cancelled",
        ],
    );
    assert_eq!(row["reason"], "the host rebooted");
    let mut starts = rig.until_lines("starts", 8);
    starts.sort();
    assert_eq!(starts, ["j1", "j2", "j2", "j3", "j3", "j4", "j4", "j5"]);
    rig.run("cancel --all").ok();
}

#[test]
fn a_job_that_ends_while_the_daemon_is_dead_brings_the_next_one_on() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("", &format!("echo up >up; {UNTIL_GO}; exit 7"));
    rig.submit("--after-any j1", "echo ran >ran");
    rig.until_lines("up", 1);
    rig.kill_daemon();
    rig.write("go", "");
    rig.until_lines("ran", 1);
    rig.run("wait --all").fails(7, "j2 is done");
}

#[test]
fn a_damaged_store_is_salvaged_and_its_jobs_are_held() {
    let rig = Rig::with_config(ONE_GPU);
    for _ in 0..2 {
        rig.submit("--begin 1h", "true");
    }
    rig.run("stop").ok();
    let db = rusqlite::Connection::open(rig.home().path().join("state/jobs.db")).unwrap();
    db.execute("UPDATE jobs SET head = 'garbled' WHERE id = 2", [])
        .unwrap();
    drop(db);
    assert_eq!(rig.states("--all"), ["held"]);
    rig.run("status").prints("jobs.db");
    assert_eq!(rig.submit("--hold", "true"), "j3");
}

/// Two sweeps, of which only one may be started again, and a report that follows both.
fn sweep_goes_through_every_fault(mut board: Option<Qemu>) {
    const TASKS: usize = 60;
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let address = board.as_ref().map_or("builtin".into(), Qemu::address);
    let (mut rig, mut boot) = (in_boot(Rig::new().on_board(address), 1), 1);
    rig.apply(TWO_GPUS).ok();
    let task = "t=$ALIQUOT_JOB${ALIQUOT_TASK:+_}$ALIQUOT_TASK; echo $t >>starts; sleep 0.1; echo $t >>ends";
    rig.submit("--requeue", task);
    rig.submit(
        &format!("--gpu 1/2 --after j1 --array 1-{TASKS}%2 --requeue"),
        task,
    );
    rig.submit(&format!("--gpu 1/3 --after j1 --array 1-{TASKS}%3"), task);
    rig.submit("--requeue --after j2 --after-any j3", task);

    for round in 1..=12 {
        rig.until_lines("starts", round * 8 + random.usize(..5));
        match (round % 4, &mut board) {
            (0, _) => {
                boot += 1;
                board.iter_mut().for_each(Qemu::kill);
                rig = reboot(rig, boot);
                board.iter_mut().for_each(Qemu::restart);
            }
            (1, Some(board)) => board.restart(),
            (2, Some(board)) => {
                board.kill();
                rig.kill_daemon();
                board.restart();
            }
            _ => rig.kill_daemon(),
        }
        rig.run("jobs").ok();
    }
    rig.run("wait j4").ok();

    let (starts, ends) = (rig.lines("starts"), rig.lines("ends"));
    let mut counts = BTreeMap::new();
    starts
        .iter()
        .for_each(|it| *counts.entry(it.as_str()).or_insert(0) += 1);
    let (rows, mut cut_off) = (rig.rows("--all"), 0);
    assert_eq!(rows.len(), 2 * TASKS + 2);
    for row in &rows {
        let (job, tries) = (row["job"].as_str().unwrap(), row["tries"].as_u64().unwrap());
        assert!(counts.get(job).copied().unwrap_or(0) <= tries, "{row}");
        assert!(tries == 1 || !job.starts_with("j3"), "{row}");
        cut_off += tries - 1;
        if row["state"] == "done" {
            assert!(ends.iter().any(|it| it == job), "{row}");
        } else {
            assert!(
                job.starts_with("j3") && row["reason"] == "the host rebooted",
                "{row}"
            );
            cut_off += 1;
        }
    }
    assert!(
        (1..=5 * 3).contains(&cut_off),
        "only a reboot cuts a task off, and five at most"
    );
    assert_eq!(
        (&*starts[0], &*ends[0], &**starts.last().unwrap()),
        ("j1", "j1", "j4")
    );
    rig.until("nothing is left in the ledger", |it| it.leases.is_empty());
}

#[test]
fn a_sweep_on_the_built_in_arbiter_loses_no_task_and_starts_none_twice() {
    sweep_goes_through_every_fault(None);
}

#[test]
fn a_sweep_on_the_board_loses_no_task_and_starts_none_twice() {
    sweep_goes_through_every_fault(Some(Qemu::start()));
}
