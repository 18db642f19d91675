//! Seeded random workloads on random boxes, held against a plain model after every step.
//!
//! `ALIQUOT_SEEDS=0..100000` runs other seeds than the usual few hundred.

mod draw;
mod guarantees;
mod model;
mod oracle;
mod starvation;

use fastrand::Rng;

use self::model::{Model, restraint, stated_mw};
use crate::story::*;

/// How often the paths that matter were taken, so that a workload that misses them is noticed.
#[derive(Debug, Default)]
struct Seen {
    grants_after_waiting: usize,
    guests: usize,
    preemptions: usize,
    borrowers: usize,
    updates: usize,
}

struct Run<'a> {
    story: Story,
    random: Rng,
    seen: &'a mut Seen,
}

impl Run<'_> {
    fn settle(&mut self) {
        let seen = &mut *self.seen;
        self.story.settle_watching(|ledger, change| {
            Model::of(ledger).check_decision(change);
            match *change {
                Change::Granted {
                    lease,
                    devices,
                    guest,
                    ..
                } => {
                    let partition = Model::of(ledger).partition(devices);
                    seen.grants_after_waiting += 1;
                    seen.guests += usize::from(guest);
                    seen.borrowers +=
                        usize::from(partition != ledger.lease(lease).unwrap().request.partition);
                }
                Change::Preempted { .. } => seen.preemptions += 1,
                _ => {}
            }
        });
        Model::of(&self.story.ledger).check_settled();
    }

    fn sorted(&self, test: impl Fn(&Lease) -> bool) -> Vec<LeaseId> {
        let mut ids: Vec<_> = self
            .story
            .ledger
            .leases()
            .filter(|it| test(it))
            .map(|it| it.id)
            .collect();
        ids.sort();
        ids
    }

    fn act(&mut self) {
        let (all, ending) = (
            self.sorted(|_| true),
            self.sorted(|lease| lease.state.is_ending()),
        );
        let (ledger, random, now) = (&mut self.story.ledger, &mut self.random, self.story.now);
        let some_device = random.choice(&ledger.config().devices).unwrap().id;
        let some_queue = random.choice(&ledger.config().queues).unwrap().id;
        let stated_mw = stated_mw(ledger, ledger.next_lease_id());
        self.story.stated_mw = stated_mw;
        let change = match random.u8(..100) {
            0..3 => ledger
                .submit_with_power(&draw::no_device(random, ledger.config()), stated_mw, now)
                .ok(),
            3..6 => {
                let update = draw::update(random, some_queue);
                let updated = random.choice(all).map(|id| ledger.update(id, &update, now));
                if let Some(Ok(lease)) = updated {
                    ledger.apply_update(&lease).unwrap();
                    self.seen.updates += 1;
                }
                None
            }
            6..50 => ledger
                .submit_with_power(&draw::request(random, ledger.config()), stated_mw, now)
                .ok(),
            50..70 => random
                .choice(all)
                .map(|id| ledger.release(id, Cause::Released).unwrap()),
            70..80 => random
                .choice(ending)
                .map(|id| ledger.release(id, Cause::HolderGone).unwrap()),
            80..82 => random
                .choice(all)
                .and_then(|id| ledger.renew(id, secs(50), now).ok()),
            82..85 => ledger.drain(some_device, random.u8(..3) == 0).unwrap(),
            85..87 => ledger
                .entitle(some_queue, PartitionId::DEFAULT, draw::quota(random))
                .unwrap_or(None),
            87..89 => ledger.add_queue(some_queue, random.u32(100..104)).ok(),
            89..92 => {
                ledger.set_condition(some_device, draw::condition(random));
                None
            }
            92 => {
                let mut config = ledger.config().clone();
                draw::edit(random, &mut config);
                assert_eq!(ledger.check_config(&config), ledger.set_config(&config));
                None
            }
            93 if ledger.power().is_some() => {
                ledger.set_budget(random.bool().then(|| random.u32(..1_000_000)));
                None
            }
            94 if ledger.power().is_some() => {
                let meter = (DeviceSet::of(some_device), random.u32(..300_000));
                ledger.set_measured(&mut [meter], now);
                None
            }
            _ => {
                self.story.now = now.after(secs(random.u32(..40)));
                None
            }
        };
        if let Some(change) = change {
            Model::of(&self.story.ledger).check_decision(&change);
            self.story.apply(change);
        }
        self.settle();
    }

    /// A box that is too hot: a device is paused, a lease is shed, or other queues become critical.
    fn overheat(&mut self) {
        let (ledger, random) = (&mut self.story.ledger, &mut self.random);
        let device = random.choice(&ledger.config().devices).unwrap().id;
        match random.u8(..12) {
            0..2 => ledger.set_condition(
                device,
                Condition {
                    health: Health::Paused,
                    foreign_mem: 0,
                },
            ),
            2 => {
                if let Some(change) = ledger.shed(DeviceSet::of(device), self.story.now) {
                    Model::of(ledger).check_decision(&change);
                    self.story.apply(change);
                }
            }
            3 => {
                let critical = std::array::from_fn(|_| random.bool());
                self.set_critical(critical);
            }
            _ => return,
        }
        self.settle();
    }

    fn set_critical(&mut self, critical: [bool; QueueId::COUNT]) {
        let (mut options, ledger) = (self.story.ledger.options(), &mut self.story.ledger);
        options.critical = critical;
        ledger.set_options(options);
        let (spared, held_back) = restraint(ledger);
        ledger.set_restraint(spared, held_back);
    }

    /// With no more arrivals and every device well, whoever is waiting is granted or gives up.
    fn wind_down(&mut self) {
        self.set_critical([false; QueueId::COUNT]);
        self.story.ledger.set_budget(None);
        while !self.story.ledger.set_measured(&mut [], self.story.now) {}
        for device in self.story.ledger.config().devices.clone() {
            self.story
                .ledger
                .set_condition(device.id, Condition::default());
            if let Some(change) = self.story.ledger.drain(device.id, false).unwrap() {
                self.story.apply(change);
            }
        }
        self.settle();
        while let Some(id) = self.sorted(|lease| !lease.state.is_waiting()).first() {
            self.story
                .apply(self.story.ledger.release(*id, Cause::Released).unwrap());
            self.settle();
        }
        assert_eq!(self.sorted(|_| true), [], "these wait on an idle box");
    }

    /// A snapshot rebuilds a ledger that has the same leases and goes on from the same ids.
    fn check_snapshot(&self) {
        let ledger = &self.story.ledger;
        let mut copy = Box::<Ledger>::default();
        copy.set_config(ledger.config()).unwrap();
        copy.set_options(ledger.options());
        let mut cursor = 0;
        while let Some((change, next)) = ledger.snapshot_change(cursor) {
            let stated_mw = match change {
                Change::Admitted(lease) => ledger.stated_power(lease.id),
                _ => 0,
            };
            copy.apply_with_power(&change, stated_mw).unwrap();
            cursor = next;
        }
        copy.check().unwrap();
        let claimed = |ledger: &Ledger| ledger.power().map(|power| power.claimed_mw);
        assert_eq!(claimed(&copy), claimed(ledger));
        assert_eq!(
            (copy.leases().count(), copy.next_lease_id()),
            (ledger.leases().count(), ledger.next_lease_id())
        );
        for lease in ledger.leases() {
            assert_eq!(
                (copy.lease(lease.id), copy.need(lease.id)),
                (Some(lease), ledger.need(lease.id))
            );
        }
        let drained =
            |ledger: &Ledger, id| ledger.device_figures(id).map(|figures| figures.drained);
        assert!(DeviceId::all().all(|id| drained(&copy, id) == drained(ledger, id)));
    }
}

