//! Real jobs on the firmware under QEMU, while the board, the daemon or both are killed.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use aliquot_emulators::Qemu;
use aliquot_system_tests::api::{EndReason, Event, EventKind, Gpus, LeaseId, LeaseState, Status};
use aliquot_system_tests::{ONE_GPU, Rig, TWO_GPUS};

fn on_qemu(config: &str) -> (Qemu, Rig) {
    let board = Qemu::start();
    let rig = Rig::new().on_board(board.address());
    rig.apply(config).ok();
    (board, rig)
}

/// The status once the link has come back more than `times` times.
fn reconnected(rig: &Rig, times: u64) -> Status {
    rig.until("the link is back", |it| {
        it.arbiter.connected && it.arbiter.link.reconnects > times
    })
}

fn ledger(rig: &Rig) -> Vec<(LeaseId, LeaseState, Vec<String>)> {
    let status = rig.until("the link is up", |status| status.arbiter.connected);
    status
        .leases
        .into_iter()
        .map(|it| (it.lease, it.state, it.devices))
        .collect()
}

#[test]
fn three_jobs_run_and_two_wait_through_every_kind_of_restart() {
    let (mut board, rig) = on_qemu(&format!("placement = \"spread\"\n{ONE_GPU}"));
    let mut running: Vec<_> = (0..3).map(|_| rig.job("--gpu 1/3").granted()).collect();
    let [first, second] = [(); 2].map(|()| rig.job("--gpu 1/3").waiting());
    let before = ledger(&rig);

    rig.kill_daemon();
    assert_eq!(ledger(&rig), before);
    board.restart();
    reconnected(&rig, 0);
    assert_eq!(ledger(&rig), before);
    board.kill();
    rig.kill_daemon();
    board.restart();
    assert_eq!(ledger(&rig), before);

    rig.run("config show").prints("spread");
    rig.run("events").prints("the board was reset");
    assert!(running.pop().unwrap().finish().success());
    let (_first, _second) = (first.granted(), second.waiting());
    assert!(running.iter_mut().all(|job| job.is_running()));
}

#[test]
fn with_the_board_gone_jobs_go_on_and_nothing_is_freed_or_granted() {
    let (mut board, rig) = on_qemu(ONE_GPU);
    let (mut long, short) = (
        rig.job("--gpu 1/2").granted(),
        rig.job("--gpu 1/2").granted(),
    );
    let next = rig.job("--gpu 1/2").waiting();
    let due = |it: &Status| Vec::from_iter(it.queues.iter().map(|it| (it.guarantee, it.limit)));
    let before = due(&rig.status());
    board.kill();
    std::thread::scope(|scope| {
        scope.spawn(|| rig.run("acquire --gpu 1/4").fails(69, "no board"));
        assert!(short.finish().success());
    });
    let status = rig.status();
    assert!(
        !status.arbiter.connected && status.leases.len() == 3,
        "{status:#?}"
    );
    assert_eq!((due(&status), before[1].1.gpu), (before.clone(), Gpus::ONE));
    rig.run(&format!("why {}", next.lease))
        .prints("nothing is granted now");

    board.restart();
    let _next = next.granted();
    assert!(long.is_running());
    assert_eq!(rig.status().leases.len(), 2);
}

#[test]
fn a_reboot_of_the_host_ends_the_leases_on_a_board_that_stayed_up() {
    let (_board, rig) = on_qemu(ONE_GPU);
    let old = rig.acquire("").lease;
    rig.kill_daemon();
    let rig = rig.env("ALIQUOT_BOOT_ID", "00000000-0000-4000-8000-000000000002");
    rig.run("acquire --no-wait").ok();
    rig.run(&format!("why {old}")).prints("the host rebooted");
}

#[test]
fn a_blank_board_is_never_taken_for_an_empty_ledger() {
    let (mut board, rig) = on_qemu(ONE_GPU);
    let mut job = rig.job("").granted();
    board.kill();
    fs::remove_file(board.flash_path()).unwrap();
    board.restart();
    rig.until("it is noticed", |it| {
        it.arbiter
            .problem
            .as_ref()
            .is_some_and(|it| it.contains("blank"))
    });
    rig.run("acquire").fails(69, "aliquot board use");

    rig.run(&format!("board use {}", board.address())).ok();
    rig.run("acquire --no-wait").fails(75, "gap");
    assert!(job.is_running());
}

#[test]
fn a_home_that_used_a_board_does_not_fall_back_to_the_built_in_arbiter() {
    let (mut board, rig) = on_qemu(ONE_GPU);
    let lease = rig.acquire("").lease;
    rig.run("stop").ok();
    let auto = rig.clone().on_board("auto");
    assert_eq!(auto.status().arbiter.board, board.address());
    rig.run("stop").ok();

    board.kill();
    let builtin = rig.on_board("builtin");
    builtin
        .run("acquire")
        .fails(69, "aliquot board use builtin");
    builtin.run("board use builtin").ok();
    assert_eq!(builtin.state(lease), Some(LeaseState::Granted));
}

/// Sets its flag when it is dropped, so that a panic stops the other threads too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_hundred_power_cuts_under_load_cost_no_job_and_no_lease() {
    let (mut board, rig) = on_qemu(TWO_GPUS);
    let mut long: Vec<_> = (0..2)
        .map(|_| rig.job("--gpu 1/2 --service").granted())
        .collect();
    let (is_over, finished) = (AtomicBool::new(false), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for share in ["1/2", "1/3", "2/3"] {
            let (rig, is_over, finished) = (&rig, &is_over, &finished);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    rig.run(&format!("run --gpu {share} -- sleep 0.02")).ok();
                    finished.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let _stop = SetOnDrop(&is_over);
        let mut rng = fastrand::Rng::with_seed(4);
        for cut in 0..100 {
            // The pause only spreads the cuts over the phases of the jobs.
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
            board.restart();
            reconnected(&rig, cut);
        }
    });

    assert!(long.iter_mut().all(|job| job.is_running()));
    let status = rig.until("only the long jobs are left", |status| {
        status.leases.len() == 2
    });
    assert_eq!(status.queues[0].allocated.gpu, Gpus::ONE);
    let history = rig.run("events --json").ok().stdout;
    let events = history
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    assert_eq!(audit(events), finished.into_inner());
}

/// Checks that each lease was granted once, within its device, and counts the jobs that succeeded.
fn audit(events: impl Iterator<Item = Event>) -> u32 {
    let mut held = BTreeMap::new();
    let mut succeeded = 0;
    for event in events {
        match (event.kind, event.lease.clone()) {
            (EventKind::Granted, Some(lease)) => {
                let (id, device) = (lease.lease, lease.devices.clone());
                assert!(held.insert(id, lease).is_none(), "granted twice: {event:?}");
                let used: u64 = held
                    .values()
                    .filter(|it| it.devices == device)
                    .map(|it| it.gpu.0)
                    .sum();
                assert!(used <= Gpus::ONE.0, "over-committed: {held:#?}");
            }
            (EventKind::Ended, Some(lease)) => {
                assert!(
                    held.remove(&lease.lease).is_some(),
                    "never granted: {event:?}"
                );
                assert_eq!(
                    (event.reason, event.exit_status),
                    (Some(EndReason::Finished), Some(0))
                );
                succeeded += 1;
            }
            _ => {}
        }
    }
    succeeded
}
