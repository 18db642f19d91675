//! The ledger's check of itself: every sum is worked out again from the leases.

use core::fmt;

use super::Ledger;
use crate::books::load::Footprint;
use crate::books::sign::Sign;
use crate::books::slice::Slice;
use crate::books::table::Holding;
use crate::books::tally::Tally;
use crate::resolve::resolve_with;
use crate::resources::Resources;

/// An invariant that does not hold. It is a fault of the core, never of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Violation(&'static str);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it does not hold that {}", self.0)
    }
}

impl core::error::Error for Violation {}

fn ensure(holds: bool, what: &'static str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(what)) }
}

impl Ledger {
    /// Checks every invariant. It is for tests: it walks all tables, on some 30 KiB of stack.
    pub fn check(&self) -> Result<(), Violation> {
        ensure(
            self.config().validate().is_ok(),
            "the configuration is valid",
        )?;
        self.check_leases()?;
        self.check_accounts()?;
        if !self.books.must_recount && !self.books.power.must_recount {
            self.check_sums()?;
        }
        if self.is_settled() {
            self.check_tree()?;
            self.check_reservations()?;
        }
        Ok(())
    }

    fn check_leases(&self) -> Result<(), Violation> {
        let books = &self.books;
        for (slot, entry) in books.table.entries.iter() {
            let (lease, request) = (&entry.lease, &entry.lease.request);
            ensure(
                books.table.find(lease.id) == Some(slot),
                "a lease is found by its id",
            )?;
            ensure(
                lease.id.0 <= self.ids_used,
                "no lease has an id that is still to be used",
            )?;
            ensure(self.leaf_of(request).is_ok(), "a lease is in a leaf")?;
            ensure(
                lease.deadline >= self.deadlines.next(),
                "no deadline is overlooked",
            )?;
            ensure(
                books.table.account_of(request.queue, request.user) == Some(entry.account),
                "a lease is in its user's account",
            )?;
            ensure(
                books.table.waiting.contains(slot) == lease.state.is_waiting(),
                "whoever waits is known to",
            )?;
            if lease.state.is_waiting() {
                ensure(lease.devices.is_empty(), "a waiting lease holds nothing")?;
                continue;
            }
            ensure(
                lease.devices.len() == request.count,
                "a lease has all its slices",
            )?;
            ensure(
                (lease.devices - books.layout.members(entry.partition)).is_empty(),
                "a lease lies in one partition",
            )?;
            let footprint = Footprint::new(&books.layout, entry.ask(), lease.devices);
            ensure(
                footprint == Footprint::held(entry)
                    || books.must_recount
                    || books.power.must_recount,
                "a lease is charged what it holds",
            )?;
        }
        Ok(())
    }

    fn check_accounts(&self) -> Result<(), Violation> {
        let table = &self.books.table;
        let mut accounted = 0;
        for (slot, account) in table.accounts.iter() {
            let held = self.books.holders().filter(|entry| entry.account == slot);
            let holding = held.fold(Holding::default(), |holding, entry| {
                holding.with(entry.need())
            });
            ensure(
                holding == account.holding(),
                "an account is the sum of its leases",
            )?;
            let waits_here = |&it: &_| {
                table.entries[it].account == slot && table.entries[it].lease.state.is_waiting()
            };
            let waiting = table.line(table.first(slot)).take_while(waits_here).count();
            let leases = usize::from(holding.running) + waiting;
            ensure(leases > 0, "an account closes with its last lease")?;
            ensure(
                table.line_is_sound(slot),
                "a line goes by priority, then arrival",
            )?;
            accounted += leases;
        }
        ensure(
            accounted == table.entries.len(),
            "every lease is held or in line",
        )
    }

    fn check_sums(&self) -> Result<(), Violation> {
        let books = &self.books;
        let mut tally = Tally::new();
        books
            .table
            .entries
            .iter()
            .for_each(|(_, entry)| tally.count(&books.layout, entry, Sign::In));
        ensure(tally == books.tally, "every sum is that of the leases")?;
        let held = books.holders().map(|entry| entry.slices.gpu).sum();
        ensure(
            books.history.holds(&books.layout, held),
            "past use counts what is held",
        )?;
        for device in &self.config().devices {
            let used = tally.loads[device.partition.index()].devices[device.id.index()];
            ensure(
                used.fits_in(Slice::whole(device)),
                "no device is over-committed",
            )?;
        }
        Ok(())
    }

    fn check_tree(&self) -> Result<(), Violation> {
        let (books, config) = (&self.books, self.config());
        let mut options = books.options;
        options.power_budget_mw = books.budget_mw();
        for partition in config.partition_ids() {
            let fresh = resolve_with(
                config,
                &options,
                books.out(),
                partition,
                config.total(partition, books.out()),
                |_| {},
            );
            for parent in crate::resolve::parents(config) {
                let (above, mut sum) = (&fresh[parent.index()], Resources::ZERO);
                for child in config.children(parent) {
                    let own = books.tree.get(child.id, partition);
                    ensure(*own == fresh[child.id.index()], "the tree is resolved")?;
                    ensure(
                        own.guarantee.fits_in(own.limit),
                        "a guarantee is within its limit",
                    )?;
                    ensure(
                        own.limit.fits_in(above.limit),
                        "a limit is within its parent's",
                    )?;
                    sum = sum.plus(own.guarantee);
                }
                ensure(
                    sum.fits_in(above.guarantee),
                    "guarantees add up to no more than their parent's",
                )?;
            }
        }
        Ok(())
    }

    fn check_reservations(&self) -> Result<(), Violation> {
        let (books, reservations) = (&self.books, &self.scheduler.reservations);
        for slot in reservations.reservers() {
            let lease = &books.entry(slot).lease;
            ensure(
                books.table.find(lease.id) == Some(slot) && lease.state.is_waiting(),
                "room is kept only for who waits",
            )?;
        }
        ensure(
            (reservations.confirmed & (books.out() | books.stopped())).is_empty(),
            "only ready devices are reserved",
        )
    }
}
