//! The section "Shedding" of docs/board.md, through the whole arbiter, its flash and the link.

use aliquot_core::{Cause, Lease, LeaseId, State};
use aliquot_faults::{Board, Client, Rig, configuration, request};
use aliquot_journal::MockFlash;
use aliquot_link::{Answer, Configuration, Edit, Event, Memory, Trouble};
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::{self as wire, BoardKind};

const CAMERA: usize = 1;
const BACKGROUND: usize = 2;
const SHED: i8 = 85;
const BRAKE: i8 = 95;
/// The manual's time from a change of temperature to its effect, and a little for the link.
const SEEN_MS: u64 = 800;

fn degrees(celsius: i8) -> Option<Reading> {
    Some(Reading::from_millis(i32::from(celsius) * 1000))
}

/// Four devices under one thermometer, with the usual margin, hold-down and grace.
fn edge_box() -> Configuration {
    let mut rules = configuration(4, 2);
    rules.options.critical[CAMERA] = true;
    rules.config.queues[BACKGROUND - 1].preemptible = true;
    rules.sensors.push(Sensor {
        shed: degrees(SHED),
        brake: degrees(BRAKE),
        ..Sensor::new(Source::Lm75 { address: 0x48 }, 0b1111)
    });
    rules
}

fn submit(rig: &mut Rig, leaf: usize, gpu: &str) -> Lease {
    match rig.call(Edit::Submit(request(leaf, gpu))) {
        Answer::Lease { lease, .. } => lease,
        other => panic!("{other:?}"),
    }
}

fn release(rig: &mut Rig, lease: LeaseId) {
    let cause = Cause::HolderGone;
    rig.call(Edit::Release { lease, cause });
}

fn hold(rig: &mut Rig, celsius: i8, ms: u64) {
    rig.board.pins().celsius = Some(celsius);
    rig.wait(ms);
}

fn all(rig: &Rig, state: State) -> Vec<LeaseId> {
    let leases = rig.link.ledger().leases().filter(|it| it.state == state);
    let mut ids = Vec::from_iter(leases.map(|it| it.id));
    ids.sort();
    ids
}

/// A box at 60 °C with a job on each device.
fn busy(rules: Configuration) -> (Rig, [LeaseId; 4]) {
    let mut rig = Rig::configured(rules);
    hold(&mut rig, 60, SEEN_MS);
    let jobs = [(); 4].map(|()| submit(&mut rig, BACKGROUND, "1").id);
    (rig, jobs)
}

fn sheds_told(rig: &Rig) -> Vec<(LeaseId, Option<Reading>)> {
    let shed = |event: &Event| match event {
        Event::Board {
            event: wire::Event::Shed(it),
            ..
        } => Some((it.lease, Some(it.reading))),
        _ => None,
    };
    rig.events.iter().filter_map(shed).collect()
}

#[test]
fn jobs_are_shed_one_at_a_time_until_the_reading_falls() {
    let (mut rig, [_, second, third, last]) = busy(edge_box());
    hold(&mut rig, SHED, 5_000);
    assert_eq!(all(&rig, State::Preempting), [], "it is not above");
    hold(&mut rig, 90, 8_000);
    assert_eq!(all(&rig, State::Preempting), [last]);
    assert_eq!(sheds_told(&rig), [(last, degrees(90))]);

    release(&mut rig, last);
    hold(&mut rig, 91, 4_500);
    assert_eq!(all(&rig, State::Preempting), [], "heat gets 5 s to fall");
    hold(&mut rig, 91, 1_000);
    assert_eq!(all(&rig, State::Preempting), [third], "it has risen");

    release(&mut rig, third);
    for (celsius, ms) in [(90, 7_500), (89, 5_000), (88, 2_500 + 29_000)] {
        hold(&mut rig, celsius, ms);
    }
    assert_eq!(all(&rig, State::Preempting), [], "it was falling");
    hold(&mut rig, 88, 2_000);
    assert_eq!(
        all(&rig, State::Preempting),
        [second],
        "it has been level for 30 s"
    );
}

#[test]
fn a_job_that_outlasts_its_grace_does_not_stop_the_shedding() {
    let (mut rig, [.., third, last]) = busy(edge_box());
    let grace_ms = rig.link.ledger().config().settings.grace.millis().unwrap();
    hold(&mut rig, 90, grace_ms + 7_000);
    assert_eq!(all(&rig, State::Preempting), [last]);
    hold(&mut rig, 91, 4_000);
    assert_eq!(all(&rig, State::Preempting), [third, last]);
}

