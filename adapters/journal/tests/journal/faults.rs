//! Power cuts and failing operations, at every point and at random.

use aliquot_journal::{Fault, Flash, MockFlash, SECTOR_SIZE, WriteError};
use fastrand::Rng;

use crate::rig::{Rig, SECTORS, Step, appends};

/// Goes round the ring more than once, with every kind of step.
fn scenario() -> Vec<Step> {
    let mut steps = Vec::new();
    for round in 0..5 {
        for index in 0..24 {
            steps.push(match index {
                3 | 17 => Step::AppendDurable(60),
                7 if round % 2 == 0 => Step::EraseAhead,
                11 if round == 2 => Step::AbortedSnapshot(22),
                _ => Step::Append([496, 333, 0, 410, 37][(round + index) % 5]),
            });
        }
        steps.push(Step::Snapshot([12, 0, 3, 21, 1][round]));
    }
    steps
}

/// What a caller does after a reset, long enough to erase and open sectors.
const RECOVERY: [Step; 5] = [
    Step::EraseAhead,
    Step::Append(30),
    Step::Snapshot(2),
    Step::EraseAhead,
    Step::Append(30),
];

/// Runs the steps once for each of their operations, with the fault there, and hands over the wreck.
fn at_every_point(
    mut rig: Rig,
    steps: &[Step],
    (fault, seeds): (Fault, &mut Rng),
    mut wrecked: impl FnMut(Rig, Result<(), WriteError>, &mut Rng),
) -> Rig {
    for &step in steps {
        for point in 0.. {
            let mut trial = rig.clone();
            trial.flash.seed(seeds.u64(..));
            trial.flash.fail_after(point, fault);
            let result = trial.step(step);
            if trial.flash.cancel_fault() {
                break;
            }
            wrecked(trial, result, seeds);
        }
        rig.run([step]);
    }
    rig
}

#[test]
fn a_cut_while_a_spare_sector_is_tried_leaves_the_journal_as_it_was() {
    let tries = [Step::TrySpareSector; 3];
    let ahead = [Step::EraseAhead; 2];
    let steps = [&tries[..], &scenario(), &tries, &ahead, &tries, &RECOVERY].concat();
    for fill in [0x00, 0xFF] {
        let rig = Rig::on(MockFlash::from_bytes(vec![fill; SECTORS * SECTOR_SIZE]));
        let cuts = (Fault::PowerCut, &mut Rng::with_seed(1));
        at_every_point(rig, &steps, cuts, |mut rig, _, _| {
            rig.recover();
            rig.run(RECOVERY).check();
        })
        .check();
    }
}

#[test]
fn trying_a_spare_sector_finds_a_write_or_an_erase_that_fails() {
    for operations in 0..2 {
        let mut rig = Rig::new();
        rig.run([Step::Append(8), Step::EraseAhead]);
        rig.flash.fail_after(operations, Fault::Error);
        assert_eq!(rig.step(Step::TrySpareSector), Err(WriteError::Flash));
        rig.run(RECOVERY).check();
    }
}

fn cut_everywhere_twice(flash: MockFlash) {
    let (mut first_cuts, mut second_cuts) = (0, 0);
    let cuts = (Fault::PowerCut, &mut Rng::with_seed(1));
    let rig = at_every_point(Rig::on(flash), &scenario(), cuts, |mut rig, _, seeds| {
        first_cuts += 1;
        rig.recover();
        at_every_point(rig, &RECOVERY, (Fault::PowerCut, seeds), |mut rig, _, _| {
            second_cuts += 1;
            rig.recover();
            rig.run([Step::Append(100)]).check();
        })
        .check();
    });
    assert!(
        rig.journal.usage().sectors_opened > SECTORS as u64,
        "the scenario must wrap"
    );
    assert!(first_cuts > 200 && second_cuts > 8 * first_cuts);
    println!("{first_cuts} first cuts, {second_cuts} second cuts");
}

#[test]
fn a_cut_at_every_point_and_again_in_recovery_loses_nothing() {
    cut_everywhere_twice(MockFlash::new(SECTORS));
}

#[test]
fn the_same_holds_on_flash_that_starts_as_zeros() {
    cut_everywhere_twice(MockFlash::from_bytes(vec![0; SECTORS * SECTOR_SIZE]));
}

