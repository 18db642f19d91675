//! Changes taking effect, and the changes that rebuild a ledger.
//!
//! A change may come from damaged flash or from another history, so each is checked in full before
//! anything is touched. The check asks only whether the ledger would stay sound. It never asks
//! whether today's policies would have decided the same, nor reads what is not stored.

use super::Ledger;
use crate::amount::Amount;
use crate::books::load::{Footprint, Slice};
use crate::books::pool::Slot;
use crate::change::Change;
use crate::config::{Queue, QueueKind};
use crate::ids::{DeviceId, DeviceSet, LeaseId, PartitionId, QueueId};
use crate::lease::{Lease, Request, State};
use crate::limits::{self, Limit};
use crate::refusal::{Invalid, Refusal};
use crate::resources::Resources;
use crate::time::{Instant, Span};

/// What a lease holds in all, and in which partition.
type Seat = (Resources, PartitionId);

fn require(holds: bool) -> Result<(), Refusal> {
    if holds {
        Ok(())
    } else {
        Err(Refusal::Conflict)
    }
}

impl Ledger {
    /// Whether [`apply`](Self::apply) would take `change`. What this ledger has just decided, it does.
    pub fn check_change(&self, change: &Change) -> Result<(), Refusal> {
        let layout = &self.books.layout;
        let lease_of = |id| self.slot(id).map(|slot| &self.books.entry(slot).lease);
        match *change {
            Change::Admitted(ref lease) => self.check_lease(lease).map(drop),
            Change::Granted { lease, devices, .. } => {
                let lease = lease_of(lease)?;
                require(lease.state.is_waiting())?;
                self.check_slices(&lease.request, devices).map(drop)
            }
            Change::Ended { lease, .. } | Change::Held { lease, .. } => self.slot(lease).map(drop),
            Change::Preempted { lease, by, .. } => require(
                lease_of(lease)?.state == State::Granted && lease_of(by)?.state.is_waiting(),
            ),
            Change::Overtime { lease } => require(lease_of(lease)?.state == State::Granted),
            Change::Drained { device, .. } => layout
                .device(device)
                .map(drop)
                .ok_or(Refusal::UnknownDevice),
            Change::Entitled {
                queue,
                partition,
                quota,
            } => match layout.queue(queue) {
                _ if !layout.has_partition(partition) => Err(Refusal::UnknownPartition),
                _ if quota.limit.has_weight() => Err(Refusal::Invalid(Invalid::WeightAsLimit)),
                Some(queue) if queue.kind != QueueKind::Template => Ok(()),
                _ => Err(Refusal::UnknownQueue),
            },
            Change::QueueAdded { queue, parent, .. } => {
                layout.template_of(parent).ok_or(Refusal::NoTemplate)?;
                require(queue != QueueId::ROOT && layout.queue(queue).is_none())
            }
            Change::QueueRemoved { queue } => {
                let kind = layout.queue(queue).ok_or(Refusal::UnknownQueue)?.kind;
                require(kind == QueueKind::OnDemand && !self.books.has_leases(queue))
            }
            Change::IdsUsed { .. } | Change::Grants { .. } => Ok(()),
        }
    }

    /// Whether `lease` can be entered and, if it holds slices, what they come to.
    #[inline(always)]
    fn check_lease(&self, lease: &Lease) -> Result<Option<Seat>, Refusal> {
        let request = &lease.request;
        self.leaf_of(request)?;
        self.books
            .table
            .has_room(request.user)
            .map_err(Refusal::Full)?;
        require(lease.id.0 != 0 && self.slot(lease.id).is_err())?;
        require(request.count != 0 && request.gpu <= Amount::ONE)?;
        require(request.cpu.max(request.mem) <= limits::HOST_AMOUNT)?;
        if lease.state.is_waiting() {
            require(lease.devices.is_empty()).map(|()| None)
        } else {
            self.check_slices(request, lease.devices).map(Some)
        }
    }