#[test]
fn two_sensors_on_the_same_devices_shed_one_job_between_them() {
    let mut rules = edge_box();
    rules.sensors.push(Sensor {
        shed: Some(Reading::from_millis(600_000)),
        ..Sensor::new(Source::HostPower, 0b1111)
    });
    let mut rig = Rig::configured(rules);
    rig.link.feed(1, Some(Reading::from_millis(100_000)));
    hold(&mut rig, 60, SEEN_MS);
    let [.., last] = [(); 4].map(|()| submit(&mut rig, BACKGROUND, "1").id);
    rig.link.feed(1, Some(Reading::from_millis(700_000)));
    hold(&mut rig, 90, 8_000);
    assert_eq!(all(&rig, State::Preempting), [last]);
}

#[test]
fn they_come_back_one_at_a_time_and_later_after_each_try_that_fails() {
    let (mut rig, _) = busy(edge_box());
    let shed_and_requeue = |rig: &mut Rig, count: usize| {
        for _ in 0..count {
            while all(rig, State::Preempting).is_empty() {
                hold(rig, 90, 100);
            }
            release(rig, all(rig, State::Preempting)[0]);
            submit(rig, BACKGROUND, "1");
        }
    };
    let seconds_until_one_starts = |rig: &mut Rig| {
        let waiting = all(rig, State::Waiting).len();
        let began_ms = rig.now_ms;
        while all(rig, State::Waiting).len() == waiting {
            hold(rig, 60, 100);
            assert!(rig.now_ms - began_ms < 3_600_000);
        }
        assert_eq!(all(rig, State::Waiting).len(), waiting - 1);
        (rig.now_ms - began_ms + 500) / 1000
    };
    shed_and_requeue(&mut rig, 2);
    assert!((29_000..=30_000).contains(&rig.survey().held_back[&0]));
    assert_eq!(seconds_until_one_starts(&mut rig), 30);
    // What is tried from here on has been too much before.
    for expected_s in [120, 480, 960, 960] {
        shed_and_requeue(&mut rig, 1);
        assert_eq!(seconds_until_one_starts(&mut rig), expected_s);
    }
    assert_eq!(seconds_until_one_starts(&mut rig), 960);

    // That one is borne, which halves the wait. Then a try finds no taker, and all is forgotten.
    hold(&mut rig, 60, 480_000 + 240_000 + 1_000);
    for lease in all(&rig, State::Granted) {
        release(&mut rig, lease);
    }
    let states = [(); 4].map(|()| submit(&mut rig, BACKGROUND, "1").state);
    assert_eq!(states, [State::Granted; 4]);
    shed_and_requeue(&mut rig, 1);
    assert_eq!(seconds_until_one_starts(&mut rig), 30);
}

#[test]
fn critical_work_starts_during_a_pause_but_not_under_the_brake_or_before_a_reading() {
    let mut rules = edge_box();
    rules.sensors[0].source = Source::HostTemperature;
    let mut rig = Rig::configured(rules);
    let feed = |rig: &mut Rig, celsius, seconds| {
        for _ in 0..seconds {
            rig.link.feed(0, degrees(celsius));
            rig.wait(1_000);
        }
        all(rig, State::Granted)
    };
    let [_, first] = [BACKGROUND, CAMERA].map(|leaf| submit(&mut rig, leaf, "1").id);
    assert_eq!(all(&rig, State::Granted), []);
    assert_eq!(feed(&mut rig, 88, 1), [first]);
    assert_eq!(feed(&mut rig, 99, 1), [first], "it is never shed");
    let second = submit(&mut rig, CAMERA, "1").id;
    assert_eq!(feed(&mut rig, 88, 9), [first]);
    assert_eq!(feed(&mut rig, 88, 3), [first, second]);
}

#[test]
fn the_rules_and_what_was_shed_outlive_resets_a_lost_home_and_a_move() {
    let (mut rig, [.., last]) = busy(edge_box());
    hold(&mut rig, 90, SEEN_MS);
    hold(&mut rig, 60, SEEN_MS);
    let check = |rig: &mut Rig, after: &str| {
        assert!(rig.link.is_in_force(&edge_box()), "after {after}");
        let board = rig.board.ledger().unwrap();
        assert_eq!(board.options(), edge_box().options, "after {after}");
        assert_eq!(
            board.lease(last).unwrap().state,
            State::Preempting,
            "after {after}"
        );
    };
    rig.reset_board();
    rig.wait(5_000);
    check(&mut rig, "a replay");
    assert_eq!(sheds_told(&rig).len(), 1);

    rig.start_daemon(Memory::default(), []);
    rig.wait_until_ready();
    check(&mut rig, "a lost home");

    let memory = rig.link.memory();
    let leases = Vec::from_iter(rig.link.ledger().leases().copied());
    rig.swap_board(Board::new(BoardKind::PICO, 2, MockFlash::new(256)));
    rig.start_daemon(memory, leases);
    rig.wait_for(|event| (*event == Event::Trouble(Trouble::Blank)).then_some(()));
    rig.link.take_over();
    rig.wait_until_ready();
    rig.reset_board();
    rig.wait(5_000);
    check(&mut rig, "a move");
    hold(&mut rig, 90, SEEN_MS);
    assert_eq!(all(&rig, State::Preempting).len(), 2);
}

