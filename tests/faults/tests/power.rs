//! The power budget through the whole arbiter, its flash and the link.

use aliquot_core::{Lease, Ledger, Reason, Resource, State};
use aliquot_faults::{Board, Client, Rig, configuration, request};
use aliquot_journal::MockFlash;
use aliquot_link::{Answer, Command, Configuration, Edit, Event, Memory, StoredLease, Trouble};
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::BoardKind;

/// Four cards of 300 W on a supply of 700 W.
fn four_cards() -> Configuration {
    let mut rules = configuration(4, 1);
    rules.options.power_budget_mw = Some(700_000);
    rules.options.device_power_mw[..4].fill(300_000);
    rules
}

fn stating(rig: &mut Rig, watts: u32) -> Lease {
    match rig.call(Command::submit(request(1, "1"), watts * 1000)) {
        Answer::Lease { lease, .. } => lease,
        other => panic!("{other:?}"),
    }
}

/// The budget in force, and what each lease counts for.
fn watts(ledger: &Ledger) -> (u32, Vec<u32>) {
    let mut leases = Vec::from_iter(ledger.leases().map(|it| ledger.power_of(it.id) / 1000));
    leases.sort_unstable();
    (ledger.power().unwrap().budget_mw / 1000, leases)
}

fn stored(rig: &Rig) -> (Memory, Vec<StoredLease>) {
    let ledger = rig.link.ledger();
    let leases = ledger.leases().map(|&it| StoredLease::of(it, ledger));
    (rig.link.memory(), leases.collect())
}

#[test]
fn the_budget_and_what_leases_state_outlive_every_restart_and_a_move() {
    let mut rig = Rig::configured(four_cards());
    rig.call(Edit::Budget(Some(400_000)));
    let states = [0, 40, 90].map(|watts| stating(&mut rig, watts).state);
    assert_eq!(states, [State::Granted, State::Granted, State::Waiting]);
    let check = |rig: &mut Rig, after: &str| {
        let expected = (400, vec![40, 90, 300]);
        assert_eq!(
            watts(rig.board.ledger().unwrap()),
            expected,
            "after {after}"
        );
        assert_eq!(
            watts(rig.link.ledger()),
            expected,
            "the replica after {after}"
        );
        assert_eq!(rig.survey().waiting.len(), 1, "after {after}");
    };
    check(&mut rig, "the requests");

    rig.reset_board();
    rig.wait(5_000);
    check(&mut rig, "a replay of changes");

    let mut renamed = four_cards();
    renamed.blob = b"other names".to_vec();
    rig.call(renamed.clone());
    check(&mut rig, "a new configuration");
    rig.reset_board();
    rig.wait(5_000);
    check(&mut rig, "a replay of a snapshot");

    rig.start_daemon(Memory::default(), []);
    rig.wait_until_ready();
    assert!(rig.link.is_in_force(&renamed));
    check(&mut rig, "a lost home");

    let (memory, leases) = stored(&rig);
    rig.swap_board(Board::new(BoardKind::PICO, 2, MockFlash::new(256)));
    rig.start_daemon_with(memory, leases);
    rig.wait_for(|event| (*event == Event::Trouble(Trouble::Blank)).then_some(()));
    rig.link.take_over();
    rig.wait_until_ready();
    check(&mut rig, "a move");

    rig.call(Edit::Budget(None));
    rig.reset_board();
    rig.wait(5_000);
    assert_eq!(watts(rig.board.ledger().unwrap()).0, 700);
    assert_eq!(rig.survey().waiting.len(), 0);
}

#[test]
fn a_sensor_is_believed_before_its_devices_get_any_work() {
    let mut rules = four_cards();
    rules.sensors.push(Sensor::new(Source::HostPower, 0b1111));
    let mut rig = Rig::configured(rules);
    let waiting = stating(&mut rig, 0);
    let feed = |rig: &mut Rig, watts: i32| {
        rig.link.feed(0, Some(Reading::from_millis(watts * 1000)));
        rig.wait(500);
        rig.survey()
    };
    let survey = feed(&mut rig, 450);
    let lack = Reason::Host {
        resource: Resource::POWER,
        free: 250_000,
        need: 300_000,
    };
    assert_eq!(survey.unclaimed_mw, 450_000);
    assert_eq!(survey.waiting[&waiting.id].reason, lack);
    assert_eq!(feed(&mut rig, 400).waiting.len(), 0);
}
