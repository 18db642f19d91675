//! Which devices a request goes on, among those that have room.

use heapless::binary_heap::{BinaryHeap, Max};

use super::bounds::Basis;
use super::fit::Room;
use super::load::{Ask, Footprint, Load};
use super::slice::Slice;
use crate::config::{Device, Placement};
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::Request;
use crate::limits::DEVICES;

/// Which of the devices with room to take.
#[derive(Clone, Copy)]
pub enum Prefer<'a> {
    /// The first that are found, for a caller that only asks whether there are enough.
    Any,
    /// As the configured placement says, but these only if there are too few others.
    Placement { avoid: DeviceSet },
    /// Those where the request comes to the least, but these only if there are too few others.
    Smallest { avoid: DeviceSet },
    /// Those where it counts for the least power.
    Coolest,
    /// Those that have room now, then those that were reserved before, then those that are likely to
    /// clear first.
    Soonest {
        sticky: DeviceSet,
        free_now: DeviceSet,
        /// For each device, a rank of how long it is expected to take.
        waits: &'a [u8; DeviceId::COUNT],
    },
}

/// Some devices, and what a request's slices of them come to.
#[derive(Clone, Copy)]
struct Chosen {
    devices: DeviceSet,
    sum: Slice,
    power_mw: u32,
}

const NOTHING: Chosen = Chosen {
    devices: DeviceSet::EMPTY,
    sum: Slice::ZERO,
    power_mw: 0,
};

fn touched_by(load: Option<&Load>) -> DeviceSet {
    load.map_or(DeviceSet::EMPTY, |load| load.touched)
}

