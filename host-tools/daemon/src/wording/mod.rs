//! The arbiter's numbers, put into words.

mod reason;
mod refusal;

use aliquot_config::{format_amount, resource_name};
use aliquot_core::{Lease, Resource};

use crate::daemon::Daemon;

/// "3/2" for GPUs, which need no label, and otherwise "8GiB of gpu-mem".
fn quantity(resource: Resource, value: u32) -> String {
    let amount = format_amount(resource, value.into());
    match resource {
        Resource::Gpu => amount,
        _ => format!("{amount} of {}", resource_name(resource)),
    }
}

/// "1 device" or "2 devices".
fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

impl Daemon {
    /// "leases 3 (ana), 4 (bo)", if there are any that `wanted` accepts.
    pub(crate) fn leases_where(&self, wanted: impl Fn(&Lease) -> bool) -> Option<String> {
        const MOST_NAMED: usize = 12;
        let records = self
            .leases
            .records
            .values()
            .filter(|record| wanted(&record.lease));
        let all: Vec<_> = records
            .map(|it| format!("{} ({})", it.id(), it.user))
            .collect();
        match all.len() {
            0 => None,
            1 => Some(format!("lease {}", all[0])),
            2..=MOST_NAMED => Some(format!("leases {}", all.join(", "))),
            count => {
                let (named, more) = (all[..MOST_NAMED].join(", "), count - MOST_NAMED);
                Some(format!("leases {named} and {more} more"))
            }
        }
    }
}
