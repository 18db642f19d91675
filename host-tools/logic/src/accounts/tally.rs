//! Summing the accounts over a period.

use std::collections::BTreeMap;

use aliquot_client::{GetUsage, Gpus, Usage, UsageBy, UsageRow};

use super::page::{Entry, Page, Stay};

/// The answer to one request, as far as it has come.
#[derive(Debug)]
pub struct Tally {
    since_ms: u64,
    until_ms: u64,
    by: UsageBy,
    totals: BTreeMap<String, Total>,
    /// An end of the period falls inside a coarse tick, among leases that share an entry.
    is_rough: bool,
}

#[derive(Debug, Default)]
struct Total {
    /// Units of a device, times milliseconds.
    used: u128,
    jobs: u64,
    running: u64,
    waited_ms: u64,
    longest_wait_ms: u64,
    /// As in an entry.
    measured: [(f64, f64); 2],
}

impl Tally {
    /// Has counted nothing yet.
    pub fn new(request: &GetUsage) -> Self {
        // Any later time is as good, and this one leaves room to compute with.
        const LATEST_MS: u64 = 1 << 50;
        Self {
            since_ms: request.since_ms.min(LATEST_MS),
            until_ms: request.until_ms.unwrap_or(LATEST_MS).min(LATEST_MS),
            by: request.by,
            totals: BTreeMap::new(),
            is_rough: false,
        }
    }

    /// The start of its period, and the first moment after that.
    pub fn period_ms(&self) -> (u64, u64) {
        (self.since_ms, self.until_ms)
    }

    /// Counts leases that have ended.
    pub fn add(&mut self, page: &Page) {
        self.count(page, false);
    }

    /// Counts a lease that still holds its slices.
    pub fn add_running(&mut self, stay: Stay<'_>) {
        let mut page = Page::default();
        page.add(stay);
        self.count(&page, true);
    }

    fn count(&mut self, page: &Page, is_running: bool) {
        for entry in &page.entries {
            let Some(used) = self.use_of_a_device(entry, page.tick_ms) else {
                continue;
            };
            let on_all = used * entry.devices.len() as u128;
            let (places, used) = match self.by {
                UsageBy::Device => (entry.devices.as_slice(), used),
                UsageBy::Queue => (std::slice::from_ref(&entry.queue), on_all),
                _ => (std::slice::from_ref(&entry.user), on_all),
            };
            for name in places.iter().filter_map(|&place| page.names.get(place)) {
                let total = match self.totals.get_mut(name) {
                    Some(total) => total,
                    None => self.totals.entry(name.clone()).or_default(),
                };
                total.used += used;
                total.jobs += entry.jobs;
                total.running += u64::from(is_running);
                total.waited_ms = total.waited_ms.saturating_add(entry.waited_ms);
                total.longest_wait_ms = total.longest_wait_ms.max(entry.longest_wait_ms);
                // A lease's use is taken to be even over its life.
                let held =
                    entry.gpu * u128::from(entry.length * page.tick_ms) + entry.end - entry.start;
                let inside = used as f64 / held.max(1) as f64;
                for (sums, (weight, sum)) in total.measured.iter_mut().zip(entry.measured) {
                    *sums = (
                        sums.0 + inside * weight as f64,
                        sums.1 + inside * sum as f64,
                    );
                }
            }
        }
    }

    /// What `entry` used of each of its devices in the period, unless it lies outside that.
    fn use_of_a_device(&mut self, entry: &Entry, tick_ms: u64) -> Option<u128> {
        let (first_ms, last_ms) = (
            entry.first * tick_ms,
            (entry.first + entry.length) * tick_ms,
        );
        if self.until_ms <= first_ms || last_ms + tick_ms <= self.since_ms {
            return None;
        }
        if entry.jobs > 1 && tick_ms > Page::FINE_TICK_MS {
            let is_cut = |at_ms: u64| {
                let into_ms = at_ms % tick_ms;
                into_ms > 0 && [first_ms, last_ms].contains(&(at_ms - into_ms))
            };
            self.is_rough |= is_cut(self.since_ms) || is_cut(self.until_ms);
        }
        // Each time is multiplied by the entry's share, so that its mean start and end stay whole.
        let scaled = |at_ms: u64| entry.gpu * u128::from(at_ms);
        let (start, end) = (scaled(first_ms) + entry.start, scaled(last_ms) + entry.end);
        let (since, until) = (scaled(self.since_ms), scaled(self.until_ms));
        let is_inside = entry.gpu == 0 || (start < until && (since < end || since <= start));
        is_inside.then(|| end.min(until).saturating_sub(start.max(since)))
    }