    /// Whether `devices` are the right number, lie in one partition, and have the room.
    #[inline(always)]
    fn check_slices(&self, request: &Request, devices: DeviceSet) -> Result<Seat, Refusal> {
        let layout = &self.books.layout;
        let (mut sum, mut count, mut partition) = (Slice::ZERO, 0, request.partition);
        for id in devices.iter() {
            let device = layout.device(id).ok_or(Refusal::UnknownDevice)?;
            let slice = Slice::of(request, device).ok_or(Refusal::Conflict)?;
            let used = self.books.tally.loads[device.partition.index()].devices[id.index()];
            require(slice.plus(used).fits_in(Slice::whole(device)))?;
            (sum, count, partition) = (sum.plus(slice), count + 1, device.partition);
        }
        require(count == request.count && (devices - layout.members(partition)).is_empty())?;
        Ok((Footprint::of_sum(request, devices, sum).need, partition))
    }

    /// Makes `change`, or refuses it and changes nothing.
    #[inline]
    pub fn apply(&mut self, change: &Change) -> Result<(), Refusal> {
        // Nearly all changes are these two, and each uses what its check found out.
        match change {
            Change::Admitted(lease) => self.admit(lease),
            Change::Ended { lease, .. } => self.end(*lease),
            _ => self.apply_rare(change),
        }
    }

    fn apply_rare(&mut self, change: &Change) -> Result<(), Refusal> {
        self.check_change(change)?;
        let is_expected = self.scheduler.expects(&self.books, change);
        match *change {
            Change::Admitted(ref lease) => self.admit(lease)?,
            Change::Granted {
                lease,
                devices,
                guest,
                since,
                deadline,
            } => {
                let (slot, serial) = (self.slot(lease)?, self.books.grants);
                self.books.grants = serial.wrapping_add(1);
                self.scheduler.reservations.forget(slot);
                self.rebook(slot, |lease| {
                    *lease = Lease {
                        state: State::Granted,
                        devices,
                        guest,
                        since,
                        deadline,
                        serial,
                        ..*lease
                    };
                });
                self.deadlines.note(deadline);
            }
            Change::Ended { lease, .. } => self.end(lease)?,
            Change::Held {
                lease,
                hold,
                deadline,
            } => {
                self.edit(lease, deadline)?.request.hold = hold;
                // No decision depends on a hold, so a renewal costs no pass.
                return Ok(());
            }
            Change::Preempted {
                lease,
                by,
                deadline,
            } => {
                self.edit(lease, deadline)?.state = State::Preempting;
                self.rebook(self.slot(by)?, |lease| lease.state = State::Claiming);
            }
            Change::Overtime { lease } => self.edit(lease, Instant::NEVER)?.state = State::Overtime,
            Change::Drained { device, drained } => {
                self.books.drained.set(device, drained);
                self.books.tree.invalidate();
            }
            Change::Entitled { .. } | Change::QueueAdded { .. } | Change::QueueRemoved { .. } => {
                self.edit_queues(change)?;
            }
            Change::IdsUsed { through } => self.ids_used = self.ids_used.max(through.0),
            Change::Grants { count } => self.books.grants = count,
        }
        if !is_expected {
            self.scheduler.restart(&self.books);
        }
        Ok(())
    }

    fn admit(&mut self, lease: &Lease) -> Result<(), Refusal> {
        let seat = self.check_lease(lease)?;
        let slot = self
            .books
            .table
            .insert(lease)
            .ok_or(Refusal::Full(Limit::Leases))?;
        match seat {
            Some((need, partition)) => self.books.book_as(slot, need, partition),
            None => self.books.book(slot),
        }
        self.ids_used = self.ids_used.max(lease.id.0);
        self.deadlines.note(lease.deadline);
        if lease.state.is_waiting() {
            self.reviewed = self.reviewed.min(slot.index());
            // Admitted on a stale tree, nobody has asked yet whether it can ever start.
            self.is_reviewing |= self.books.tree.is_stale();
        } else if lease.serial == self.books.grants {
            self.books.grants = lease.serial.wrapping_add(1);
        }
        self.scheduler.restart(&self.books);
        Ok(())
    }

