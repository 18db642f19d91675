//! Doing what the leases want done.

use aliquot_client::{Error, Hold, Lease, Notice};
use aliquot_config::DeviceNames;
use aliquot_core::{self as core, Amount};
use aliquot_gpu::Grant;
use aliquot_link::Edit;
use aliquot_logic::caller::ClientId;
use aliquot_logic::history::Entry;
use aliquot_logic::leases::{Closed, Effect, Happening, Record, ToArbiter, ToClient, ToMachine};

use super::parts::Parts;
use super::purpose::Purpose;
use super::usage;
use crate::store::Source;

/// Does every effect that is due. Call it after each input to the leases, while what they refer to
/// is still there.
pub(super) fn run(parts: &mut Parts) {
    while let Some(effect) = parts.leases.poll_effect() {
        match effect {
            Effect::Arbiter(id, change) => ask_arbiter(parts, id, change),
            Effect::Machine(id, work) => work_machine(parts, id, work),
            Effect::Tell(id, message) => tell(parts, id, message),
            Effect::Happened(id, what) => {
                if let Some(record) = parts.leases.get(id) {
                    let event = parts.view().happening(record, what);
                    parts.record_from(source(record), event);
                }
                if what == Happening::Granted {
                    parts.backlog.granted(id);
                }
            }
            Effect::Fail(asker, error) => parts.clients.fail(&asker, &error),
            Effect::Park(asker) => parts.clients.park(&asker),
            Effect::Closed(closed) => close(parts, &closed),
        }
    }
}

pub(super) fn source(record: &Record) -> Source {
    Source::of(record.facts.uid, record.facts.hold == Hold::Processes)
}

fn ask_arbiter(parts: &mut Parts, id: u64, change: ToArbiter) {
    let (lease, hold) = (core::LeaseId(id), core::Hold::Processes);
    match change {
        ToArbiter::Free(cause) => {
            parts.ask(Edit::Release { lease, cause }, Purpose::Free(id, cause))
        }
        ToArbiter::Rebind => parts.ask(Edit::Rebind { lease, hold }, Purpose::Rebind(id)),
    }
}

fn work_machine(parts: &mut Parts, id: u64, work: ToMachine) {
    let machine = &mut parts.machine;
    parts.fence.touch();
    match work {
        ToMachine::Keep(keeper, uid) => machine.keep(id, keeper, uid),
        ToMachine::Bind(root, only_user) => {
            // Another request may have taken it in while the arbiter was asked.
            let free = match (parts.leases.get(id)).is_some_and(|it| it.facts.about.newer.sole) {
                true => machine.require_unleased(root, only_user),
                false => Ok(()),
            };
            if let Err(error) = free.and_then(|()| machine.bind(id, root, only_user)) {
                parts.leases.not_bound(id, &error);
            }
        }
        ToMachine::Adopt(asker, request) => match machine.adopt(&asker, &request) {
            Ok(()) => parts.leases.adopted(asker, &request),
            Err(error) => parts.clients.fail(&asker, &error),
        },
        ToMachine::Equip { restored } => equip(parts, id, restored),
        ToMachine::Stop { preempted } => machine.stop(id, preempted),
        ToMachine::Finish => machine.finish(id),
        ToMachine::Forget => machine.forget_job(id),
        ToMachine::KillWatched => machine.kill_watched(id),
        ToMachine::WatchHolder(holder) => machine.watch_holder(id, holder),
    }
}

fn equip(parts: &mut Parts, id: u64, restored: bool) {
    let (view, Some(record)) = (parts.view(), parts.leases.get(id)) else {
        return;
    };
    if let Some(metrics) = parts.metrics.as_ref().filter(|_| restored) {
        metrics.take_up(&view.describe(record, false));
    }
    let least = view.slices(record).map(|(_, slice)| slice.gpu).min();
    let (newer, settings) = (&record.facts.about.newer, view.names.catalog.settings());
    // A pod sees only its own cards, and numbers them by itself.
    let usual = (record.facts.hold != Hold::Manual).then_some(settings.device_names);
    let grant = Grant {
        caps: !newer.no_caps,
        by_index: newer.device_names.or(usual) == Some(DeviceNames::Index),
        devices: (view.slices(record))
            .map(|(id, slice)| (view.names.device_name(id).to_owned(), slice.gpu_mem))
            .collect(),
        share: (least.unwrap_or(0), Amount::ONE.0),
        uid: record.facts.uid,
        restored,
    };
    parts.machine.gpus.grant(id, grant);
}

fn tell(parts: &mut Parts, id: u64, message: ToClient) {
    let Some(record) = parts.leases.get(id) else {
        return;
    };
    let with_env = !matches!(message, ToClient::BeingStopped(_));
    let lease = parts.view().describe(record, with_env);
    let (client, notice): (_, fn(Lease) -> Notice) = match message {
        ToClient::Reply(asker) => return parts.reply_with_leases(&asker, &lease),
        ToClient::HandOver(asker) => {
            parts.pending.handovers.push((id, asker.client));
            return parts.reply_with_leases(&asker, &lease);
        }
        ToClient::Waiting(client) => (client, Notice::Waiting),
        ToClient::Granted(client) => (client, Notice::Granted),
        ToClient::Preempting(client) | ToClient::BeingStopped(client) => {
            (client, Notice::Preempting)
        }
        ToClient::Overuse(client) => (client, Notice::Overuse),
        ToClient::Idle(client) => return notify_newer(parts, client, "idle", &lease),
        ToClient::Uncapped(client) => return notify_newer(parts, client, "uncapped", &lease),
    };
    let notice = notice(lease);
    match parts.refined(client, &notice) {
        Some(notice) => parts.clients.notify_json(client, notice),
        None => parts.clients.notify(client, &notice),
    }
}

/// The type of notices is frozen. A client of the first release passes over a `kind` that is not in it.
fn notify_newer(parts: &mut Parts, client: ClientId, kind: &str, lease: &Lease) {
    let notice = parts.refined(client, lease);
    let mut notice = notice.unwrap_or_else(|| serde_json::json!(lease));
    notice["notice"] = kind.into();
    parts.clients.notify_json(client, notice);
}

fn close(parts: &mut Parts, closed: &Closed) {
    let (ended, event) = parts.view().end(closed);
    if closed.at_ms.is_none() {
        usage::enter_after_reboot(parts, &closed.record, &event);
    }
    let stated_mw = closed.record.facts.about.newer.stated_mw();
    let entry = Entry {
        event,
        stated_power_mw: stated_mw.ok().filter(|&it| it > 0),
    };
    parts.record_from(source(&closed.record), entry);
    parts.store.add_outcome(&ended, source(&closed.record));
    parts.machine.forget(ended.lease.0);
    parts.fence.touch();
    parts.backlog.lease_ended(&ended);
    for asker in &closed.answered {
        parts.clients.reply(asker, &ended);
    }
    for (asker, code) in &closed.refused {
        let message = format!("lease {} ended: {}", ended.lease, ended.message);
        parts.clients.fail(asker, &Error::new(*code, message));
    }
    if let Some(client) = closed.notified {
        parts.clients.notify(client, &Notice::Ended(ended));
    }
}
