//! Properties of the orderings and of fair shares, on seeded random inputs.

use std::cmp::Ordering;

use fastrand::Rng;

use crate::story::*;

const POLICIES: [Policy; 4] = [Policy::Drf, Policy::Fair, Policy::Capacity, Policy::Fifo];

/// Small numbers make ties and zeros common, and huge ones would show an overflow.
fn number(random: &mut Rng) -> u32 {
    random
        .choice([0, 0, 1, 2, 3, 4, 6, u32::MAX - 1, u32::MAX])
        .unwrap()
}

fn vector(random: &mut Rng) -> Resources {
    Resources::from_fn(|_| number(random))
}

fn standing(random: &mut Rng, age: u64) -> Standing {
    let (used, pending) = if random.u8(..8) == 0 {
        Default::default()
    } else {
        (vector(random), vector(random))
    };
    let demand = used.zip(pending, |used, pending| {
        u64::from(used) + u64::from(pending)
    });
    Standing {
        used,
        demand,
        guarantee: vector(random),
        weight: Weight(number(random)),
        age,
    }
}

#[test]
fn every_policy_is_a_strict_total_order() {
    let mut random = Rng::with_seed(3);
    for round in 0..2000 {
        let (policy, total) = (POLICIES[round % 4], vector(&mut random));
        let all: Vec<_> = (0..8).map(|age| standing(&mut random, age)).collect();
        // An order is strict and total exactly if it agrees with how many each one follows.
        let place = |one: &Standing| {
            all.iter()
                .filter(|other| one.cmp(other, policy, total).is_gt())
                .count()
        };
        let places: Vec<_> = all.iter().map(place).collect();
        for (a, b) in (0..8).flat_map(|a| (0..8).map(move |b| (a, b))) {
            let order = all[a].cmp(&all[b], policy, total);
            assert_eq!(
                order,
                places[a].cmp(&places[b]),
                "{policy:?} {total:?} {:?} {:?}",
                all[a],
                all[b]
            );
            assert_eq!(order.is_eq(), a == b);
        }
    }
}

#[test]
fn who_is_owed_goes_first_and_who_has_no_demand_last() {
    let gpu = |gpu| Resources {
        gpu,
        ..Resources::ZERO
    };
    let with = |used, demand, guarantee, weight, age| Standing {
        used: gpu(used),
        demand: gpu(demand).map(u64::from),
        guarantee: gpu(guarantee),
        weight: Weight(weight),
        age,
    };
    let in_order = [
        with(5, 9, 6, 0, 3),
        with(1, 9, 1, 9, 2),
        with(0, 0, 9, 9, 1),
    ];
    for policy in POLICIES {
        for pair in in_order.windows(2) {
            assert_eq!(
                pair[0].cmp(&pair[1], policy, gpu(20)),
                Ordering::Less,
                "{policy:?}"
            );
        }
    }
}

#[test]
fn fair_shares_are_the_highest_level_that_fits() {
    let mut random = Rng::with_seed(4);
    for _ in 0..5000 {
        let top = random.choice([5, 100, u32::MAX]).unwrap();
        let claim = |_| Claim {
            weight: Weight(number(&mut random)),
            min: random.u32(..=top) / 4,
            max: random.u32(..=top),
        };
        let claims: Vec<_> = (0..6).map(claim).collect();
        let (total, mut shares) = (random.u32(..=top), [0; 6]);
        fair_shares(total, &claims, &mut shares);

        let sum = |of: &dyn Fn(&Claim) -> u32| {
            claims.iter().map(|claim| u64::from(of(claim))).sum::<u64>()
        };
        let floor = |claim: &Claim| claim.min.min(claim.max);
        let most = sum(&|claim| {
            if claim.weight.0 == 0 {
                floor(claim)
            } else {
                claim.max
            }
        });
        let given: u64 = shares.iter().copied().map(u64::from).sum();
        assert!(given <= u64::from(total), "{total} {claims:?} {shares:?}");
        assert!(
            given + 6 > most.min(total.into()),
            "only rounding is left over: {total} {claims:?} {shares:?}"
        );
        let pairs = || claims.iter().zip(shares);
        for (claim, share) in pairs() {
            assert!(
                share <= claim.max && (share >= floor(claim) || sum(&floor) > u64::from(total))
            );
            // Nobody who could take more is at a lower level than somebody who could give some up.
            for (other, others_share) in pairs().filter(|(other, share)| *share > floor(other)) {
                let level = |share: u64, weight: Weight| u128::from(share) * u128::from(weight.0);
                let is_lower = level(u64::from(share) + 1, other.weight)
                    < level(others_share.into(), claim.weight);
                assert!(
                    share == claim.max || !is_lower,
                    "{total} {claims:?} {shares:?}"
                );
            }
        }
    }
}
