//! A page of the accounts.
//!
//! Time is cut into *ticks*. Leases that have the same user, queue and devices, and that begin in one
//! tick and end in one tick, share an entry. So a flood of short leases makes a few entries a second.
//! An entry keeps their shares' sum and their mean start and end, weighted by share. That gives the
//! exact use of any period that begins and ends between ticks, and of any period at all for one lease.

use aliquot_client::{Event, EventKind, Lease};
use serde::{Deserialize, Serialize};

/// The time for which one lease held its slices.
#[derive(Clone, Copy, Debug)]
pub struct Stay<'a> {
    /// The lease.
    pub lease: &'a Lease,
    /// Its grant, in milliseconds since 1970.
    pub start_ms: u64,
    /// Its end, or the present.
    pub end_ms: u64,
    /// How long it waited for the grant.
    pub waited_ms: u64,
    /// Its mean GPU time and its mean memory, each in percent of what it had, if they were measured.
    pub used_percent: [Option<u32>; 2],
}

impl<'a> Stay<'a> {
    /// The stay that `event` ends, if it ends one and says how long that was.
    pub fn ended_by(event: &'a Event) -> Option<Self> {
        let held_ms = event.held_ms.filter(|_| event.kind == EventKind::Ended)?;
        Some(Self {
            lease: event.lease.as_ref()?,
            start_ms: event.time_ms.saturating_sub(held_ms),
            end_ms: event.time_ms,
            waited_ms: event.waited_ms.unwrap_or(0),
            used_percent: [None; 2],
        })
    }
}

/// Entries, and the names in them. Its serialised form is part of the home's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub(super) tick_ms: u64,
    pub(super) names: Vec<String>,
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The tick in which its leases began, and how many ticks later they ended.
    pub first: u64,
    pub length: u64,
    /// Places in [`Page::names`].
    pub user: usize,
    pub queue: usize,
    pub devices: Vec<usize>,
    pub jobs: u64,
    /// The sum of their shares of each device, in units.
    pub gpu: u128,
    /// The sums of each share times the milliseconds into its first tick at which the lease began,
    /// and into its last tick at which it ended.
    pub start: u128,
    pub end: u128,
    pub waited_ms: u64,
    pub longest_wait_ms: u64,
    /// Stored apart, as [`Page::measures`], because the first pages had none.
    #[serde(skip)]
    pub measured: Measured,
}

/// For GPU time and for memory: of the shares times the milliseconds for which they were held, the
/// sum where that was measured, and the sum of each times the percentage used.
type Measured = [(u128, u128); 2];

impl Default for Page {
    fn default() -> Self {
        Self::with_tick(Self::FINE_TICK_MS)
    }
}

impl Page {
    /// The tick of a new page.
    pub const FINE_TICK_MS: u64 = 1_000;
    /// The tick of a page that was [condensed](Self::condense). Midnight is between two of these in
    /// every time zone.
    pub const COARSE_TICK_MS: u64 = 900_000;
    /// Enough entries that their names take little room, and few enough to search one by one.
    const FULL: usize = 256;

    fn with_tick(tick_ms: u64) -> Self {
        let (names, entries) = (Vec::new(), Vec::new());
        Self {
            tick_ms,
            names,
            entries,
        }
    }

    /// Whether the next lease belongs on a new page.
    pub fn is_full(&self) -> bool {
        self.entries.len() >= Self::FULL
    }

    /// Whether its ticks are coarse.
    pub fn is_condensed(&self) -> bool {
        self.tick_ms > Self::FINE_TICK_MS
    }

    /// The earliest and the latest time that it says anything about, unless it is empty.
    pub fn period_ms(&self) -> Option<(u64, u64)> {
        let first = self.entries.iter().map(|it| it.first).min()?;
        let last = self.entries.iter().map(|it| it.first + it.length).max()?;
        Some((first * self.tick_ms, (last + 1) * self.tick_ms))
    }

