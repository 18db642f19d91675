//! What happens on an arbiter. The same events are its journal's records and its notices.

use core::fmt;

use aliquot_core::{Change, Instant, Lease, LeaseId, Span};
use aliquot_sensors::{FanStatus, Reading, Status};
use serde::{Deserialize, Serialize};

use crate::{Bite, Crash, Fault, Features, MAX_EVENT, Pack, Sample, V1, v1};

/// One thing that happened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The ledger changed.
    Ledger(#[serde(with = "v1::Change")] Change),
    /// The arbiter started.
    Started {
        /// How many times it has, on this ledger.
        boots: u32,
        /// Why.
        cause: ResetCause,
    },
    /// The host has booted again, and every lease of its last boot has been ended.
    HostBooted(HostBoot),
    /// A new configuration took effect.
    Configured(Revision),
    /// The host wrote the whole ledger from its own copy.
    Restored {
        /// What was wrong with the flash, if that was the reason.
        fault: Option<Fault>,
    },
    /// A sensor's level changed, or it fell silent or spoke again.
    Sensor {
        /// Its place in the configuration.
        index: u8,
        /// Its state, with the reading that led to it.
        #[serde(with = "v1::Status")]
        status: Status,
    },
    /// Lease ids up to this one may be handed out with no further sync. After a host's power cut,
    /// which may lose records, the ids go on from here.
    IdsReserved(LeaseId),
    /// The host has heard of everything before this.
    Heard,
    /// A lease's priority, time or queue was changed, and this is the lease now.
    Updated(#[serde(with = "v1::Lease")] Lease),
    /// Leases still run, and nothing else has been stored for a while. If the host loses its power,
    /// they count towards past use up to here.
    StillRunning,
    /// The power budget is now so many milliwatts or, with `None`, the configured one.
    Budget(Option<u32>),
    /// A lease was told to stop because a sensor reads above its `shed`.
    Shed(Shed),
    /// A fan has stalled, or turns again.
    Fan {
        /// Its header.
        index: u8,
        /// Its state.
        status: FanStatus,
    },
    /// The watchdog acted.
    Watchdog(Bite),
    /// The flight recorder took a sample.
    Sampled {
        /// The sample.
        sample: Sample,
        /// The energy since the ledger came to this arbiter, in millijoules. A host that has missed
        /// samples so misses no energy.
        energy_mj: u64,
    },
    /// The host said that it leaves, so the samples before this are of no more interest.
    HostLeft,
    /// The host has booted again without having said that.
    HostCrashed(Crash),
    /// One of the last samples before that.
    Recalled {
        /// When it was taken, in milliseconds since 1970.
        unix_ms: u64,
        /// The sample.
        sample: Sample,
    },
}

/// The shedding of one lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shed {
    /// Which.
    pub lease: LeaseId,
    /// Its deadline from now on.
    pub deadline: Instant,
    /// The sensor's place in the configuration.
    pub sensor: u8,
    /// What it read.
    pub reading: Reading,
}

impl Shed {
    /// What it does to the ledger.
    pub const fn change(&self) -> Change {
        Change::Preempted {
            lease: self.lease,
            by: self.lease,
            deadline: self.deadline,
        }
    }
}

impl Event {
    /// What a reader must have to be sent this.
    pub const fn needs(&self) -> Features {
        match self {
            Self::Updated(_) => Features::UPDATES,
            Self::StillRunning => Features::PAST_USE,
            Self::Budget(_) => Features::POWER,
            Self::Shed(_) => Features::SHEDDING,
            Self::Fan { .. }
            | Self::Watchdog(_)
            | Self::Sampled { .. }
            | Self::HostLeft
            | Self::HostCrashed(_)
            | Self::Recalled { .. } => Features::VIGIL,
            _ => Features::NONE,
        }
    }
}

/// How often past use is saved while leases run, if it is kept at all: about every ten minutes for a
/// half-life of a week. So much of a lease is less than a thousandth of an average.
pub fn saving_interval_ms(half_life: Span) -> Option<u64> {
    let half_life_ms = half_life.millis().filter(|&ms| ms > 0)?;
    Some((half_life_ms / 1_024).max(1_000))
}

/// An [`Event`] as the journal holds it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When, or [`Instant::NEVER`] if no host had told the time since the arbiter started.
    pub at: Instant,
    /// The request that it carried out. Storing the two together makes a repeat harmless.
    pub request: Option<RequestId>,
    /// What happened.
    pub event: Event,
}

/// Tells a request from every other that this ledger has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    /// Its [`Call::session`](crate::Call::session).
    pub session: u32,
    /// Its [`Call::sequence`](crate::Call::sequence).
    pub sequence: u32,
}

/// One run of the host, from its boot to its shutdown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostBoot {
    /// The kernel's boot id.
    pub id: [u8; 16],
    /// When it booted, in milliseconds since 1970. The arbiter only stores this, for dumps.
    pub unix_ms: u64,
}

/// Tells a ledger from others, and from copies of itself that were left on other arbiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerId {
    /// Drawn at random when the ledger was made.
    pub origin: u64,
    /// Drawn again each time it moves to another arbiter.
    pub term: u32,
}

/// Stands for a configuration with the changes made to it since, so that a host with the same
/// revision need not read it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision(pub u64);

impl Revision {
    /// The revision after a change, which is the same one unless the change is to a queue.
    #[must_use]
    pub fn after(self, change: &Change) -> Self {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        let (Change::Entitled { .. } | Change::QueueAdded { .. } | Change::QueueRemoved { .. }) =
            change
        else {
            return self;
        };
        let mut encoded = Pack::<MAX_EVENT>::new();
        let _always_fits = encoded.push(&V1(*change));
        let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        Self(encoded.bytes().iter().fold(self.0, mix))
    }
}

/// Why an arbiter started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResetCause {
    /// It got power, or its daemon started.
    PowerOn,
    /// It was told to restart.
    Software,
    /// It hung, and the watchdog reset it.
    Watchdog,
    /// It panicked.
    Panic {
        /// A hash of the source file's path.
        file_hash: u32,
        /// The line in that file.
        line: u32,
    },
    /// The processor faulted.
    Fault {
        /// Where.
        pc: u32,
    },
    /// It ran out of stack.
    StackOverflow,
}

impl fmt::Display for ResetCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PowerOn => f.write_str("power on"),
            Self::Software => f.write_str("restart on request"),
            Self::Watchdog => f.write_str("watchdog"),
            Self::Panic { file_hash, line } => {
                write!(f, "panic at line {line} of file {file_hash:08x}")
            }
            Self::Fault { pc } => write!(f, "processor fault at {pc:#010x}"),
            Self::StackOverflow => f.write_str("stack overflow"),
        }
    }
}
