//! Which devices a request goes on, among those that have room.

use heapless::Vec;

use super::fit::Room;
use super::load::{Footprint, Load};
use super::slice::{Slice, Slicer};
use crate::config::{Config, Placement};
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::Request;
use crate::limits::DEVICES;

/// Which of the devices with room to take.
#[derive(Clone, Copy)]
pub enum Prefer {
    /// As the configured placement says, but these only if there are too few others.
    Placement { avoid: DeviceSet },
    /// Those where the request comes to the least, but these only if there are too few others.
    Smallest { avoid: DeviceSet },
    /// Those that have room now, then those that were reserved before, then those that are likely to
    /// clear first.
    Soonest {
        sticky: DeviceSet,
        free_now: DeviceSet,
    },
}

impl Room<'_> {
    /// The devices that have room for a slice of `request`, each with the slice and what is free.
    fn offers(&self, request: &Request) -> impl Iterator<Item = (DeviceId, Slice, Slice)> {
        let (allowed, mut slicer) = (self.devices - request.excluded, Slicer::new(request));
        let devices = self.books.layout.config.devices.iter();
        devices.filter_map(move |device| {
            let free = self.free(device);
            if free.gpu < request.gpu.0 || !allowed.contains(device.id) {
                return None;
            }
            Some((
                device.id,
                slicer.of(device).filter(|slice| slice.fits_in(free))?,
                free,
            ))
        })
    }

    /// The devices that have room for a slice of `request`.
    pub fn fitting(&self, request: &Request) -> DeviceSet {
        self.offers(request).map(|(device, _, _)| device).collect()
    }

    /// The best devices with room, whatever the caps and the host say. Of equals, those listed first.
    #[inline(always)]
    pub(super) fn choose<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        match self.prefer {
            Prefer::Placement { avoid }
                if request.count == 1 && avoid.is_empty() && self.books.layout.is_uniform =>
            {
                let chosen = self.choose_one(request).map(|(device, slice)| {
                    Footprint::of_sum(request, DeviceSet::of(device), slice)
                });
                debug_assert!(chosen == self.choose_any(request));
                chosen
            }
            _ => self.choose_any(request),
        }
    }

    /// The usual case: one slice, on like devices. None that is full needs a look, and of those that
    /// are untouched only the first. So the cost is in the few that packing leaves partly used.
    #[inline(always)]
    pub fn choose_one(&self, request: &Request) -> Option<(DeviceId, Slice)> {
        let Config {
            settings, devices, ..
        } = &self.books.layout.config;
        let first = devices.first()?;
        let slice = Slice::of(request, first)?;
        let touched_by = |load: Option<&Load>| load.map_or(DeviceSet::EMPTY, |load| load.touched);
        let untouched = !(self.used.touched | touched_by(self.kept) | self.books.strangers);
        let full = self.used.filled - touched_by(self.freed);
        let mut left = self.devices - request.excluded - full;
        let (mut best, mut lowest) = (first.id, u64::MAX);
        let mut listed = devices.iter();
        while !left.is_empty() {
            let Some(device) = listed.find(|device| left.contains(device.id)) else {
                break;
            };
            let free = self.free(device);
            if slice.fits_in(free) && settings.placement.cost(free) < lowest {
                (best, lowest) = (device.id, settings.placement.cost(free));
            }
            if untouched.contains(device.id) {
                left = left - untouched;
            } else {
                left.set(device.id, false);
            }
        }
        (lowest != u64::MAX).then_some((best, slice))
    }

    #[inline(never)]
    fn choose_any<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        let mut ranked: Vec<(u64, DeviceId, Slice), DEVICES> = Vec::new();
        for (device, slice, free) in self.offers(request) {
            let cost = self.cost(device, slice, free);
            if ranked
                .get(usize::from(request.count).wrapping_sub(1))
                .is_none_or(|last| cost < last.0)
            {
                let at = ranked.partition_point(|better| better.0 <= cost);
                // There is room: no more are inserted than there are devices.
                let _ = ranked.insert(at, (cost, device, slice));
            }
        }
        let best = ranked.get(..request.count.into())?;
        let sum = best
            .iter()
            .map(|choice| choice.2)
            .fold(Slice::ZERO, Slice::plus);
        Some(Footprint::of_sum(
            request,
            best.iter().map(|choice| choice.1).collect(),
            sum,
        ))
    }

    /// Lower is better.
    fn cost(&self, device: DeviceId, slice: Slice, free: Slice) -> u64 {
        let last_if_in = |avoid: DeviceSet| u64::from(avoid.contains(device)) << 63;
        match self.prefer {
            Prefer::Placement { avoid } => {
                last_if_in(avoid) | self.books.layout.config.settings.placement.cost(free)
            }
            Prefer::Smallest { avoid } => last_if_in(avoid) | slice.size(),
            Prefer::Soonest { sticky, free_now } => {
                match (free_now.contains(device), sticky.contains(device)) {
                    (true, true) => 0,
                    (true, false) => 1,
                    (false, true) => 2,
                    (false, false) => {
                        3 + u64::from(
                            self.books.tally.devices[device.index()].staleness(self.books.grants),
                        )
                    }
                }
            }
        }
    }
}

impl Placement {
    /// How good a device with `free` room is. Lower is better, and the top bit is clear.
    #[inline(always)]
    const fn cost(self, free: Slice) -> u64 {
        match self {
            Self::Pack => free.size(),
            Self::First => 0,
            Self::Spread => u64::MAX / 2 - free.size(),
        }
    }
}
