//! From a job of a trace to a request for the core, and from the core's refusal to words.

use aliquot_config::text::quoted;
use aliquot_config::{
    Catalog, Settings, format_amount, format_duration, name, resource_name, suggest,
};
use aliquot_core::{Amount, Invalid, Never, PartitionId, QueueId, Refusal, Request, Span, UserId};

use crate::trace::{Job, Trace};

/// Who asks, in a trace that does not say.
const NOBODY: &str = "nobody";

/// Whether the configuration leaves queues out altogether, so that a trace's queues mean nothing.
pub fn has_no_queues(settings: &Settings) -> bool {
    matches!(settings.queues.as_slice(), [only] if only.name == name::DEFAULT)
}

/// The name of the queue that takes `job`.
pub fn queue_for(job: &Job, trace: &Trace, settings: &Settings) -> Result<String, String> {
    let user = job.user.map_or(NOBODY, |user| trace.name(user));
    let asked = job
        .queue
        .filter(|_| !has_no_queues(settings))
        .map(|queue| trace.name(queue).to_owned());
    let asked = asked
        .or_else(|| settings.default_queue_for(user))
        .ok_or("it names no queue, and there is no default-queue")?;
    let asked = name::queue(&asked).map_err(|error| error.to_string())?;
    if settings.is_parent(asked) {
        return Err(format!("queue {asked:?} has children, so it takes no jobs"));
    }
    let mut alike = settings
        .leaves()
        .filter(|leaf| leaf.to_lowercase() == asked.to_lowercase());
    match (alike.next(), alike.next()) {
        (Some(only), None) => Ok(only.to_owned()),
        _ if settings
            .queue(asked)
            .or(settings.template_for(asked))
            .is_some() =>
        {
            Ok(asked.to_owned())
        }
        _ => Err(format!(
            "there is no queue {asked:?}; {}",
            suggest::hint(asked, settings.leaves())
        )),
    }
}

pub fn request(
    job: &Job,
    queue: QueueId,
    trace: &Trace,
    catalog: &Catalog,
) -> Result<Request, String> {
    let partition = job.partition.map(|label| trace.name(label)).map(|label| {
        catalog.partition_id(label).ok_or_else(|| {
            let hint = suggest::hint(label, catalog.partition_names().map(|(label, _)| label));
            format!("there is no partition {}; {hint}", quoted(label))
        })
    });
    // Where no device has a size, a job that gives its share too can go by that.
    let has_sizes = catalog
        .devices()
        .iter()
        .any(|device| device.gpu_mem_mib() > 0);
    let user = UserId(job.user.map_or(u32::MAX, |user| user.0));
    Ok(Request {
        partition: partition.transpose()?.unwrap_or(PartitionId::DEFAULT),
        gpu_mem: job
            .gpu_mem_mib
            .filter(|_| has_sizes || job.gpu.is_none())
            .unwrap_or(0),
        count: job
            .count
            .unwrap_or(1)
            .try_into()
            .map_err(|_| "it needs more devices than a box can have")?,
        cpu: job.cpu_milli,
        mem: job.mem_mib,
        priority: job.priority,
        time: job.time_ms.map_or(Span::FOREVER, Span::from_millis),
        service: job.service,
        ..Request::new(user, queue, job.gpu.unwrap_or(Amount::ZERO))
    })
}

/// Leaves out the job's own numbers, so that jobs with one cause have one reason.
pub fn reason(refusal: Refusal, queue_name: impl Fn(QueueId) -> String) -> String {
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
            resource, total, ..
        }) => over(resource, total, "the host's total"),
        Refusal::Never(Never::QueueLimit {
            queue,
            resource,
            limit,
            ..
        }) => over(resource, limit, &format!("{}'s limit", queue_name(queue))),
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
        Refusal::Invalid(Invalid::NoSlices) => "its count is 0".into(),
        Refusal::Invalid(Invalid::TimedService) => "it is a service, and also has a time".into(),
        Refusal::Invalid(Invalid::TooSmall) => "it asks for less than 1/6000 of a device".into(),
        other => format!("the core refuses it ({other:?})"),
    }
}
