//! A lease as the API shows it.

use std::time::Duration;

use aliquot_client::{self as api, EndReason, Error, Explanation, Gpus, LeaseState};
use aliquot_config::format_duration;
use aliquot_core::{DeviceId, Instant, PartitionId, Resources, Span};

use super::{Ending, Record};
use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::{clock, gpus};

impl Daemon {
    /// `with_env` adds the job's variables, which may hold secrets.
    pub(crate) fn describe(&self, record: &Record, with_env: bool) -> api::Lease {
        let (lease, request, now) = (&record.lease, &record.lease.request, clock::now_ms());
        let (state, reason) = self.standing(record);
        let slice = self
            .slices(record)
            .map(|(_, slice)| (slice.gpu, slice.gpu_mem))
            .min();
        let (gpu, gpu_mem) = slice.unwrap_or((request.gpu.0, request.gpu_mem));
        let deadline = record
            .expiry
            .map_or(lease.deadline, |(_, at)| lease.deadline.min(Instant(at)));
        let mut shown = api::Lease {
            lease: api::LeaseId(record.id()),
            state,
            reason,
            queue: record.queue.clone(),
            devices: self
                .slices(record)
                .map(|(id, _)| self.device_name(id).to_owned())
                .collect(),
            gpu: if (gpu, gpu_mem) == (0, 0) {
                Gpus::ONE
            } else {
                Gpus(gpu.into())
            },
            gpu_mem_mib: gpu_mem.into(),
            count: request.count.into(),
            cpu_milli: request.cpu.into(),
            mem_mib: request.mem.into(),
            partition: (request.partition != PartitionId::DEFAULT)
                .then(|| self.partition_name(request.partition).to_owned()),
            priority: request.priority.into(),
            time_ms: request.time.millis(),
            service: request.service,
            user: record.user.clone(),
            hold: record.hold,
            ending: record.ending.as_ref().map(|ending| ending.reason),
            age_ms: now.saturating_sub(lease.since.0),
            remaining_ms: (deadline != Instant::NEVER).then(|| deadline.0.saturating_sub(now)),
            grace_ms: self.grace().as_millis() as u64,
            pid: record.pid,
            command: record.command.clone(),
            label: record.label.clone(),
            key: record.key.clone(),
            ..api::Lease::default()
        };
        if !record.is_waiting() {
            gpus::describe_lease(self, record, &mut shown, with_env);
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

    fn standing(&self, record: &Record) -> (LeaseState, Option<String>) {
        match &record.ending {
            // One that was withdrawn as it was granted never counts as granted.
            Some(ending) if !record.is_waiting() => (
                LeaseState::Preempting,
                Some(self.ending_reason(record, ending)),
            ),
            _ if record.is_waiting() => (LeaseState::Waiting, Some(self.waiting_reason(record))),
            _ => (LeaseState::Granted, None),
        }
    }

    /// What the lease holds on each of its devices, in listed order.
    pub(crate) fn slices(&self, record: &Record) -> impl Iterator<Item = (DeviceId, Resources)> {
        let listed = self.catalog.devices().iter().map(|device| device.handle);
        let held = listed.filter(|&id| record.lease.devices.contains(id));
        held.map(|id| (id, self.ledger().slice(&record.lease, id)))
    }

    /// "1/3 of GPU-1a2b"
    pub(super) fn holding(&self, record: &Record) -> String {
        let share = |(id, slice): (DeviceId, Resources)| match Gpus(slice.gpu.into()) {
            Gpus::ONE => format!("all of {}", self.device_name(id)),
            part => format!("{part} of {}", self.device_name(id)),
        };
        self.slices(record)
            .map(share)
            .collect::<Vec<_>>()
            .join(" and ")
    }

    pub(super) fn waiting_reason(&self, record: &Record) -> String {
        match (self.arbiter.problem(), &record.live.why) {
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
            (EndReason::Released, _) => {
                format!(
                    "it was released by {}",
                    ending.by.as_deref().unwrap_or("its holder")
                )
            }
            (EndReason::Finished, Some(status)) => format!("its job exited with status {status}"),
            (EndReason::Finished, None) => "its job's processes are gone".into(),
            (EndReason::Disconnected, _) => "its holder went away".into(),
            (EndReason::Expired, _) => "its time to live ran out".into(),
            (EndReason::OutOfTime, _) => format!("its time of {} is up", length(request.time)),
            (EndReason::TimedOut, _) => {
                let why = record
                    .live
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
                format!(
                    "it was preempted for {claimant}, whose guarantee or reservation comes first"
                )
            }
            (EndReason::Overuse, _) => "it used more GPU memory than it leased".into(),
            (EndReason::Impossible, _) => {
                "under the new configuration it can never be granted".into()
            }
            (EndReason::Reboot, _) => "the host rebooted".into(),
            (EndReason::Lost, _) => "it could not be kept in the ledger".into(),
        }
    }

    pub(crate) fn why(&mut self, asker: &Asker, id: api::LeaseId) {
        let asker = asker.clone();
        self.survey(move |daemon| {
            let explanation = daemon.explain(id);
            daemon.clients.answer(&asker, explanation.as_ref());
        });
    }

    fn explain(&self, id: api::LeaseId) -> Result<Explanation, Error> {
        let record = match (self.leases.find(id), self.leases.outcomes.get(id.0)) {
            (Err(_), Some(ended)) => {
                let reason = ended.message.clone();
                return Ok(Explanation {
                    lease: id,
                    reason,
                    ..Explanation::default()
                });
            }
            (found, _) => found?,
        };
        let (state, reason) = self.standing(record);
        Ok(Explanation {
            lease: id,
            state: Some(state),
            reason: reason.unwrap_or_else(|| format!("it has {}", self.holding(record))),
            details: match record.live.why.filter(|_| record.is_waiting()) {
                Some(why) => self.circumstances(&why, &record.lease.request),
                None => Vec::new(),
            },
        })
    }
}
