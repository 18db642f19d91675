//! What leases count for against the power budget, and what is left of it.
//!
//! Power is the host's, like `cpu`. It travels in the `gpu` of the host's vectors (see
//! [`Resource::POWER`](crate::Resource::POWER)), so it is reserved and preempted for by the same code.

use super::Books;
use super::layout::Layout;
use super::load::{Ask, Footprint};
use super::slice::Slice;
use super::table::Entry;
use crate::amount::Amount;
use crate::config::{Config, Options};
use crate::ids::{DeviceId, DeviceSet};
use crate::limits::DEVICE_POWER_MW;
use crate::time::Instant;

/// A job takes a while to draw what it has claimed. For so long after a grant, a claim that is not
/// drawn yet does not hide what else was measured.
const RAMP_MS: u64 = 10_000;
/// A reading can be this old, and so may still have the power of a lease that has ended.
const STALE_MS: u64 = 3_000;
/// What is unclaimed counts in whole watts, so that noise starts fewer passes.
const STEP_MW: u32 = 1_000;

/// Milliwatts for each unit of a device, with 32 bits after the point. A Cortex-M0 cannot divide.
#[derive(Clone)]
pub struct Rates {
    /// With no budget every lease counts for nothing, and no arithmetic is done.
    pub is_counted: bool,
    /// Not all configured devices have the same.
    pub are_unlike: bool,
    of: [u32; DeviceId::COUNT],
    /// The lowest of any configured device.
    least: u32,
}

fn rating(options: &Options, device: DeviceId) -> u32 {
    options.device_power_mw[device.index()].min(DEVICE_POWER_MW)
}

/// Rounded down. A rate is less than 1/100 mW too high on a whole device, so that a third of 300 W
/// is 100 W, and slices never add up to more than their device.
fn times(rate: u32, gpu: u32) -> u32 {
    ((u64::from(rate) * u64::from(gpu)) >> 32) as u32
}

impl Rates {
    pub const NONE: Self = Self {
        is_counted: false,
        are_unlike: false,
        of: [0; DeviceId::COUNT],
        least: 0,
    };

    pub fn set(&mut self, config: &Config, options: &Options) {
        self.is_counted = options.power_budget_mw.is_some();
        if self.is_counted {
            self.least = u32::MAX;
            for device in &config.devices {
                let all = u64::from(rating(options, device.id)) << 32;
                let rate = all.div_ceil(Amount::ONE.0.into()) as u32;
                (self.of[device.id.index()], self.least) = (rate, self.least.min(rate));
            }
            self.are_unlike =
                (config.devices.iter()).any(|it| self.of[it.id.index()] != self.least);
        }
    }

    /// The power of a slice of `device`.
    pub fn of(&self, device: DeviceId, slice: Slice) -> u32 {
        times(self.of[device.index()], slice.gpu)
    }
}

impl Layout {
    /// What `ask` counts for with the slices `sum` on `devices`. With no devices yet, it is the
    /// least that it could count for.
    #[inline]
    pub fn power(&self, ask: Ask, devices: DeviceSet, sum: Slice) -> u32 {
        match self.rates.is_counted {
            true => self.counted_power(ask, devices, sum),
            false => 0,
        }
    }

    #[inline(never)]
    fn counted_power(&self, ask: Ask, devices: DeviceSet, sum: Slice) -> u32 {
        let (request, rates) = (ask.request, &self.rates);
        match (request.count, devices.first()) {
            _ if ask.stated_mw != 0 => ask.stated_mw,
            (0, _) => 0,
            // Each slice is rounded down on its own.
            (count, None) => times(rates.least, sum.gpu).saturating_sub(u32::from(count) - 1),
            (1, Some(only)) => rates.of(only, sum),
            _ => (devices.iter())
                .map(|device| rates.of(device, self.slice_on(request, device)))
                .sum(),
        }
    }
}

/// A budget, and what the devices in service would draw if all were in full use.
#[derive(Clone, Copy)]
pub struct Supply {
    budget_mw: u32,
    full_mw: u32,
}

impl Supply {
    pub fn of(config: &Config, options: &Options, budget_mw: Option<u32>, out: DeviceSet) -> Self {
        let devices = config.devices.iter().filter(|it| !out.contains(it.id));
        let full_mw = |_| devices.map(|device| rating(options, device.id)).sum();
        Self {
            budget_mw: budget_mw.unwrap_or(0),
            full_mw: budget_mw.map_or(0, full_mw),
        }
    }

