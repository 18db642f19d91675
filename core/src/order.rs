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
        let by_rank = self.rank(policy, total).cmp(&other.rank(policy, total));
        by_rank.then(self.age.cmp(&other.age))
    }

    /// The costly half of a comparison, which depends on one contender alone. That is also why the
    /// order is transitive.
    pub(crate) fn rank(&self, policy: Policy, total: Resources) -> Rank {
        let only = |key| [key, Ratio::ZERO, Ratio::ZERO, Ratio::ZERO];
        let rank = |class, keys, weight| Rank {
            class,
            keys,
            weight,
        };
        if self.demand == Demand::default() {
            return rank(Class::NoDemand, only(Ratio::ZERO), 1);
        }
        let by_weight = |keys| match self.weight.0 {
            0 => rank(Class::NoClaim, keys, 1),
            weight => rank(Class::Served, keys, weight),
        };
        let (used, guarantee) = (self.used, self.guarantee);
        let owed = guarantee.zip(self.demand, |guarantee, demand| {
            demand.min(guarantee.into()) as u32
        });
        if policy == Policy::Fair {
            return if used.gpu < owed.gpu {
                rank(Class::Owed, only(Ratio::new(used.gpu, owed.gpu)), 1)
            } else {
                by_weight(only(Ratio::new(used.gpu, 1)))
            };
        }

        let ranked = used.ranked(total);
        let shares = ranked.map(|(share, _)| share);
        // A contender that holds nothing has no dominant resource, and any guarantee counts.
        let (largest, dominant) = ranked[0];
        let within = largest == Ratio::ZERO || used[dominant] < guarantee[dominant];
        let class = if within && !owed.fits_in(used) {
            Class::Owed
        } else {
            Class::Served
        };
        let counted = used.counted(total);
        let of_guarantee = |resource: Resource| Ratio::new(counted[resource], guarantee[resource]);
        match (policy, class) {
            (Policy::Fifo, _) => rank(class, only(Ratio::ZERO), 1),
            (Policy::Capacity, _) if guarantee == Resources::ZERO => {
                rank(Class::NoClaim, shares, 1)
            }
            (Policy::Capacity, _) => rank(class, only(used.counted(guarantee).ratio(guarantee)), 1),
            (_, Class::Owed) => rank(class, ranked.map(|(_, resource)| of_guarantee(resource)), 1),
            (_, _) => by_weight(shares),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Owed,
    Served,
    NoClaim,
    NoDemand,
}

/// A contender's place in the order: by class, then by each key over the weight.
#[derive(Clone, Copy)]
pub(crate) struct Rank {
    class: Class,
    keys: [Ratio; 4],
    /// Never zero.
    weight: u32,
}

impl Rank {
    pub fn cmp(&self, other: &Self) -> Ordering {
        let by_keys = || {
            let pairs = self.keys.iter().zip(&other.keys);
            pairs
                .map(|(own, theirs)| own.cmp_weighted(self.weight, *theirs, other.weight))
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        self.class.cmp(&other.class).then_with(by_keys)
    }
}
