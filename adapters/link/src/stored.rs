//! A lease as its owner stores it.

use std::num::NonZeroU32;

use aliquot_core::{Lease, Ledger};
use aliquot_wire::V1;
use serde::{Deserialize, Serialize};

/// A [`Lease`] for a format that names its fields, such as JSON.
///
/// The names are those of version 1, whatever the core calls them. A field that is added later
/// must be optional, and a reader passes over one that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredLease {
    #[serde(flatten)]
    lease: V1<Lease>,
    /// The power that it states.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    power_mw: Option<NonZeroU32>,
}

impl StoredLease {
    /// `lease`, with what `ledger` knows of it besides.
    pub fn of(lease: Lease, ledger: &Ledger) -> Self {
        Self {
            lease: V1(lease),
            power_mw: NonZeroU32::new(ledger.stated_power(lease.id)),
        }
    }

    pub(crate) fn stated_mw(&self) -> u32 {
        self.power_mw.map_or(0, NonZeroU32::get)
    }
}

impl From<Lease> for StoredLease {
    fn from(lease: Lease) -> Self {
        Self {
            lease: V1(lease),
            power_mw: None,
        }
    }
}

impl From<StoredLease> for Lease {
    fn from(stored: StoredLease) -> Self {
        stored.lease.0
    }
}
