//! Acting on what the arbiter's port reports.

use std::io;

use aliquot_client::{Event, EventKind, Notice};
use aliquot_config::{Catalog, Settings, compile};
use aliquot_core::Lease;
use aliquot_link::{self as link, Link, wire};
use aliquot_logic::leases::Description;

use super::parts::{Parts, log};
use super::{answers, board, configure, energy, jobs, signs};
use crate::arbiter::{News, Patience, StoredChoice};
use crate::present::{act, plain_event};
use crate::store::SideFile;

/// Moves bytes both ways, and acts on all that comes of it.
pub(super) fn pump(parts: &mut Parts) {
    loop {
        parts.arbiter.exchange();
        while let Some(news) = parts.arbiter.poll_news() {
            hear(parts, news);
            signs::hear(parts);
        }
        if !parts.arbiter.has_new_work() {
            return;
        }
    }
}

fn hear(parts: &mut Parts, news: News) {
    match news {
        News::Ready(choice) => link_is_up(parts, choice),
        News::Down(problem) => {
            parts.record(plain_event(EventKind::Link, problem));
            parts.pending.must_retry = true;
        }
        News::Switched(why) => {
            parts.sensors.clear();
            parts.record(plain_event(EventKind::Link, why));
        }
        News::StillDown => {
            // A keeper that seems stuck may only be waiting for the arbiter, and its death would
            // free nothing now.
            parts.machine.spare_keepers();
            if !parts.arbiter.is_ready()
                && !parts.arbiter.is_worth_waiting_for(0, Patience::Request)
            {
                let cause = parts.arbiter.unreachable();
                parts.leases.excuse_releases(&cause);
                jobs::excuse_cancels(parts, &cause);
            }
            if !parts.arbiter.is_ready() && !parts.arbiter.is_worth_waiting_for(0, Patience::Look) {
                time_out_waits(parts);
            }
            parts.pending.must_retry = true;
        }
        News::Moved(result) => match (parts.pending.mover.take(), result) {
            (Some(asker), Ok(())) => {
                let what = format!("moved the ledger to {}", parts.arbiter.name());
                parts.record(act(EventKind::Link, &asker.peer, &what));
                board::info(parts, &asker);
            }
            (Some(asker), Err(error)) => parts.clients.fail(&asker, &error),
            (None, _) => {}
        },
        News::Done(ticket, answer) => {
            if let Some(purpose) = parts.pending.calls.remove(&ticket) {
                answers::take(parts, purpose, answer);
            }
        }
        News::Link(event) => follow(parts, event),
    }
}

/// Ends the waits that the arbiter would have ended by now, were it in reach.
fn time_out_waits(parts: &mut Parts) {
    let cause = parts.arbiter.unreachable();
    for (client, ended) in parts.leases.time_out_waits(&cause) {
        parts.clients.notify(client, &Notice::Ended(ended));
    }
}

fn follow(parts: &mut Parts, event: link::Event) {
    match event {
        link::Event::Lease(lease) if parts.leases.get(lease.id.0).is_none() => find(parts, lease),
        link::Event::Lease(lease) => {
            let claimant = parts.view().claimant(&lease);
            let before = parts
                .leases
                .get(lease.id.0)
                .map(|it| it.lease.request.queue);
            if before != Some(lease.request.queue) {
                let queue = parts.lookup().queue_name(lease.request.queue).to_owned();
                parts.leases.moved(lease.id.0, queue);
            }
            parts.leases.changed(lease, claimant);
        }
        link::Event::Ended { lease, cause } => parts.leases.ended(lease.id.0, cause),
        link::Event::Configured => take_catalog(parts),
        link::Event::Board {
            event: wire::Event::Sampled { sample, energy_mj },
            ..
        } => energy::enter(parts, &sample, energy_mj),
        link::Event::Board { unix_ms, event } => {
            if let Some(told) = parts.view().board_event(event) {
                let time_ms = match event {
                    wire::Event::Recalled { unix_ms, .. } => unix_ms,
                    _ => unix_ms.unwrap_or(0),
                };
                parts.record(Event { time_ms, ..told });
            }
            if let wire::Event::Sensor { index, status } = event {
                parts.sensors.insert(index.into(), status);
            } else if let wire::Event::Shed(shed) = event
                && let Some((sensor, reads)) = parts.view().explain_shed(&shed)
            {
                parts.leases.note_shed(shed.lease.0, sensor, reads);
            }
        }
        link::Event::Remember => {
            let memory = parts.arbiter.link().memory();
            parts.saved.memory.take_if(|saved| *saved != memory);
            // If this fails, the end of the turn tries again and reports it.
            let _ = save_memory(parts);
        }
        link::Event::Log(bytes) => {
            let build = parts.arbiter.link().identity().map(|it| it.board.build);
            for record in parts.logs.take(&bytes, build) {
                for &client in &parts.audience.logs {
                    parts.clients.notify(client, &record);
                }
            }
        }
        link::Event::Ready
        | link::Event::Lost
        | link::Event::Trouble(_)
        | link::Event::Done(..) => {
            unreachable!("the port makes other news of these")
        }
    }
}

