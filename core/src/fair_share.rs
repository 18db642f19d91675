//! Fair shares: one resource divided by weight, between each claimant's minimum and maximum.

use crate::limits;
use crate::ratio::Ratio;
use crate::share::Weight;

/// One claimant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// With a weight of zero it gets its minimum and no more.
    pub weight: Weight,
    /// The least that it gets, while the minimums fit.
    pub min: u32,
    /// The most that it gets. This wins over `min`.
    pub max: u32,
}

impl Claim {
    fn floor(&self) -> u32 {
        self.min.min(self.max)
    }
}

/// Divides `total` among `claims`, and writes each one's share to the same place in `out`.
///
/// A share is `weight × level`, kept between the minimum and the maximum and rounded down, at the
/// highest level that fits. Minimums that do not fit are scaled down. So the shares never add up
/// to more than `total`. Claims past the first [`limits::QUEUES`] get nothing.
pub fn fair_shares(total: u32, claims: &[Claim], out: &mut [u32]) {
    out.fill(0);
    let claims = &claims[..claims.len().min(limits::QUEUES)];
    let floors: u64 = claims.iter().map(|claim| u64::from(claim.floor())).sum();
    if floors > u64::from(total) {
        for (share, claim) in out.iter_mut().zip(claims) {
            *share = (u64::from(claim.floor()) * u64::from(total) / floors) as u32;
        }
        return;
    }

    let mut pinned = [None; limits::QUEUES];
    for (pin, claim) in pinned.iter_mut().zip(claims) {
        *pin = (claim.weight.0 == 0).then(|| claim.floor());
    }
    // Each round pins at least one more claim, or is the last.
    let level = loop {
        let level = Level::of(total, claims, &pinned);
        if !level.pin_some(claims, &mut pinned) {
            break level;
        }
    };
    for ((share, claim), pin) in out.iter_mut().zip(claims).zip(pinned) {
        *share =
            pin.unwrap_or_else(|| (u64::from(claim.weight.0) * level.left / level.weights) as u32);
    }
    hand_out_remainder(total, claims, out);
}

/// Rounding down leaves less than a unit for each claim. This raises the level through the points
/// where a share grows, while all that grow at the same point fit: equals stay equal.
fn hand_out_remainder(total: u32, claims: &[Claim], shares: &mut [u32]) {
    let next_level = |claim: &Claim, share: u32| {
        (claim.weight.0 > 0 && share < claim.max).then(|| Ratio::new(share + 1, claim.weight.0))
    };
    let mut left = total.saturating_sub(shares.iter().sum());
    loop {
        let levels = claims
            .iter()
            .zip(&*shares)
            .filter_map(|(claim, share)| next_level(claim, *share));
        let level = levels.clone().min();
        let growing = levels.filter(|own| Some(*own) == level).count() as u32;
        if growing == 0 || growing > left {
            return;
        }
        left -= growing;
        for (claim, share) in claims.iter().zip(&mut *shares) {
            *share += u32::from(next_level(claim, *share) == level);
        }
    }
}

/// What the pinned claims leave, and the weight of the others.
struct Level {
    left: u64,
    weights: u64,
}

impl Level {
    fn of(total: u32, claims: &[Claim], pinned: &[Option<u32>]) -> Self {
        let mut level = Self {
            left: total.into(),
            weights: 0,
        };
        for (claim, pin) in claims.iter().zip(pinned) {
            match *pin {
                Some(share) => level.left = level.left.saturating_sub(share.into()),
                None => level.weights += u64::from(claim.weight.0),
            }
        }
        level
    }

    /// How far this level leaves `claim` below its minimum and above its maximum, times `weights`.
    fn misses(&self, claim: &Claim) -> (u128, u128) {
        let share = u128::from(u64::from(claim.weight.0) * self.left);
        let scaled = |amount: u32| u128::from(amount) * u128::from(self.weights);
        (
            scaled(claim.floor()).saturating_sub(share),
            share.saturating_sub(scaled(claim.max)),
        )
    }

    /// Pins the claims that must end at a bound, and says whether there were any.
    ///
    /// If more is missing below minimums than is spare above maximums, the level can only fall, so
    /// whoever is below the minimum stays there. Otherwise it can only rise, and whoever is above
    /// the maximum stays there.
    fn pin_some(&self, claims: &[Claim], pinned: &mut [Option<u32>]) -> bool {
        let open = claims.iter().zip(&*pinned).filter(|(_, pin)| pin.is_none());
        let misses = open.map(|(claim, _)| self.misses(claim));
        let (missing, spare) = misses.fold((0, 0), |sum, miss| (sum.0 + miss.0, sum.1 + miss.1));
        if missing == 0 && spare == 0 {
            return false;
        }
        for (claim, pin) in claims.iter().zip(pinned).filter(|(_, pin)| pin.is_none()) {
            let (below, above) = self.misses(claim);
            *pin = if missing > spare {
                (below > 0).then(|| claim.floor())
            } else {
                (above > 0).then_some(claim.max)
            };
        }
        true
    }
}
