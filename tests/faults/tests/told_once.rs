//! What happens on the board reaches the daemon exactly once. The journal says what happened.

use aliquot_builtin::Dump;
use aliquot_faults::{Client, Noise, Rig, configuration, device};
use aliquot_journal::Fault;
use aliquot_link::{Edit, Event, Memory};
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::{self as wire, BoardKind};
use fastrand::Rng;

/// A daemon that stores the link's memory and the events of a turn in one commit.
struct Daemon {
    rig: Rig,
    memory: Memory,
    told: Vec<wire::Event>,
}

fn matters(event: &wire::Event) -> bool {
    use wire::Event::{HostBooted, Sensor, Started};
    matches!(event, Sensor { .. } | Started { .. } | HostBooted(_))
}

impl Daemon {
    /// The brake follows the sensor at once, so that events come thick and repeat exactly.
    fn new(mut rig: Rig) -> Self {
        let mut guarded = configuration(1, 1);
        guarded.sensors.push(Sensor {
            brake: Some(Reading::from_millis(90_000)),
            hold_down_ms: 0,
            ..Sensor::new(Source::Lm75 { address: 0x48 }, 1)
        });
        rig.call(guarded);
        let (memory, told) = (rig.link.memory(), Vec::new());
        Self { rig, memory, told }
    }

    fn on_a_board() -> Self {
        Self::new(Rig::configured(configuration(1, 1)))
    }

    fn wait(&mut self, ms: u64) {
        self.rig.wait(ms);
        for event in std::mem::take(&mut self.rig.events) {
            match event {
                Event::Remember => self.memory = self.rig.link.memory(),
                Event::Board { event, .. } if matters(&event) => self.told.push(event),
                _ => {}
            }
        }
    }

    fn wait_until_told(&mut self) {
        let before = self.told.len();
        for _ in 0..10_000 {
            self.wait(1);
            if self.told.len() > before {
                return;
            }
        }
        panic!("nothing is told");
    }

    fn heat(&mut self, celsius: i8) {
        self.rig.board.pins().celsius = Some(celsius);
    }

    fn restart(&mut self) {
        self.rig.start_daemon(self.memory.clone(), []);
    }

    fn assert_told_what_the_journal_holds(&mut self, case: impl std::fmt::Debug) {
        self.rig.set_noise(Noise::default());
        self.rig.board.flash().cancel_fault();
        self.rig.board.boot(self.rig.now_ms);
        self.wait(10_000);
        let events = Dump::read(self.rig.board.flash().bytes()).events;
        let stored: Vec<_> = events
            .iter()
            .map(|past| past.event)
            .filter(matters)
            .collect();
        assert!(!stored.is_empty());
        assert_eq!(self.told, stored, "{case:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Break {
    Session,
    Board,
    Daemon,
    Host,
}

impl Break {
    const ALL: [Self; 4] = [Self::Session, Self::Board, Self::Daemon, Self::Host];

    fn strike(self, daemon: &mut Daemon) {
        daemon.rig.down.clear();
        daemon.rig.up.clear();
        match self {
            Self::Session => daemon.rig.link.connect(daemon.rig.host_ms()),
            Self::Board => daemon.rig.reset_board(),
            Self::Daemon => daemon.restart(),
            Self::Host => {
                daemon.rig.reboot_host();
                daemon.restart();
            }
        }
    }
}

#[test]
fn a_notice_that_was_heard_and_never_acknowledged_is_not_told_again() {
    for fault in Break::ALL {
        let mut daemon = Daemon::on_a_board();
        daemon.heat(95);
        daemon.wait_until_told();
        fault.strike(&mut daemon);
        daemon.assert_told_what_the_journal_holds(fault);
    }
}

#[test]
fn an_event_from_the_history_is_not_told_again() {
    for fault in Break::ALL {
        let mut daemon = Daemon::on_a_board();
        daemon.rig.daemon_runs = false;
        daemon.heat(95);
        daemon.wait(5_000);
        daemon.restart();
        daemon.wait_until_told();
        fault.strike(&mut daemon);
        daemon.assert_told_what_the_journal_holds(fault);
    }
}

#[test]
fn a_request_does_not_hide_an_event_whose_notice_was_lost() {
    let mut daemon = Daemon::on_a_board();
    daemon.rig.up.noise = Noise::UNPLUGGED;
    daemon.heat(95);
    daemon.wait(700);
    let (device, drained) = (device(0), true);
    daemon.rig.link.call(Edit::Drain { device, drained });
    daemon.wait(300);
    daemon.rig.reset_board();
    daemon.assert_told_what_the_journal_holds("a lost notice");
}

#[test]
fn a_new_event_is_told_though_it_has_the_number_of_one_that_a_file_lost() {
    let file = aliquot_journal::MockFlash::new(256).with_cache();
    let board = aliquot_faults::Board::new(BoardKind::BUILTIN, 0, file);
    let mut daemon = Daemon::new(Rig::new(board, 0));
    let synced = daemon.rig.board.clone();
    for celsius in [95, 30, 95, 30] {
        daemon.heat(celsius);
        daemon.wait(700);
    }
    daemon.rig.swap_board(synced);
    daemon.rig.reset_board();
    Break::Host.strike(&mut daemon);
    daemon.wait_until_told();
    assert!(matches!(daemon.told[4..], [wire::Event::HostBooted(_)]));
}

#[test]
fn under_seeded_faults_each_event_is_told_once_and_in_order() {
    for seed in 0..40 {
        let (mut rng, mut daemon) = (Rng::with_seed(seed), Daemon::on_a_board());
        let (dropped, repeated, delayed) = (rng.u32(..300), rng.u32(..100), rng.u32(..100));
        (daemon.rig).set_noise(Noise {
            dropped,
            repeated,
            delayed,
            ..Noise::default()
        });
        for _ in 0..200 {
            let (device, drained) = (device(0), rng.bool());
            match rng.u8(..8) {
                0 | 1 => Break::ALL[rng.usize(..4)].strike(&mut daemon),
                2 => _ = daemon.rig.link.call(Edit::Drain { device, drained }),
                3 => (daemon.rig.board.flash()).fail_after(rng.u64(..4), Fault::PowerCut),
                _ => daemon.heat(if rng.bool() { 95 } else { 30 }),
            }
            daemon.rig.board.boot(daemon.rig.now_ms);
            let longest = [4, 40, 700, 2_000][rng.usize(..4)];
            daemon.wait(rng.u64(1..longest));
        }
        daemon.assert_told_what_the_journal_holds(seed);
    }
}
