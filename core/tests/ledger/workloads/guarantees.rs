//! Crowded boxes held to the oracle: a guarantee that can be restored is, at no more cost than the
//! rules allow, and preemption comes to an end although every victim asks again.

use fastrand::Rng;

use super::model::{Model, stated_mw, subsets};
use super::oracle::{Case, History};
use super::{draw, for_seeds, powered};
use crate::story::*;

/// After one arrival or end. A cycle would pass any number.
const MOST_ROUNDS_OF_PREEMPTION: usize = 20;

#[derive(Debug, Default)]
struct Seen {
    left_waiting: usize,
    sets_of_one: usize,
    sets_of_several: usize,
}

/// Whether a preemption is under way. The oracle judges only boxes where none is.
fn is_in_flux(ledger: &Ledger) -> bool {
    (ledger.leases()).any(|lease| !matches!(lease.state, State::Waiting | State::Granted))
}

struct Judge<'a> {
    history: History,
    seen: &'a mut Seen,
}

impl Judge<'_> {
    /// Holds the set of victims that `ledger` is about to preempt for `by` to the rules.
    fn check_victims(&mut self, ledger: &Ledger, by: LeaseId, now: Instant) {
        let (mut copy, mut ids) = (Box::new(ledger.clone()), Vec::new());
        while let Step::Change(change @ Change::Preempted { lease, .. }) = copy.step(now) {
            copy.apply(&change).unwrap();
            ids.push(lease);
        }
        let model = Model::of(ledger);
        let mut victims = model.holders.clone();
        victims.retain(|holder| ids.contains(&holder.0.id));
        if victims.iter().any(|victim| victim.0.guest) {
            return;
        }
        let cases = || Case::all(&model, &self.history, ledger.lease(by).unwrap());
        for set in subsets(&victims) {
            let (is_enough, is_all) = (cases().any(|it| it.is_served_by(&set)), set == victims);
            assert_eq!(is_enough, is_all, "{by} preempts {ids:?}; {set:?}\n{model}");
        }
        self.seen.sets_of_one += usize::from(ids.len() == 1);
        self.seen.sets_of_several += usize::from(ids.len() > 1);
    }

    fn check_nobody_is_owed(&mut self, ledger: &Ledger) {
        let model = Model::of(ledger);
        for lease in ledger.leases().filter(|lease| lease.state.is_waiting()) {
            let victims = Case::all(&model, &self.history, lease).find_map(|case| case.victims());
            assert_eq!(victims, None, "{} waits\n{model}", lease.id);
            self.seen.left_waiting += 1;
        }
    }

    fn commit(&mut self, story: &mut Story, change: Change) {
        self.history.note(&story.ledger, &change);
        story.apply(change);
        story.stated_mw = stated_mw(&story.ledger, story.ledger.next_lease_id());
        let now = story.now;
        story.settle_watching(|ledger, change| {
            Model::of(ledger).check_decision(change);
            if let Change::Preempted { by, .. } = *change
                && !is_in_flux(ledger)
            {
                self.check_victims(ledger, by, now);
            }
            self.history.note(ledger, change);
        });
        if !is_in_flux(&story.ledger) {
            self.check_nobody_is_owed(&story.ledger);
        }
    }

    /// Stops each victim and puts it back in line, as `run --requeue` does, until there is none.
    fn requeue_victims(&mut self, story: &mut Story, asks_first: bool) {
        for _ in 0..MOST_ROUNDS_OF_PREEMPTION {
            for victim in story.victims() {
                let request = story.ledger.lease(victim).unwrap().request;
                for is_asking in [asks_first, !asks_first] {
                    let change = match is_asking {
                        true => story.decide(request),
                        false => story.ledger.release(victim, Cause::Released),
                    };
                    match change {
                        // Its new lease states other power than the last.
                        Err(Refusal::Never(_)) if story.ledger.power().is_some() => {}
                        change => self.commit(story, change.unwrap()),
                    }
                }
            }
        }
        let model = Model::of(&story.ledger);
        assert_eq!(story.victims(), [], "preemption does not settle\n{model}");
    }
}

fn run(mut random: Rng, seen: &mut Seen, has_budget: bool) {
    let mut story =
        Story::with(&draw::contested(&mut random)).with_half_life(draw::half_life(&mut random));
    if has_budget {
        story = powered(story, &mut random);
    }
    let history = History::default();
    let mut judge = Judge { history, seen };
    // Queues come in bursts, so that one borrows much before the next asks for its own.
    let mut queue = None;
    for step in 0..80 {
        let mut request = draw::patient(&mut random, story.ledger.config());
        queue = queue.filter(|_| !draw::one_in(&mut random, 6));
        request.queue = *queue.get_or_insert(request.queue);
        let mut ids: Vec<_> = story.ledger.leases().map(|lease| lease.id).collect();
        ids.sort();
        let change = match random.usize(..40) {
            at if at < ids.len() => story.ledger.release(ids[at], Cause::Released),
            _ => story.decide(request),
        };
        if let Ok(change) = change {
            judge.commit(&mut story, change);
            judge.requeue_victims(&mut story, step % 2 == 0);
        }
    }
}

#[test]
fn a_guarantee_that_can_be_restored_is_and_preemption_settles() {
    restore_guarantees(500, false);
}

#[test]
fn so_it_is_under_a_power_budget() {
    restore_guarantees(800, true);
}

fn restore_guarantees(seeds: u64, has_budget: bool) {
    let mut seen = Seen::default();
    let is_usual = for_seeds(seeds, |random| run(random, &mut seen, has_budget));
    println!("{seen:?}");
    let rarest = seen.sets_of_one.min(seen.sets_of_several);
    assert!(!is_usual || rarest >= 50, "{seen:?}");
}
