//! Acting on the readings of the GPUs.

use aliquot_client::{EndReason, Event, EventKind, Notice};
use aliquot_core::{Condition, DeviceId, Health};
use aliquot_gpu::{self as gpu, Overuse};
use aliquot_sensors::{Reading, Sensor, Source};

use super::{is_ended_on_overuse, states};
use crate::daemon::Daemon;

/// Takes in the news from the watching threads.
pub(crate) fn poll(daemon: &mut Daemon) {
    for event in daemon.gpus.gpus.poll(|id| daemon.leases.pids(id)) {
        match event {
            gpu::Event::Sampled => {
                publish(daemon);
                end_overusers(daemon);
            }
            gpu::Event::Overuse(id, overuse) => report_overuse(daemon, id, &overuse),
            gpu::Event::Quiesced(ticket) => {
                if let Some(sequel) = daemon.gpus.after_quiescing.remove(&ticket) {
                    sequel(daemon);
                }
            }
        }
    }
}

/// Tells the arbiter how each device is doing.
pub(super) fn publish(daemon: &mut Daemon) {
    let devices: Vec<_> = states(daemon)
        .map(|(id, handle, state)| (id.to_owned(), handle, state.lost.clone(), state.foreign_mib))
        .collect();
    for (id, handle, lost, foreign_mem) in devices {
        let health = if lost.is_some() {
            Health::Lost
        } else {
            Health::Ready
        };
        daemon.set_condition(
            handle,
            Condition {
                health,
                foreign_mem,
            },
        );
        record_health(daemon, id, lost);
    }
    let sensors = (0..).zip(daemon.arbiter.link.sensors());
    let readings: Vec<_> = sensors
        .filter(|(_, sensor)| sensor.source.address().is_none())
        .map(|(index, sensor)| (index, highest_reading(daemon, sensor)))
        .collect();
    if !readings.is_empty() {
        daemon.feed_readings(readings);
    }
}

fn record_health(daemon: &mut Daemon, id: String, lost: Option<String>) {
    let message = match lost {
        Some(why) if daemon.gpus.lost.insert(id.clone()) => format!("{id} is lost: {why}"),
        None if daemon.gpus.lost.remove(&id) => format!("{id} is back, and takes work again"),
        _ => return,
    };
    let (kind, device) = (EventKind::Device, Some(id));
    daemon.record_event(Event {
        kind,
        message,
        device,
        ..Event::default()
    });
}

/// A device that is lost gets no work anyway, and must not silence the sensor for the others.
fn highest_reading(daemon: &Daemon, sensor: &Sensor) -> Option<Reading> {
    let is_guarded = |handle: DeviceId| sensor.devices >> handle.index() & 1 == 1;
    let mut highest = None;
    for (_, _, state) in states(daemon).filter(|&(_, handle, _)| is_guarded(handle)) {
        let millis = state.gpu.as_ref().and_then(|gpu| match sensor.source {
            Source::HostPower => gpu.reading.power_mw?.try_into().ok(),
            _ => gpu.reading.temperature_mc,
        });
        if millis.is_none() && state.lost.is_none() {
            return None;
        }
        highest = highest.max(millis);
    }
    highest.map(Reading::from_millis)
}

fn report_overuse(daemon: &mut Daemon, id: u64, overuse: &Overuse) {
    let Some(record) = daemon.leases.records.get(&id) else {
        return;
    };
    let Overuse {
        device,
        used_mib,
        limit_mib,
    } = overuse;
    let what = format!("uses {used_mib}MiB of GPU memory on {device}, and leased {limit_mib}MiB");
    let event = daemon.lease_event(record, EventKind::Overuse, &what);
    daemon.record_event(Event {
        device: Some(device.clone()),
        ..event
    });
    daemon.notify_holder(id, Notice::Overuse);
}

/// Looks at every reading, because a queue's rule can change while a job is over.
fn end_overusers(daemon: &mut Daemon) {
    let must_end = |id: &u64| {
        let record = daemon.leases.records.get(id);
        record.is_some_and(|it| it.ending.is_none() && is_ended_on_overuse(daemon, it))
    };
    let ids: Vec<u64> = daemon
        .gpus
        .gpus
        .overuses()
        .map(|(id, _)| id)
        .filter(must_end)
        .collect();
    for id in ids {
        daemon.end_lease(id, EndReason::Overuse, None);
    }
}
