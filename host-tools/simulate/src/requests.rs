//! From a job of a trace to a request for the core, and from the core's refusal to words.

use aliquot_config::{Settings, format_amount, format_duration, format_power, name, resource_name};
use aliquot_core::{Invalid, Never, QueueId, Refusal, Request, Span, UserId};
use aliquot_logic::names::{Lookup, Wish};

use crate::trace::{Job, Trace};

/// Who asks, in a trace that does not say.
const NOBODY: &str = "nobody";

/// Whether the configuration leaves queues out altogether, so that a trace's queues mean nothing.
pub fn has_no_queues(settings: &Settings) -> bool {
    matches!(settings.queues.as_slice(), [only] if only.name == name::DEFAULT)
}

/// The name of the queue that takes `job`. A trace may spell it in another letter case.
pub fn queue_for(job: &Job, trace: &Trace, names: Lookup<'_>) -> Result<String, String> {
    let settings = names.catalog.settings();
    let user = job.user.map_or(NOBODY, |user| trace.name(user));
    let asked = job
        .queue
        .filter(|_| !has_no_queues(settings))
        .map(|queue| trace.name(queue));
    if asked.is_none() && settings.default_queue_for(user).is_none() {
        return Err("it names no queue, and there is no default-queue".into());
    }
    let asked = asked.map(|asked| {
        let spelt = name::queue(asked).unwrap_or(asked).to_lowercase();
        let mut alike = settings
            .leaves()
            .filter(|leaf| leaf.to_lowercase() == spelt);
        alike
            .next()
            .filter(|_| alike.next().is_none())
            .unwrap_or(asked)
    });
    match names
        .queue_for(user, asked)
        .map_err(|error| error.message)?
    {
        queue if settings.is_parent(&queue) => {
            Err(format!("queue {queue:?} has children, so it takes no jobs"))
        }
        queue => Ok(queue),
    }
}

/// What the daemon would make of `job`'s request.
pub fn request(
    job: &Job,
    queue: QueueId,
    trace: &Trace,
    names: Lookup<'_>,
) -> Result<Request, String> {
    // Where no device has a size, a job that gives its share too can go by that.
    let has_sizes = names
        .catalog
        .devices()
        .iter()
        .any(|it| it.gpu_mem_mib() > 0);
    let wish = Wish {
        gpu: job.gpu,
        gpu_mem_mib: job.gpu_mem_mib.filter(|_| has_sizes || job.gpu.is_none()),
        count: job.count,
        partition: job.partition.map(|label| trace.name(label)),
        cpu_milli: job.cpu_milli,
        mem_mib: job.mem_mib,
        priority: job.priority,
        time: job.time_ms.map(Span::from_millis),
        service: job.service,
        ..Wish::default()
    };
    let user = UserId(job.user.map_or(u32::MAX, |user| user.0));
    wish.resolve(names, user, queue)
        .map_err(|error| error.message)
}

/// Leaves out the job's own numbers, so that jobs with one cause have one reason.
pub fn reason(refusal: Refusal, names: Lookup<'_>) -> String {
    let over = |resource, most: u32, whose: &str| {
        format!(
            "it needs more {} than {whose} of {}",
            resource_name(resource),
            format_amount(resource, most.into())
        )
    };
    match refusal {
        Refusal::Never(Never::Devices { usable, .. }) => {
            format!("it needs more devices than the {usable} that it may use")
        }
        Refusal::Never(Never::GpuMem { largest }) => {
            over(aliquot_core::Resource::GpuMem, largest, "the devices' size")
        }
        Refusal::Never(Never::WholeOnly) => {
            "it asks for a fraction, and too few devices can be split".into()
        }
        Refusal::Never(Never::Host {
            resource: aliquot_core::Resource::POWER,
            total,
            ..
        }) => format!(
            "it counts for more than the power budget of {}",
            format_power(total)
        ),
        Refusal::Never(Never::Host {
            resource, total, ..
        }) => over(resource, total, "the host's total"),
        Refusal::Never(Never::QueueLimit {
            queue,
            resource,
            limit,
            ..
        }) => over(
            resource,
            limit,
            &format!("{}'s limit", names.queue_name(queue)),
        ),
        Refusal::Never(Never::UserLimit {
            resource, limit, ..
        }) => over(resource, limit, "its queue's user-limit"),
        Refusal::Never(Never::NoneMayRun) => "its queue's max-running is 0".into(),
        Refusal::Never(Never::MaxTime(most)) => {
            let most = std::time::Duration::from_millis(most.millis().unwrap_or_default());
            format!(
                "it asks for longer than its queue's max-time of {}",
                format_duration(most)
            )
        }
        Refusal::Never(Never::NoAccess) => "its queue has no access to its partition".into(),
        Refusal::Invalid(Invalid::TimedService) => "it is a service, and also has a time".into(),
        Refusal::Invalid(Invalid::TooSmall) => "it asks for less than 1/6000 of a device".into(),
        other => format!("the core refuses it ({other:?})"),
    }
}
