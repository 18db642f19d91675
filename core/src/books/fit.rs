//! Whether a request fits, and on which devices.
//!
//! This is the only place that decides so. Admission, granting, reserving, preempting and
//! explaining all ask it, each about another [`Room`]: the box as it is, as it would be idle, with
//! only its services left, or with some victims gone.

use heapless::Vec;

use super::Books;
use super::bounds::Basis;
use super::load::{Footprint, Load, NO_LOAD, Slice, Slicer};
use super::table::Holding;

use crate::amount::Amount;
use crate::config::{Device, Placement};
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Request;
use crate::limits::DEVICES;
use crate::resources::{Resource, Resources};
use crate::share::Shares;

/// What stands in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    MaxRunning {
        limit: u16,
    },
    UserLimit {
        resource: Resource,
        limit: u32,
    },
    QueueLimit {
        queue: QueueId,
        resource: Resource,
        limit: u32,
    },
    Host {
        resource: Resource,
        need: u32,
    },
    /// Too few devices have room.
    Devices,
}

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

/// One view of one partition. What counts as taken is `used + kept - freed`.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub books: &'a Books,
    pub partition: PartitionId,
    /// The devices that may be chosen.
    pub devices: DeviceSet,
    pub used: &'a Load,
    pub kept: &'a Load,
    pub freed: &'a Load,
    /// What is used and what is kept of the host, which all partitions share. `None` is what leases
    /// hold now, which is added up only for a request that needs some.
    pub host: Option<Resources>,
    pub host_kept: Resources,
    /// What counts against the user's caps.
    pub holding: Holding,
    /// What is kept of these devices may be used.
    pub guest_on: DeviceSet,
    /// Strangers' memory counts only on [`Basis::Current`].
    pub basis: Basis,
    pub prefer: Prefer,
}

impl Books {
    /// `partition` as it is, to a user who has `holding`, with no regard to reservations.
    #[inline(always)]
    pub fn room(&self, partition: PartitionId, holding: Holding) -> Room<'_> {
        Room {
            books: self,
            partition,
            devices: self.ready(partition),
            used: &self.tally.loads[partition.index()],
            kept: &NO_LOAD,
            freed: &NO_LOAD,
            host: None,
            host_kept: Resources::ZERO,
            holding,
            guest_on: DeviceSet::EMPTY,
            basis: Basis::Current,
            prefer: Prefer::Placement {
                avoid: DeviceSet::EMPTY,
            },
        }
    }

    /// `partition` with no lease at all and every device well.
    pub fn idle_room(&self, partition: PartitionId) -> Room<'_> {
        Room {
            devices: self.layout.members(partition),
            used: &NO_LOAD,
            host: Some(Resources::ZERO),
            basis: Basis::Configured,
            prefer: Prefer::Smallest {
                avoid: DeviceSet::EMPTY,
            },
            ..self.room(partition, Holding::default())
        }
    }

    /// The least that `request` could be granted with. It depends on the configuration alone.
    pub fn least_need(&self, request: &Request) -> Resources {
        let count_times = |slice: Slice| {
            let sum = slice
                .resources()
                .map(|amount| amount.saturating_mul(request.count.into()));
            Resources {
                cpu: request.cpu,
                mem: request.mem,
                ..sum
            }
        };
        let least = if self.layout.is_uniform {
            self.layout
                .config
                .devices
                .first()
                .and_then(|device| Slice::of(request, device))
                .map(count_times)
        } else {
            let rooms = self
                .layout
                .partitions_for(request)
                .map(|partition| self.idle_room(partition));
            let needs = rooms
                .filter_map(|room| room.choose(request))
                .map(|footprint| footprint.need);
            needs.reduce(|a, b| a.zip(b, u32::min))
        };
        least.unwrap_or_else(|| {
            count_times(Slice {
                gpu: request.gpu.0,
                gpu_mem: request.gpu_mem,
            })
        })
    }
}

