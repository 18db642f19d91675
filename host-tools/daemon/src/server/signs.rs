//! Acting on what the machine tells: processes that have gone, and the readings of the GPUs.

use aliquot_client::{Done, EndReason, Event, EventKind};
use aliquot_config::Fallback;
use aliquot_core::{Condition, Health};
use aliquot_sensors::{Reading, Sensor, Source};

use super::parts::Parts;
use super::{effects, idle};
use crate::machine::Sign;
use crate::present::{View, guards, plain_event};

/// Acts on every sign that the machine has, and on the effects of each.
pub(super) fn hear(parts: &mut Parts) {
    effects::run(parts);
    while let Some(sign) = parts.machine.poll_sign() {
        match sign {
            Sign::JobGone(id) => parts.leases.job_gone(id),
            Sign::WatchedGone(id) => parts.leases.watched_gone(id),
            Sign::HolderGone(id) => parts.leases.holder_gone(id),
            Sign::Sampled => {
                publish(parts);
                end_overusers(parts);
                idle::review(parts);
                parts.fence.touch();
            }
            Sign::Overuse(id, overuse) => {
                if let Some(record) = parts.leases.get(id) {
                    let event = parts.view().overuse_event(record, &overuse);
                    parts.record_from(effects::source(record), event);
                    parts.leases.warn_of_overuse(id);
                }
            }
            Sign::Uncapped(id) => {
                let news = |it| Some((effects::source(it), parts.view().uncapped_event(it)?));
                if let Some((source, event)) = parts.leases.get(id).and_then(news) {
                    parts.record_from(source, event);
                    parts.leases.warn_of_slip(id);
                }
            }
            Sign::Quiesced(asker) => parts.clients.reply(&asker, &Done {}),
        }
        effects::run(parts);
    }
}

/// Passes the catalogue on to the parts that follow it.
pub(super) fn configure(parts: &mut Parts) {
    let catalog = &parts.names.catalog;
    parts.leases.set_grace(catalog.settings().grace);
    (parts.arbiter).allow_fallback(catalog.settings().fallback == Fallback::Builtin);
    parts.machine.configure(catalog, parts.fence.is_possible());
    parts.fence.touch();
    (parts.lost_devices).retain(|id| parts.machine.gpus.device(id).is_some());
    publish(parts);
}

/// Tells the arbiter how each device is doing.
pub(super) fn publish(parts: &mut Parts) {
    let view = parts.view();
    let devices: Vec<_> = (view.states())
        .map(|(id, handle, state)| (id.to_owned(), handle, state.lost.clone(), state.foreign_mib))
        .collect();
    let readings: Vec<_> = (parts.arbiter.link().sensors().iter().enumerate())
        .filter(|(_, sensor)| sensor.source.address().is_none())
        .map(|(index, sensor)| (index, highest_reading(view, sensor)))
        .collect();
    for (id, handle, lost, foreign_mem) in devices {
        let health = lost.as_ref().map_or(Health::Ready, |_| Health::Lost);
        let condition = Condition {
            health,
            foreign_mem,
        };
        parts.arbiter.link_mut().set_condition(handle, condition);
        record_health(parts, id, lost);
    }
    for (index, reading) in readings {
        parts.arbiter.link_mut().feed(index, reading);
    }
}

fn record_health(parts: &mut Parts, id: String, lost: Option<String>) {
    let message = match lost {
        Some(why) if parts.lost_devices.insert(id.clone()) => format!("{id} is lost: {why}"),
        None if parts.lost_devices.remove(&id) => format!("{id} is back, and takes work again"),
        _ => return,
    };
    parts.record(Event {
        device: Some(id),
        ..plain_event(EventKind::Device, message)
    });
}

/// A device that is lost gets no work anyway, and must not silence the sensor for the others.
fn highest_reading(view: View<'_>, sensor: &Sensor) -> Option<Reading> {
    let mut highest = None;
    for (_, _, state) in view
        .states()
        .filter(|&(_, handle, _)| guards(sensor, handle))
    {
        let millis = state.gpu.as_ref().and_then(|gpu| match sensor.source {
            Source::HostPower => gpu.reading.power_mw?.try_into().ok(),
            _ => gpu.reading.temperature_mc,
        });
        // Were a sleeping GPU silent, it would get no job to wake it.
        let is_asleep = state.gpu.as_ref().is_some_and(|it| it.reading.is_asleep);
        let millis = millis.or(is_asleep.then_some(0));
        if millis.is_none() && state.lost.is_none() {
            return None;
        }
        highest = highest.max(millis);
    }
    highest.map(Reading::from_millis)
}

/// Looks at every reading, because a queue's rule can change while a job is over.
fn end_overusers(parts: &mut Parts) {
    let view = parts.view();
    let must_end = |id: &u64| {
        view.leases
            .get(*id)
            .is_some_and(|it| view.is_ended_on_overuse(it))
    };
    let ids: Vec<u64> = view
        .gpus
        .overuses()
        .map(|(id, _)| id)
        .filter(must_end)
        .collect();
    for id in ids {
        parts.leases.end(id, EndReason::Overuse);
    }
}
