//! The leases, found by id, and one account with one waiting line for each user in each leaf.

use core::iter::successors;

use heapless::Vec;

use super::load::Ask;
use super::pool::{Pool, Slot, SlotSet};
use super::sign::Sign;
use super::slice::Slice;
use crate::ids::{LeaseId, PartitionId, QueueId, UserId};
use crate::lease::Lease;
use crate::limits::{LEASES, Limit, USERS};
use crate::resources::Resources;

/// A lease's [`Entry::slices`], [`Entry::power_mw`] and [`Entry::partition`].
pub type Seat = (Slice, u32, PartitionId);

#[derive(Clone)]
pub struct Entry {
    pub lease: Lease,
    /// The part of [`Entry::need`] that is on devices.
    pub slices: Slice,
    /// The power that its request states, or zero.
    pub stated_mw: u32,
    /// What it counts for against the power budget or, while it waits, the least that it could.
    pub power_mw: u32,
    /// Where its devices are or, while it waits, the partition that it names.
    pub partition: PartitionId,
    /// While it waits: the first partition that could grant it on an idle box.
    pub home: PartitionId,
    pub account: Slot,
    next_in_bucket: Option<Slot>,
    /// A line is a ring, so the last of it leads to the first.
    next_in_line: Option<Slot>,
}

// These two are a third of a board's RAM.
const _: () = assert!(size_of::<Entry>() == 112 && size_of::<Account>() == 24);

impl Entry {
    /// What it holds or, while it waits, the least that it could be granted with.
    pub const fn need(&self) -> Resources {
        self.slices.with_host_part(&self.lease.request)
    }

