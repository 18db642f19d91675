//! The last defence against starving: the oldest request of a partition comes to go first.
//!
//! The order of the policies can pass a request over for ever, since others can always hold less.
//! So the oldest one is watched, and is overdue when it has been the oldest for much longer than
//! jobs take. One that only waits for its fair turn seldom is, however long the line before it was.

use crate::ids::LeaseId;
use crate::time::{HOUR_MS, Instant};

/// A request is overdue after an hour and this many times the longest job.
const JOB_LENGTHS: u64 = 10;

/// This is not stored, so after a reset the watch begins again.
#[derive(Clone, Copy)]
pub struct Watch {
    lease: LeaseId,
    /// When it became the oldest.
    since: Instant,
    /// The longest that a job has been seen to run since then.
    longest_ms: u64,
    /// When the oldest job that ran at the last look had started.
    oldest_start: Instant,
}

impl Watch {
    pub const NOBODY: Self = Self {
        lease: LeaseId(0),
        since: Instant(0),
        longest_ms: 0,
        oldest_start: Instant(0),
    };

    /// Call in every pass, with the oldest request and the start of the oldest job that runs. If the
    /// request is overdue, this gives the time at which it would cease to be, because a job has gone on for so long.
    pub fn look(&mut self, lease: LeaseId, oldest_start: Instant, now: Instant) -> Option<Instant> {
        if self.lease != lease || now < self.since {
            *self = Self {
                lease,
                since: now,
                longest_ms: 0,
                oldest_start,
            };
        }
        // The end of a job starts a pass, so the one that was the oldest has run until now.
        let start = oldest_start.min(self.oldest_start);
        self.longest_ms = self.longest_ms.max(now.since(start));
        self.oldest_start = oldest_start;

        let due_ms = self.longest_ms.saturating_mul(JOB_LENGTHS);
        let waited_ms = now.since(self.since).checked_sub(HOUR_MS)?;
        (waited_ms >= due_ms).then(|| {
            let lead_ms = waited_ms - now.since(oldest_start) * JOB_LENGTHS;
            Instant(now.0.saturating_add(lead_ms / (JOB_LENGTHS - 1) + 1))
        })
    }
}
