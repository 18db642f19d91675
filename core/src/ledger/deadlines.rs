//! What happens by the clock: waits, times and holds run out, and idle queues go.

use crate::books::Books;
use crate::change::{Cause, Change};
use crate::config::QueueKind;
use crate::ids::QueueId;
use crate::lease::{Hold, Lease, State};
use crate::time::{Instant, Span};

/// A new queue stays at least this long, so that the request that it was made for can reach it.
const LEAST_IDLE_TIME: Span = Span::from_secs(1);

#[derive(Clone)]
pub struct Deadlines {
    /// No deadline is earlier. It is exact after a look at all of them, and only falls in between.
    next: Instant,
    /// When each queue that was made on demand will go, if it has been seen idle. Zero if not.
    queue_ends: [Instant; QueueId::COUNT],
}

impl Deadlines {
    pub const fn new() -> Self {
        Self {
            next: Instant(0),
            queue_ends: [Instant(0); QueueId::COUNT],
        }
    }

    pub const fn next(&self) -> Instant {
        self.next
    }

    pub fn note(&mut self, deadline: Instant) {
        self.next = self.next.min(deadline);
    }

    pub fn look_again(&mut self) {
        self.next = Instant(0);
    }

    /// Starts the idle time of `queue` afresh, at the next step: a change does not bring the time.
    pub fn restart_idle_time(&mut self, queue: QueueId) {
        self.queue_ends[queue.index()] = Instant(0);
        self.look_again();
    }

    /// The change for the earliest deadline, if that has passed.
    pub fn due(&mut self, books: &Books, now: Instant) -> Option<Change> {
        let leases = books.table.entries.iter().map(|(_, entry)| &entry.lease);
        let first = leases
            .filter(|lease| lease.deadline != Instant::NEVER)
            .min_by_key(|lease| (lease.deadline, lease.id));
        if let Some(lease) = first.filter(|lease| lease.deadline <= now) {
            return Some(run_out(lease));
        }
        let mut next = first.map_or(Instant::NEVER, |lease| lease.deadline);
        for queue in &books.layout.config.queues {
            if queue.kind != QueueKind::OnDemand || books.has_leases(queue.id) {
                continue;
            }
            let end = &mut self.queue_ends[queue.id.index()];
            let from_now = now.after(queue.idle_time.max(LEAST_IDLE_TIME));
            // The clock starts again when the host does, which would leave an old end far ahead.
            *end = if *end == Instant(0) || from_now == Instant::NEVER {
                from_now
            } else {
                from_now.min(*end)
            };
            if *end <= now && *end != Instant::NEVER {
                return Some(Change::QueueRemoved { queue: queue.id });
            }
            next = next.min(*end);
        }
        self.next = next;
        None
    }
}

fn run_out(lease: &Lease) -> Change {
    let cause = match (lease.state, lease.request.hold) {
        (State::Waiting | State::Claiming, _) => Cause::NoRoom,
        (State::Granted, Hold::Processes | Hold::Connection) => {
            return Change::Overtime { lease: lease.id };
        }
        (State::Granted, Hold::Deadline(_)) if lease.deadline < lease.end_of_time() => {
            Cause::Expired
        }
        (State::Granted | State::Overtime, _) => Cause::OutOfTime,
        (State::Preempting, _) => Cause::Preempted,
    };
    Change::Ended {
        lease: lease.id,
        cause,
    }
}
