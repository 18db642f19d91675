//! New requests: refused, granted at once, or put in line.

use super::Ledger;
use crate::amount::Amount;
use crate::books::fit::Block;
use crate::books::table::Holding;
use crate::change::Change;
use crate::config::Queue;
use crate::ids::{DeviceSet, LeaseId, PartitionId, QueueId};
use crate::lease::{Lease, Request, State};
use crate::limits::{self, Limit};
use crate::refusal::{Invalid, Never, Refusal};
use crate::resources::Resources;
use crate::time::{Instant, Span};

impl Ledger {
    /// The id that the next lease will get.
    pub fn next_lease_id(&self) -> LeaseId {
        LeaseId(self.ids_used.saturating_add(1))
    }

    /// Decides on a new request. The change is [`Change::Admitted`].
    ///
    /// With nobody waiting, a request that fits is granted in that same change. Otherwise it is
    /// put in line and the next steps give it its turn, even if it will not wait: if it then loses,
    /// it ends with [`Cause::NoRoom`](crate::Cause::NoRoom), and until that change is applied
    /// [`why`](Self::why) has the reason.
    pub fn submit(&self, request: &Request, now: Instant) -> Result<Change, Refusal> {
        let books = &self.books;
        let leaf = self.leaf_of(request)?;
        let request = &self.normalize(request, leaf)?;
        self.check_allowed(request)?;
        let is_resolved = !books.tree.is_stale();
        let is_alone = is_resolved && books.tally.waiting == 0;
        let devices = if is_alone && !self.is_stopped {
            self.place(request)
        } else {
            None
        };
        if devices.is_none() && is_resolved {
            self.check_possible(request)?;
            if is_alone && request.wait == Span::ZERO {
                return Err(Refusal::NoRoom(self.reason(request, None)));
            }
        }
        books.table.has_room(request.user).map_err(Refusal::Full)?;
        if self.ids_used == u64::MAX {
            return Err(Refusal::Full(Limit::Leases));
        }
        let (state, deadline) = match devices {
            Some(_) => (State::Granted, request.deadline_if_granted(now)),
            None => (State::Waiting, now.after(request.wait)),
        };
        Ok(Change::Admitted(Lease {
            id: self.next_lease_id(),
            request: *request,
            state,
            devices: devices.unwrap_or(DeviceSet::EMPTY),
            since: now,
            deadline,
            serial: books.grants,
            guest: false,
        }))
    }

    /// The queue of a request whose queue and partition exist.
    #[inline]
    pub(super) fn leaf_of(&self, request: &Request) -> Result<&Queue, Refusal> {
        let layout = &self.books.layout;
        match layout.queue(request.queue) {
            _ if !layout.has_partition(request.partition) => Err(Refusal::UnknownPartition),
            Some(queue) if queue.is_leaf() => Ok(queue),
            None if request.queue != QueueId::ROOT => Err(Refusal::UnknownQueue),
            _ => Err(Refusal::NotALeaf),
        }
    }

    /// The request as a lease holds it: whole devices in `count`, and its queue's time if it has none.
    #[inline]
    fn normalize(&self, request: &Request, leaf: &Queue) -> Result<Request, Refusal> {
        let mut request = *request;
        let invalid = |what| Err(Refusal::Invalid(what));
        if request.count == 0 {
            return invalid(Invalid::NoSlices);
        } else if request.gpu != Amount::ZERO && request.gpu < Amount::MIN {
            return invalid(Invalid::TooSmall);
        } else if request.service && request.time != Span::FOREVER {
            return invalid(Invalid::TimedService);
        }
        if request.gpu > Amount::ONE {
            if !request.gpu.0.is_multiple_of(Amount::ONE.0) {
                return invalid(Invalid::SpansDevices);
            }
            let wanted = request.gpu.0 / Amount::ONE.0 * u32::from(request.count);
            let too_many = |_| {
                Refusal::Never(Never::Devices {
                    wanted,
                    usable: self.usable(&request).len(),
                })
            };
            (request.gpu, request.count) = (Amount::ONE, wanted.try_into().map_err(too_many)?);
        }
        if request.time == Span::FOREVER && !request.service {
            request.time = leaf.max_time;
        }
        if request.time > leaf.max_time {
            return Err(Refusal::Never(Never::MaxTime(leaf.max_time)));
        }
        Ok(request)
    }