    pub const fn ask(&self) -> Ask<'_> {
        Ask {
            request: &self.lease.request,
            stated_mw: self.stated_mw,
        }
    }

    pub fn asks_the_same(&self, other: Ask) -> bool {
        self.lease.request == *other.request && self.stated_mw == other.stated_mw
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

/// It closes with its last lease.
#[derive(Clone)]
pub struct Account {
    /// Its user's place in [`Table::users`].
    user: u8,
    /// The parts of its [`Holding`], whose padding would cost 2 KiB of RAM.
    used: Resources,
    running: u16,
    /// The end of its waiting line, which goes by priority, then arrival.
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

    fn count(&mut self, need: Resources, sign: Sign) {
        self.used = sign.apply_to_all(self.used, need);
        sign.bump(&mut self.running);
    }
}

#[derive(Clone)]
pub struct Table {
    pub entries: Pool<Entry>,
    /// The entries that are in line.
    pub waiting: SlotSet,
    /// Every account has a lease, so there is room for an account whenever there is for a lease.
    pub accounts: Pool<Account>,
    /// Chains of entries by id. Ids are handed out in sequence, which keeps the chains short.
    buckets: [Option<Slot>; BUCKETS],
    first_account: [Option<Slot>; QueueId::COUNT],
    /// Each user, with the number of their accounts. A place with none is free.
    users: Vec<(UserId, u8), USERS>,
}

const BUCKETS: usize = LEASES / 4;

const fn bucket(id: LeaseId) -> usize {
    (id.0 % BUCKETS as u64) as usize
}

impl Table {
    pub const fn new() -> Self {
        Self {
            entries: Pool::new(),
            waiting: SlotSet::EMPTY,
            accounts: Pool::new(),
            buckets: [None; BUCKETS],
            first_account: [None; QueueId::COUNT],
            users: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.waiting = SlotSet::EMPTY;
        self.accounts.clear();
        self.buckets.fill(None);
        self.first_account.fill(None);
        self.users.clear();
    }

    pub fn find(&self, id: LeaseId) -> Option<Slot> {
        let mut slot = self.buckets[bucket(id)]?;
        while self.entries[slot].lease.id != id {
            slot = self.entries[slot].next_in_bucket?;
        }
        Some(slot)
    }

    pub fn accounts_in(&self, queue: QueueId) -> impl Iterator<Item = Slot> + Clone {
        successors(self.first_account[queue.index()], |&slot| {
            self.accounts[slot].next_in_queue
        })
    }

    pub fn account_of(&self, queue: QueueId, user: UserId) -> Option<Slot> {
        let is_theirs = |&slot: &Slot| self.users[usize::from(self.accounts[slot].user)].0 == user;
        self.accounts_in(queue).find(is_theirs)
    }

    /// The head of the waiting line of `account`.
    pub fn first(&self, account: Slot) -> Option<Slot> {
        self.entries[self.accounts[account].last?].next_in_line
    }

    pub fn last(&self, account: Slot) -> Option<Slot> {
        self.accounts[account].last
    }

    /// The request that follows the one in `slot` in its line.
    pub fn behind(&self, slot: Slot) -> Option<Slot> {
        let entry = &self.entries[slot];
        (entry.next_in_line).filter(|_| self.accounts[entry.account].last != Some(slot))
    }

    /// A waiting line, from `first` to its end.
    pub fn line(&self, first: Option<Slot>) -> impl Iterator<Item = Slot> {
        successors(first, |&slot| self.behind(slot))
    }

    /// Whether there is room for one more lease of `user`.
    pub fn has_room(&self, user: UserId) -> Result<(), Limit> {
        let is_anothers = |&(known, accounts): &(UserId, u8)| accounts > 0 && known != user;
        if self.entries.len() == LEASES {
            Err(Limit::Leases)
        } else if self.users.is_full() && self.users.iter().all(is_anothers) {
            Err(Limit::Users)
        } else {
            Ok(())
        }
    }

    /// Enters a lease, and puts it in its account. Ask [`Table::has_room`] first.
    pub fn insert(&mut self, lease: &Lease, stated_mw: u32, seat: Seat) -> Option<Slot> {
        let (slices, power_mw, partition) = seat;
        let (queue, user) = (lease.request.queue, lease.request.user);
        let account = self
            .account_of(queue, user)
            .or_else(|| self.open(queue, user))?;
        let slot = self.entries.insert(Entry {
            lease: *lease,
            slices,
            stated_mw,
            power_mw,
            partition,
            home: partition,
            account,
            next_in_bucket: self.buckets[bucket(lease.id)],
            next_in_line: None,
        })?;
        self.buckets[bucket(lease.id)] = Some(slot);
        self.charge(slot);
        Some(slot)
    }

    /// Removes a lease, and says whether its account closed with it.
    pub fn remove(&mut self, slot: Slot) -> bool {
        let entry = &self.entries[slot];
        let (id, queue) = (entry.lease.id, entry.lease.request.queue);
        let (account, next) = (entry.account, entry.next_in_bucket);
        self.discharge(slot);
        let mut link = &mut self.buckets[bucket(id)];
        while let Some(other) = link.filter(|&other| other != slot) {
            link = &mut self.entries[other].next_in_bucket;
        }
        *link = next;
        self.entries.remove(slot);
        self.close_if_empty(queue, account)
    }

    /// Puts `lease` in place of the one in `slot`, and in the account and the place that are now its own.
    pub fn replace(&mut self, slot: Slot, lease: &Lease) {
        let (old, queue, user) = (&self.entries[slot], lease.request.queue, lease.request.user);
        let (old_queue, old_account) = (old.lease.request.queue, old.account);
        self.discharge(slot);
        self.close_if_empty(old_queue, old_account);
        // There is room: the user has a place or has just left one, and no account lacks a lease.
        if let Some(account) = (self.account_of(queue, user)).or_else(|| self.open(queue, user)) {
            (self.entries[slot].lease, self.entries[slot].account) = (*lease, account);
            self.charge(slot);
        }
    }

    /// Gives each lease that holds slices those that `slices_of` says, in its account too.
    pub fn renew_slices(&mut self, mut slices_of: impl FnMut(&Entry) -> Slice) {
        let entries = self.entries.iter_mut();
        for entry in entries.filter(|entry| !entry.lease.state.is_waiting()) {
            let account = &mut self.accounts[entry.account];
            account.count(entry.need(), Sign::Out);
            entry.slices = slices_of(entry);
            account.count(entry.need(), Sign::In);
        }
    }

    /// Puts the lease in `slot` in its account's line, or counts it in what the account holds.
    pub fn charge(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        if entry.lease.state.is_waiting() {
            self.join_line(slot);
        } else {
            self.accounts[entry.account].count(entry.need(), Sign::In);
        }
    }

    /// Undoes [`Table::charge`].
    pub fn discharge(&mut self, slot: Slot) {
        let entry = &self.entries[slot];
        if entry.lease.state.is_waiting() {
            self.leave_line(slot);
        } else {
            self.accounts[entry.account].count(entry.need(), Sign::Out);
        }
    }

    fn join_line(&mut self, slot: Slot) {
        let (entry, account) = (&self.entries[slot], self.entries[slot].account);
        let is_ahead = |&other: &Slot| self.entries[other].goes_before(entry);
        let last = self.accounts[account].last;
        let goes_last = last.as_ref().is_none_or(is_ahead);
        let ahead = || self.line(self.first(account)).take_while(is_ahead).last();
        let previous = if goes_last { last } else { ahead().or(last) };
        let next = previous.and_then(|it| self.entries[it].next_in_line.replace(slot));
        self.entries[slot].next_in_line = next.or(Some(slot));
        if goes_last {
            self.accounts[account].last = Some(slot);
        }
        self.waiting.set(slot, true);
    }

    fn leave_line(&mut self, slot: Slot) {
        let account = self.entries[slot].account;
        let (ahead, last) = (
            before(slot, self.line(self.first(account))),
            self.accounts[account].last,
        );
        self.entries[ahead.or(last).unwrap_or(slot)].next_in_line = self.entries[slot].next_in_line;
        if last == Some(slot) {
            self.accounts[account].last = ahead;
        }
        self.waiting.set(slot, false);
    }

    /// Whether the line of `account` is in order.
    pub fn line_is_sound(&self, account: Slot) -> bool {
        let first = self.first(account);
        let mut pairs = self.line(first).zip(self.line(first).skip(1));
        pairs.all(|(ahead, behind)| self.entries[ahead].goes_before(&self.entries[behind]))
    }

    fn open(&mut self, queue: QueueId, user: UserId) -> Option<Slot> {
        let own = self.users.iter().position(|&(known, _)| known == user);
        let free = || self.users.iter().position(|&(_, accounts)| accounts == 0);
        let place = own.or_else(free).unwrap_or(self.users.len());
        match self.users.get_mut(place) {
            Some(known) => *known = (user, known.1 + 1),
            None => self.users.push((user, 1)).ok()?,
        }
        let account = self.accounts.insert(Account {
            user: place as u8,
            used: Resources::ZERO,
            running: 0,
            last: None,
            next_in_queue: self.first_account[queue.index()],
        })?;
        self.first_account[queue.index()] = Some(account);
        Some(account)
    }

    fn close_if_empty(&mut self, queue: QueueId, account: Slot) -> bool {
        let Account {
            user,
            running: 0,
            last: None,
            next_in_queue,
            ..
        } = self.accounts[account]
        else {
            return false;
        };
        match before(account, self.accounts_in(queue)) {
            Some(previous) => self.accounts[previous].next_in_queue = next_in_queue,
            None => self.first_account[queue.index()] = next_in_queue,
        }
        self.accounts.remove(account);
        self.users[usize::from(user)].1 -= 1;
        true
    }
}

/// The slot before `slot` in a list that holds it.
fn before(slot: Slot, list: impl Iterator<Item = Slot>) -> Option<Slot> {
    list.take_while(|&other| other != slot).last()
}
