//! Which of one user's jobs in one queue are with the arbiter.
//!
//! The first few in the user's order are. So that those cannot hide a job which could start, so is
//! the first job of each size, unless a request that is no larger in any way is waiting already:
//! while that cannot start, neither could this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use aliquot_core::Amount;

use super::record::Counts;
use crate::asked::Asked;
use crate::names::Wish;

/// How many of the first tasks wait at the arbiter.
pub(super) const FRONT: usize = 8;
/// How many wait there in all.
const MOST_WAITING: usize = 32;

/// A job's place in its user's order: by priority, and then by number.
pub(super) type Rank = (Reverse<i32>, u32);

/// What a request needs. Sizes sort so that none comes before one that is within it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    /// Only requests that agree in these can be compared.
    devices: Vec<String>,
    partition: Option<String>,
    kind: [bool; 5],
    amounts: [u64; 7],
}

impl Size {
    pub fn of(request: &Asked) -> Self {
        // One that cannot be read any more is refused when it is offered.
        let wish = Wish::parse(request).unwrap_or_default();
        let whole = wish.gpu_mem_mib.is_none().then_some(Amount::ONE);
        let (gpu, gpu_mem) = (wish.gpu.or(whole), wish.gpu_mem_mib);
        Self {
            devices: wish.devices.iter().map(|&id| id.into()).collect(),
            partition: request.partition.clone(),
            kind: [
                gpu.is_some(),
                gpu_mem.is_some(),
                request.strict,
                wish.service,
                request.newer.power.is_some(),
            ],
            amounts: [
                gpu.map_or(0, |it| it.0.into()),
                gpu_mem.unwrap_or(0).into(),
                wish.count.unwrap_or(1).into(),
                wish.cpu_milli.into(),
                wish.mem_mib.into(),
                request.newer.stated_mw().unwrap_or(0).into(),
                wish.time.and_then(|it| it.millis()).unwrap_or(u64::MAX),
            ],
        }
    }

    fn is_within(&self, other: &Self) -> bool {
        (self.amounts.iter().zip(other.amounts)).all(|(&own, other)| own <= other)
            && (self.kind, &self.devices, &self.partition)
                == (other.kind, &other.devices, &other.partition)
    }
}

#[derive(Debug, Default)]
pub(super) struct Window {
    /// Its user's name.
    pub user: String,
    /// The tasks of its jobs.
    pub counts: Counts,
    /// The jobs that have a task to offer, in order and by size.
    ready: BTreeSet<Rank>,
    by_size: BTreeMap<Size, BTreeSet<Rank>>,
    /// The tasks that are offered and not granted.
    pub waiting: BTreeMap<(Rank, u32), Size>,
    /// Until when nothing is offered, and why.
    pub pause: Option<(u64, String)>,
}

/// The next thing to do for a window.
pub(super) enum Move {
    /// Offer the next task of this job.
    Offer(u32),
    /// Take this job's task back, to make room.
    Withdraw(u32, u32),
}

impl Window {
    /// Says whether a job has a task to offer.
    pub fn file(&mut self, rank: Rank, request: &Asked, is_ready: bool) {
        if is_ready && self.ready.insert(rank) {
            (self.by_size.entry(Size::of(request)).or_default()).insert(rank);
        } else if !is_ready && self.ready.remove(&rank) {
            let size = Size::of(request);
            let ranks = self.by_size.entry(size.clone()).or_default();
            if ranks.remove(&rank) && ranks.is_empty() {
                self.by_size.remove(&size);
            }
        }
    }

    /// What to do, if `front` of the first tasks should wait at the arbiter.
    pub fn next(&self, front: usize) -> Option<Move> {
        let &first = self.ready.first().filter(|_| self.pause.is_none())?;
        let ahead = self.waiting.range(..=(first, u32::MAX)).count();
        let is_hidden = |size: &Size| !self.waiting.values().any(|it| it.is_within(size));
        let (_, job) = match ahead < front {
            true => first,
            false => *self.by_size.iter().find(|it| is_hidden(it.0))?.1.first()?,
        };
        if self.waiting.len() < MOST_WAITING {
            return Some(Move::Offer(job));
        }
        // Such a one would not be offered again at once.
        let is_spare = |(task, size): &(&(Rank, u32), &Size)| {
            (self.waiting.iter()).any(|(other, it)| other != *task && it.is_within(size))
        };
        match self.waiting.iter().skip(front).rfind(is_spare) {
            Some((&((_, job), index), _)) => Some(Move::Withdraw(job, index)),
            None => (ahead < front).then_some(Move::Offer(job)),
        }
    }
}
