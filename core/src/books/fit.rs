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
    /// These, then those that have room now, then those that are likely to clear first.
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
        let rooms = self
            .layout
            .partitions_for(request)
            .map(|partition| self.idle_room(partition));
        let needs = rooms
            .filter_map(|room| room.choose(request))
            .map(|footprint| footprint.need);
        needs.reduce(|a, b| a.zip(b, u32::min)).unwrap_or_else(|| {
            let times_count = |amount: u32| amount.saturating_mul(request.count.into());
            let sum = Slice {
                gpu: times_count(request.gpu.0),
                gpu_mem: times_count(request.gpu_mem),
            };
            Footprint::of_sum(request, DeviceSet::EMPTY, sum).need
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

    /// What leases hold of `device`. Those that are freed are among those that are used.
    #[inline(always)]
    fn held(&self, device: DeviceId) -> Slice {
        let (used, freed) = (
            self.used.devices[device.index()],
            self.freed.devices[device.index()],
        );
        Slice {
            gpu: used.gpu - freed.gpu,
            gpu_mem: used.gpu_mem - freed.gpu_mem,
        }
    }

    /// What is free of `device`.
    #[inline(always)]
    pub fn free(&self, device: &Device) -> Slice {
        let at = device.id.index();
        let mut free = Slice::whole(device).minus(self.held(device.id));
        let (kept, foreign) = (self.kept.devices[at], self.books.foreign_mem[at]);
        if kept.gpu != 0 && !self.guest_on.contains(device.id) {
            free = free.minus(kept);
        }
        if foreign != 0 && self.basis == Basis::Current {
            free.gpu_mem = free.gpu_mem.saturating_sub(foreign);
        }
        free
    }

    /// Calls `visit` with each device that has room for a slice, the slice, and what is free there.
    #[inline(always)]
    fn each_fitting(&self, request: &Request, mut visit: impl FnMut(&Device, Slice, Slice)) {
        let allowed = self.devices - request.excluded;
        let most_held = Amount::ONE.0.saturating_sub(request.gpu.0);
        let mut slicer = Slicer::new(request);
        for device in &self.books.layout.config.devices {
            // Most devices of a busy box fail this test, which needs neither the slice nor the set.
            if self.held(device.id).gpu > most_held || !allowed.contains(device.id) {
                continue;
            }
            let free = self.free(device);
            if let Some(slice) = slicer.of(device).filter(|slice| slice.fits_in(free)) {
                visit(device, slice, free);
            }
        }
    }

    /// The devices that have room for a slice of `request`.
    pub fn fitting(&self, request: &Request) -> DeviceSet {
        let mut fitting = DeviceSet::EMPTY;
        self.each_fitting(request, |device, _, _| fitting.set(device.id, true));
        fitting
    }

    /// The best devices with room, whatever the caps and the host say. Of equals, those listed first.
    #[inline(always)]
    fn choose<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        if request.count != 1 {
            return self.choose_several(request);
        }
        let mut best = (u64::MAX, None, Slice::ZERO);
        self.each_fitting(request, |device, slice, free| {
            let cost = self.cost(device.id, slice, free);
            if cost < best.0 {
                best = (cost, Some(device.id), slice);
            }
        });
        Some(Footprint::of_sum(request, DeviceSet::of(best.1?), best.2))
    }

    #[inline(never)]
    fn choose_several<'r>(&self, request: &'r Request) -> Option<Footprint<'r>> {
        let mut ranked: Vec<(u64, DeviceId, Slice), DEVICES> = Vec::new();
        self.each_fitting(request, |device, slice, free| {
            let cost = self.cost(device.id, slice, free);
            let at = ranked.partition_point(|better| better.0 <= cost);
            // There is room: no more are inserted than there are devices.
            let _ = ranked.insert(at, (cost, device.id, slice));
        });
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

    /// Lower is better, and none is `u64::MAX`.
    #[inline(always)]
    fn cost(&self, device: DeviceId, slice: Slice, free: Slice) -> u64 {
        // Both parts of a slice are below 2^26, which leaves the top bit for a flag.
        const FLAG: u64 = 1 << 63;
        let size = |slice: Slice| u64::from(slice.gpu) << 32 | u64::from(slice.gpu_mem);
        match self.prefer {
            Prefer::Placement { avoid } => {
                let left = Slice {
                    gpu: free.gpu - slice.gpu,
                    gpu_mem: free.gpu_mem - slice.gpu_mem,
                };
                let cost = match self.books.layout.config.settings.placement {
                    Placement::Pack => size(left),
                    Placement::First => 0,
                    Placement::Spread => FLAG / 2 - size(left),
                };
                if avoid.contains(device) {
                    cost | FLAG
                } else {
                    cost
                }
            }
            Prefer::Smallest { avoid } if avoid.contains(device) => size(slice) | FLAG,
            Prefer::Smallest { .. } => size(slice),
            Prefer::Soonest { sticky, .. } if sticky.contains(device) => 0,
            Prefer::Soonest { free_now, .. } if free_now.contains(device) => 1,
            Prefer::Soonest { .. } => {
                2 + u64::from(self.books.tally.devices[device.index()].staleness(self.books.grants))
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
