//! The section "The longest wait" of docs/queues.md, on boxes where arrivals never stop.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{draw, for_seeds};
use crate::story::*;

const HOUR_S: u32 = 3600;
/// Each of this many sources asks for the same again as soon as its last request has started.
const SOURCES: usize = 8;

struct Run {
    story: Story,
    random: Rng,
    /// No job runs for longer.
    longest_s: u32,
    /// When each running job ends.
    ends: BTreeMap<LeaseId, Instant>,
    /// The requests that the sources have in line.
    asked: Vec<LeaseId>,
    /// The oldest request that has a bound, when it became that, and its bound from then.
    oldest: Option<(LeaseId, Instant, u32)>,
    /// How many requests were the oldest for so long that they needed the bound.
    close_calls: usize,
}

impl Run {
    fn bound_s(&self) -> u32 {
        HOUR_S + 12 * self.longest_s
    }

    fn guarantee(&self, queue: QueueId) -> Resources {
        self.story.figures(queue).guarantee
    }

    /// Whether `lease`, which has just started, may have done so by the right to preempt.
    fn could_preempt(&self, lease: &Lease, any_excess: bool) -> bool {
        let queue = lease.request.queue;
        any_excess && self.story.figures(queue).allocated.gpu <= self.guarantee(queue).gpu
    }

    fn has_excess(&self) -> bool {
        self.story.ledger.leases().any(|lease| {
            let queue = self
                .story
                .ledger
                .config()
                .queue(lease.request.queue)
                .unwrap();
            let allocated = self.story.figures(queue.id).allocated;
            queue.preemptible && !allocated.fits_in(self.guarantee(queue.id))
        })
    }

    /// Makes `change`, if any, and plays the jobs that start or are told to stop.
    fn follow(&mut self, change: Option<Change>) {
        let (any_excess, now) = (self.has_excess(), self.story.now);
        change.into_iter().for_each(|it| self.story.apply(it));
        self.story.settle();
        let leases: Vec<_> = self.story.ledger.leases().copied().collect();
        for lease in leases.iter().filter(|lease| !lease.state.is_waiting()) {
            if lease.state.is_ending() {
                self.ends.insert(lease.id, now);
            } else if !self.ends.contains_key(&lease.id) {
                let length = secs(self.random.u32(1..=self.longest_s)).min(lease.request.time);
                self.ends.insert(lease.id, now.after(length));
                let (adds, due_s) = (
                    self.could_preempt(lease, any_excess),
                    HOUR_S + 10 * self.longest_s,
                );
                if let Some((_, since, bound)) = &mut self.oldest
                    && adds
                    && now > since.after(secs(due_s))
                {
                    *bound += self.longest_s;
                }
            }
        }
        let waiting = leases.iter().filter(|lease| lease.state.is_waiting());
        let bounded = waiting.filter(|lease| self.guarantee(lease.request.queue).gpu > 0);
        let oldest = bounded.map(|lease| lease.id).min();
        if let Some((id, since, bound)) = self.oldest {
            assert!(now <= since.after(secs(bound)), "lease {id} starves");
            if oldest == Some(id) {
                return;
            }
            self.close_calls += usize::from(now > since.after(secs(HOUR_S + 8 * self.longest_s)));
        }
        self.oldest = oldest.map(|id| (id, now, self.bound_s()));
    }

    fn submit(&mut self, request: &Request) -> Option<LeaseId> {
        let id = self.story.ledger.next_lease_id();
        self.follow(Some(
            self.story.ledger.submit(request, self.story.now).ok()?,
        ));
        Some(id)
    }

    fn top_up(&mut self) {
        for source in 0..self.asked.len() {
            while !self.story.state(self.asked[source]).is_waiting() {
                let request = self.story.ledger.lease(self.asked[source]).unwrap().request;
                self.asked[source] = self.submit(&request).unwrap();
            }
        }
    }

    /// Goes on to the next end of a job, or the ledger's next deadline.
    fn advance(&mut self) {
        let (&id, &end) = self.ends.iter().min_by_key(|&(_, end)| end).unwrap();
        self.story.now = end
            .min(self.story.ledger.next_deadline())
            .max(self.story.now);
        if end > self.story.now {
            return self.follow(None);
        }
        self.follow(self.story.ledger.release(id, Cause::Released).ok());
        self.ends.remove(&id);
    }
}

fn run(mut random: Rng) -> usize {
    let mut config = draw::contested(&mut random);
    config.settings.reservations = true;
    config.partitions.clear();
    (config.devices.iter_mut()).for_each(|device| device.partition = PartitionId::DEFAULT);
    // With nothing to preempt, the bound has no exception.
    let may_preempt = random.bool();
    let longest_s = draw::pick(&mut random, &[600, 30 * HOUR_S]);
    for queue in &mut config.queues {
        queue.preemptible &= may_preempt;
        if queue.max_time != Span::FOREVER {
            queue.max_time = secs(longest_s);
        }
    }
    let mut run = Run {
        story: Story::with(&config),
        longest_s,
        random,
        ends: BTreeMap::new(),
        asked: Vec::new(),
        oldest: None,
        close_calls: 0,
    };
    let mut options = Options::default();
    options.strict_reservations = draw::one_in(&mut run.random, 3);
    options.half_life = draw::half_life(&mut run.random);
    run.story.ledger.set_options(options);
    for _ in 0..SOURCES {
        let mut request = draw::patient(&mut run.random, &config);
        request.service = false;
        if request.time != Span::FOREVER {
            request.time = secs(run.random.u32(run.longest_s / 6..=run.longest_s));
        }
        let id = run.submit(&request);
        run.asked.extend(id);
    }
    while !run.asked.is_empty() && run.story.now < Instant(0).after(secs(3 * run.bound_s())) {
        while (run.asked.iter()).any(|&id| !run.story.state(id).is_waiting()) {
            run.top_up();
        }
        run.advance();
    }
    run.close_calls
}

#[test]
fn the_oldest_request_starts_within_the_bound_whatever_arrives() {
    let mut close_calls = 0;
    let is_usual = for_seeds(100, |random| close_calls += run(random));
    println!("{close_calls} close calls");
    assert!(!is_usual || close_calls >= 20, "{close_calls}");
}

/// In this workload a request reserves the largest card, where it nearly fills its user's `gpu-mem`.
#[test]
fn headroom_under_a_user_limit_is_kept_for_the_card_that_is_reserved() {
    assert!(run(Rng::with_seed(1406)) > 0);
}
