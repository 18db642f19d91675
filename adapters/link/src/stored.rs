//! A lease as its owner stores it.

use aliquot_core::Lease;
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
}

impl From<Lease> for StoredLease {
    fn from(lease: Lease) -> Self {
        Self { lease: V1(lease) }
    }
}

impl From<StoredLease> for Lease {
    fn from(stored: StoredLease) -> Self {
        stored.lease.0
    }
}
