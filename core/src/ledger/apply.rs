//! Changes taking effect, and the changes that rebuild a ledger.
//!
//! A change may come from damaged flash or from another history, so each is checked in full before
//! anything is touched. The check asks only whether the ledger would stay sound. It never asks
//! whether today's policies would have decided the same, nor reads what is not stored.

use super::Ledger;
use crate::amount::Amount;
use crate::books::Books;
use crate::books::load::Ask;
use crate::books::pool::Slot;
use crate::books::slice::Slice;
use crate::books::table::Seat;
use crate::change::Change;
use crate::config::{Queue, QueueKind};
use crate::ids::{DeviceId, DeviceSet, LeaseId, QueueId};
use crate::lease::{Lease, State};
use crate::limits::{self, Limit};
use crate::refusal::{Invalid, Refusal};
use crate::time::{Instant, Span};

fn require(holds: bool) -> Result<(), Refusal> {
    if holds {
        Ok(())
    } else {
        Err(Refusal::Conflict)
    }
}

impl Ledger {
    /// Whether the ledger would stay sound. With what it has just decided, it does.
    pub(super) fn check_change(&self, change: &Change) -> Result<(), Refusal> {
        let layout = &self.books.layout;
        let lease_of = |id| self.slot(id).map(|slot| &self.books.entry(slot).lease);
        match *change {
            // It is checked as it is made, since it uses what the check finds out.
            Change::Admitted(_) => Ok(()),
            Change::Granted { lease, devices, .. } => {
                let entry = self.books.entry(self.slot(lease)?);
                require(entry.lease.state.is_waiting())?;
                self.check_slices(entry.ask(), devices).map(drop)
            }
            Change::Ended { lease, .. } | Change::Held { lease, .. } => self.slot(lease).map(drop),
            Change::Preempted { lease, by, .. } => require(
                lease_of(lease)?.state == State::Granted
                    && (by == lease || lease_of(by)?.state.is_waiting()),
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

    /// Whether `lease` can be entered, its slices aside.
    fn check_lease(&self, lease: &Lease, stated_mw: u32) -> Result<(), Refusal> {
        let request = &lease.request;
        self.leaf_of(request)?;
        self.books
            .table
            .has_room(request.user)
            .map_err(Refusal::Full)?;
        require(lease.id.0 != 0 && self.books.table.find(lease.id).is_none())?;
        require(!request.lacks_slices() && request.gpu <= Amount::ONE)?;
        require(request.cpu.max(request.mem) <= limits::HOST_AMOUNT)?;
        require(stated_mw <= limits::LEASE_POWER_MW)?;
        require(!lease.state.is_waiting() || lease.devices.is_empty())
    }

    /// Whether `devices` are the right number, lie in one partition, and have the room.
    fn check_slices(&self, ask: Ask, devices: DeviceSet) -> Result<Seat, Refusal> {
        let (Books { layout, tally, .. }, request) = (&self.books, ask.request);
        let (mut sum, mut partition, mut count) = (Slice::ZERO, request.partition, 0);
        for id in devices.iter() {
            let device = layout.device(id).ok_or(Refusal::UnknownDevice)?;
            let slice = layout.slice(request, device).ok_or(Refusal::Conflict)?;
            let used = tally.loads[device.partition.index()].devices[id.index()];
            require(slice.plus(used).fits_in(Slice::whole(device)))?;
            require(count == 0 || device.partition == partition)?;
            (sum, partition, count) = (sum.plus(slice), device.partition, count + 1);
        }
        require(count == request.count)?;
        Ok((sum, layout.power(ask, devices, sum), partition))
    }

    /// Makes `change`, or refuses it and changes nothing.
    pub fn apply(&mut self, change: &Change) -> Result<(), Refusal> {
        self.apply_with_power(change, 0)
    }

    /// The same, where the lease of a [`Change::Admitted`] has [stated](Self::submit_with_power)
    /// this power. Other changes pass over it.
    pub fn apply_with_power(&mut self, change: &Change, stated_mw: u32) -> Result<(), Refusal> {
        while self.books.recount() {}
        self.check_change(change)?;
        let sequel = self.scheduler.prepare(&self.books, change, stated_mw);
        match *change {
            Change::Admitted(ref lease) if lease.state.is_waiting() => {
                self.admit_waiter(lease, stated_mw)?
            }
            Change::Admitted(ref lease) => self.admit_holder(lease, stated_mw)?,
            Change::Ended { lease, .. } => self.end(self.slot(lease)?),
            Change::Granted {
                lease,
                devices,
                guest,
                since,
                deadline,
            } => {
                let (slot, serial) = (self.slot(lease)?, self.books.grants);
                self.books.grants = serial.wrapping_add(1);
                self.scheduler.forget(slot);
                if self.books.entry(slot).lease.state == State::Claiming {
                    self.scheduler.truce.note_winner(slot);
                }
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
                let (slot, victim) = (self.slot(lease)?, self.edit(lease, deadline)?);
                victim.state = State::Preempting;
                let leaf = victim.request.queue;
                if by != lease {
                    self.scheduler.truce.note_victim(slot, leaf);
                    self.rebook(self.slot(by)?, |lease| lease.state = State::Claiming);
                }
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
        self.scheduler.follow(&self.books, sequel);
        Ok(())
    }

    fn admit_holder(&mut self, lease: &Lease, stated_mw: u32) -> Result<(), Refusal> {
        self.check_lease(lease, stated_mw)?;
        let request = &lease.request;
        let seat = self.check_slices(Ask { request, stated_mw }, lease.devices)?;
        self.enter(lease, stated_mw, seat)?;
        if lease.serial == self.books.grants {
            self.books.grants = lease.serial.wrapping_add(1);
        }
        Ok(())
    }

    fn admit_waiter(&mut self, lease: &Lease, stated_mw: u32) -> Result<(), Refusal> {
        self.check_lease(lease, stated_mw)?;
        let slot = self.enter(lease, stated_mw, self.books.seat(lease, stated_mw))?;
        self.find_home(slot);
        Ok(())
    }

    /// Call when the waiting lease in `slot` has a new request.
    pub(super) fn find_home(&mut self, slot: Slot) {
        self.reviewed = self.reviewed.min(slot.index());
        // On a stale tree, nobody has asked yet whether it can ever start.
        self.is_reviewing |= self.books.tree.is_stale();
        if !self.is_reviewing && !self.config().partitions.is_empty() {
            let ask = self.books.entry(slot).ask();
            self.books.table.entries[slot].home =
                self.books.home(ask).unwrap_or(ask.request.partition);
        }
    }

    fn enter(&mut self, lease: &Lease, stated_mw: u32, seat: Seat) -> Result<Slot, Refusal> {
        let slot = self.books.enter(lease, stated_mw, seat);
        self.ids_used = self.ids_used.max(lease.id.0);
        self.deadlines.note(lease.deadline);
        slot.ok_or(Refusal::Full(Limit::Leases))
    }

    fn end(&mut self, slot: Slot) {
        let Lease { request, state, .. } = &self.books.entry(slot).lease;
        let queue = request.queue;
        if matches!(state, State::Granted | State::Overtime) {
            self.scheduler.truce.end();
        }
        self.scheduler.forget(slot);
        if self.books.strike(slot) {
            self.note_if_idle(queue);
        }
    }

    /// Call when a lease has left `queue`.
    pub(super) fn note_if_idle(&mut self, queue: QueueId) {
        let kind = self.books.layout.queue(queue).map(|queue| queue.kind);
        if kind == Some(QueueKind::OnDemand) && !self.books.has_leases(queue) {
            self.deadlines.restart_idle_time(queue);
        }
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
        self.books.find_critical();
        self.reshape();
        Ok(())
    }

    /// One of the changes that rebuild this ledger on top of its [`config`](Self::config), and the
    /// cursor of the next. Start at 0, and change nothing until it returns `None`.
    /// A lease needs its [`stated_power`](Self::stated_power) with it.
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
