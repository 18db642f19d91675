//! What outlives the daemon's process, in `state/` in its home.
//!
//! | File | Holds | Synced |
//! |---|---|---|
//! | `ledger.flash` | the built-in arbiter's journal | as the journal asks |
//! | `memory.json` | which ledger is this home's, and a copy of its configuration | always |
//! | `board.json`, `queues.json` | where that arbiter was found; the names of queues made on demand | always |
//! | `aliquot.db` | each lease with its processes, how leases ended, the events and the accounts | now and then |
//! | `jobs.db` | the submitted jobs | before a reply or a start |
//! | `lock` | the right to be this home's daemon, and the last lease that it handed over | never |
//!
//! Lease records need no sync, because whatever loses them ends their leases too. A power cut can cost
//! the last events, and never damages the database.

mod accounts;
mod checkpoint;
mod database;
mod energy;
mod folder;
mod jobs;
mod rows;
mod salvage;
mod shelf;
mod version_1;

pub(crate) use accounts::Reading;
pub(crate) use database::{Retention, Store};
pub(crate) use energy::{Bill, Meter};
pub(crate) use folder::{Folder, SideFile};
pub(crate) use jobs::{Filter, JobStore};
pub(crate) use rows::LeaseRow;
pub(crate) use shelf::Source;
