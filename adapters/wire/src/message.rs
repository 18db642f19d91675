//! All that an arbiter can be asked, and what it answers.
//!
//! A session goes through three phases. After [`Open`](Request::Open) the host may look, and
//! restore. After [`Join`](Request::Join) the ledger stands still while the host reads it and ends
//! the leases of dead jobs. After [`Start`](Request::Start) the arbiter grants.

use aliquot_core::{
    self as ledger, Cause, Change, Condition, ConfigError, ConfigItem, DeviceFigures, DeviceId,
    Hold, LeaseId, PartitionId, Past, QueueFigures, QueueId, Quota, Refusal, Span, Why,
};
use aliquot_sensors::{FanStatus, Fitting, Reading, Sensor, Status};
use serde::{Deserialize, Serialize};

use crate::{Entry, HostBoot, Info, LedgerId, List, Presence, Revision, Sample, V1, v1};

/// A request. Its reply is [`Reply::Done`] unless another is named, or [`Reply::Rejected`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Changes the ledger. The reply comes when the change is stored and all that follows from it
    /// has been decided; the notices before it say what that was. A new lease that has to
    /// wait is answered with [`Reply::Why`].
    Edit(Edit),
    /// Begins a session: [`Reply::Info`].
    Open {
        /// The arbiter closes the session, and stops granting, if it hears nothing for this long.
        silence: Span,
    },
    /// Sets the clock, ends the leases of any other boot, and turns notices on: [`Reply::Info`].
    Join(HostBoot),
    /// Lets the arbiter grant.
    Start,
    /// Begins to read the whole ledger, between `Join` and `Start`: [`Reply::Parts`].
    Read {
        /// Include the configuration.
        config: bool,
    },
    /// Reads on: [`Reply::Parts`].
    More,
    /// Begins an upload. Nothing changes until its `Commit`.
    Begin(Purpose),
    /// Adds to the upload, in this order: configuration, sensors and fittings, blob, past use, budget, state.
    Parts(#[serde(borrow)] List<'a, Part<'a>>),
    /// Makes the upload take effect, whole.
    Commit,
    /// Says what the host knows of devices. It is not stored, and holds for this session.
    Conditions(#[serde(borrow)] List<'a, (DeviceId, V1<Condition>)>),
    /// Feeds sensors, by their place in the configuration. `None` is a reading that failed.
    Readings(#[serde(borrow)] List<'a, (u8, Option<Reading>)>),
    /// Asks why a lease waits: [`Reply::Why`].
    Why(LeaseId),
    /// Asks for the state of sensors, devices, queues and waiting leases: [`Reply::Figures`].
    Figures {
        /// Zero, or the `next` of the last reply.
        from: u64,
    },
    /// [`Reply::Info`].
    Info,
    /// Asks for the events that the journal still holds: [`Reply::History`].
    History {
        /// The number of the first record that is wanted.
        from: u64,
    },
    /// Reads the flash: [`Reply::Flash`] or [`Reply::Filled`].
    Dump {
        /// Where.
        offset: u32,
    },
    /// Restarts a board into its bootloader, after the reply.
    Bootloader,
    /// Asks for these bytes back: [`Reply::Echo`]. It needs
    /// [`Features::SELF_TEST`](crate::Features::SELF_TEST).
    Echo(&'a [u8]),
    /// Tries a part of the board. It needs that feature too.
    Probe(Probe),
    /// Arms or disarms the watchdog, and starts or ends the flight recorder. It holds beyond the
    /// session, until the arbiter resets. It needs [`Features::VIGIL`](crate::Features::VIGIL).
    Presence(Presence),
}

/// A trial of a part of the board. None changes the ledger, or needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    /// Writes to a spare sector of the journal and erases it, reading it back each time.
    Erase,
    /// Asks for the sensor at this place in the configuration: [`Reply::Sensor`], or
    /// [`Reply::Done`] past the last. It adds no transfer to the bus.
    Sensor(u8),
    /// Asserts the brake pin, whatever the sensors say.
    Brake {
        /// For how long.
        ms: u16,
    },
    /// Restarts the board, after the reply.
    Restart,
}

/// A change to the ledger. Each is a method of the core's `Ledger`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    /// Asks for a lease.
    Submit(#[serde(with = "v1::Request")] ledger::Request),
    /// Ends a lease whose work is gone.
    Release {
        /// Which.
        lease: LeaseId,
        /// Why.
        #[serde(with = "v1::Cause")]
        cause: Cause,
    },
    /// Moves a lease's deadline.
    Renew {
        /// Which.
        lease: LeaseId,
        /// To how long from now.
        ttl: Span,
    },
    /// Changes what holds a lease.
    Rebind {
        /// Which.
        lease: LeaseId,
        /// What holds it from now on.
        #[serde(with = "v1::Hold")]
        hold: Hold,
    },
    /// Gives a queue another quota.
    Entitle {
        /// Which.
        queue: QueueId,
        /// In which partition.
        partition: PartitionId,
        /// Its quota there.
        quota: Quota,
    },
    /// Makes a queue from its parent's template.
    AddQueue {
        /// Its parent.
        parent: QueueId,
        /// The hash of its name.
        identity: u32,
    },
    /// Drains or resumes a device.
    Drain {
        /// Which.
        device: DeviceId,
        /// Whether it is to be drained.
        drained: bool,
    },
    /// Changes a lease in place. It needs [`Features::UPDATES`](crate::Features::UPDATES).
    Update {
        /// Which.
        lease: LeaseId,
        /// Its new priority.
        priority: Option<i16>,
        /// Its new time.
        time: Option<Span>,
        /// Its new queue.
        queue: Option<QueueId>,
    },
    /// Sets the power budget in milliwatts, or with `None` goes back to the configured one. It needs
    /// [`Features::POWER`](crate::Features::POWER).
    Budget(Option<u32>),
}

/// What an upload is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// A new configuration for the leases that there are.
    Configure(Revision),
    /// A whole ledger, in place of whatever the flash holds. The host joins afterwards.
    Restore {
        /// Which ledger.
        id: LedgerId,
        /// Which configuration it has.
        revision: Revision,
        /// The boot that its leases belong to.
        host: HostBoot,
    },
}

/// A piece of a ledger, as it is uploaded, read and stored in a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part<'a> {
    /// A piece of the core's configuration.
    Config(#[serde(with = "v1::ConfigItem")] ConfigItem),
    /// The next sensor.
    Sensor(#[serde(with = "v1::Sensor")] Sensor),
    /// The next bytes of what only the host reads: names, access lists and variables.
    Blob(&'a [u8]),
    /// A change that rebuilds the state under that configuration.
    State(#[serde(with = "v1::Change")] Change),
    /// A piece of past use. It comes before the state, and only to a reader with
    /// [`Features::PAST_USE`](crate::Features::PAST_USE).
    Past(Past),
    /// The power budget that was set at run time, in milliwatts. It comes before the state, and only
    /// to a reader with [`Features::POWER`](crate::Features::POWER).
    Budget(u32),
    /// The next fitting. It comes with the sensors, and like those below only to a reader with
    /// [`Features::VIGIL`](crate::Features::VIGIL).
    Fitting(Fitting),
    /// The next of the flight recorder's last samples. It is not uploaded.
    Sample(Sample),
    /// The rest of what the recorder and the watchdog keep. It is not uploaded either.
    Logbook {
        /// As in the last [`Event::Sampled`](crate::Event::Sampled).
        energy_mj: u64,
        /// The watchdog's presses in a row.
        presses: u8,
        /// A new boot of the host would mean that this one has crashed.
        is_in_flight: bool,
    },
}

/// The state of one thing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Figure {
    /// A sensor, by its place in the configuration.
    Sensor(u8, #[serde(with = "v1::Status")] Status),
    /// A device.
    Device(DeviceId, #[serde(with = "v1::DeviceFigures")] DeviceFigures),
    /// A queue, or the root, in one partition. Its fair share is left for the host to work out.
    Queue(
        QueueId,
        PartitionId,
        #[serde(with = "v1::QueueFigures")] QueueFigures,
    ),
    /// A waiting lease.
    Waiting(LeaseId, #[serde(with = "v1::Why")] Why),
    /// The milliwatts that sensors measure beyond the leases' claims, if there is a power budget.
    Unclaimed(u32),
    /// The sensor at this place has shed work, and lets no more start that it could shed. It will
    /// let one lease start in so many milliseconds, or after that when it reads low enough.
    HeldBack(u8, u32),
    /// The fan on this header.
    Fan(u8, FanStatus),
    /// The watchdog, if there is one and the board has its pin.
    Watchdog {
        /// Whether it would act on silence.
        is_armed: bool,
        /// Its presses in a row.
        presses: u8,
    },
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply<'a> {
    /// It was done.
    Done,
    /// It changed nothing.
    Rejected(Rejection),
    /// The arbiter's state.
    Info(Info),
    /// Pieces of the ledger.
    Parts {
        /// The pieces.
        #[serde(borrow)]
        parts: List<'a, Part<'a>>,
        /// Whether they are the last.
        complete: bool,
    },
    /// Why the lease waits, or `None` if it does not.
    Why(#[serde(with = "v1::optional_why")] Option<Why>),
    /// A page of figures.
    Figures {
        /// The figures.
        #[serde(borrow)]
        figures: List<'a, Figure>,
        /// Where the next page starts, if there is one.
        next: Option<u64>,
    },
    /// A page of events.
    History {
        /// The events, each with the number of its record.
        #[serde(borrow)]
        entries: List<'a, (u64, Entry)>,
        /// Where the next page starts, if there is one.
        next: Option<u64>,
    },
    /// Bytes of the flash. There are none past its end.
    Flash(&'a [u8]),
    /// A stretch of the flash that is all one byte.
    Filled {
        /// The byte.
        byte: u8,
        /// How many.
        length: u32,
    },
    /// The bytes of a [`Request::Echo`].
    Echo(&'a [u8]),
    /// A sensor and its state.
    Sensor(
        #[serde(with = "v1::Sensor")] Sensor,
        #[serde(with = "v1::Status")] Status,
    ),
}

/// Why a request changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    /// The ledger's rules do not allow it.
    Refused(#[serde(with = "v1::Refusal")] Refusal),
    /// The configuration is not acceptable. The old one stays.
    Config(#[serde(with = "v1::ConfigError")] ConfigError),
    /// The flash could not be written or read.
    Storage,
    /// There are more sensors, or more bytes of names, than the arbiter's limits allow.
    TooLarge,
    /// The brake is on, and a restart would release it.
    Braking,
    /// This arbiter does not know the request, or cannot do it.
    Unsupported,
    /// The request does not belong in this phase of a session or an upload.
    OutOfOrder,
}
