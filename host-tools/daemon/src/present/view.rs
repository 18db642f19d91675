//! A read-only view of the daemon, and the phrases that all of its descriptions share.

use std::collections::BTreeMap;

use aliquot_config::{format_amount, resource_name};
use aliquot_core::{Lease, Resource};
use aliquot_gpu::Gpus;
use aliquot_link::Survey;
use aliquot_logic::leases::Leases;
use aliquot_logic::names::Lookup;
use aliquot_sensors::Status;

use crate::arbiter::Arbiter;

/// All that is needed to put the state of the box into words.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub names: Lookup<'a>,
    pub leases: &'a Leases,
    pub gpus: &'a Gpus,
    pub arbiter: &'a Arbiter,
    /// The last that was heard of each sensor.
    pub sensors: &'a BTreeMap<usize, Status>,
    /// The arbiter's own figures, if they have just been read.
    pub survey: Option<&'a Survey>,
    pub now_ms: u64,
}

/// "3/2" for GPUs, which need no label, and otherwise "8GiB of gpu-mem".
pub(super) fn quantity(resource: Resource, value: u32) -> String {
    let amount = format_amount(resource, value.into());
    match resource {
        Resource::Gpu => amount,
        _ => format!("{amount} of {}", resource_name(resource)),
    }
}

/// "1 device" or "2 devices".
pub(super) fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

impl View<'_> {
    /// "leases 3 (ana), 4 (bo)", if there are any that `wanted` accepts.
    pub(crate) fn leases_where(&self, wanted: impl Fn(&Lease) -> bool) -> Option<String> {
        const MOST_NAMED: usize = 12;
        let records = self.leases.iter().filter(|record| wanted(&record.lease));
        let all: Vec<_> = records
            .map(|it| format!("{} ({})", it.id(), it.facts.about.user))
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
