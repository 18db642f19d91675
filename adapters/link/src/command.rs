//! What a host can ask of its arbiter.

use std::collections::BTreeMap;

use aliquot_core::{
    Cause, Config, DeviceFigures, DeviceId, Instant, Lease, LeaseId, Ledger, Options, PartitionId,
    Past, QueueFigures, QueueId, Request, Step, Why,
};
use aliquot_sensors::{FanStatus, Fitting, Sensor, Status};
use aliquot_wire::{Edit, Entry, Figure, Info, List, Rejection};

use crate::{Finding, Trial};

/// Pairs a [`Command`] with its [`Event::Done`](crate::Event::Done).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// Something to ask. `Info`, `Dump`, `Bootloader` and `Trial` also work in most
/// [`Trouble`](crate::Trouble); the others wait until the link is ready.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Changes the ledger. `Submit`, `Renew`, `Rebind` and `Update` give [`Answer::Lease`], `AddQueue` gives
    /// [`Answer::Queue`], and the others [`Answer::Done`].
    ///
    /// A `Release` that the flash fails is tried again in the background, unless its cause is
    /// [`Cause::Released`], which a person can repeat.
    Edit(Edit),
    /// An [`Edit::Submit`] that states so many milliwatts. See [`Command::submit`].
    SubmitWithPower(Request, u32),
    /// Replaces the configuration, whole or not at all: [`Answer::Done`].
    Configure(Box<Configuration>),
    /// Asks why a lease waits: [`Answer::Why`].
    Why(LeaseId),
    /// Asks for all that a status shows: [`Answer::Survey`].
    Survey,
    /// [`Answer::Info`].
    Info,
    /// Asks for a page of the events in the journal: [`Answer::History`].
    History {
        /// The number of the first record that is wanted.
        from: u64,
    },
    /// Reads the flash, taking turns with other commands: [`Answer::Flash`].
    Dump {
        /// Where to start.
        offset: u32,
        /// The most bytes to read.
        length: u32,
    },
    /// Restarts the board into its bootloader: [`Answer::Done`].
    Bootloader,
    /// A step of the self-test: [`Answer::Finding`].
    Trial(Trial),
}

impl Command {
    /// Asks for a lease that states this power, or with zero none. An arbiter that is too old for a
    /// power budget is not told of it.
    pub const fn submit(request: Request, stated_mw: u32) -> Self {
        match stated_mw {
            0 => Self::Edit(Edit::Submit(request)),
            _ => Self::SubmitWithPower(request, stated_mw),
        }
    }
}

impl From<Edit> for Command {
    fn from(edit: Edit) -> Self {
        Self::Edit(edit)
    }
}

impl From<Configuration> for Command {
    fn from(configuration: Configuration) -> Self {
        Self::Configure(Box::new(configuration))
    }
}

/// All that one commit replaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configuration {
    /// Devices, queues and settings.
    pub config: Box<Config>,
    /// The settings that `config` has no field for. An arbiter that is too old for one goes without.
    pub options: Options,
    /// The sensors.
    pub sensors: Vec<Sensor>,
    /// The fans and the watchdog.
    pub fittings: Vec<Fitting>,
    /// What only the host reads: names, access lists and variables.
    pub blob: Vec<u8>,
}

/// What came of a [`Command`].
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// It was done.
    Done,
    /// The lease, once all that followed from the command was decided. For a new lease, this comes
    /// before any [`Event`](crate::Event) about it.
    Lease {
        /// The lease.
        lease: Lease,
        /// Why a new lease waits. It is missing if the reply was lost in a reset.
        why: Option<Why>,
    },
    /// The queue that was made.
    Queue(QueueId),
    /// Why the lease waits, or `None` if it does not.
    Why(Option<Why>),
    /// The state of everything.
    Survey(Box<Survey>),
    /// The state of the arbiter.
    Info(Info),
    /// A page of events.
    History {
        /// The events, each with the number of its record.
        entries: Vec<(u64, Entry)>,
        /// Where the next page starts, if there is one.
        next: Option<u64>,
    },
    /// The bytes. There are fewer than were asked for at the end of the flash.
    Flash(Vec<u8>),
    /// What came of a trial, even if that was a rejection.
    Finding(Finding),
}

/// The arbiter's own figures. No other command is carried out while they are read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// The sensors, in the order of [`Link::sensors`](crate::Link::sensors).
    pub sensors: Vec<Status>,
    /// The devices.
    pub devices: BTreeMap<DeviceId, DeviceFigures>,
    /// The queues and the root, in each partition.
    pub queues: BTreeMap<(QueueId, PartitionId), QueueFigures>,
    /// The waiting leases.
    pub waiting: BTreeMap<LeaseId, Why>,
    /// Past use, as the replica has counted it. There is none if the arbiter keeps none.
    pub past: Vec<Past>,
    /// The power that sensors measure beyond what the leases count for.
    pub unclaimed_mw: u32,
    /// The sensors, by their place, that hold back work after shedding some, and for how many more
    /// milliseconds at least.
    pub held_back: BTreeMap<usize, u32>,
    /// The fans that the board drives, by header.
    pub fans: BTreeMap<usize, FanStatus>,
    /// Whether the watchdog is armed, and its presses in a row, if the board has one.
    pub watchdog: Option<(bool, u8)>,
}

impl Survey {
    pub(crate) fn extend(&mut self, figures: List<'_, Figure>) {
        for figure in figures.flatten() {
            match figure {
                Figure::Sensor(_, status) => self.sensors.push(status),
                Figure::Device(device, figures) => _ = self.devices.insert(device, figures),
                Figure::Queue(queue, partition, figures) => {
                    self.queues.insert((queue, partition), figures);
                }
                Figure::Waiting(lease, why) => _ = self.waiting.insert(lease, why),
                Figure::Unclaimed(power_mw) => self.unclaimed_mw = power_mw,
                Figure::HeldBack(index, ms) => _ = self.held_back.insert(index.into(), ms),
                Figure::Fan(index, status) => _ = self.fans.insert(index.into(), status),
                Figure::Watchdog { is_armed, presses } => self.watchdog = Some((is_armed, presses)),
            }
        }
    }

    /// No decision needs fair shares, and they are too much work for one step of a board. So the
    /// same core works them out here, on a copy of the replica.
    pub(crate) fn add_from_replica(&mut self, replica: &Ledger, now: Instant) {
        let mut ledger = Box::new(replica.clone());
        ledger.set_time(now);
        self.past = crate::mirror::past(&ledger).collect();
        ledger.set_granting(false);
        for (&device, figures) in &self.devices {
            ledger.set_condition(device, figures.condition);
        }
        while ledger.step(Instant(0)) == Step::Busy {}
        for (&(queue, partition), figures) in &mut self.queues {
            let own = ledger.queue_figures(queue, partition);
            figures.fair_share = own.map_or(figures.fair_share, |own| own.fair_share);
        }
    }
}

/// Why a [`Command`] gave no [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The arbiter changed nothing.
    Rejected(Rejection),
    /// It took effect, but the lease ended before it could be handed over.
    Ended {
        /// Which.
        lease: LeaseId,
        /// Why, if that is known.
        cause: Option<Cause>,
    },
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}
