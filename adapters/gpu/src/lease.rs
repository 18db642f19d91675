//! What is known about a granted lease's use of its devices.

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
    /// Its memory is measured, and overuse ends it.
    Watched,
    /// Nothing stops it. Overuse is reported where it can be measured.
    Advisory,
}

/// A lease that has been granted.
#[derive(Debug, Clone)]
pub struct Grant {
    /// Each device's id, and the lease's memory on it in MiB.
    pub devices: Vec<(String, u32)>,
    /// Its share of each device, as a numerator and a denominator.
    pub share: (u32, u32),
    /// The user whose job it is.
    pub uid: u32,
    /// Whether it was granted before this daemon started, so that its job may be running already.
    pub restored: bool,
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
    /// What the lease has.
    pub limit_mib: u32,
}

/// What one reading showed of a lease on one of its devices.
pub(crate) struct Sighting {
    pub(crate) device: String,
    pub(crate) limit_mib: u32,
    pub(crate) used_mib: Option<u32>,
    /// Whether one of its processes is on the device without being a client of MPS.
    pub(crate) outside_mps: bool,
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) grant: Grant,
    /// The first reading that can show its memory.
    pub(crate) since: u64,
    /// Whether its job was pointed at MPS.
    pub(crate) sent_to_mps: bool,
    pub(crate) used_mib: Option<u32>,
    pub(crate) overuse: Option<Overuse>,
    readings_over: u32,
    readings_outside_mps: u32,
}

impl Lease {
    pub(crate) fn new(grant: Grant, next_reading: u64, sent_to_mps: bool) -> Self {
        Self {
            since: if grant.restored { 0 } else { next_reading },
            grant,
            sent_to_mps,
            used_mib: None,
            overuse: None,
            readings_over: 0,
            readings_outside_mps: 0,
        }
    }

    /// Takes in one reading of its devices. Returns the overuse if this reading confirms one.
    pub(crate) fn observe(&mut self, sightings: &[Sighting]) -> Option<Overuse> {
        let in_a_row = |count: u32, again: bool| if again { count.saturating_add(1) } else { 0 };
        let outside = sightings.iter().any(|sighting| sighting.outside_mps);
        self.readings_outside_mps = in_a_row(self.readings_outside_mps, outside);
        self.used_mib = sightings.iter().filter_map(|seen| seen.used_mib).max();

        // The holder of a whole device takes nothing from anyone by using the reserve too.
        let over = sightings.iter().find_map(Sighting::overuse);
        let over = over.filter(|_| !self.grant.is_whole());
        self.readings_over = in_a_row(self.readings_over, over.is_some());
        self.overuse = over.filter(|_| self.readings_over >= CONFIRMATIONS);
        let is_news = self.readings_over == CONFIRMATIONS;
        self.overuse.clone().filter(|_| is_news)
    }

    /// A client that cannot reach MPS runs without limits and says nothing, so this is checked.
    pub(crate) fn is_inside_mps(&self) -> bool {
        self.sent_to_mps && self.readings_outside_mps < CONFIRMATIONS
    }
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
