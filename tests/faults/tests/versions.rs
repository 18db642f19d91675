//! Two ends that agree on version 1. `cargo xtask compat` tries the same with the first release.

use aliquot_faults::{Board, Client, Noise, Rig, configuration, request};
use aliquot_journal::MockFlash;
use aliquot_link::Event;
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::{
    BoardKind, Call, Channel, Deframer, Fields, Identity, List, MAX_FRAME, Report, Versions,
};

fn body(line: &[u8]) -> (Channel, Vec<u8>) {
    let mut deframer = Deframer::new();
    deframer.push(line);
    let frame = deframer.take().unwrap().unwrap();
    (frame.channel, frame.body.to_vec())
}

/// A tapped link to a board whose greeting says that it speaks up to this version.
fn greeted_with(newest: u8) -> Rig {
    let mut rig = Rig::new(Board::new(BoardKind::PICO, 1, MockFlash::new(16)), 0);
    (rig.down.tap, rig.up.tap) = (Some(Vec::new()), Some(Vec::new()));
    rig.up.noise = Noise::UNPLUGGED;
    rig.wait(10);
    assert_eq!(rig.link.features().count(), 0, "no arbiter has answered");
    let (_, greeting) = body(rig.up.tap.as_ref().unwrap().last().unwrap());
    let mut identity: Identity = aliquot_wire::decode(&greeting).unwrap();
    identity.versions = Versions { oldest: 1, newest };
    let line = &mut [0; MAX_FRAME];
    rig.link.handle_bytes(identity.encode(line).unwrap(), 10);
    rig.up.noise = Noise::default();
    rig
}

/// Configures, grants and brakes, and returns how many values on the line had fields.
fn fields_in_a_session(rig: &mut Rig) -> usize {
    let mut guarded = configuration(1, 1);
    guarded.sensors.push(Sensor {
        brake: Some(Reading::from_millis(90_000)),
        ..Sensor::new(Source::Lm75 { address: 0x48 }, 1)
    });
    guarded.options.strict_reservations = true;
    rig.call(guarded);
    rig.submit(request(1, "1/2"));
    rig.events.clear();
    rig.board.pins().celsius = Some(95);
    rig.wait(1_000);
    assert!(matches!(rig.events[0], Event::Board { .. }));

    let mut fields = Vec::new();
    for line in [&rig.down.tap, &rig.up.tap].into_iter().flatten().flatten() {
        match body(line) {
            (Channel::Call, body) => {
                fields.push(
                    Fields::split(Call::decode(&body).unwrap().request)
                        .unwrap()
                        .0,
                );
            }
            (Channel::Report, body) => {
                let report = Report::decode(&body).unwrap();
                fields.push(Fields::split(report.reply).unwrap().0);
                let notices = List::<aliquot_wire::Event>::new(report.notices);
                fields.extend(notices.with_fields().map(|it| it.unwrap().0));
            }
            _ => {}
        }
    }
    fields.iter().filter(|it| **it != Fields::NONE).count()
}

#[test]
fn in_version_1_neither_end_sends_a_field_and_the_host_knows_what_is_lacking() {
    let mut rig = greeted_with(1);
    assert_eq!(fields_in_a_session(&mut rig), 0);
    assert!(rig.link.features().any(|it| it.name == "numbered-events"));
    assert!(rig.link.features().all(|it| !it.is_present));
}

#[test]
fn strict_reservations_wait_for_firmware_that_knows_any_others() {
    let mut strict = configuration(1, 1);
    strict.options.strict_reservations = true;
    let mut rig = greeted_with(1);
    rig.call(strict.clone());
    assert!(rig.link.is_in_force(&strict));
    assert_eq!(rig.board.ledger().unwrap().options(), Default::default());

    // The next greeting is the board's own, as after an update.
    rig.start_daemon(rig.link.memory(), []);
    rig.wait_until_ready();
    assert!(!rig.link.is_in_force(&strict));
    rig.call(strict.clone());
    assert!(rig.link.is_in_force(&strict));
    assert_eq!(rig.board.ledger().unwrap().options(), strict.options);
}

#[test]
fn an_arbiter_of_version_1_is_told_of_no_power() {
    let mut rules = configuration(1, 1);
    (
        rules.options.power_budget_mw,
        rules.options.device_power_mw[0],
    ) = (Some(100_000), 300_000);
    let mut rig = greeted_with(1);
    rig.call(rules.clone());
    rig.call(aliquot_link::Command::submit(request(1, "1"), 40_000));
    assert!(rig.link.is_in_force(&rules) && rig.link.lacks(aliquot_wire::Features::POWER));
    assert_eq!(rig.board.ledger().unwrap().options(), Default::default());
}

#[test]
fn an_arbiter_of_version_1_is_told_of_no_shed_and_no_critical_queue() {
    let mut rules = configuration(1, 1);
    rules.options.critical[1] = true;
    let plain = Sensor::new(Source::HostPower, 1);
    let shed = Some(Reading::from_millis(60_000));
    rules.sensors.push(Sensor { shed, ..plain });
    let mut rig = greeted_with(1);
    rig.call(rules);
    assert_eq!(rig.link.sensors(), [plain]);
    assert!(!rig.link.could_begin_to_shed());
    assert_eq!(rig.board.ledger().unwrap().options(), Default::default());
}

#[test]
fn a_later_arbiter_is_driven_in_version_2() {
    let mut rig = greeted_with(9);
    assert!(fields_in_a_session(&mut rig) >= 3);
    assert!(rig.link.features().any(|it| it.name == "numbered-events"));
    assert!(rig.link.features().all(|it| it.is_present));
}
