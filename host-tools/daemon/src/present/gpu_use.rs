//! How a granted lease is held to its slice, and how much of that it uses.

use std::time::Duration;

use aliquot_client::{self as api, Enforcement};
use aliquot_config::{Overuse, Rules, format_duration, format_size};
use aliquot_gpu as gpu;
use aliquot_logic::gpu_use::GpuUse;
use aliquot_logic::leases::Record;

use super::view::View;

impl View<'_> {
    pub(crate) fn rules_for(&self, record: &Record) -> Rules {
        (self.names.catalog.settings()).rules(&record.facts.about.queue)
    }

    /// Whether overuse would end the lease's job.
    pub(crate) fn is_ended_on_overuse(&self, record: &Record) -> bool {
        record.has_processes() && self.rules_for(record).overuse == Some(Overuse::End)
    }

    /// For how long the lease has done no GPU work, if that is longer than its queue allows.
    pub(crate) fn idle_too_long(&self, record: &Record) -> Option<Duration> {
        let idle = self.gpus.activity(record.id())?.idle?;
        let is_exempt = record.lease.request.service || record.ending().is_some();
        (!is_exempt && idle >= self.rules_for(record).idle_limit?).then_some(idle)
    }

    /// Its mean GPU time and its mean memory, in percent of what it has.
    pub(crate) fn used_percent(&self, id: u64) -> [Option<u32>; 2] {
        let means = self.gpus.activity(id).map(gpu::Activity::means);
        means.map_or([None; 2], |it| [it.busy_percent, it.memory_percent])
    }

    pub(crate) fn gpu_use(&self, record: &Record) -> GpuUse {
        let activity = self.gpus.activity(record.id());
        GpuUse {
            capped: self.gpus.enforcement(record.id(), false) == Some(gpu::Enforcement::Capped),
            gpu_busy_percent: activity.and_then(|it| it.busy_percent),
            idle_ms: activity.and_then(|it| it.idle?.as_millis().try_into().ok()),
            overuse_device: self.gpus.overuse(record.id()).map(|it| it.device.clone()),
        }
    }

    /// Fills in a granted lease.
    pub(crate) fn add_gpu_use(&self, record: &Record, shown: &mut api::Lease, with_env: bool) {
        let (gpus, id) = (self.gpus, record.id());
        let level = gpus.enforcement(id, self.is_ended_on_overuse(record));
        shown.enforcement = level.map(|level| match level {
            gpu::Enforcement::Whole => Enforcement::Whole,
            gpu::Enforcement::Mig => Enforcement::Mig,
            gpu::Enforcement::Mps => Enforcement::Mps,
            // The nearest word of the first release.
            gpu::Enforcement::Capped | gpu::Enforcement::Watched => Enforcement::Watched,
            gpu::Enforcement::Advisory => Enforcement::Advisory,
        });
        shown.gpu_mem_used_mib = gpus.used_mib(id).map(u64::from);
        shown.overuse = gpus.overuse(id).is_some();
        shown.reason = shown.reason.take().or_else(|| self.remark(record));
        if with_env {
            shown.env = gpus.environment(id);
        }
    }

    /// What is amiss with a lease that goes on, where its figures do not show that.
    pub(super) fn remark(&self, record: &Record) -> Option<String> {
        match self.gpus.overuse(record.id()) {
            Some(overuse) if overuse.limit_mib == 0 => {
                Some(format!("it {}", overuse_in_words(overuse)))
            }
            Some(_) => None,
            None => {
                let words = [self.slip_in_words(record), self.idleness_in_words(record)];
                let all = words.into_iter().flatten().map(|it| format!("it {it}"));
                all.reduce(|first, next| format!("{first}; {next}"))
            }
        }
    }

    /// The same for `why`, which shows no figures.
    pub(super) fn remarks(&self, record: &Record) -> Vec<String> {
        let overuse = self.gpus.overuse(record.id()).map(overuse_in_words);
        let words = [
            overuse,
            self.slip_in_words(record),
            self.idleness_in_words(record),
        ];
        words
            .into_iter()
            .flatten()
            .map(|it| format!("it {it}"))
            .collect()
    }

    pub(super) fn slip_in_words(&self, record: &Record) -> Option<String> {
        let why = match self.gpus.slip(record.id())? {
            gpu::Slip::Loose(process) => format!(
                "{} (pid {}) uses the GPU outside the cap, as happens without the job's \
                 LD_AUDIT and ALIQUOT_CAPS",
                super::gpus::name_of(process),
                process.pid
            ),
            gpu::Slip::Unknown => {
                "a process that may be its own uses the GPU outside the cap".into()
            }
            gpu::Slip::Overuse => "it holds GPU memory that it did not lease".into(),
            gpu::Slip::Unmeasured => "the driver does not list the processes on its device".into(),
        };
        Some(format!("is no longer capped: {why}"))
    }

    pub(crate) fn idleness_in_words(&self, record: &Record) -> Option<String> {
        let idle = rounded(self.idle_too_long(record)?);
        Some(match self.rules_for(record).idle.unwrap_or_default() {
            aliquot_config::Idle::Report => format!("has done no GPU work for {idle}"),
            aliquot_config::Idle::End => {
                format!("has done no GPU work for {idle}, and is ended once its room is needed")
            }
        })
    }
}

pub(super) fn overuse_in_words(overuse: &gpu::Overuse) -> String {
    let (device, used_mib) = (&overuse.device, overuse.used_mib);
    match overuse.limit_mib {
        0 => format!(
            "uses {} of GPU memory on {device}, which it did not lease",
            format_size(used_mib.into())
        ),
        limit_mib => {
            format!("uses {used_mib}MiB of GPU memory on {device}, and leased {limit_mib}MiB")
        }
    }
}

pub(super) fn rounded(idle: Duration) -> String {
    format_duration(Duration::from_secs(idle.as_secs().max(1)))
}
