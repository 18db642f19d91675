//! A lease as the API shows it.

use std::time::Duration;

use aliquot_client::{self as api, EndReason, Explanation, Gpus, LeaseState};
use aliquot_config::format_duration;
use aliquot_core::{DeviceId, Instant, PartitionId, Resources, Span};
use aliquot_logic::leases::{Ending, Record};

use super::gpu_use::rounded;
use super::view::View;

impl View<'_> {
    /// `with_env` adds the job's variables, which may hold secrets.
    pub(crate) fn describe(&self, record: &Record, with_env: bool) -> api::Lease {
        let (lease, request, now) = (&record.lease, &record.lease.request, self.now_ms);
        let (facts, about) = (&record.facts, &record.facts.about);
        let slice = self
            .slices(record)
            .map(|(_, slice)| (slice.gpu, slice.gpu_mem))
            .min();
        let (gpu, gpu_mem) = slice.unwrap_or((request.gpu.0, request.gpu_mem));
        let deadline =
            (facts.expiry).map_or(lease.deadline, |it| lease.deadline.min(Instant(it.at_ms)));
        let mut shown = api::Lease {
            lease: api::LeaseId(record.id()),
            state: record.state(),
            reason: self.standing(record),
            queue: about.queue.clone(),
            devices: self
                .slices(record)
                .map(|(id, _)| self.names.device_name(id).to_owned())
                .collect(),
            gpu: if (gpu, gpu_mem) == (0, 0) && request.count > 0 {
                Gpus::ONE
            } else {
                Gpus(gpu.into())
            },
            gpu_mem_mib: gpu_mem.into(),
            count: request.count.into(),
            cpu_milli: request.cpu.into(),
            mem_mib: request.mem.into(),
            partition: (request.partition != PartitionId::DEFAULT)
                .then(|| self.names.partition_name(request.partition).to_owned()),
            priority: request.priority.into(),
            time_ms: request.time.millis(),
            service: request.service,
            user: about.user.clone(),
            hold: facts.hold,
            ending: record.ending().map(|ending| ending.reason),
            age_ms: now.saturating_sub(lease.since.0),
            remaining_ms: (deadline != Instant::NEVER).then(|| deadline.0.saturating_sub(now)),
            grace_ms: self.names.catalog.settings().grace.as_millis() as u64,
            pid: facts.pid,
            command: about.command.clone(),
            label: about.label.clone(),
            key: about.key.clone(),
            ..api::Lease::default()
        };
        if !record.is_waiting() {
            self.add_gpu_use(record, &mut shown, with_env);
        }
        if !record.is_waiting() && with_env {
            shown
                .env
                .insert("ALIQUOT_LEASE".into(), shown.lease.to_string());
            shown
                .env
                .insert("ALIQUOT_GPU".into(), shown.gpu.to_string());
            shown
                .env
                .insert("ALIQUOT_GPU_MEM_MIB".into(), gpu_mem.to_string());
        }
        shown
    }

    /// Why it waits or must end.
    fn standing(&self, record: &Record) -> Option<String> {
        match record.state() {
            LeaseState::Waiting => Some(self.waiting_reason(record)),
            _ => Some(self.ending_reason(record, record.ending()?)),
        }
    }

    /// What the lease holds on each of its devices, in listed order.
    pub(crate) fn slices(&self, record: &Record) -> impl Iterator<Item = (DeviceId, Resources)> {
        let listed = self
            .names
            .catalog
            .devices()
            .iter()
            .map(|device| device.handle);
        let held = listed.filter(|&id| record.lease.devices.contains(id));
        held.map(|id| (id, self.names.ledger.slice(&record.lease, id)))
    }

    /// "1/3 of GPU-1a2b"
    pub(super) fn holding(&self, record: &Record) -> String {
        let share = |(id, slice): (DeviceId, Resources)| match Gpus(slice.gpu.into()) {
            Gpus::ONE => format!("all of {}", self.names.device_name(id)),
            part => format!("{part} of {}", self.names.device_name(id)),
        };
        let shares = self.slices(record).map(share);
        (shares.reduce(|all, next| format!("{all} and {next}"))).unwrap_or_else(|| "no GPU".into())
    }

    pub(super) fn waiting_reason(&self, record: &Record) -> String {
        match (self.arbiter.problem(), &record.why) {
            (Some(problem), _) => format!("nothing is granted now: {problem}"),
            (None, Some(why)) => self.explain_wait(why, &record.lease.request),
            (None, None) => "it is in line".to_owned(),
        }
    }

    pub(super) fn ending_reason(&self, record: &Record, ending: &Ending) -> String {
        let request = &record.lease.request;
        let length =
            |span: Span| format_duration(Duration::from_millis(span.millis().unwrap_or(0)));
        match (ending.reason, ending.exit_status) {
            (EndReason::Released, _) if record.facts.task.is_some() => {
                let by = ending.by.as_deref().unwrap_or("its owner");
                let verb = if ending.to_requeue {
                    "put back in line"
                } else {
                    "cancelled"
                };
                format!("it was {verb} by {by}")
            }
            (EndReason::Disconnected, _) if record.facts.task.is_some() => {
                "its job went back to the backlog".into()
            }
            (EndReason::Released, _) => {
                format!(
                    "it was released by {}",
                    ending.by.as_deref().unwrap_or("its holder")
                )
            }
            (EndReason::Finished, Some(status)) if ending.out_of_memory => format!(
                "its job exited with status {status}: the kernel killed a process of it for want \
                 of memory, and --mem is {}",
                aliquot_config::format_size(request.mem.into())
            ),
            (EndReason::Finished, Some(status)) => format!("its job exited with status {status}"),
            (EndReason::Finished, None) => "its job's processes are gone".into(),
            (EndReason::Disconnected, _) => "its holder went away".into(),
            (EndReason::Expired, _) => "its time to live ran out".into(),
            (EndReason::OutOfTime, _) => format!("its time of {} is up", length(request.time)),
            (EndReason::TimedOut, _) => {
                let why = record
                    .why
                    .map(|why| format!(": {}", self.explain_wait(&why, request)));
                format!(
                    "there was no room within {}{}",
                    length(request.wait),
                    why.unwrap_or_default()
                )
            }
            (EndReason::Preempted, _) => {
                let claimant = ending.by.as_deref().unwrap_or("another lease");
                match (
                    ending.idle_ms.map(Duration::from_millis).map(rounded),
                    &ending.shed,
                ) {
                    (_, Some(reads)) => format!("it was shed: {claimant} read {reads}"),
                    (Some(idle), _) => {
                        format!("it did no GPU work for {idle}, and {claimant} waits for its room")
                    }
                    (None, None) => format!(
                        "it was preempted for {claimant}, whose guarantee or reservation comes first"
                    ),
                }
            }
            (EndReason::Overuse, _) => "it used more GPU memory than it leased".into(),
            (EndReason::Impossible, _) => {
                "under the new configuration it can never be granted".into()
            }
            (EndReason::Reboot, Some(_)) => "the host was shutting down".into(),
            (EndReason::Reboot, None) => "the host rebooted".into(),
            (EndReason::Lost, _) => "it could not be kept in the ledger".into(),
        }
    }

    /// The answer to `why`.
    pub(crate) fn explain(&self, record: &Record) -> Explanation {
        let has = || format!("it has {}", self.holding(record));
        Explanation {
            lease: api::LeaseId(record.id()),
            state: Some(record.state()),
            reason: self.standing(record).unwrap_or_else(has),
            details: match record.why.filter(|_| record.is_waiting()) {
                Some(why) => self.circumstances(&why, &record.lease.request),
                None => Vec::from_iter(
                    self.remarks(record)
                        .into_iter()
                        .chain(self.claim(&record.lease)),
                ),
            },
        }
    }
}
