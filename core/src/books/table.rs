//! The leases, found by id, and one account with one waiting line for each user in each leaf.

use core::hint::cold_path;
use core::iter::successors;

use heapless::Vec;

use super::pool::{Pool, Slot};
use super::sign::Sign;
use super::slice::Slice;
use crate::ids::{LeaseId, PartitionId, QueueId, UserId};
use crate::lease::{Lease, State};
use crate::limits::{LEASES, Limit, USERS};
use crate::resources::Resources;

/// The part of a lease's [`Entry::need`] that is on devices, and its [`Entry::partition`].
pub type Seat = (Slice, PartitionId);

#[derive(Clone)]
pub struct Entry {
    pub lease: Lease,
    /// What it holds or, while it waits, the least that it could be granted with.
    pub need: Resources,
    /// Where its devices are or, while it waits, the partition that it names.
    pub partition: PartitionId,
    pub account: Slot,
    next_in_bucket: Option<Slot>,
    next_in_line: Option<Slot>,
}

impl Entry {
    pub const fn seat(&self) -> Seat {
        (Slice::sum_in(self.need), self.partition)
    }

    fn goes_before(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.lease, &other.lease);
        (theirs.request.priority, own.id) < (own.request.priority, theirs.id)
    }
}

/// What one user holds in one leaf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub used: Resources,
    pub running: u16,
}

impl Holding {
    pub fn with(self, need: Resources) -> Self {
        Self {
            used: self.used.zip(need, u32::wrapping_add),
            running: self.running + 1,
        }
    }
}

#[derive(Clone)]
pub struct Account {
    pub user: UserId,
    pub queue: QueueId,
    /// The parts of its [`Holding`], whose padding would cost 2 KiB of RAM.
    used: Resources,
    running: u16,
    /// Held or waiting. The account closes with its last lease.
    pub leases: u16,
    /// The ends of its waiting line, which goes by priority, then arrival.
    pub first: Option<Slot>,
    last: Option<Slot>,
    next_in_queue: Option<Slot>,
}

impl Account {
    pub const fn holding(&self) -> Holding {
        Holding {
            used: self.used,
            running: self.running,
        }
    }

    #[inline(always)]
    fn count(&mut self, need: Resources, sign: Sign) {
        self.used = sign.apply_to_all(self.used, need);
        sign.bump(&mut self.running);
    }
}

#[derive(Clone)]
pub struct Table {
    pub entries: Pool<Entry>,
    /// Every account has a lease, so there is room for an account whenever there is for a lease.
    pub accounts: Pool<Account>,
    /// Chains of entries by id. Ids are handed out in sequence, which keeps the chains short.
    buckets: [Option<Slot>; LEASES],
    first_account: [Option<Slot>; QueueId::COUNT],
    /// Each user, with the number of their accounts.
    users: Vec<(UserId, u8), USERS>,
}

const fn bucket(id: LeaseId) -> usize {
    (id.0 % LEASES as u64) as usize
}

