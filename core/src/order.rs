//! Who goes next, among the children of a queue or the users of a leaf.

use core::cmp::Ordering;

use crate::config::Policy;
use crate::ratio::Ratio;
use crate::resources::{Demand, Resource, Resources};
use crate::share::Weight;

/// What a policy looks at in one contender.
///
/// Under every policy, whoever has no demand goes last, whoever is below min(guarantee, demand)
/// goes first, and the last tie goes to the lower `age`. In between:
///
/// | Policy | Below the guarantee, judged in | Those below, by | The others, by |
/// |---|---|---|---|
/// | `drf` | the dominant resource | use / guarantee | shares of the total / weight |
/// | `fair` | `gpu` | use / min(guarantee, demand) | `gpu` / weight |
/// | `capacity` | the dominant resource | the largest use / guarantee | the same |
/// | `fifo` | the dominant resource | age | age |
///
/// Those with no weight (under `capacity`, no guarantee) follow the others, by their use alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// What it holds.
    pub used: Resources,
    /// What it holds and what it waits for.
    pub demand: Demand,
    /// What it is guaranteed.
    pub guarantee: Resources,
    /// Its claim on spare capacity.
    pub weight: Weight,
    /// When its oldest request arrived. Lower is older.
    pub age: u64,
}

impl Standing {
    /// `Less` if this contender goes before `other`, where there is `total` to share. Among
    /// contenders of different ages this is a strict total order.
    pub fn cmp(&self, other: &Self, policy: Policy, total: Resources) -> Ordering {
        let by_rank = (self.rank(policy, total, 0)).cmp(&other.rank(policy, total, 0));
        by_rank.then(self.age.cmp(&other.age))
    }

    /// The costly half of a comparison, which depends on one contender alone. That is also why the
    /// order is transitive.
    ///
    /// `past` is the `gpu` that it has held on average. That breaks ties. Beyond its guarantee, a
    /// contender that holds anything is also ranked as if it held that much more.
    pub(crate) fn rank(&self, policy: Policy, total: Resources, past: u32) -> Rank {
        let (class, ranked) = self.class(policy, total);
        let (mut used, guarantee) = (self.used, self.guarantee);
        let is_by_guarantee = class == Class::Owed || policy == Policy::Capacity;
        let (class, weight) = match (class, is_by_guarantee) {
            (Class::NoDemand, _) => return Rank::only(class),
            _ if policy == Policy::Fifo => return Rank::only(class),
            (_, true) if guarantee == Resources::ZERO => (Class::NoClaim, 1),
            (_, true) => (class, 1),
            (_, false) if self.weight.0 == 0 => (Class::NoClaim, 1),
            (_, false) => (class, self.weight.0),
        };
        let is_raised = class != Class::Owed && used.gpu > 0 && past >= PAST_STEP;
        if is_raised {
            used.gpu = used.gpu.saturating_add(past - past % PAST_STEP);
        }
        let ranked = || (ranked.filter(|_| !is_raised)).unwrap_or_else(|| used.ranked(total));
        let only = |key| [key, Ratio::ZERO, Ratio::ZERO, Ratio::ZERO];
        let keys = match (policy, class) {
            (Policy::Fair, Class::Owed) => only(Ratio::new(used.gpu, self.owed().gpu)),
            (Policy::Fair, _) => only(Ratio::new(used.gpu, 1)),
            (Policy::Capacity, Class::Owed | Class::Served) => {
                only(used.counted(guarantee).ratio(guarantee))
            }
            (_, Class::Owed) => {
                let counted = used.counted(total);
                ranked().map(|(_, resource)| Ratio::new(counted[resource], guarantee[resource]))
            }
            (_, _) => ranked().map(|(share, _)| share),
        };
        let is_by_guarantee = is_by_guarantee && class != Class::NoClaim;
        Rank {
            class,
            keys,
            weight,
            past: Ratio::new(
                past,
                if is_by_guarantee {
                    guarantee.gpu
                } else {
                    weight
                },
            ),
        }
    }

    /// The lesser of its guarantee and its demand.
    fn owed(&self) -> Resources {
        (self.guarantee).zip(self.demand, |guarantee, demand| {
            demand.min(guarantee.into()) as u32
        })
    }

    /// Whether it is below its guarantee, and its shares if it took those to see that.
    fn class(&self, policy: Policy, total: Resources) -> (Class, Option<[(Ratio, Resource); 4]>) {
        let (used, owed) = (self.used, self.owed());
        let owed_if = |is_owed| if is_owed { Class::Owed } else { Class::Served };
        if self.demand == Demand::default() {
            (Class::NoDemand, None)
        } else if policy == Policy::Fair {
            (owed_if(used.gpu < owed.gpu), None)
        } else if owed.fits_in(used) {
            (Class::Served, None)
        } else {
            // A contender that holds nothing has no dominant resource, and any guarantee counts.
            let ranked @ [(largest, dominant), ..] = used.ranked(total);
            let is_within = largest == Ratio::ZERO || used[dominant] < self.guarantee[dominant];
            (owed_if(is_within), Some(ranked))
        }
    }
}

/// Past use raises a rank in steps of about 1/137 of a device. Less than that only breaks ties, so
/// a few short jobs do not outweigh a difference in what is held of another resource.
const PAST_STEP: u32 = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Owed,
    Served,
    NoClaim,
    NoDemand,
}

/// A contender's place in the order: by class, then by each key over the weight, then by past use.
#[derive(Clone, Copy)]
pub(crate) struct Rank {
    class: Class,
    keys: [Ratio; 4],
    /// Never zero.
    weight: u32,
    past: Ratio,
}

impl Rank {
    const fn only(class: Class) -> Self {
        Self {
            class,
            keys: [Ratio::ZERO; 4],
            weight: 1,
            past: Ratio::ZERO,
        }
    }

    pub fn cmp(&self, other: &Self) -> Ordering {
        let by_keys = || {
            let pairs = self.keys.iter().zip(&other.keys);
            pairs
                .map(|(own, theirs)| own.cmp_weighted(self.weight, *theirs, other.weight))
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        (self.class.cmp(&other.class))
            .then_with(by_keys)
            .then_with(|| self.past.cmp(&other.past))
    }
}
