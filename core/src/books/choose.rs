//! Which devices a request goes on, among those that have room.

use heapless::binary_heap::{BinaryHeap, Max};

use super::fit::Room;
use super::load::{Footprint, Load};
use super::slice::Slice;
use crate::config::{Config, Device, Placement};
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::Request;
use crate::limits::DEVICES;

/// Which of the devices with room to take.
#[derive(Clone, Copy)]
pub enum Prefer<'a> {
    /// As the configured placement says, but these only if there are too few others.
    Placement { avoid: DeviceSet },
    /// Those where the request comes to the least, but these only if there are too few others.
    Smallest { avoid: DeviceSet },
    /// Those that have room now, then those that were reserved before, then those that are likely to
    /// clear first.
    Soonest {
        sticky: DeviceSet,
        free_now: DeviceSet,
        /// For each device, a rank of how long it is expected to take.
        waits: &'a [u8; DeviceId::COUNT],
    },
}

impl Room<'_> {
    /// The slice that `request` would have of `device` and what is free there, if it has the room.
    #[inline(always)]
    fn offer(&self, request: &Request, device: &Device) -> Option<(Slice, Slice)> {
        let free = self.free(device);
        if !Slice::least(request).fits_in(free) {
            return None;
        }
        let slice = self.books.layout.slice(request, device)?;
        slice.fits_in(free).then_some((slice, free))
    }

    /// The devices that have room for a slice of `request`.
    pub fn fitting(&self, request: &Request) -> DeviceSet {
        let devices = self
            .books
            .layout
            .devices_in(self.devices - request.excluded);
        let fitting = devices.filter(|device| self.offer(request, device).is_some());
        fitting.map(|device| device.id).collect()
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
        let slice = self.books.layout.slice(request, first)?;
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

    /// Keeps the best so far in a heap, by a number that is the cost and then the place in the list.
    #[inline(never)]
    fn choose_any<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        let (devices, allowed) = (
            &self.books.layout.config.devices,
            self.devices - request.excluded,
        );
        let (mut best, mut slices) = (
            BinaryHeap::<u64, Max, DEVICES>::new(),
            [Slice::ZERO; DEVICES],
        );
        for (place, (device, kept)) in devices.iter().zip(&mut slices).enumerate() {
            let offer = allowed
                .contains(device.id)
                .then(|| self.offer(request, device));
            let Some((slice, free)) = offer.flatten() else {
                continue;
            };
            *kept = slice;
            let rank = self.cost(device.id, slice, free) * DEVICES as u64 + place as u64;
            if best.len() < usize::from(request.count) {
                // There is room: no more are pushed than there are devices.
                let _ = best.push(rank);
            } else if let Some(mut worst) = best.peek_mut().filter(|worst| rank < **worst) {
                *worst = rank;
            }
        }
        let (mut chosen, mut sum) = (DeviceSet::EMPTY, Slice::ZERO);
        for place in best.iter().map(|rank| (rank % DEVICES as u64) as usize) {
            chosen.set(devices.get(place)?.id, true);
            sum = sum.plus(slices[place]);
        }
        (best.len() == usize::from(request.count)).then(|| Footprint::of_sum(request, chosen, sum))
    }

    /// Lower is better. It is below twice [`Slice::SIZES`].
    #[inline(always)]
    fn cost(&self, device: DeviceId, slice: Slice, free: Slice) -> u64 {
        let last_if_in = |avoid: DeviceSet| {
            if avoid.contains(device) {
                Slice::SIZES
            } else {
                0
            }
        };
        match self.prefer {
            Prefer::Placement { avoid } => {
                last_if_in(avoid) | self.books.layout.config.settings.placement.cost(free)
            }
            Prefer::Smallest { avoid } => last_if_in(avoid) | slice.size(),
            Prefer::Soonest {
                sticky,
                free_now,
                waits,
            } => match (free_now.contains(device), sticky.contains(device)) {
                (true, true) => 0,
                (true, false) => 1,
                (false, true) => 2,
                (false, false) => {
                    let (at, books) = (device.index(), self.books);
                    let staleness = books.tally.devices[at].staleness(books.grants);
                    3 + (u64::from(waits[at]) << 32 | u64::from(staleness))
                }
            },
        }
    }
}

impl Placement {
    /// How good a device with `free` room is. Lower is better, and it is below [`Slice::SIZES`].
    #[inline(always)]
    const fn cost(self, free: Slice) -> u64 {
        match self {
            Self::Pack => free.size(),
            Self::First => 0,
            Self::Spread => Slice::SIZES - 1 - free.size(),
        }
    }
}