    /// The rows, the largest use first.
    pub fn finish(self) -> Usage {
        let mut totals: Vec<_> = self.totals.into_iter().collect();
        totals.sort_by_key(|(_, total)| std::cmp::Reverse(total.used));
        let mut usage = Usage::default();
        for (name, total) in totals {
            let mut row = UsageRow::default();
            match self.by {
                UsageBy::Device => row.device = Some(name),
                UsageBy::Queue => row.queue = Some(name),
                _ => row.user = Some(name),
            }
            let one = u128::from(Gpus::ONE.0);
            row.gpu_seconds = ((total.used + one / 2) / one) as f64 / 1000.0;
            (row.jobs, row.running) = (total.jobs, total.running);
            row.mean_wait_seconds = (total.waited_ms / total.jobs.max(1)) as f64 / 1000.0;
            row.max_wait_seconds = total.longest_wait_ms as f64 / 1000.0;
            let mean =
                |(weight, sum): (f64, f64)| (weight > 0.0).then(|| (sum / weight).round() as u32);
            [row.gpu_busy_percent, row.gpu_mem_used_percent] = total.measured.map(mean);
            usage.usage.push(row);
        }
        let rough = "the accounts of that time were condensed to quarter hours, so the figures are \
                     exact only for a period that begins and ends on one";
        usage.warnings.extend(self.is_rough.then(|| rough.into()));
        usage
    }
}

#[cfg(test)]
mod tests {
    use aliquot_client::Lease;

    use super::*;

    /// The oracle adds up lease by lease. Shares are in thousandths, so that its sums are whole.
    #[test]
    fn any_period_is_cut_exactly_between_ticks() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            // Short spans crowd many leases into each entry, and long ones leave each its own.
            let span_ms = [3_000, 3_000_000, 300_000_000][seed as usize % 3];
            let (mut pages, mut leases) = (vec![Page::default(); 3], Vec::new());
            for _ in 0..600 {
                let (share, devices) = (random.u64(1..=1000), random.usize(0..3));
                let start_ms = random.u64(..span_ms) / 250 * 250;
                let end_ms = start_ms + random.u64(..span_ms / 2) / 250 * 250;
                let lease = &Lease {
                    gpu: Gpus(share * Gpus::ONE.0 / 1000),
                    devices: (0..devices).map(|it| format!("gpu{it}")).collect(),
                    ..Lease::default()
                };
                pages[random.usize(..3)].add(Stay {
                    lease,
                    start_ms,
                    end_ms,
                    waited_ms: 0,
                    used_percent: [None; 2],
                });
                leases.push((share * devices as u64, start_ms, end_ms));
            }
            let coarse = vec![Page::condense(&pages)];
            for pages in [pages, coarse].iter().flat_map(|it| [it; 20]) {
                let tick_ms = pages[0].tick_ms;
                let since_ms = random.u64(..=span_ms / tick_ms) * tick_ms;
                let until_ms = since_ms + random.u64(1..=span_ms / tick_ms + 1) * tick_ms;
                let (mut used, mut jobs) = (0, 0);
                for &(share, start_ms, end_ms) in &leases {
                    let held_ms = end_ms.min(until_ms).saturating_sub(start_ms.max(since_ms));
                    used += share * held_ms;
                    jobs += u64::from(held_ms > 0 || (since_ms..until_ms).contains(&start_ms));
                }
                let mut request = GetUsage::default();
                (request.since_ms, request.until_ms) = (since_ms, Some(until_ms));
                let mut tally = Tally::new(&request);
                pages.iter().for_each(|page| tally.add(page));
                let usage = tally.finish();
                let row = usage.usage.first().cloned().unwrap_or_default();
                let expected = (((used + 500) / 1000) as f64 / 1000.0, jobs, 0);
                assert_eq!(
                    (row.gpu_seconds, row.jobs, usage.warnings.len()),
                    expected,
                    "seed {seed}"
                );
            }
        }
    }
}
