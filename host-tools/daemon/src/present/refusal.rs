//! Why a request changed nothing.

use std::time::Duration;

use aliquot_client::{BoardBootloader, Code, Error};
use aliquot_config::{
    format_amount, format_duration, format_power, format_size, name, resource_name, suggest,
};
use aliquot_core::{
    Amount, ConfigError, Invalid, Lease, Limit, Never, Percent, QueueId, Refusal, Request, Resource,
};
use aliquot_link::Rejection;

use super::view::View;
use super::view::{counted, quantity};
use crate::arbiter::Failure;

impl View<'_> {
    /// `request` is the request for a lease that failed, if it was one.
    pub(crate) fn explain_failure(&self, failure: Failure, request: Option<&Request>) -> Error {
        let (code, message) = match failure {
            Failure::Other(error) => return error,
            Failure::Rejected(Rejection::Refused(refusal)) => self.explain_refusal(refusal, request),
            Failure::Rejected(Rejection::Config(error)) => self.explain_config_error(error),
            Failure::Rejected(Rejection::Storage) => (
                Code::Unreachable,
                "the arbiter could not store the change, so nothing changed; the disk may be full, \
                 or the board's flash worn out"
                    .into(),
            ),
            Failure::Rejected(Rejection::TooLarge) => {
                (Code::Invalid, "the configuration is larger than this arbiter can store".into())
            }
            Failure::Rejected(Rejection::Braking) => (Code::Unreachable, BoardBootloader::BRAKING.into()),
            Failure::Rejected(Rejection::Unsupported) => (Code::Invalid, BoardBootloader::UNSUPPORTED.into()),
            Failure::Rejected(Rejection::OutOfOrder) => {
                (Code::Unreachable, "the arbiter was interrupted, and nothing changed; try again".into())
            }
        };
        Error::new(code, message)
    }

    fn explain_refusal(&self, refusal: Refusal, request: Option<&Request>) -> (Code, String) {
        let changed = |what| format!("the {what} was removed a moment ago; try again");
        match (refusal, request) {
            (Refusal::Invalid(invalid), _) => (Code::Invalid, explain_invalid(invalid)),
            (Refusal::Never(never), Some(request)) => (
                Code::Never,
                format!(
                    "this can never be granted: {}",
                    self.explain_never(never, request)
                ),
            ),
            (Refusal::NoRoom(reason), Some(request)) => (
                Code::NoRoom,
                format!(
                    "there is no room now: {}",
                    self.explain_reason(reason, request)
                ),
            ),
            (Refusal::NotALeaf, Some(request)) => {
                (Code::Invalid, self.explain_parent(request.queue))
            }
            (Refusal::Full(limit), _) => (Code::Limit, explain_limit(limit)),
            (Refusal::UnknownLease, _) => (Code::Ended, "the lease has ended".into()),
            (Refusal::UnknownQueue, _) => (Code::Invalid, changed("queue")),
            (Refusal::UnknownDevice, _) => (Code::Invalid, changed("device")),
            (Refusal::UnknownPartition, _) => (Code::Invalid, changed("partition")),
            (Refusal::NoTemplate, _) => (Code::Invalid, changed("queue's template")),
            (Refusal::NotRenewable, _) => (
                Code::Conflict,
                "the lease cannot be renewed: it is still waiting, or is being ended".into(),
            ),
            (Refusal::Oversubscribed { resource, sum }, _) => {
                let (sum, resource) = (Percent::display(sum), resource_name(resource));
                let message = format!(
                    "the queue and its siblings would have {sum} of their parent's {resource}, and \
                     100% is all there is; lower another one first"
                );
                (Code::Conflict, message)
            }
            (other, _) => (
                Code::Conflict,
                format!("the arbiter refused the change: {other:?}"),
            ),
        }
    }

    fn explain_never(&self, never: Never, request: &Request) -> String {
        let own_queue = self.names.queue_name(request.queue);
        let amount = |resource, value: u32| format_amount(resource, value.into());
        match never {
            Never::Devices { wanted, usable } => {
                let hint = match self.names.catalog.partition_names().count() {
                    1 => "",
                    _ => {
                        "; one lease lies in one partition, and an exclusive one must be named with --partition"
                    }
                };
                format!(
                    "it needs {}, and may use {usable}{hint}",
                    counted(wanted, "device")
                )
            }
            Never::GpuMem { largest } => {
                let (need, most) = (
                    format_size(request.gpu_mem.into()),
                    format_size(largest.into()),
                );
                format!("it needs {need} of gpu-mem on a device, and the most to be had is {most}")
            }
            Never::WholeOnly => {
                "it asks for a fraction, and these devices are only granted whole; use --gpu 1"
                    .into()
            }
            Never::Host {
                resource: Resource::POWER,
                need,
                total,
            } => format!(
                "it counts for {}, and the power budget is {}; ask for less, or say with --power what it draws",
                format_power(need),
                format_power(total)
            ),
            Never::Host {
                resource,
                need,
                total,
            } => {
                format!(
                    "it needs {}, and the host has {}",
                    quantity(resource, need),
                    amount(resource, total)
                )
            }
            Never::QueueLimit {
                queue,
                resource,
                need,
                limit,
            } => {
                let (need, limit) = (quantity(resource, need), amount(resource, limit));
                format!(
                    "it needs {need}, and {} has a limit of {limit}",
                    self.names.queue_name(queue)
                )
            }
            Never::UserLimit {
                resource,
                need,
                limit,
            } => {
                let (need, limit) = (quantity(resource, need), amount(resource, limit));
                format!("it needs {need}, and {own_queue} has a user-limit of {limit}")
            }
            Never::NoneMayRun => format!("{own_queue} has a max-running of 0"),
            Never::MaxTime(most) => {
                let most = format_duration(Duration::from_millis(most.millis().unwrap_or(0)));
                format!(
                    "{own_queue} has a max-time of {most}; give no longer a --time, and no --service"
                )
            }
            Never::NoAccess => {
                format!(
                    "{own_queue} has no access to partition {}",
                    self.names.partition_name(request.partition)
                )
            }
        }
    }

    fn explain_parent(&self, queue: QueueId) -> String {
        let parent = self.names.queue_name(queue);
        let is_below = |leaf: &&str| {
            std::iter::successors(name::parent(leaf), |it| name::parent(it)).any(|it| it == parent)
        };
        let below: Vec<&str> = self
            .names
            .catalog
            .settings()
            .leaves()
            .filter(is_below)
            .collect();
        let choices = match below.as_slice() {
            [] => format!("name one such as {}", name::child(parent, "mine")),
            _ => suggest::hint("", below),
        };
        format!("{parent} takes no requests itself, only the queues below it do; {choices}")
    }

    pub(crate) fn explain_config_error(&self, error: ConfigError) -> (Code, String) {
        let in_use = |what: String, wanted: &dyn Fn(&Lease) -> bool| {
            let leases = self
                .leases_where(wanted)
                .unwrap_or_else(|| "a lease".into());
            let message = format!("{what} while it has {leases}; let that work end, or release it");
            (Code::Conflict, message)
        };
        match error {
            ConfigError::TooMany(limit) => (Code::Invalid, explain_limit(limit)),
            ConfigError::DeviceInUse(id) => in_use(
                format!(
                    "device {} cannot be removed, made smaller or relabelled",
                    self.names.device_name(id)
                ),
                &|lease| lease.devices.contains(id),
            ),
            ConfigError::QueueInUse(id) => in_use(
                format!(
                    "queue {} cannot be removed, moved or given children",
                    self.names.queue_name(id)
                ),
                &|lease| lease.request.queue == id,
            ),
            ConfigError::PartitionInUse(id) => in_use(
                format!(
                    "partition {} cannot be removed",
                    self.names.partition_name(id)
                ),
                &|lease| lease.request.partition == id,
            ),
            other => (
                Code::Invalid,
                format!("the arbiter finds the configuration malformed: {other:?}"),
            ),
        }
    }
}

fn explain_invalid(invalid: Invalid) -> String {
    match invalid {
        Invalid::TooSmall => {
            format!(
                "the least that can be asked for is {} of a device",
                Amount::MIN
            )
        }
        Invalid::SpansDevices => {
            "a fraction lies on one device; for a share of each of two, use --gpu 3/4 --count 2"
                .into()
        }
        Invalid::NoSlices => {
            "the board's firmware is too old for --gpu 0; `aliquot board flash` updates it".into()
        }
        Invalid::TimedService => "a service has no end, so it cannot have a time as well".into(),
        Invalid::WeightAsLimit => "a limit cannot be a weight; try 60%".into(),
    }
}

fn explain_limit(limit: Limit) -> String {
    let size = limit.size();
    match limit {
        Limit::Devices => format!("the limit is {size} devices"),
        Limit::Queues => format!("the limit is {size} queues, with those that are made on demand"),
        Limit::Levels => format!("the limit is {size} levels of queues"),
        Limit::Partitions => format!("the limit is {size} partitions"),
        Limit::Users => format!("the limit is {size} users with leases at once; try again later"),
        Limit::Leases => format!(
            "the limit is {size} leases, held or waiting; try again later, or use `aliquot submit`, which takes thousands"
        ),
    }
}
