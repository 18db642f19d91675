//! Past use, through all that can happen to a board and its host.

use aliquot_core::{Amount, Cause, Past, Span};
use aliquot_faults::{Board, Client, Rig, configuration, request};
use aliquot_journal::MockFlash;
use aliquot_link::{Answer, Command, Edit, Event, Failure, Memory, Rejection, Trouble};
use aliquot_wire::BoardKind;

/// Past use is then saved every second.
const HALF_LIFE_MS: u64 = 600_000;

fn remembering() -> Rig {
    let mut rules = configuration(1, 2);
    rules.options.half_life = Span::from_millis(HALF_LIFE_MS);
    Rig::configured(rules)
}

/// The first queue's average on the board, in devices, once something has told it the time.
fn average(rig: &mut Rig) -> f64 {
    let lease = rig.submit(request(2, "1/6000")).id;
    let cause = Cause::Released;
    rig.call(Edit::Release { lease, cause });
    let ledger = rig.board.ledger().unwrap();
    let mut pieces = std::iter::successors(ledger.past(0), |&(_, next)| ledger.past(next));
    let own = pieces.find_map(|(past, _)| match past {
        Past::Queue {
            identity: 1,
            average,
        } => Some(average.0),
        _ => None,
    });
    f64::from(own.unwrap_or(0)) / f64::from(Amount::ONE.0)
}

#[track_caller]
fn assert_near(rig: &mut Rig, expected: f64) {
    let found = average(rig);
    assert!((found - expected).abs() < 0.01, "{found}, not {expected}");
}

fn records(rig: &mut Rig) -> u64 {
    match rig.call(Command::Info) {
        Answer::Info(info) => info.flash.records,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_lease_that_a_power_cut_ends_has_counted() {
    let mut rig = remembering();
    rig.submit(request(1, "1/2"));
    rig.wait(HALF_LIFE_MS);
    rig.reset_board();
    rig.reboot_host();
    rig.start_daemon(rig.link.memory(), []);
    rig.wait_until_ready();
    assert_eq!(rig.board.ledger().unwrap().leases().count(), 0);
    assert_near(&mut rig, 0.25);
}

#[test]
fn it_outlives_a_snapshot_a_reset_a_lost_memory_and_the_death_of_the_board() {
    let mut rig = remembering();
    let lease = rig.submit(request(1, "1/2"));
    rig.wait(HALF_LIFE_MS);
    let mut rules = configuration(2, 2);
    rules.options.half_life = Span::from_millis(HALF_LIFE_MS);
    rig.call(rules);
    rig.reset_board();
    rig.start_daemon(Memory::default(), []);
    rig.wait_until_ready();
    assert_near(&mut rig, 0.25);

    rig.wait(HALF_LIFE_MS);
    let memory = rig.link.memory();
    rig.swap_board(Board::new(BoardKind::PICO, 1, MockFlash::new(256)));
    rig.start_daemon(memory, [lease]);
    rig.wait_for(|event| (*event == Event::Trouble(Trouble::Blank)).then_some(()));
    rig.link.take_over();
    rig.wait_until_ready();
    assert_near(&mut rig, 0.375);
}

#[test]
fn an_idle_box_stores_nothing_while_it_fades() {
    let mut rig = remembering();
    let lease = rig.submit(request(1, "1")).id;
    rig.wait(HALF_LIFE_MS);
    let cause = Cause::Released;
    rig.call(Edit::Release { lease, cause });
    let before = records(&mut rig);
    rig.wait(HALF_LIFE_MS);
    assert_eq!(records(&mut rig), before);
    assert_near(&mut rig, 0.25);
}

#[test]
fn a_configuration_that_is_refused_costs_neither_it_nor_the_session() {
    let mut rig = remembering();
    let [running, waiting] = ["1/2", "3/4"].map(|gpu| rig.submit(request(1, gpu)).id);
    rig.wait(HALF_LIFE_MS);
    let sessions = rig.link.counters().sessions;
    let refusal = rig.try_call(configuration(0, 2));
    assert!(matches!(
        refusal,
        Err(Failure::Rejected(Rejection::Config(_)))
    ));
    assert_near(&mut rig, 0.25);
    let (lease, cause) = (running, Cause::Released);
    rig.call(Edit::Release { lease, cause });
    assert!(!rig.link.ledger().lease(waiting).unwrap().state.is_waiting());
    assert_eq!(rig.link.counters().sessions, sessions);
}
