//! The fair scheduler's orderings and shares.

use std::cmp::Ordering;

use aliquot_core::{Claim, Policy, Ratio, Resources, Standing, fair_shares};
use serde::Deserialize;

use crate::dominant::vector;
use crate::{Verdict, Verdicts};

#[derive(Deserialize)]
struct Case {
    id: String,
    policy: String,
    cluster: [u64; 3],
    items: Vec<Item>,
    matrix: Option<Vec<Vec<i8>>>,
    shares: Option<Vec<[u64; 3]>>,
}

#[derive(Deserialize)]
struct Item {
    name: String,
    weight: String,
    min: [u64; 3],
    max: Option<[u64; 3]>,
    #[serde(default)]
    usage: [u64; 3],
    #[serde(default)]
    demand: [u64; 3],
    #[serde(default)]
    start_time: u64,
}

fn judge_all(judge: fn(&Case) -> Option<Verdict>) -> Verdicts {
    let cases: Vec<Case> = crate::cases("fair.jsonl");
    assert_eq!(cases.len(), 238);
    let mut verdicts = Verdicts::default();
    for case in &cases {
        judge(case)
            .into_iter()
            .for_each(|verdict| verdicts.add(&case.id, verdict));
    }
    verdicts
}

#[test]
fn orderings_equal_hadoop() {
    judge_all(|case| Some(case.judge_order(case.matrix.as_ref()?))).assert_documented("Orderings");
}

#[test]
fn fair_shares_equal_hadoop_and_never_pass_the_total() {
    judge_all(|case| Some(case.judge_shares(case.shares.as_ref()?)))
        .assert_documented("Fair shares");
}

impl Case {
    /// Hadoop's `fair` looks at its first resource, memory, and ours at its first, `gpu`.
    fn judge_order(&self, matrix: &[Vec<i8>]) -> Verdict {
        let policy = if self.policy == "fair" {
            Policy::Fair
        } else {
            Policy::Drf
        };
        let total = vector(self.cluster).unwrap();
        let standings: Vec<Standing> = self.items.iter().map(|item| self.standing(item)).collect();
        let mut rules = Vec::new();
        for (a, row) in standings.iter().zip(matrix) {
            for (b, &theirs) in standings.iter().zip(row) {
                let ours = a.cmp(b, policy, total);
                if ours as i8 != theirs {
                    let (first, second) = if ours == Ordering::Less {
                        (a, b)
                    } else {
                        (b, a)
                    };
                    rules.push(
                        why_first(first, second, policy, total)
                            .ok_or(format!("{first:?} goes before {second:?}"))?,
                    );
                }
            }
        }
        Ok(rules)
    }

    /// Hadoop's last ties, the start time and then the name, are our age.
    fn standing(&self, item: &Item) -> Standing {
        let older = self
            .items
            .iter()
            .filter(|other| (other.start_time, &other.name) < (item.start_time, &item.name));
        Standing {
            used: vector(item.usage).unwrap(),
            demand: vector(item.demand).unwrap().map(u64::from),
            guarantee: vector(item.min).unwrap(),
            weight: item.weight.parse().unwrap(),
            age: older.count() as u64,
        }
    }

    fn judge_shares(&self, shares: &[[u64; 3]]) -> Verdict {
        let mut rules = Vec::new();
        for resource in 0..if self.policy == "fair" { 1 } else { 3 } {
            let narrow = |vector: [u64; 3]| u32::try_from(vector[resource]).unwrap();
            let claim = |item: &Item| Claim {
                weight: item.weight.parse().unwrap(),
                min: narrow(item.min),
                max: item.max.map_or(u32::MAX, narrow),
            };
            let claims: Vec<Claim> = self.items.iter().map(claim).collect();
            let theirs: Vec<u32> = shares.iter().copied().map(narrow).collect();
            let (total, mut ours) = (narrow(self.cluster), vec![0; claims.len()]);
            fair_shares(total, &claims, &mut ours);
            let passes_total = |shares: &[u32]| {
                shares.iter().copied().map(u64::from).sum::<u64>() > u64::from(total)
            };
            let is_below_by = |most: u32| {
                ours.iter()
                    .zip(&theirs)
                    .all(|(ours, theirs)| theirs.checked_sub(*ours).is_some_and(|it| it <= most))
            };
            let minimums: Vec<u32> = claims
                .iter()
                .map(|claim| claim.min.min(claim.max))
                .collect();
            rules.push(match () {
                () if passes_total(&ours) => return Err(format!("{ours:?} is more than {total}")),
                () if ours == theirs => continue,
                () if claims.iter().any(|it| it.weight.0 == 0 && it.min > it.max) => "maximum wins",
                () if passes_total(&minimums) && is_below_by(u32::MAX) => "minimums scaled",
                () if passes_total(&theirs) && is_below_by(1) => "rounded down",
                () => return Err(format!("{ours:?} of {total}, and Hadoop has {theirs:?}")),
            });
        }
        Ok(rules)
    }
}

/// The rule by which `first` goes before `second` here and not in Hadoop.
fn why_first(
    first: &Standing,
    second: &Standing,
    policy: Policy,
    total: Resources,
) -> Option<&'static str> {
    let is_idle = |it: &Standing| it.demand == Default::default();
    if policy == Policy::Fair {
        let need = |it: &Standing| {
            let owed = it.demand.gpu.min(it.guarantee.gpu.into()) as u32;
            (it.used.gpu < owed).then(|| Ratio::new(it.used.gpu, owed))
        };
        let is_tie = (is_idle(first) && is_idle(second))
            || (need(first).is_some() && need(first) == need(second));
        return match [first, second]
            .iter()
            .any(|it| it.demand.gpu == 0 && !is_idle(it))
        {
            true => Some("any demand counts"),
            false => (is_tie && first.age < second.age).then_some("ties go by age"),
        };
    }
    // Hadoop's test of need looks only at the dominant resource, which is memory if nothing is held.
    let is_needy = |it: &Standing| {
        let shares = it.used.zip(total, Ratio::new).to_array();
        let dominant = (0..3).rev().max_by_key(|&index| shares[index]).unwrap();
        it.used.to_array()[dominant] < it.guarantee.to_array()[dominant]
    };
    let is_owed = |it: &Standing| {
        !it.guarantee
            .zip(it.demand, |guarantee, demand| {
                demand.min(guarantee.into()) as u32
            })
            .fits_in(it.used)
    };
    match () {
        () if is_idle(second) => Some("no demand goes last"),
        () if is_idle(first) => None,
        () if first.used == Resources::ZERO && is_owed(first) && !is_needy(first) => {
            Some("any guarantee counts")
        }
        () if is_needy(second) && !is_owed(second) => Some("need is capped by demand"),
        () if second.weight.0 == 0 => Some("zero weight goes last"),
        () => None,
    }
}
