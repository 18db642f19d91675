//! What is known about a granted lease's use of its devices.

use std::time::Instant;

use aliquot_caps::Tally;

use crate::{Activity, Process};

/// Readings in a row before a lease is held to be over its size or outside MPS. A single reading
/// can catch a process while it starts or exits.
const CONFIRMATIONS: u32 = 2;

/// The driver's figure for a process includes a little that MPS does not count against its limit.
const SLACK_MIB: u32 = 64;

/// What keeps a job inside its lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    /// It has its devices to itself.
    Whole,
    /// It has MIG instances, which the hardware keeps apart.
    Mig,
    /// MPS caps the threads and the memory of each of its processes.
    Mps,
    /// Every one of its GPU processes is refused memory beyond the lease.
    Capped,
    /// Its memory is measured, and overuse ends it.
    Watched,
    /// Nothing stops it. Overuse is reported where it can be measured.
    Advisory,
}

/// A lease that has been granted.
#[derive(Debug, Clone, Default)]
pub struct Grant {
    /// Each device's id, and the lease's memory on it in MiB.
    pub devices: Vec<(String, u32)>,
    /// Its share of each device, as a numerator and a denominator.
    pub share: (u32, u32),
    /// The user whose job it is.
    pub uid: u32,
    /// Whether it was granted before this daemon started, so that its job may be running already.
    pub restored: bool,
    /// Whether its job is to be capped, where it can be.
    pub caps: bool,
    /// Whether its variables are to name its devices by number.
    pub by_index: bool,
}

impl Grant {
    pub(crate) fn is_whole(&self) -> bool {
        self.share.0 >= self.share.1
    }
}

/// A lease's processes hold more memory than it has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overuse {
    /// The device on which they do.
    pub device: String,
    /// What they hold.
    pub used_mib: u32,
    /// What the lease has, which is 0 on a device that it did not lease.
    pub limit_mib: u32,
}

/// Why a lease's cap does not hold all of its job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Slip {
    /// This process of the job uses a GPU, and is not under the cap.
    Loose(Process),
    /// A process that is under no cap may be the job's.
    Unknown,
    /// The job holds memory that it did not lease.
    Overuse,
    /// The driver no longer lists the processes on its device.
    Unmeasured,
}

/// What one reading showed of a lease on one of its devices.
pub(crate) struct Sighting {
    pub(crate) device: String,
    pub(crate) limit_mib: u32,
    pub(crate) used_mib: Option<u32>,
    /// The percentage of the device's time that it had.
    pub(crate) busy_percent: Option<u32>,
    /// Whether one of its processes is on the device without being a client of MPS.
    pub(crate) outside_mps: bool,
    /// Why one may be there without being under its cap.
    pub(crate) slip: Option<Slip>,
}

/// All that one reading showed of a lease.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) sightings: Vec<Sighting>,
    /// What it holds on a device that it did not lease.
    pub(crate) trespass: Option<Overuse>,
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) grant: Grant,
    /// The first reading that can show its memory.
    pub(crate) since: u64,
    /// Whether no other lease can have the memory that it might take.
    pub(crate) is_alone: bool,
    /// Whether its job was pointed at MPS.
    pub(crate) sent_to_mps: bool,
    /// Present if its job was put under a cap.
    pub(crate) tally: Option<Tally>,
    pub(crate) is_outside_cap: bool,
    /// Why, once that is confirmed.
    pub(crate) slip: Option<Slip>,
    /// Whether its cap could ever be checked. On a Jetson it cannot, and that is no news.
    pub(crate) was_measured: bool,
    pub(crate) used_mib: Option<u32>,
    pub(crate) overuse: Option<Overuse>,
    pub(crate) activity: Activity,
    readings_over: u32,
    readings_outside_mps: u32,
    readings_outside_cap: u32,
}

