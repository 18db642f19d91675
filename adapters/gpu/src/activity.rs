//! How much of its slice a lease really uses. A reading that cannot tell is never taken for idleness.

use std::time::{Duration, Instant};

use crate::Reading;

/// What the readings have shown of one lease.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The GPU time of its processes at the last reading, in percent of its share. Jobs take turns on
    /// a card, so one that is alone there can have more than 100.
    pub busy_percent: Option<u32>,
    /// For how long every reading has shown it to do nothing.
    pub idle: Option<Duration>,
    idle_since: Option<Instant>,
    busy: Mean,
    memory: Mean,
}

/// A lease's use over all readings, in percent of its share and of its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Means {
    /// Of its share.
    pub busy_percent: Option<u32>,
    /// Of its memory.
    pub memory_percent: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u32>) {
        self.sum += u64::from(value.unwrap_or(0));
        self.count += u64::from(value.is_some());
    }

    fn get(self) -> Option<u32> {
        let rounded = (self.sum + self.count / 2).checked_div(self.count)?;
        rounded.try_into().ok()
    }
}

impl Activity {
    pub(crate) fn observe(
        &mut self,
        busy_percent: Option<u32>,
        memory_percent: Option<u32>,
        now: Instant,
    ) {
        self.busy_percent = busy_percent;
        self.idle_since = (busy_percent == Some(0)).then(|| self.idle_since.unwrap_or(now));
        self.idle = self.idle_since.map(|since| now - since);
        self.busy.add(busy_percent);
        self.memory.add(memory_percent);
    }

    /// Since this daemon began to watch it.
    pub fn means(&self) -> Means {
        Means {
            busy_percent: self.busy.get(),
            memory_percent: self.memory.get(),
        }
    }
}

/// A lease, as far as its work on one device goes.
pub(crate) struct Worker<'a> {
    pub(crate) pids: &'a [u32],
    /// It has all of the device.
    pub(crate) is_whole: bool,
    /// The driver may put its work down to the MPS server.
    pub(crate) uses_mps: bool,
}

impl Worker<'_> {
    /// The percentage of the device's time that it had. `is_leased` accepts the processes of all leases.
    pub(crate) fn busy_percent(
        &self,
        reading: &Reading,
        is_leased: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let Some(work) = reading.work.as_ref().filter(|work| !work.is_empty()) else {
            // Either the driver names no process, or none has worked.
            return reading
                .busy_percent
                .filter(|&all| all == 0 || self.is_whole);
        };
        let own = work.iter().filter(|(pid, _)| self.pids.contains(pid));
        let own: u32 = own.map(|(_, percent)| percent).sum();
        // One that has exited, or that is in a container, may have been the job's.
        let is_a_stranger = |pid: u32| {
            let mut listed = reading.processes.iter().flatten();
            !self.pids.is_empty()
                && !self.uses_mps
                && listed.any(|it| it.pid == pid && !it.is_apart)
        };
        let is_clear = work.keys().all(|&pid| is_leased(pid) || is_a_stranger(pid));
        match own {
            0 if !is_clear => reading.busy_percent.filter(|&all| all > 0 && self.is_whole),
            own => Some(own.min(100)),
        }
    }
}
