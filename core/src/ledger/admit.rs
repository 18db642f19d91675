//! New requests: refused, granted at once, or put in line.

use super::Ledger;
use crate::amount::Amount;
use crate::books::bounds::Basis;
use crate::books::fit::Block;
use crate::books::layout::Node;
use crate::books::load::Ask;
use crate::books::table::Holding;
use crate::change::Change;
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
        self.submit_with_power(request, 0, now)
    }

    /// The same for a request that states its power: it counts for `stated_mw` in all, in place of
    /// its share of its devices' power. Zero states none. Store that number with the change, and
    /// pass both to [`apply_with_power`](Self::apply_with_power).
    pub fn submit_with_power(
        &self,
        request: &Request,
        stated_mw: u32,
        now: Instant,
    ) -> Result<Change, Refusal> {
        let leaf = self.leaf_of(request)?;
        check_valid(request)?;
        let mut request = self.in_slices(request)?;
        request.time = time_of(&request, leaf)?;
        let request = &request;
        let ask = Ask { request, stated_mw };
        self.check_allowed(ask)?;
        let devices = if self.is_alone() && !self.is_stopped {
            self.place(ask)
        } else {
            None
        };
        if devices.is_none() && !self.books.tree.is_stale() {
            let home = self.check_possible(ask)?;
            if self.is_alone() && request.wait == Span::ZERO {
                return Err(Refusal::NoRoom(self.reason(ask, None, home)));
            }
        }
        self.check_room(request)?;
        Ok(self.admission(request, devices, now))
    }

    /// Whether a new request would be the only one to have a turn.
    fn is_alone(&self) -> bool {
        !self.books.tree.is_stale() && self.books.tally.waiting == 0
    }

    fn check_room(&self, request: &Request) -> Result<(), Refusal> {
        match self.ids_used {
            u64::MAX => Err(Limit::Leases),
            _ => self.books.table.has_room(request.user),
        }
        .map_err(Refusal::Full)
    }

    /// The next lease, which waits if it has no place.
    fn admission(&self, request: &Request, devices: Option<DeviceSet>, now: Instant) -> Change {
        let (state, deadline) = if devices.is_none() {
            (State::Waiting, now.after(request.wait))
        } else {
            (State::Granted, request.deadline_if_granted(now))
        };
        Change::Admitted(Lease {
            id: self.next_lease_id(),
            request: *request,
            state,
            devices: devices.unwrap_or_default(),
            since: now,
            deadline,
            serial: self.books.grants,
            guest: false,
        })
    }

    /// The queue of a request whose queue and partition exist.
    pub(super) fn leaf_of(&self, request: &Request) -> Result<&Node, Refusal> {
        let layout = &self.books.layout;
        match layout.node(request.queue) {
            _ if !layout.has_partition(request.partition) => Err(Refusal::UnknownPartition),
            node if node.is_leaf => Ok(node),
            _ if request.queue == QueueId::ROOT || layout.queue(request.queue).is_some() => {
                Err(Refusal::NotALeaf)
            }
            _ => Err(Refusal::UnknownQueue),
        }
    }

    /// The request as a lease holds it, with the number of whole devices in `count`.
    fn in_slices(&self, request: &Request) -> Result<Request, Refusal> {
        if request.gpu <= Amount::ONE {
            return Ok(*request);
        }
        if !request.gpu.0.is_multiple_of(Amount::ONE.0) {
            return Err(Refusal::Invalid(Invalid::SpansDevices));
        }
        let wanted = request.gpu.0 / Amount::ONE.0 * u32::from(request.count);
        let too_many = |_| {
            Refusal::Never(Never::Devices {
                wanted,
                usable: self.usable(request).len(),
            })
        };
        Ok(Request {
            gpu: Amount::ONE,
            count: wanted.try_into().map_err(too_many)?,
            ..*request
        })
    }

    /// The tests that [`Room::fit`](crate::books::fit::Room::fit) does not make.
    #[inline]
    fn check_allowed(&self, Ask { request, stated_mw }: Ask) -> Result<(), Refusal> {
        let (layout, partition) = (&self.books.layout, request.partition);
        let mut branch = layout
            .branch(request.queue)
            .filter_map(|queue| layout.queue(queue));
        if partition != PartitionId::DEFAULT && !branch.all(|queue| queue.access[partition.index()])
        {
            return Err(Refusal::Never(Never::NoAccess));
        }
        let need = Resources {
            gpu: stated_mw,
            gpu_mem: 0,
            cpu: request.cpu,
            mem: request.mem,
        };
        let most = Resources {
            gpu: limits::LEASE_POWER_MW,
            ..Resources::splat(limits::HOST_AMOUNT)
        };
        match need.exceeds(most) {
            Some(resource) => {
                let total =
                    self.books.host_ceiling(Basis::Configured)[resource].min(most[resource]);
                Err(Refusal::Never(Never::Host {
                    resource,
                    need: need[resource],
                    total,
                }))
            }
            None => Ok(()),
        }
    }

    /// Where `ask` goes when no other is waiting, if it fits.
    fn place(&self, ask: Ask) -> Option<DeviceSet> {
        let holding = self.holding_of(ask.request);
        let mut partitions = self.books.layout.partitions_for(ask.request);
        partitions.find_map(|it| Some(self.books.room(it, holding).fit(ask).ok()?.devices))
    }

    pub(super) fn holding_of(&self, request: &Request) -> Holding {
        let table = &self.books.table;
        let account = table.account_of(request.queue, request.user);
        account.map_or_else(Holding::default, |account| {
            table.accounts[account].holding()
        })
    }

    /// Whether `ask` could be granted on an idle box, and if so in which partition first.
    pub(super) fn check_possible(&self, ask: Ask) -> Result<PartitionId, Refusal> {
        self.check_allowed(ask)?;
        let request = ask.request;
        let nearest = match self.books.home(ask) {
            Ok(partition) => return Ok(partition),
            Err(block) => block,
        };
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
                total: self.books.host_ceiling(Basis::Configured)[resource],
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

#[inline]
pub(super) fn check_valid(request: &Request) -> Result<(), Refusal> {
    Err(Refusal::Invalid(if request.lacks_slices() {
        Invalid::NoSlices
    } else if request.gpu != Amount::ZERO && request.gpu < Amount::MIN {
        Invalid::TooSmall
    } else if request.service && request.time != Span::FOREVER {
        Invalid::TimedService
    } else {
        return Ok(());
    }))
}

/// The longest that a lease on `request` may run. A job that gives no time gets its queue's.
#[inline]
pub(super) fn time_of(request: &Request, leaf: &Node) -> Result<Span, Refusal> {
    match request.time {
        time if time <= leaf.max_time => Ok(time),
        Span::FOREVER if !request.service => Ok(leaf.max_time),
        _ => Err(Refusal::Never(Never::MaxTime(leaf.max_time))),
    }
}