    /// The part of `gpu` that the budget can keep busy.
    pub fn carries(self, gpu: u32) -> u32 {
        if self.budget_mw >= self.full_mw {
            return gpu;
        }
        (u64::from(gpu) * u64::from(self.budget_mw) / u64::from(self.full_mw)) as u32
    }
}

/// What is known of power besides the options and the leases.
#[derive(Clone, Copy)]
pub struct Power {
    /// The budget that was set at run time.
    pub set_mw: Option<u32>,
    /// What has been measured beyond the leases' claims.
    pub unclaimed_mw: u32,
    /// The most that leases have claimed lately, and when they last did.
    peak_mw: u32,
    peak_at: Instant,
    /// What each lease counts for is out of date: see [`Books::recount_power`].
    pub must_recount: bool,
}

impl Power {
    pub const NONE: Self = Self {
        set_mw: None,
        unclaimed_mw: 0,
        peak_mw: 0,
        peak_at: Instant(0),
        must_recount: false,
    };
}

impl Books {
    /// The budget in force.
    pub fn budget_mw(&self) -> Option<u32> {
        self.power.set_mw.or(self.options.power_budget_mw)
    }

    /// The most that a request may count for. Like a drain, a budget that is lowered at run time
    /// makes requests wait, and refuses none.
    pub fn largest_budget_mw(&self) -> Option<u32> {
        self.power.set_mw.max(self.options.power_budget_mw)
    }

    pub fn supply(&self) -> Supply {
        let config = &self.layout.config;
        Supply::of(config, &self.options, self.budget_mw(), self.out())
    }

    /// Works out again what each lease that holds slices counts for.
    pub fn recount_power(&mut self) {
        self.power.must_recount = false;
        let (layout, loads) = (&self.layout, &mut self.tally.loads);
        loads.iter_mut().for_each(|load| load.host.gpu = 0);
        for entry in self.table.entries.iter_mut() {
            if !entry.lease.state.is_waiting() {
                entry.power_mw = layout.power(entry.ask(), entry.lease.devices, entry.slices);
                loads[entry.partition.index()].host.gpu += entry.power_mw;
            }
        }
    }

    /// Takes in what `meters` read, each of some devices, and says whether that changes what is free.
    pub fn measure(&mut self, meters: &mut [(DeviceSet, u32)], now: Instant) -> bool {
        let (mut drawn, mut last_grant) = ([0; DeviceId::COUNT], None);
        for entry in self.holders().filter(|entry| entry.power_mw != 0) {
            self.spread(entry, &mut drawn);
            last_grant = last_grant.max(Some(entry.lease.since));
        }
        // A meter on the supply also sees what one on a card has seen, so the narrower go first.
        let mut beyond = 0_u32;
        for at in 0..meters.len() {
            let narrowest = (at..meters.len()).min_by_key(|&other| meters[other].0.len());
            meters.swap(at, narrowest.unwrap_or(at));
            let (devices, reading_mw) = meters[at];
            let known = devices.iter().map(|device| drawn[device.index()]);
            let more = reading_mw.saturating_sub(known.fold(0, u32::saturating_add));
            if let Some(first) = devices.first() {
                drawn[first.index()] += more;
            }
            beyond = beyond.saturating_add(more);
        }

        let (claimed_mw, power) = (self.tally.host().gpu, &mut self.power);
        if claimed_mw >= power.peak_mw || now.0.abs_diff(power.peak_at.0) >= STALE_MS {
            (power.peak_mw, power.peak_at) = (claimed_mw, now);
        }
        let in_steps = |mw: u32| mw.div_ceil(STEP_MW).saturating_mul(STEP_MW);
        let before = power.unclaimed_mw;
        let rises_to = in_steps(beyond.saturating_sub(power.peak_mw - claimed_mw));
        let falls_to = match last_grant.is_some_and(|at| now.since(at) < RAMP_MS) {
            true if !meters.is_empty() => before,
            _ => in_steps(beyond).min(before),
        };
        power.unclaimed_mw = rises_to.max(falls_to);
        power.unclaimed_mw != before
    }

    /// Adds what a lease counts for to its devices. Power that it states lies evenly on them.
    fn spread(&self, entry: &Entry, drawn: &mut [u32; DeviceId::COUNT]) {
        let (layout, footprint) = (&self.layout, Footprint::held(entry));
        let count = entry.lease.request.count;
        if count > 1 && entry.stated_mw == 0 {
            footprint.each_slice(layout, footprint.devices, |device, slice| {
                drawn[device.index()] += layout.rates.of(device, slice);
            });
        } else {
            let each = entry.power_mw.div_ceil(count.max(1).into());
            (footprint.devices.iter()).for_each(|device| drawn[device.index()] += each);
        }
    }
}