    /// What its serialised form leaves out: the measured use of each entry, up to the last that has any.
    pub fn measures(&self) -> Vec<Measured> {
        let last = (self.entries.iter()).rposition(|it| it.measured != Measured::default());
        let entries = self.entries.iter().take(last.map_or(0, |it| it + 1));
        entries.map(|it| it.measured).collect()
    }

    /// Puts back what [`measures`](Self::measures) gave.
    pub fn set_measures(&mut self, measures: Vec<Measured>) {
        for (entry, measured) in self.entries.iter_mut().zip(measures) {
            entry.measured = measured;
        }
    }

    /// Enters a lease.
    pub fn add(&mut self, stay: Stay<'_>) {
        let Stay {
            lease,
            start_ms,
            waited_ms,
            ..
        } = stay;
        let (tick_ms, end_ms) = (self.tick_ms, stay.end_ms.max(start_ms));
        let first = start_ms / tick_ms;
        // One that ends as a tick begins has no part in that tick.
        let last = (end_ms.saturating_sub(1) / tick_ms).max(first);
        let gpu = u128::from(lease.gpu.0);
        let entry = Entry {
            first,
            length: last - first,
            user: self.place(&lease.user),
            queue: self.place(&lease.queue),
            devices: lease.devices.iter().map(|it| self.place(it)).collect(),
            jobs: 1,
            gpu,
            start: gpu * u128::from(start_ms - first * tick_ms),
            end: gpu * u128::from(end_ms - last * tick_ms),
            waited_ms,
            longest_wait_ms: waited_ms,
            measured: stay.used_percent.map(|percent| {
                let held = gpu * u128::from(end_ms - start_ms);
                percent.map_or((0, 0), |percent| (held, held * u128::from(percent)))
            }),
        };
        self.merge(entry);
    }

    /// One page with the use of all these, in coarse ticks.
    pub fn condense(pages: &[Self]) -> Self {
        let mut coarse = Self::with_tick(Self::COARSE_TICK_MS);
        for page in pages {
            let places: Vec<_> = page.names.iter().map(|it| coarse.place(it)).collect();
            // The coarse tick that a tick lies in, and how far into that it begins.
            let split = |tick: u64| {
                let at_ms = tick * page.tick_ms;
                (
                    at_ms / Self::COARSE_TICK_MS,
                    u128::from(at_ms % Self::COARSE_TICK_MS),
                )
            };
            for entry in &page.entries {
                let (first, start_ms) = split(entry.first);
                let (last, end_ms) = split(entry.first + entry.length);
                coarse.merge(Entry {
                    first,
                    length: last - first,
                    user: places[entry.user],
                    queue: places[entry.queue],
                    devices: entry.devices.iter().map(|&it| places[it]).collect(),
                    start: entry.start + entry.gpu * start_ms,
                    end: entry.end + entry.gpu * end_ms,
                    ..*entry
                });
            }
        }
        coarse
    }

    fn place(&mut self, name: &str) -> usize {
        self.names
            .iter()
            .position(|it| it == name)
            .unwrap_or_else(|| {
                self.names.push(name.to_owned());
                self.names.len() - 1
            })
    }

    fn merge(&mut self, new: Entry) {
        let key = |it: &Entry| (it.first, it.length, it.user, it.queue);
        let mut entries = self.entries.iter_mut();
        let Some(old) = entries.rfind(|it| key(it) == key(&new) && it.devices == new.devices)
        else {
            return self.entries.push(new);
        };
        old.jobs += new.jobs;
        old.gpu += new.gpu;
        old.start += new.start;
        old.end += new.end;
        old.waited_ms = old.waited_ms.saturating_add(new.waited_ms);
        old.longest_wait_ms = old.longest_wait_ms.max(new.longest_wait_ms);
        for (old, new) in old.measured.iter_mut().zip(new.measured) {
            *old = (old.0 + new.0, old.1 + new.1);
        }
    }
}
