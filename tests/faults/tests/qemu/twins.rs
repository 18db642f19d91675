//! Two arbiters behind one [`Client`], each answer of the one checked against the other's.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant as Clock};

use aliquot_builtin::Builtin;
use aliquot_core::{Cause, Instant, Lease, LeaseId, Ledger, Request};
use aliquot_emulators::Qemu;
use aliquot_faults::Client;
use aliquot_journal::MockFlash;
use aliquot_link::{
    Answer, Command, Configuration, Edit, Event, Failure, Host, HostBoot, Link, Memory, Survey,
};

const PATIENCE: Duration = Duration::from_secs(120);
/// How often the link's timers are looked at while QEMU says nothing.
const TIMER: Duration = Duration::from_millis(50);

enum Far {
    Builtin(Box<Builtin<MockFlash>>),
    Qemu(UnixStream),
}

/// A link on the real clock.
struct End {
    link: Link,
    far: Far,
    booted: Clock,
    /// How far the host's clock has been put forward.
    skipped: Duration,
    events: Vec<Event>,
}

impl End {
    fn new(far: Far) -> Self {
        let (boot, seed) = (HostBoot::default(), 1);
        let mut link = Link::new(Host { boot, seed }, Memory::default(), []);
        link.connect(0);
        Self {
            link,
            far,
            booted: Clock::now(),
            skipped: Duration::ZERO,
            events: Vec::new(),
        }
    }

    fn exchange(&mut self) {
        let now_ms = || (self.booted.elapsed() + self.skipped).as_millis() as u64;
        let stream = match &mut self.far {
            Far::Builtin(builtin) => {
                builtin.exchange(&mut self.link, now_ms());
                return;
            }
            Far::Qemu(stream) => stream,
        };
        while let Some(frame) = self.link.poll_transmit(now_ms()) {
            stream.write_all(frame).expect("QEMU takes bytes");
        }
        let mut bytes = [0; 1_024];
        match stream.read(&mut bytes) {
            Ok(0) => panic!("QEMU has gone"),
            Ok(length) => self.link.handle_bytes(&bytes[..length], now_ms()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => panic!("{error}"),
        }
    }

    /// What has been decided since the last call. Times differ, and are left out.
    fn decisions(&mut self) -> Vec<Decision> {
        let decision = |event| match event {
            Event::Lease(lease) => Some(Decision::Changed(timeless(lease))),
            Event::Ended { lease, cause } => Some(Decision::Ended(lease.id, cause)),
            _ => None,
        };
        self.events.drain(..).filter_map(decision).collect()
    }
}

impl Client for End {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn next_event(&mut self) -> Event {
        let began = Clock::now();
        loop {
            if let Some(event) = self.link.poll_event() {
                return event;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "no event came after {:?}",
                self.events
            );
            self.exchange();
        }
    }

    fn passed(&mut self) -> &mut Vec<Event> {
        &mut self.events
    }
}

/// What an arbiter did besides answering.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Changed(Lease),
    Ended(LeaseId, Option<Cause>),
}

fn timeless(lease: Lease) -> Lease {
    Lease {
        since: Instant(0),
        deadline: Instant(0),
        ..lease
    }
}

pub struct Twins {
    builtin: End,
    qemu: End,
    _board: Qemu,
    /// What followed from the last command.
    pub decisions: Vec<Decision>,
}

impl Twins {
    pub fn new(configuration: Configuration) -> Self {
        let board = Qemu::start();
        let stream = UnixStream::connect(board.port_path()).expect("QEMU's socket");
        stream.set_read_timeout(Some(TIMER)).unwrap();
        let builtin = Box::new(Builtin::new(MockFlash::new(256), 0));
        let mut twins = Self {
            builtin: End::new(Far::Builtin(builtin)),
            qemu: End::new(Far::Qemu(stream)),
            _board: board,
            decisions: Vec::new(),
        };
        twins.call(configuration).expect("a good configuration");
        twins
    }

    pub fn call(&mut self, command: impl Into<Command>) -> Result<Answer, Failure> {
        let command = command.into();
        let sessions = self.qemu.link.counters().sessions;
        let [expected, found] = [&mut self.builtin, &mut self.qemu].map(|end| {
            let answer = end.try_call(command.clone()).map(|answer| match answer {
                Answer::Lease { lease, why } => {
                    let lease = timeless(lease);
                    Answer::Lease { lease, why }
                }
                // Each end has its own clock, so their figures can differ by a second.
                Answer::Survey(mut survey) => {
                    survey.past.clear();
                    Answer::Survey(survey)
                }
                other => other,
            });
            (answer, end.decisions())
        });
        // A machine that stalls for seconds costs the session. What was decided meanwhile is then
        // told as a difference and with no reasons, so only the ledgers can be compared.
        if self.qemu.link.counters().sessions == sessions {
            assert_eq!(found, expected, "QEMU decided otherwise on {command:?}");
        }
        let [expected_leases, leases] = [&self.builtin, &self.qemu].map(|end| {
            let mut leases: Vec<_> = end.link.ledger().leases().copied().map(timeless).collect();
            leases.sort_by_key(|lease| lease.id);
            leases
        });
        assert_eq!(leases, expected_leases, "after {command:?}");
        self.decisions = expected.1;
        expected.0
    }

    /// Puts the host's clock forward, and waits until both arbiters have acted on that.
    pub fn skip_hours(&mut self, hours: u64) {
        for end in [&mut self.builtin, &mut self.qemu] {
            end.skipped += Duration::from_hours(hours);
            // Both ends of a link take so long a silence for a lost session.
            let now = end.booted.elapsed() + end.skipped;
            end.link.connect(now.as_millis() as u64);
            end.wait_until_ready();
            end.decisions();
        }
        self.survey();
    }

    pub fn submit(&mut self, request: Request) -> Lease {
        match self.call(Edit::Submit(request)) {
            Ok(Answer::Lease { lease, .. }) => lease,
            other => panic!("{request:?} gave {other:?}"),
        }
    }

    pub fn release(&mut self, lease: LeaseId) {
        let cause = Cause::Released;
        self.call(Edit::Release { lease, cause })
            .expect("a release");
    }

    pub fn survey(&mut self) -> Survey {
        match self.call(Command::Survey) {
            Ok(Answer::Survey(survey)) => *survey,
            other => panic!("a survey gave {other:?}"),
        }
    }

    /// The ledger as QEMU has told it.
    pub fn ledger(&self) -> &Ledger {
        self.qemu.link.ledger()
    }

    pub fn now(&self, lease: Lease) -> Lease {
        *self.ledger().lease(lease.id).expect("the lease lives")
    }
}