impl Room<'_> {
    /// The devices that `request` would take and that are not known to be full.
    pub(super) fn open_to(&self, request: &Request) -> DeviceSet {
        let kept_whole = self.kept.map_or(DeviceSet::EMPTY, |kept| kept.filled);
        let full = (self.used.filled - touched_by(self.freed)) | (kept_whole - self.guest_on);
        self.devices_for(request) - request.excluded - full
    }

    /// The devices that take work from the queue of `request`.
    #[inline]
    pub fn devices_for(&self, request: &Request) -> DeviceSet {
        match self.basis {
            Basis::Current => self.devices - self.books.barred(request.queue),
            Basis::Configured => self.devices,
        }
    }

    /// The slice that `request` would have of a device and what is free there, if it has the room.
    #[inline(always)] // It and `rank` are the loop of every placement.
    fn offer(&self, request: &Request, id: DeviceId) -> Option<(Slice, Slice)> {
        let device = self.books.layout.device(id)?;
        let free = self.free(device);
        if !Slice::least(request).fits_in(free) {
            return None;
        }
        let slice = self.books.layout.slice(request, device)?;
        slice.fits_in(free).then_some((slice, free))
    }

    /// The devices that have room for a slice of `request`.
    pub fn fitting(&self, request: &Request) -> DeviceSet {
        let (layout, open) = (&self.books.layout, self.open_to(request));
        if open.is_empty() {
            return open;
        }
        // Most devices have room to spare or far too little, which takes no arithmetic to see.
        let (least, most) = (Slice::least(request), layout.largest_slice(request));
        let has_room = |device: &Device| {
            let free = self.free(device);
            let is_exact_fit =
                || (layout.slice(request, device)).is_some_and(|it| it.fits_in(free));
            least.fits_in(free) && (most.fits_in(free) && !device.whole_only || is_exact_fit())
        };
        (open.iter())
            .filter(|&id| layout.device(id).is_some_and(has_room))
            .collect()
    }

    /// The best devices with room, whatever the caps and the host say. Of equals, those listed first.
    pub(super) fn choose<'r>(&self, ask: Ask<'r>) -> Option<Footprint<'r>> {
        let (request, open) = (ask.request, self.open_to(ask.request));
        let chosen = match (self.prefer, request.count) {
            (Prefer::Any, _) | (_, 0) => self.choose_any(request, open)?,
            (_, 1) => self.choose_one(request, open)?,
            (_, _) => self.choose_several(request, open)?,
        };
        let is_stated = ask.stated_mw != 0 && self.books.layout.rates.is_counted;
        Some(Footprint {
            request,
            devices: chosen.devices,
            need: chosen.sum.with_host_part(request),
            power_mw: if is_stated {
                ask.stated_mw
            } else {
                chosen.power_mw
            },
        })
    }

    #[inline]
    fn add(&self, mut chosen: Chosen, id: DeviceId, slice: Slice) -> Chosen {
        let rates = &self.books.layout.rates;
        (chosen.devices, chosen.sum) = (chosen.devices | DeviceSet::of(id), chosen.sum.plus(slice));
        if rates.is_counted {
            chosen.power_mw += rates.of(id, slice);
        }
        chosen
    }

    fn choose_any(&self, request: &Request, open: DeviceSet) -> Option<Chosen> {
        let mut offers = (open.iter()).filter_map(|id| Some((id, self.offer(request, id)?.0)));
        (0..request.count).try_fold(NOTHING, |chosen, _| {
            let (id, slice) = offers.next()?;
            Some(self.add(chosen, id, slice))
        })
    }

    fn choose_one(&self, request: &Request, mut open: DeviceSet) -> Option<Chosen> {
        // Of like devices that are idle, only the first needs a look. So the cost is in the few that
        // packing leaves partly used.
        if let Prefer::Placement { avoid } | Prefer::Smallest { avoid } = self.prefer {
            let touched = self.used.touched | touched_by(self.kept) | self.books.strangers;
            let idle = open - touched - avoid;
            open = open - (idle & idle.followers(self.books.layout.repeats));
        }
        let (mut best, mut lowest) = (None, u64::MAX);
        for id in open.iter() {
            if let Some((slice, free)) = self.offer(request, id)
                && let rank = self.rank(id, slice, free)
                && rank < lowest
            {
                (best, lowest) = (Some((id, slice)), rank);
            }
        }
        best.map(|(id, slice)| self.add(NOTHING, id, slice))
    }

    #[inline(never)] // Its heap would lie in the stack frame of every choice.
    fn choose_several(&self, request: &Request, open: DeviceSet) -> Option<Chosen> {
        if open.len() < request.count {
            return None;
        }
        let (mut best, mut slices) = (
            BinaryHeap::<u64, Max, DEVICES>::new(),
            [Slice::ZERO; DEVICES],
        );
        for id in open.iter() {
            let Some((slice, free)) = self.offer(request, id) else {
                continue;
            };
            slices[id.index()] = slice;
            let rank = self.rank(id, slice, free);
            if best.len() < usize::from(request.count) {
                // There is room: no more are pushed than there are devices.
                let _ = best.push(rank);
            } else if let Some(mut worst) = best.peek_mut().filter(|worst| rank < **worst) {
                *worst = rank;
            }
        }
        let mut chosen = NOTHING;
        for place in best.iter().map(|rank| (rank % DEVICES as u64) as usize) {
            let id = self.books.layout.config.devices.get(place)?.id;
            chosen = self.add(chosen, id, slices[id.index()]);
        }
        (best.len() == usize::from(request.count)).then_some(chosen)
    }

    /// Lower is better. It is the cost, and then the place in the list.
    #[inline(always)]
    fn rank(&self, device: DeviceId, slice: Slice, free: Slice) -> u64 {
        let last_if_in = |avoid: DeviceSet| Slice::SIZES * u64::from(avoid.contains(device));
        let cost = match self.prefer {
            Prefer::Any => 0,
            Prefer::Placement { avoid } => {
                last_if_in(avoid) | self.books.layout.config.settings.placement.cost(free)
            }
            Prefer::Smallest { avoid } => last_if_in(avoid) | slice.size(),
            Prefer::Coolest => {
                let power_mw = self.books.layout.rates.of(device, slice);
                u64::from(power_mw) << 28 | u64::from(slice.gpu_mem)
            }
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
        };
        cost * DEVICES as u64 + self.books.layout.device_place(device) as u64
    }
}

impl Placement {
    /// How good a device with `free` room is. Lower is better, and it is below [`Slice::SIZES`].
    const fn cost(self, free: Slice) -> u64 {
        match self {
            Self::Pack => free.size(),
            Self::First => 0,
            Self::Spread => Slice::SIZES - 1 - free.size(),
        }
    }
}