fn link_is_up(parts: &mut Parts, choice: Option<StoredChoice>) {
    let ready = || format!("the arbiter is ready ({})", parts.arbiter.name());
    let message = parts.arbiter.standing_in().unwrap_or_else(ready);
    parts.record(plain_event(EventKind::Link, message));
    if parts.arbiter.is_builtin() {
        for warning in parts.view().unread_sensors() {
            parts.record(plain_event(EventKind::Device, warning));
        }
    }
    if std::mem::take(&mut parts.saved.lacks_records) {
        parts.store.folder.set_lacks_records(false);
    }
    if let Some(choice) = choice.filter(|it| parts.saved.choice.as_ref() != Some(it)) {
        match parts.store.folder.save(SideFile::Board, &choice) {
            Ok(()) => parts.saved.choice = Some(choice),
            Err(error) => log(format_args!(
                "cannot store which arbiter this home uses: {error}"
            )),
        }
    }
    // Every lease up to here has a record, or has been released, and no request was sent yet.
    if parts.saved.handed_over.is_none() {
        let last = parts.lookup().ledger.next_lease_id().0.saturating_sub(1);
        let _ = parts.store.folder.set_handed_over(Some(last));
        parts.saved.handed_over = Some(last);
    }
    parts.leases.arbiter_ready();
    signs::hear(parts);
    parts.backlog.reconcile(&parts.leases);
    if !parts.pending.is_reconfiguring {
        configure::refresh(parts);
    }
    parts.pending.must_retry = true;
}

/// Takes in a lease that the arbiter has and the daemon has no record of.
fn find(parts: &mut Parts, lease: Lease) {
    let about = Description {
        user: parts.clients.user_name(lease.request.user.0),
        queue: parts.lookup().queue_name(lease.request.queue).to_owned(),
        label: Some("in doubt: its record is lost".into()),
        ..Description::default()
    };
    let message = format!(
        "lease {} is in the ledger and has no record, so it is kept",
        lease.id
    );
    parts.record(plain_event(EventKind::Daemon, message));
    parts.leases.found(lease, about);
}

fn take_catalog(parts: &mut Parts) {
    match catalog(parts.arbiter.link()) {
        Ok(catalog) => parts.names.catalog = catalog,
        Err(error) => {
            // Requests would be resolved against the wrong names, so it cannot go on.
            parts.record(plain_event(
                EventKind::Daemon,
                format!("the daemon must stop: {error}"),
            ));
            parts.is_stopping = true;
        }
    }
    parts.sensors.clear();
    signs::configure(parts);
    // Their devices may have been unknown so far, if the home's copy of the configuration was lost.
    parts.leases.equip_all();
}

/// The names in the link's copy of the configuration.
pub(super) fn catalog(link: &Link) -> io::Result<Catalog> {
    match link.blob() {
        [] => compile(&Settings::default(), &[], None, &[])
            .map(|compiled| compiled.catalog)
            .map_err(io::Error::other),
        blob => Catalog::from_blob(blob).map_err(io::Error::other),
    }
}

/// Stores the link's memory, if that is due.
pub(super) fn save_memory(parts: &mut Parts) -> io::Result<()> {
    if parts.saved.memory.is_none() {
        let memory = parts.arbiter.link().memory();
        parts.store.folder.save(SideFile::Memory, &memory)?;
        parts.saved.memory = Some(memory);
    }
    Ok(())
}