impl Table {
    pub const fn new() -> Self {
        Self {
            entries: Pool::new(),
            accounts: Pool::new(),
            buckets: [None; LEASES],
            first_account: [None; QueueId::COUNT],
            users: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.accounts.clear();
        self.buckets.fill(None);
        self.first_account.fill(None);
        self.users.clear();
    }

    #[inline(always)]
    pub fn find(&self, id: LeaseId) -> Option<Slot> {
        let mut slot = self.buckets[bucket(id)]?;
        while self.entries[slot].lease.id != id {
            slot = self.entries[slot].next_in_bucket?;
        }
        Some(slot)
    }

    /// The first slot from index `from` on whose lease passes `test`, for loops that edit the table.
    pub fn next_where(&self, from: usize, test: impl Fn(&Lease) -> bool) -> Option<Slot> {
        self.entries
            .iter_from(from)
            .find(|(_, entry)| test(&entry.lease))
            .map(|(slot, _)| slot)
    }

    pub fn accounts_in(&self, queue: QueueId) -> impl Iterator<Item = Slot> + Clone {
        successors(self.first_account[queue.index()], |&slot| {
            self.accounts[slot].next_in_queue
        })
    }

    #[inline(always)]
    pub fn account_of(&self, queue: QueueId, user: UserId) -> Option<Slot> {
        let mut slot = self.first_account[queue.index()]?;
        while self.accounts[slot].user != user {
            slot = self.accounts[slot].next_in_queue?;
        }
        Some(slot)
    }

    /// A waiting line, from `first` to its end.
    pub fn line(&self, first: Option<Slot>) -> impl Iterator<Item = Slot> {
        successors(first, |&slot| self.entries[slot].next_in_line)
    }

    /// Whether there is room for one more lease of `user`.
    pub fn has_room(&self, user: UserId) -> Result<(), Limit> {
        if self.entries.len() == LEASES {
            Err(Limit::Leases)
        } else if self.users.is_full() && self.users.iter().all(|(known, _)| *known != user) {
            Err(Limit::Users)
        } else {
            Ok(())
        }
    }

    /// Enters a lease, and puts it in its account. Ask [`Table::has_room`] first.
    #[inline(always)]
    pub fn insert(&mut self, lease: &Lease, (sum, partition): Seat) -> Option<Slot> {
        let need = sum.with_host_part(&lease.request);
        let (queue, user) = (lease.request.queue, lease.request.user);
        let account = self
            .account_of(queue, user)
            .or_else(|| self.open(queue, user))?;
        self.accounts[account].leases += 1;
        let slot = self.entries.insert(
            #[inline(always)]
            || Entry {
                lease: *lease,
                need,
                partition,
                account,
                next_in_bucket: self.buckets[bucket(lease.id)],
                next_in_line: None,
            },
        )?;
        self.buckets[bucket(lease.id)] = Some(slot);
        self.charge(slot, account, lease.state, need);
        Some(slot)
    }

    /// Removes a lease, and says whether its account closed with it.
    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> bool {
        let entry = &self.entries[slot];
        let (id, account, next) = (entry.lease.id, entry.account, entry.next_in_bucket);
        self.discharge(slot);
        let mut link = &mut self.buckets[bucket(id)];
        while let Some(other) = link.filter(|&other| other != slot) {
            link = &mut self.entries[other].next_in_bucket;
        }
        *link = next;
        self.entries.remove(slot);
        self.accounts[account].leases -= 1;
        let was_last = self.accounts[account].leases == 0;
        if was_last {
            self.close(account);
        }
        was_last
    }

    /// Gives each lease that holds slices the need that `need_of` says, in its account too.
    pub fn renew_needs(&mut self, mut need_of: impl FnMut(&Entry) -> Resources) {
        for entry in self
            .entries
            .iter_mut()
            .filter(|entry| !entry.lease.state.is_waiting())
        {
            let (account, need) = (&mut self.accounts[entry.account], need_of(entry));
            account.count(core::mem::replace(&mut entry.need, need), Sign::Out);
            account.count(need, Sign::In);
        }
    }

    /// Puts the lease in `slot` in its account's line, or counts it in what the account holds.
    #[inline(always)]
    pub fn charge(&mut self, slot: Slot, account: Slot, state: State, need: Resources) {
        if state.is_waiting() {
            cold_path();
            self.join_line(slot);
        } else {
            self.accounts[account].count(need, Sign::In);
        }
    }

    /// Undoes [`Table::charge`].
    #[inline(always)]
    pub fn discharge(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        if entry.lease.state.is_waiting() {
            cold_path();
            self.leave_line(slot);
        } else {
            self.accounts[entry.account].count(entry.need, Sign::Out);
        }
    }

    fn join_line(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        let (account, is_ahead) = (entry.account, |&other: &Slot| {
            self.entries[other].goes_before(entry)
        });
        let Account { first, last, .. } = self.accounts[account];
        let previous = last
            .filter(is_ahead)
            .or_else(|| self.line(first).take_while(is_ahead).last());
        let next = self.link_after(account, previous).replace(slot);
        self.entries[slot].next_in_line = next;
        if next.is_none() {
            self.accounts[account].last = Some(slot);
        }
    }

    fn leave_line(&mut self, slot: Slot) {
        let account = self.entries[slot].account;
        let previous = before(slot, self.line(self.accounts[account].first));
        let next = self.entries[slot].next_in_line.take();
        *self.link_after(account, previous) = next;
        if next.is_none() {
            self.accounts[account].last = previous;
        }
    }

    fn link_after(&mut self, account: Slot, previous: Option<Slot>) -> &mut Option<Slot> {
        match previous {
            Some(previous) => &mut self.entries[previous].next_in_line,
            None => &mut self.accounts[account].first,
        }
    }

    /// Whether the line of `account` is in order and ends where it says.
    pub fn line_is_sound(&self, account: Slot) -> bool {
        let Account { first, last, .. } = self.accounts[account];
        let mut pairs = self.line(first).zip(self.line(first).skip(1));
        pairs.all(|(ahead, behind)| self.entries[ahead].goes_before(&self.entries[behind]))
            && self.line(first).last() == last
    }

    #[inline(never)]
    fn open(&mut self, queue: QueueId, user: UserId) -> Option<Slot> {
        match self.users.iter_mut().find(|(known, _)| *known == user) {
            Some((_, accounts)) => *accounts += 1,
            None => self.users.push((user, 1)).ok()?,
        }
        let account = self.accounts.insert(|| Account {
            user,
            queue,
            used: Resources::ZERO,
            running: 0,
            leases: 0,
            first: None,
            last: None,
            next_in_queue: self.first_account[queue.index()],
        })?;
        self.first_account[queue.index()] = Some(account);
        Some(account)
    }

    #[inline(never)]
    fn close(&mut self, account: Slot) {
        let Account {
            user,
            queue,
            next_in_queue,
            ..
        } = self.accounts[account];
        match before(account, self.accounts_in(queue)) {
            Some(previous) => self.accounts[previous].next_in_queue = next_in_queue,
            None => self.first_account[queue.index()] = next_in_queue,
        }
        self.accounts.remove(account);
        if let Some(at) = self.users.iter().position(|(known, _)| *known == user) {
            self.users[at].1 -= 1;
            if self.users[at].1 == 0 {
                self.users.swap_remove(at);
            }
        }
    }
}

/// The slot before `slot` in a list that holds it.
fn before(slot: Slot, list: impl Iterator<Item = Slot>) -> Option<Slot> {
    list.take_while(|&other| other != slot).last()
}
