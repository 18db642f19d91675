//! Whether a request fits, and on which devices.
//!
//! This is the only place that decides so. Admission, granting, reserving, preempting and
//! explaining all ask it, each about another [`Room`]: the box as it is, as it would be idle, with
//! only its services left, or with some victims gone.

use super::Books;
use super::bounds::Basis;
use super::choose::Prefer;
use super::load::{Ask, Footprint, Load, NO_LOAD};
use super::slice::Slice;
use super::table::{Entry, Holding};
use crate::amount::Amount;
use crate::config::Device;
use crate::ids::{DeviceSet, PartitionId, QueueId};
use crate::lease::Request;
use crate::resources::{Resource, Resources};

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

impl Block {
    pub fn is_power(self) -> bool {
        matches!(
            self,
            Self::Host {
                resource: Resource::POWER,
                ..
            }
        )
    }
}

/// One view of one partition. What counts as taken is `used + kept - freed`.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub books: &'a Books,
    pub partition: PartitionId,
    /// The devices that may be chosen.
    pub devices: DeviceSet,
    pub used: &'a Load,
    pub kept: Option<&'a Load>,
    pub freed: Option<&'a Load>,
    /// What is used and what is kept of the host, which all partitions share. `None` is what leases
    /// hold now, which is added up only for a request that needs some.
    pub host: Option<Resources>,
    pub host_kept: Resources,
    /// What counts against the user's caps.
    pub holding: Holding,
    /// What is kept of these devices may be used.
    pub guest_on: DeviceSet,
    /// Strangers' memory and unclaimed power count only on [`Basis::Current`].
    pub basis: Basis,
    pub prefer: Prefer<'a>,
}

