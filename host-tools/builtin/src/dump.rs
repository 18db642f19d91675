//! A saved flash, read with no board.

use aliquot_arbiter::{Found, Tables, inspect};
use aliquot_core::{Instant, Ledger};
use aliquot_journal::Usage;
use aliquot_sensors::Sensor;
use aliquot_wire::{Contents, Event};

/// What a copy of an arbiter's flash holds.
pub struct Dump {
    /// Whether it is a ledger. If not, the rest is empty.
    pub contents: Contents,
    /// How full and how worn the flash was.
    pub usage: Usage,
    /// The ledger, as the arbiter would find it at its next start.
    pub ledger: Box<Ledger>,
    /// Its sensors.
    pub sensors: Vec<Sensor>,
    /// The part of its configuration that only the host reads.
    pub blob: Vec<u8>,
    /// Every event that the flash still held, oldest first.
    pub events: Vec<PastEvent>,
    /// How many stretches of old events cannot be read.
    pub gaps: usize,
}

/// An event in a [`Dump`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PastEvent {
    /// The number of its record.
    pub number: u64,
    /// When, in milliseconds since 1970, if that can be told.
    pub unix_ms: Option<u64>,
    /// What.
    pub event: Event,
}

impl Dump {
    /// Reads any bytes. What is no journal is reported in [`contents`](Self::contents).
    pub fn read(image: &[u8]) -> Self {
        let (mut tables, mut blob, mut gaps) = (Box::<Tables>::default(), Vec::new(), 0);
        let mut timeline = Timeline::default();
        let inspection = inspect(image, &mut tables, |found| match found {
            Found::Blob(piece) => blob.extend(piece),
            Found::Entry(number, entry) => timeline.push(number, entry.at, entry.event),
            Found::Snapshot(host) => timeline.date(host.unix_ms),
            Found::Gap(_) => gaps += 1,
        });
        Self {
            contents: inspection.contents,
            usage: inspection.usage,
            ledger: Box::new(inspection.ledger.clone()),
            sensors: inspection.sensors.to_vec(),
            blob,
            events: timeline.events,
            gaps,
        }
    }
}

/// Entries count time from the host's boot, which the oldest of them learn only from a later record.
#[derive(Default)]
struct Timeline {
    events: Vec<PastEvent>,
    booted_ms: Option<u64>,
    undated: Vec<(usize, Instant)>,
}

impl Timeline {
    fn push(&mut self, number: u64, at: Instant, event: Event) {
        if let Event::HostBooted(host) = event {
            self.undated.clear();
            self.booted_ms = Some(host.unix_ms);
        }
        if at != Instant::NEVER {
            self.undated.push((self.events.len(), at));
        }
        self.events.push(PastEvent {
            number,
            unix_ms: None,
            event,
        });
        if let Some(booted_ms) = self.booted_ms {
            self.date(booted_ms);
        }
    }

    fn date(&mut self, booted_ms: u64) {
        self.booted_ms = Some(booted_ms);
        for (index, at) in self.undated.drain(..) {
            self.events[index].unix_ms = Some(booted_ms.saturating_add(at.0));
        }
    }
}