    /// The tests that [`Room::fit`](crate::books::fit::Room::fit) does not make.
    #[inline]
    fn check_allowed(&self, request: &Request) -> Result<(), Refusal> {
        let (layout, partition) = (&self.books.layout, request.partition);
        let mut branch = layout
            .branch(request.queue)
            .filter_map(|queue| layout.queue(queue));
        if partition != PartitionId::DEFAULT && !branch.all(|queue| queue.access[partition.index()])
        {
            return Err(Refusal::Never(Never::NoAccess));
        }
        let need = Resources {
            cpu: request.cpu,
            mem: request.mem,
            ..Resources::ZERO
        };
        match need.exceeds(Resources::splat(limits::HOST_AMOUNT)) {
            Some(resource) => {
                let total = self.books.host_ceiling()[resource].min(limits::HOST_AMOUNT);
                Err(Refusal::Never(Never::Host {
                    resource,
                    need: need[resource],
                    total,
                }))
            }
            None => Ok(()),
        }
    }

    /// Where `request` goes when no other is waiting.
    #[inline]
    fn place(&self, request: &Request) -> Option<DeviceSet> {
        let holding = self.holding_of(request);
        for partition in self.books.layout.partitions_for(request) {
            if let Ok(footprint) = self.books.room(partition, holding).fit(request) {
                return Some(footprint.devices);
            }
        }
        None
    }

    pub(super) fn holding_of(&self, request: &Request) -> Holding {
        let table = &self.books.table;
        let account = table.account_of(request.queue, request.user);
        account.map_or_else(Holding::default, |account| table.accounts[account].holding)
    }

    /// Whether `request` could be granted on an idle box, and if so in which partition first.
    pub(super) fn check_possible(&self, request: &Request) -> Result<PartitionId, Refusal> {
        self.check_allowed(request)?;
        let mut nearest = Block::Devices;
        for partition in self.books.layout.partitions_for(request) {
            match self.books.idle_room(partition).fit(request) {
                Ok(_) => return Ok(partition),
                Err(block) if nearest == Block::Devices => nearest = block,
                Err(_) => {}
            }
        }
        let need = self.books.least_need(request);
        Err(Refusal::Never(match nearest {
            Block::MaxRunning { .. } => Never::NoneMayRun,
            Block::UserLimit { resource, limit } => Never::UserLimit {
                resource,
                need: need[resource],
                limit,
            },
            Block::QueueLimit {
                queue,
                resource,
                limit,
            } => Never::QueueLimit {
                queue,
                resource,
                need: need[resource],
                limit,
            },
            Block::Host { resource, need } => Never::Host {
                resource,
                need,
                total: self.books.host_ceiling()[resource],
            },
            Block::Devices => self.too_few_devices(request),
        }))
    }

    /// The devices that `request` does not exclude, in the partition that has most of them.
    fn usable(&self, request: &Request) -> DeviceSet {
        let layout = &self.books.layout;
        let sets = layout
            .partitions_for(request)
            .map(|partition| layout.members(partition) - request.excluded);
        sets.max_by_key(|devices| devices.len()).unwrap_or_default()
    }

    fn too_few_devices(&self, request: &Request) -> Never {
        let usable = self.usable(request);
        let sizes = || {
            usable
                .iter()
                .filter_map(|device| self.books.layout.device(device))
                .map(|it| it.gpu_mem)
        };
        let enough_have = |size: &u32| {
            sizes().filter(|other| other >= size).count() >= usize::from(request.count)
        };
        // Only a size above the best so far is counted, so like devices are counted once.
        let largest = sizes().fold(None, |best, size| {
            if Some(size) > best && enough_have(&size) {
                Some(size)
            } else {
                best
            }
        });
        match largest {
            None => Never::Devices {
                wanted: request.count.into(),
                usable: usable.len(),
            },
            Some(largest) if largest < request.gpu_mem => Never::GpuMem { largest },
            Some(_) => Never::WholeOnly,
        }
    }
}