impl Books {
    /// `partition` as it is, to a user who has `holding`, with no regard to reservations.
    pub fn room(&self, partition: PartitionId, holding: Holding) -> Room<'_> {
        Room {
            books: self,
            partition,
            devices: self.ready(partition),
            used: &self.tally.loads[partition.index()],
            kept: None,
            freed: None,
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

    /// What leases may hold of the host, with their power. `u32::MAX` is not counted.
    pub fn host_ceiling(&self, basis: Basis) -> Resources {
        let mut ceiling = self.layout.host_ceiling();
        if self.layout.rates.is_counted {
            let budget_mw = match basis {
                Basis::Current => self
                    .budget_mw()
                    .unwrap_or(0)
                    .saturating_sub(self.power.unclaimed_mw),
                Basis::Configured => self.largest_budget_mw().unwrap_or(0),
            };
            ceiling[Resource::POWER] = budget_mw;
        }
        ceiling
    }

    /// The first partition that could grant `ask` on an idle box, or else what comes nearest.
    pub fn home(&self, ask: Ask) -> Result<PartitionId, Block> {
        let mut nearest = Block::Devices;
        for partition in self.layout.partitions_for(ask.request) {
            match self.idle_room(partition).fit(ask) {
                Ok(_) => return Ok(partition),
                Err(block) if nearest == Block::Devices => nearest = block,
                Err(_) => {}
            }
        }
        Err(nearest)
    }

    /// The least that `request` could be granted with. It depends on the configuration alone.
    pub fn least_need(&self, request: &Request) -> Resources {
        let count_times = |slice: Slice| {
            let times = |amount: u32| amount.saturating_mul(request.count.into());
            Slice {
                gpu: times(slice.gpu),
                gpu_mem: times(slice.gpu_mem),
            }
            .with_host_part(request)
        };
        let least = if self.layout.is_uniform {
            self.layout
                .config
                .devices
                .first()
                .and_then(|device| self.layout.slice(request, device))
                .map(count_times)
        } else {
            let rooms = self
                .layout
                .partitions_for(request)
                .map(|partition| self.idle_room(partition));
            let stated_mw = 0;
            let needs = rooms
                .filter_map(|room| room.choose(Ask { request, stated_mw }))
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
    /// Places `ask`, or says what is in its way.
    pub fn fit<'r>(&self, ask: Ask<'r>) -> Result<Footprint<'r>, Block> {
        let preferred = self.choose(ask).ok_or(Block::Devices)?;
        match self.allows(&preferred) {
            Ok(()) => Ok(preferred),
            Err(block) if preferred.power_mw == 0 || ask.stated_mw != 0 => {
                self.fit_otherwise(ask, block)
            }
            Err(block) => self.fit_under_budget(ask, block),
        }
    }

    fn fit_on<'r>(&self, ask: Ask<'r>, prefer: Prefer) -> Result<Footprint<'r>, Block> {
        let room = Room { prefer, ..*self };
        let best = room.choose(ask).ok_or(Block::Devices)?;
        self.allows(&best).map(|()| best)
    }

    /// A share of a smaller device is less memory, and may be within a limit that the preferred
    /// one, which met `block`, is not. A device with memory of its own may leave the host enough.
    fn fit_otherwise<'r>(&self, ask: Ask<'r>, block: Block) -> Result<Footprint<'r>, Block> {
        let fit_avoiding = |avoid| self.fit_on(ask, Prefer::Smallest { avoid });
        let smallest = match self.prefer {
            Prefer::Smallest { avoid } if avoid.is_empty() => Err(block),
            _ => fit_avoiding(DeviceSet::EMPTY),
        };
        let shared = self.books.layout.shared_memory;
        smallest.or_else(|block| match block {
            Block::Host { .. } if !shared.is_empty() && !block.is_power() => {
                fit_avoiding(shared).map_err(|_| block)
            }
            _ => Err(block),
        })
    }

    /// The same for a request whose power depends on its devices. Those that draw less may stay within
    /// the budget. Each try costs as much as the first, so the likeliest to settle it goes first.
    #[inline(never)]
    fn fit_under_budget<'r>(&self, ask: Ask<'r>, block: Block) -> Result<Footprint<'r>, Block> {
        let layout = &self.books.layout;
        if layout.is_uniform && !layout.rates.are_unlike {
            return self.fit_otherwise(ask, block);
        }
        let coolest = || self.fit_on(ask, Prefer::Coolest);
        let is_settled = |tried: &Result<_, Block>| !tried.is_err_and(|it| !it.is_power());
        let (cool, small) = if block.is_power() {
            let cool = coolest();
            if is_settled(&cool) {
                return cool;
            }
            (cool, self.fit_otherwise(ask, block))
        } else {
            match self.fit_otherwise(ask, block) {
                // Avoiding the devices that share the host's memory may have met the budget.
                small @ Err(Block::Host { .. }) => (coolest(), small),
                small => return small,
            }
        };
        if small.is_ok() {
            return small;
        }
        if is_settled(&cool) || ask.request.count > 1 {
            return cool;
        }
        // A device that is neither the smallest nor the coolest may be both small and cool enough.
        let free_mw = self.host_free()[Resource::POWER];
        let fits = |&id: &_| layout.rates.of(id, layout.slice_on(ask.request, id)) <= free_mw;
        let room = Self {
            devices: self.open_to(ask.request).iter().filter(fits).collect(),
            prefer: Prefer::Any,
            ..*self
        };
        room.fit_otherwise(ask, block).or(cool)
    }

    /// Like [`Room::fit`] for a request that needs at least `need`, but a cap that it would pass
    /// outranks a lack of room.
    pub fn assess<'r>(&self, ask: Ask<'r>, need: Resources) -> Result<Footprint<'r>, Block> {
        self.within_caps(ask.request.queue, need)?;
        self.fit(ask)
    }

    /// The same for a waiting lease, with the tests in the order that is quickest. Where both the
    /// host and the devices lack room, it names the host.
    pub fn place<'r>(&self, entry: &'r Entry) -> Result<Footprint<'r>, Block> {
        self.allows(&Footprint::held(entry))?;
        self.fit(entry.ask())
    }

    /// Whether [`Room::place`] finds a place, without looking for the best.
    pub fn can_place(&self, entry: &Entry) -> bool {
        let prefer = Prefer::Any;
        Self { prefer, ..*self }.place(entry).is_ok()
    }

    /// What is free of `device`.
    #[inline]
    pub fn free(&self, device: &Device) -> Slice {
        let at = device.id.index();
        let of = |load: Option<&Load>| load.map_or(Slice::ZERO, |load| load.devices[at]);
        let (used, freed) = (self.used.devices[at], of(self.freed));
        // No device is over-committed, and the leases that are freed are among those that are used.
        let mut free = Slice {
            gpu: Amount::ONE.0 - used.gpu + freed.gpu,
            gpu_mem: device.gpu_mem - used.gpu_mem + freed.gpu_mem,
        };
        let (kept, foreign) = (of(self.kept), self.books.foreign_mem[at]);
        if kept.gpu != 0 && !self.guest_on.contains(device.id) {
            free = free.minus(kept);
        }
        if self.basis == Basis::Current {
            free.gpu_mem = free.gpu_mem.saturating_sub(foreign);
        }
        free
    }

    /// Whether the caps and the host allow `footprint`, whatever its devices have free.
    pub fn allows(&self, footprint: &Footprint) -> Result<(), Block> {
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
            self.books.host_ceiling(self.basis),
            used.minus(self.freed.unwrap_or(&NO_LOAD).host)
                .plus(self.host_kept),
        )
    }

    /// What counts against the guarantee and the limit of `queue`.
    #[inline]
    pub fn taken(&self, queue: QueueId) -> Resources {
        let (at, mut taken) = (queue.index(), self.used.queues[queue.index()]);
        if let Some(freed) = self.freed {
            taken = taken.minus(freed.queues[at]);
        }
        self.kept.map_or(taken, |kept| taken.plus(kept.queues[at]))
    }

    /// Whether the user, `leaf` and every queue above it may have `need` more.
    pub fn within_caps(&self, leaf: QueueId, need: Resources) -> Result<(), Block> {
        if self.books.layout.node(leaf).is_capped {
            self.check_caps(leaf, need)
        } else {
            Ok(())
        }
    }

    /// Whether the waiting request of `entry` would take its user past a cap.
    pub fn is_at_user_cap(&self, entry: &Entry) -> bool {
        matches!(
            self.within_caps(entry.lease.request.queue, entry.need()),
            Err(Block::MaxRunning { .. } | Block::UserLimit { .. })
        )
    }

    fn check_caps(&self, leaf: QueueId, need: Resources) -> Result<(), Block> {
        let books = self.books;
        if books.layout.node(leaf).caps_users {
            self.check_user_caps(leaf, need)?;
        }
        for queue in books.layout.branch(leaf) {
            // A ceiling is never below the limit, which is quicker to find.
            let limit = books.tree.limit(queue, self.partition, self.basis);
            if !need.fits_in(limit.minus(self.taken(queue))) {
                self.check_ceiling(queue, need)?;
            }
        }
        Ok(())
    }

    #[inline(never)] // Like the next, it would slow the loop above for all who never come here.
    fn check_user_caps(&self, leaf: QueueId, need: Resources) -> Result<(), Block> {
        let Some(leaf) = self.books.layout.queue(leaf) else {
            return Ok(());
        };
        if let Some(limit) = (leaf.max_running).filter(|&limit| self.holding.running >= limit) {
            return Err(Block::MaxRunning { limit });
        }
        let ceiling = self.books.user_ceiling(leaf, self.basis);
        match need.exceeds(left_of(ceiling, self.holding.used)) {
            Some(resource) => Err(Block::UserLimit {
                resource,
                limit: ceiling[resource],
            }),
            None => Ok(()),
        }
    }

    #[inline(never)]
    fn check_ceiling(&self, queue: QueueId, need: Resources) -> Result<(), Block> {
        let ceiling = self.books.ceiling(queue, self.partition, self.basis);
        match need.exceeds(left_of(ceiling, self.taken(queue))) {
            Some(resource) => Err(Block::QueueLimit {
                queue,
                resource,
                limit: ceiling[resource],
            }),
            None => Ok(()),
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