#[test]
fn nothing_is_shed_while_no_daemon_could_end_it() {
    let (mut rig, [.., last]) = busy(edge_box());
    let (memory, leases) = (
        rig.link.memory(),
        Vec::from_iter(rig.link.ledger().leases().copied()),
    );
    rig.daemon_runs = false;
    hold(&mut rig, 60, 60_000);
    hold(&mut rig, 90, 600_000);
    rig.start_daemon(memory, leases);
    rig.wait(3_000);
    assert_eq!(all(&rig, State::Preempting), [last]);
}

/// A cabinet whose air heads for 30 °C plus so much for each busy GPU. Its thermometer lags by 10 s.
#[derive(Clone, Copy, Debug)]
struct Cabinet {
    celsius_per_gpu: f64,
    time_constant_s: f64,
    /// How much work each job of half a GPU has. There is always another waiting.
    job_s: u64,
}

#[derive(Debug, Default)]
struct Shift {
    hottest: i8,
    has_braked: bool,
    sheds: usize,
    /// What the jobs got done, in parts of what the most that stay below `shed` for ever would.
    kept: f64,
}

const SHIFT_S: u64 = 4 * 3_600;
/// A job that is told to stop takes this long, and gets nothing done in that time.
const STOPPING_S: u64 = 5;

fn work_a_shift(rules: Configuration, cabinet: Cabinet) -> Shift {
    let mut rig = Rig::configured(rules);
    hold(&mut rig, 30, SEEN_MS);
    let camera = submit(&mut rig, CAMERA, "1/2").id;
    // Each job's lease, its work that is left, and how long it has been stopping. They end at different times.
    let first = |at: u64| {
        (
            submit(&mut rig, BACKGROUND, "1/2").id,
            cabinet.job_s * (at + 3) / 10,
            0,
        )
    };
    let mut jobs = Vec::from_iter((0..8).map(first));
    let (mut air, mut sensed, mut worked_s, mut shift) = (30.0, 30.0_f64, 0, Shift::default());
    for _ in 0..SHIFT_S {
        let mut busy_gpus = 0.5;
        for (lease, left_s, stopping_s) in &mut jobs {
            match rig.link.ledger().lease(*lease).unwrap().state {
                State::Granted => (*left_s, worked_s) = (*left_s - 1, worked_s + 1),
                State::Preempting => *stopping_s += 1,
                _ => continue,
            }
            busy_gpus += 0.5;
            if *left_s == 0 || *stopping_s == STOPPING_S {
                release(&mut rig, *lease);
                *left_s = if *left_s == 0 { cabinet.job_s } else { *left_s };
                (*lease, *stopping_s) = (submit(&mut rig, BACKGROUND, "1/2").id, 0);
            }
        }
        air += (30.0 + cabinet.celsius_per_gpu * busy_gpus - air) / cabinet.time_constant_s;
        sensed += (air - sensed) / 10.0;
        hold(&mut rig, sensed.round() as i8, 1_000);
        shift.hottest = shift.hottest.max(air.ceil() as i8);
        shift.has_braked |= rig.board.pins().brake;
    }
    assert_eq!(
        rig.link.ledger().lease(camera).unwrap().state,
        State::Granted
    );
    let sustainable = (f64::from(SHED - 30) / cabinet.celsius_per_gpu * 2.0).floor() - 1.0;
    shift.kept = f64::from(worked_s) / (sustainable * SHIFT_S as f64);
    shift.sheds = sheds_told(&rig).len();
    shift
}

#[test]
fn a_box_whose_heat_follows_its_load_stays_below_the_brake_and_keeps_most_of_its_work() {
    for celsius_per_gpu in [17.0, 19.0, 24.0] {
        for (time_constant_s, job_s) in [(120.0, 300), (120.0, 36_000), (600.0, 1_800)] {
            let cabinet = Cabinet {
                celsius_per_gpu,
                time_constant_s,
                job_s,
            };
            let shift = work_a_shift(edge_box(), cabinet);
            println!("{cabinet:?}: {shift:?}");
            assert!(
                shift.hottest < BRAKE && !shift.has_braked,
                "{cabinet:?}: {shift:?}"
            );
            assert!(
                shift.kept >= 0.9 && shift.sheds <= 24,
                "{cabinet:?}: {shift:?}"
            );
        }
    }
}

#[test]
fn the_same_box_with_only_a_pause_is_braked() {
    let mut rules = edge_box();
    (rules.sensors[0].pause, rules.sensors[0].shed) = (degrees(SHED), None);
    let cabinet = Cabinet {
        celsius_per_gpu: 19.0,
        time_constant_s: 120.0,
        job_s: 36_000,
    };
    let shift = work_a_shift(rules, cabinet);
    assert!(shift.has_braked && shift.sheds == 0, "{shift:?}");
}