#[test]
fn a_host_power_cut_at_every_point_loses_only_an_unsynced_tail() {
    cut_everywhere_twice(MockFlash::new(SECTORS).with_cache());
}

#[test]
fn a_failed_operation_fails_its_request_and_changes_nothing() {
    for flash in [
        MockFlash::new(SECTORS),
        MockFlash::new(SECTORS).with_cache(),
    ] {
        for fault in [Fault::Error, Fault::Silent] {
            let mut failures = 0;
            let faults = (fault, &mut Rng::with_seed(2));
            at_every_point(
                Rig::on(flash.clone()),
                &scenario(),
                faults,
                |mut rig, result, _| {
                    assert!(
                        matches!(result, Ok(()) | Err(WriteError::Flash)),
                        "{result:?}"
                    );
                    failures += usize::from(result.is_err());
                    let mut reset = rig.clone();
                    reset.check();
                    reset.run([Step::EraseAhead]).check();
                    rig.run(RECOVERY).check();
                },
            );
            assert!(
                failures > 100,
                "{fault:?} made only {failures} requests fail"
            );
        }
    }
}

#[test]
fn no_run_of_interrupted_snapshots_fills_the_ring() {
    let mut rig = Rig::new();
    rig.run([Step::Snapshot(20), Step::Append(40)]);
    for seed in 0..100 {
        rig.flash.seed(seed);
        rig.flash.fail_after(25 + seed % 5, Fault::PowerCut);
        assert_eq!(rig.step(Step::Snapshot(30)), Err(WriteError::Flash));
        rig.recover();
    }
    rig.run([Step::Snapshot(30)]).check();
}

#[test]
fn a_cache_cannot_bring_back_a_sector_that_was_taken_back() {
    let mut rig = Rig::on(MockFlash::new(SECTORS).with_cache());
    rig.run(appends(8, 496));
    rig.journal.begin_snapshot().unwrap();
    for _ in 0..20 {
        rig.journal
            .append_part(&mut rig.flash, b"never committed")
            .unwrap();
    }
    rig.check();
    rig.run(appends(10, 496));
    for seed in 0..500 {
        let mut rig = rig.clone();
        rig.flash.seed(seed);
        rig.flash.cut_power();
        rig.recover();
    }
}

/// `ALIQUOT_JOURNAL_SEEDS=N` runs more seeds.
#[test]
fn random_work_under_random_faults_keeps_the_promise() {
    let seeds = std::env::var("ALIQUOT_JOURNAL_SEEDS").map_or(60, |text| text.parse().unwrap());
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| random_run(seed));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}

fn random_run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let flash = MockFlash::new(2 * SECTORS);
    let mut rig = Rig::on(if rng.bool() {
        flash.with_cache()
    } else {
        flash
    });
    rig.flash.seed(seed);
    let calm = rng.u32(3..100);
    for _ in 0..1_000 {
        let step = match rng.u8(..100) {
            _ if rig.journal.wants_snapshot() => Step::Snapshot(rng.usize(..30)),
            0 => Step::AbortedSnapshot(rng.usize(..30)),
            1..3 => Step::AppendDurable(rng.usize(..100)),
            3..15 => Step::EraseAhead,
            _ => Step::Append(rng.usize(..=496)),
        };
        if rng.u32(..calm) == 0 {
            let fault = [
                Fault::PowerCut,
                Fault::PowerCut,
                Fault::Error,
                Fault::Silent,
            ][rng.usize(..4)];
            rig.flash.fail_after(rng.u64(..3).pow(rng.u32(1..5)), fault);
        }
        let result = rig.step(step);
        rig.flash.cancel_fault();
        if !rig.flash.is_powered() {
            rig.recover();
        } else if result.is_err() || rng.u8(..100) == 0 {
            assert!(
                matches!(result, Ok(()) | Err(WriteError::Flash)),
                "{step:?}: {result:?}"
            );
            rig.check();
        } else if rig.flash.cache_id() != 0 && rng.u8(..50) == 0 {
            rig.flash.cut_power();
            rig.recover();
        }
    }
    rig.check();
}
