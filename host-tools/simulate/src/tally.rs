//! Keeps count for one queue as a simulation goes.

use aliquot_core::Amount;

use crate::outcome::QueueOutcome;

/// How many points a chart of allocation has.
const CHART_POINTS: usize = 400;

#[derive(Default)]
pub struct Tally {
    pub name: String,
    pub jobs: usize,
    pub finished: usize,
    pub preemptions: usize,
    pub waits_ms: Vec<u64>,
    guarantee: u64,
    waiting: usize,
    below_guarantee_ms: u64,
    counted_to_ms: u64,
    /// The `gpu` that it holds from each time on.
    held: Vec<(u64, u64)>,
}

impl Tally {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn set_guarantee(&mut self, gpu: u64, now_ms: u64) {
        self.count_to(now_ms);
        self.guarantee = gpu;
    }

    pub fn start_waiting(&mut self, now_ms: u64) {
        self.count_to(now_ms);
        self.waiting += 1;
    }

    pub fn stop_waiting(&mut self, now_ms: u64) {
        self.count_to(now_ms);
        self.waiting -= 1;
    }

    pub fn take(&mut self, gpu: u64, now_ms: u64) {
        self.count_to(now_ms);
        self.held.push((now_ms, self.holds() + gpu));
    }

    pub fn give_back(&mut self, gpu: u64, now_ms: u64) {
        self.count_to(now_ms);
        self.held.push((now_ms, self.holds() - gpu));
    }

    fn holds(&self) -> u64 {
        self.held.last().map_or(0, |&(_, gpu)| gpu)
    }

    fn count_to(&mut self, now_ms: u64) {
        if self.waiting > 0 && self.holds() < self.guarantee {
            self.below_guarantee_ms += now_ms - self.counted_to_ms;
        }
        self.counted_to_ms = now_ms;
    }

    pub fn into_outcome(mut self, end_ms: u64) -> QueueOutcome {
        self.waits_ms.sort_unstable();
        let waits = &self.waits_ms;
        let percentile = |percent: usize| {
            Some(seconds(
                waits[(waits.len() * percent).div_ceil(100).checked_sub(1)?],
            ))
        };
        QueueOutcome {
            jobs: self.jobs,
            finished: self.finished,
            wait_median_s: percentile(50),
            wait_p95_s: percentile(95),
            wait_worst_s: percentile(100),
            wait_mean_s: mean_seconds(waits.iter()),
            below_guarantee_s: seconds(self.below_guarantee_ms),
            preemptions: self.preemptions,
            allocation: self.chart(end_ms),
            name: self.name,
        }
    }

    fn chart(&self, end_ms: u64) -> Vec<f64> {
        let position = |ms: u64| ms as f64 / end_ms.max(1) as f64 * CHART_POINTS as f64;
        let mut means = vec![0.0; CHART_POINTS];
        for &[(from_ms, gpu), (to_ms, _)] in self.held.array_windows() {
            let (from, to) = (position(from_ms), position(to_ms));
            for (index, mean) in means
                .iter_mut()
                .enumerate()
                .take(to.ceil() as usize)
                .skip(from as usize)
            {
                let overlap = to.min(index as f64 + 1.0) - from.max(index as f64);
                *mean += overlap * gpu as f64 / f64::from(Amount::ONE.0);
            }
        }
        means
    }
}

pub fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
}

pub fn mean_seconds<'a>(ms: impl Iterator<Item = &'a u64>) -> Option<f64> {
    let (count, total_s) = ms.fold((0_u32, 0.0), |(count, total_s), &ms| {
        (count + 1, total_s + seconds(ms))
    });
    (count > 0).then(|| total_s / f64::from(count))
}