struct NameSeedOnFailure(u64);

impl Drop for NameSeedOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "to repeat: ALIQUOT_SEEDS={}..{} cargo test -p aliquot-core workloads",
                self.0,
                self.0 + 1
            );
        }
    }
}

/// Calls `run` with a generator for each of the `usual` seeds, and says whether it was those.
fn for_seeds(usual: u64, mut run: impl FnMut(Rng)) -> bool {
    let chosen = std::env::var("ALIQUOT_SEEDS").ok();
    let seeds = chosen.as_ref().map_or(0..usual, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        let _guard = NameSeedOnFailure(seed);
        run(Rng::with_seed(seed));
    }
    chosen.is_none()
}

/// The same box under a budget that carries about half of it, on devices that may differ.
fn powered(story: Story, random: &mut Rng) -> Story {
    let devices = story.ledger.config().devices.len() as u32;
    let kinds = &[300, 70, 450][..random.usize(1..=3)];
    story.with_power(random.u32(100..=100 + 200 * devices), kinds)
}

fn run(mut random: Rng, seen: &mut Seen, has_budget: bool, is_hot: bool) {
    let story =
        Story::with(&draw::config(&mut random)).with_half_life(draw::half_life(&mut random));
    let mut run = Run {
        story: if has_budget {
            powered(story, &mut random)
        } else {
            story
        },
        random,
        seen,
    };
    for step in 0..150 {
        run.act();
        if is_hot {
            run.overheat();
        }
        if step % 50 == 49 {
            run.check_snapshot();
        }
    }
    run.wind_down();
}

/// Many requests are let loose at once, so that passes go on after their own changes.
#[test]
fn a_crowd_that_arrives_at_once_is_served_by_the_rules() {
    let mut seen = Seen::default();
    let is_usual = for_seeds(60, |mut random| {
        let story = Story::with(&draw::config(&mut random));
        let story = story.with_half_life(draw::half_life(&mut random));
        let seen = &mut seen;
        let mut run = Run {
            story,
            random,
            seen,
        };
        for _ in 0..3 {
            for _ in 0..30 {
                let (ledger, now) = (&run.story.ledger, run.story.now);
                let request = by(
                    run.random.u32(..12),
                    draw::request(&mut run.random, ledger.config()),
                );
                ledger
                    .submit(&request, now)
                    .into_iter()
                    .for_each(|it| run.story.apply(it));
            }
            run.settle();
            for id in run.sorted(|lease| !lease.state.is_waiting()) {
                if run.random.bool() {
                    run.story
                        .apply(run.story.ledger.release(id, Cause::Released).unwrap());
                }
            }
        }
        run.wind_down();
    });
    assert!(!is_usual || seen.preemptions >= 10, "{seen:?}");
}

#[test]
fn random_workloads_keep_every_rule() {
    keep_every_rule(false, false);
}

#[test]
fn random_workloads_keep_every_rule_under_a_power_budget() {
    keep_every_rule(true, false);
}

#[test]
fn random_workloads_keep_every_rule_on_a_box_that_is_too_hot() {
    keep_every_rule(false, true);
}

fn keep_every_rule(has_budget: bool, is_hot: bool) {
    let mut seen = Seen::default();
    let is_usual = for_seeds(300, |random| run(random, &mut seen, has_budget, is_hot));
    println!("{seen:?}");
    let rarest = [
        seen.grants_after_waiting,
        seen.guests,
        seen.preemptions,
        seen.borrowers,
        seen.updates,
    ]
    .into_iter()
    .min();
    assert!(
        !is_usual || rarest >= Some(if is_hot { 20 } else { 50 }),
        "{seen:?}"
    );
}