    fn end(&mut self, lease: LeaseId) -> Result<(), Refusal> {
        let slot = self.slot(lease)?;
        let queue = self.books.entry(slot).lease.request.queue;
        self.scheduler.reservations.forget(slot);
        self.books.unbook(slot);
        self.books.table.remove(slot);
        let is_on_demand = self
            .books
            .layout
            .queue(queue)
            .is_some_and(|it| it.kind == QueueKind::OnDemand);
        if is_on_demand && !self.books.has_leases(queue) {
            self.deadlines.restart_idle_time(queue);
        }
        self.scheduler.restart(&self.books);
        Ok(())
    }

    /// Sets a lease's deadline, and lends it out for an edit that no sum depends on.
    fn edit(&mut self, lease: LeaseId, deadline: Instant) -> Result<&mut Lease, Refusal> {
        let slot = self.slot(lease)?;
        self.deadlines.note(deadline);
        let lease = &mut self.books.table.entries[slot].lease;
        lease.deadline = deadline;
        Ok(lease)
    }

    fn rebook(&mut self, slot: Slot, edit: impl FnOnce(&mut Lease)) {
        self.books.unbook(slot);
        edit(&mut self.books.table.entries[slot].lease);
        self.books.book(slot);
    }

    // Kept out of `apply`, whose every call would otherwise have a `Queue` in its stack frame.
    #[inline(never)]
    fn edit_queues(&mut self, change: &Change) -> Result<(), Refusal> {
        let layout = &mut self.books.layout;
        match *change {
            Change::Entitled {
                queue,
                partition,
                quota,
            } => {
                let place = layout.queue_place(queue).ok_or(Refusal::UnknownQueue)?;
                let queue = &mut layout.config.queues[place];
                queue.quotas[partition.index()] = quota;
                if queue.kind == QueueKind::OnDemand {
                    queue.idle_time = Span::FOREVER;
                }
            }
            Change::QueueAdded {
                queue: id,
                parent,
                identity,
            } => {
                let template = layout.template_of(parent).ok_or(Refusal::NoTemplate)?;
                let queue = Queue {
                    id,
                    identity,
                    kind: QueueKind::OnDemand,
                    ..template.clone()
                };
                layout
                    .config
                    .queues
                    .push(queue)
                    .map_err(|_| Refusal::Full(Limit::Queues))?;
                self.deadlines.restart_idle_time(id);
            }
            Change::QueueRemoved { queue } => {
                let place = layout.queue_place(queue).ok_or(Refusal::UnknownQueue)?;
                layout.config.queues.remove(place);
            }
            _ => return Ok(()),
        }
        layout.reindex();
        self.reshape();
        Ok(())
    }

    /// One of the changes that rebuild this ledger on top of its [`config`](Self::config), and the
    /// cursor of the next. Start at 0, and change nothing until it returns `None`.
    pub fn snapshot_change(&self, cursor: usize) -> Option<(Change, usize)> {
        const LEASES_AT: usize = DeviceId::COUNT;
        const COUNTERS_AT: usize = LEASES_AT + limits::LEASES;
        if let Some(device) = self
            .books
            .drained
            .iter()
            .find(|device| device.index() >= cursor)
        {
            return Some((
                Change::Drained {
                    device,
                    drained: true,
                },
                device.index() + 1,
            ));
        }
        if let Some((slot, entry)) = self
            .books
            .table
            .entries
            .iter_from(cursor.saturating_sub(LEASES_AT))
            .next()
        {
            return Some((Change::Admitted(entry.lease), LEASES_AT + slot.index() + 1));
        }
        match cursor.saturating_sub(COUNTERS_AT) {
            0 => Some((
                Change::IdsUsed {
                    through: LeaseId(self.ids_used),
                },
                COUNTERS_AT + 1,
            )),
            1 => Some((
                Change::Grants {
                    count: self.books.grants,
                },
                COUNTERS_AT + 2,
            )),
            _ => None,
        }
    }
}