impl Lease {
    pub(crate) fn new(grant: Grant, next_reading: u64) -> Self {
        Self {
            since: if grant.restored { 0 } else { next_reading },
            is_alone: grant.is_whole(),
            sent_to_mps: false,
            tally: None,
            // What runs on a restored lease is not known before the first reading.
            is_outside_cap: grant.restored,
            grant,
            used_mib: None,
            overuse: None,
            activity: Activity::default(),
            readings_over: 0,
            readings_outside_mps: 0,
            readings_outside_cap: 0,
            slip: None,
            was_measured: false,
        }
    }

    /// Takes in one reading. Returns the overuse if this reading confirms one.
    pub(crate) fn observe(
        &mut self,
        Seen {
            sightings,
            trespass,
        }: Seen,
        now: Instant,
    ) -> Option<Overuse> {
        let in_a_row = |count: u32, again: bool| if again { count.saturating_add(1) } else { 0 };
        let outside = sightings.iter().any(|sighting| sighting.outside_mps);
        self.readings_outside_mps = in_a_row(self.readings_outside_mps, outside);
        let slip = sightings.iter().find_map(|it| it.slip.clone());
        self.was_measured |= slip != Some(Slip::Unmeasured);
        let is_astray = trespass.is_some();
        self.used_mib = sightings.iter().filter_map(|seen| seen.used_mib).max();

        let (part, whole) = self.grant.share;
        let is_complete = sightings.len() == self.grant.devices.len() && trespass.is_none();
        let sum = |figure: fn(&Sighting) -> Option<u32>| {
            let figures = sightings.iter().map(|it| figure(it).map(u64::from));
            figures.sum::<Option<u64>>().filter(|_| is_complete)
        };
        let busy = sum(|it| it.busy_percent).map(|sum| sum * u64::from(whole));
        let memory = sum(|it| it.used_mib).map(|sum| sum * 100);
        let busy = ratio(busy, Some(u64::from(part) * sightings.len() as u64));
        (self.activity).observe(busy, ratio(memory, sum(|it| Some(it.limit_mib))), now);

        // The holder of a whole device takes nothing from anyone by using the reserve too.
        let over = sightings.iter().find_map(Sighting::overuse);
        let over =
            (over.filter(|_| !self.is_alone)).or(trespass.filter(|it| it.used_mib > SLACK_MIB));
        self.readings_over = in_a_row(self.readings_over, over.is_some());
        self.overuse = over.filter(|_| self.readings_over >= CONFIRMATIONS);
        // However that came about, the cap has not held.
        let slip = slip.or((is_astray || self.overuse.is_some()).then_some(Slip::Overuse));
        self.is_outside_cap = slip.is_some();
        self.readings_outside_cap = in_a_row(self.readings_outside_cap, slip.is_some());
        self.slip = slip.filter(|_| self.readings_outside_cap >= CONFIRMATIONS);
        let is_news = self.readings_over == CONFIRMATIONS;
        self.overuse.clone().filter(|_| is_news)
    }

    /// A client that cannot reach MPS runs without limits and says nothing, so this is checked.
    pub(crate) fn is_inside_mps(&self) -> bool {
        self.sent_to_mps && self.readings_outside_mps < CONFIRMATIONS
    }

    /// Its memory on the device `id`, if it has that device.
    pub(crate) fn limit_on(&self, id: &str) -> Option<u32> {
        let mut devices = self.grant.devices.iter();
        devices.find(|(own, _)| own == id).map(|&(_, mib)| mib)
    }
}

/// Rounded up, so that only nothing is 0.
fn ratio(part: Option<u64>, whole: Option<u64>) -> Option<u32> {
    part?.div_ceil(whole.filter(|&it| it > 0)?).try_into().ok()
}

impl Sighting {
    fn overuse(&self) -> Option<Overuse> {
        let used_mib = self.used_mib?;
        (used_mib > self.limit_mib.saturating_add(SLACK_MIB)).then(|| Overuse {
            device: self.device.clone(),
            used_mib,
            limit_mib: self.limit_mib,
        })
    }
}