impl Room<'_> {
    /// Places `request`, or says what is in its way.
    pub fn fit<'r>(&self, request: &'r Request) -> Result<Footprint<'r>, Block> {
        let preferred = self.choose(request).ok_or(Block::Devices)?;
        if self.allows(&preferred).is_ok() {
            return Ok(preferred);
        }
        self.fit_otherwise(request)
    }

    /// A share of a smaller device is less memory, and may be within a limit that the preferred
    /// one is not. A device with memory of its own may leave the host enough.
    #[cold]
    fn fit_otherwise<'r>(&self, request: &'r Request) -> Result<Footprint<'r>, Block> {
        let fit_avoiding = |avoid| {
            let room = Self {
                prefer: Prefer::Smallest { avoid },
                ..*self
            };
            let least = room.choose(request).ok_or(Block::Devices)?;
            self.allows(&least).map(|()| least)
        };
        let shared = self.books.layout.shared_memory;
        fit_avoiding(DeviceSet::EMPTY).or_else(|block| match block {
            Block::Host { .. } if !shared.is_empty() => fit_avoiding(shared).map_err(|_| block),
            _ => Err(block),
        })
    }

    /// Like [`Room::fit`] for a request that needs at least `need`, but a cap that it would pass
    /// outranks a lack of room.
    pub fn assess<'r>(
        &self,
        request: &'r Request,
        need: Resources,
    ) -> Result<Footprint<'r>, Block> {
        self.within_caps(request.queue, need)?;
        self.fit(request)
    }

    /// What is free of `device`.
    #[inline(always)]
    pub fn free(&self, device: &Device) -> Slice {
        let at = device.id.index();
        let (used, freed) = (self.used.devices[at], self.freed.devices[at]);
        // No device is over-committed, and the leases that are freed are among those that are used.
        let mut free = Slice {
            gpu: Amount::ONE.0 - used.gpu + freed.gpu,
            gpu_mem: device.gpu_mem - used.gpu_mem + freed.gpu_mem,
        };
        let (kept, foreign) = (self.kept.devices[at], self.books.foreign_mem[at]);
        if kept.gpu != 0 && !self.guest_on.contains(device.id) {
            free = free.minus(kept);
        }
        if foreign != 0 && self.basis == Basis::Current {
            free.gpu_mem = free.gpu_mem.saturating_sub(foreign);
        }
        free
    }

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
    fn choose<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        match self.prefer {
            Prefer::Placement { avoid } if request.count == 1 && avoid.is_empty() => {
                self.choose_one(request)
            }
            _ => self.choose_any(request),
        }
    }

    /// The usual case, in one scan that rules most devices out by their free room alone.
    #[inline(always)]
    fn choose_one<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        let layout = &self.books.layout;
        let (allowed, placement) = (
            self.devices - request.excluded,
            layout.config.settings.placement,
        );
        let (mut slicer, mut best, mut lowest) = (Slicer::new(request), None, u64::MAX);
        for device in &layout.config.devices {
            let free = self.free(device);
            if free.gpu < request.gpu.0
                || placement.cost(free) >= lowest
                || !allowed.contains(device.id)
            {
                continue;
            }
            if let Some(slice) = slicer.of(device).filter(|slice| slice.fits_in(free)) {
                (best, lowest) = (Some((device.id, slice)), placement.cost(free));
            }
        }
        best.map(|(device, slice)| Footprint::of_sum(request, DeviceSet::of(device), slice))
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

    #[inline(always)]
    fn allows(&self, footprint: &Footprint) -> Result<(), Block> {
        self.within_caps(footprint.request.queue, footprint.need)?;
        let need = footprint.on_host(&self.books.layout);
        if need == Resources::ZERO {
            return Ok(());
        }
        match need.exceeds(self.host_free()) {
            Some(resource) => Err(Block::Host {
                resource,
                need: need[resource],
            }),
            None => Ok(()),
        }
    }

    pub fn host_free(&self) -> Resources {
        let used = self.host.unwrap_or_else(|| self.books.tally.host());
        left_of(
            self.books.host_ceiling(),
            used.minus(self.freed.host).plus(self.host_kept),
        )
    }

    /// What counts against the guarantee and the limit of `queue`.
    pub fn taken(&self, queue: QueueId) -> Resources {
        let at = queue.index();
        self.used.queues[at]
            .minus(self.freed.queues[at])
            .plus(self.kept.queues[at])
    }

    /// Whether the user, `leaf` and every queue above it may have `need` more.
    #[inline(always)]
    pub fn within_caps(&self, leaf: QueueId, need: Resources) -> Result<(), Block> {
        if self.books.layout.is_capped(leaf) {
            self.check_caps(leaf, need)
        } else {
            Ok(())
        }
    }

    fn check_caps(&self, leaf: QueueId, need: Resources) -> Result<(), Block> {
        let books = self.books;
        if let Some(leaf) = books.layout.queue(leaf) {
            if let Some(limit) = leaf
                .max_running
                .filter(|&limit| self.holding.running >= limit)
            {
                return Err(Block::MaxRunning { limit });
            }
            if leaf.user_limit != Shares::ALL {
                let ceiling = books.user_ceiling(leaf, self.basis);
                if let Some(resource) = need.exceeds(left_of(ceiling, self.holding.used)) {
                    return Err(Block::UserLimit {
                        resource,
                        limit: ceiling[resource],
                    });
                }
            }
        }
        for queue in books.layout.branch(leaf) {
            let ceiling = books.ceiling(queue, self.partition, self.basis);
            if ceiling == Resources::splat(u32::MAX) {
                continue;
            }
            if let Some(resource) = need.exceeds(left_of(ceiling, self.taken(queue))) {
                return Err(Block::QueueLimit {
                    queue,
                    resource,
                    limit: ceiling[resource],
                });
            }
        }
        Ok(())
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

/// What `taken` leaves of `ceiling`, where `u32::MAX` is no ceiling.
#[inline]
fn left_of(ceiling: Resources, taken: Resources) -> Resources {
    ceiling.zip(taken, |ceiling, taken| {
        if ceiling == u32::MAX {
            ceiling
        } else {
            ceiling.saturating_sub(taken)
        }
    })
}
