//! Taking a home up where the last daemon left it, and leaving it for the next.

use std::io;

use aliquot_board::Address;
use aliquot_client::{EventKind, Home, Notice};
use aliquot_core::LeaseId;
use aliquot_link::wire::Presence;
use aliquot_link::{Host, HostBoot, Link, Memory};
use aliquot_logic::backlog::Backlog;
use aliquot_logic::leases::{Leases, Record};
use aliquot_logic::names::Names;
use aliquot_metrics::Metrics;
use mio::{Registry, Token, Waker};

use super::parts::{Parts, Saved, log};
use super::purpose::Purpose;
use super::{news, offers, signs, turn};
use crate::arbiter::{Arbiter, Choice, Line};
use crate::clients::Clients;
use crate::clock::{self, Boot};
use crate::fence::Fence;
use crate::launches::Launches;
use crate::limits;
use crate::machine::Machine;
use crate::present::plain_event;
use crate::store::{Folder, JobStore, SideFile, Store};

pub(super) const GPUS: Token = Token(2);
pub(super) const PORT: Token = Token(3);
pub(super) const LAUNCHES: Token = Token(usize::MAX);
/// Clients have the tokens above this one.
pub(super) const LISTENER: Token = Token(5);

pub(super) fn open(
    home: &Home,
    folder: Folder,
    board: Option<Address>,
    metrics: Option<Metrics>,
    registry: &Registry,
) -> io::Result<Parts> {
    let (boot, most_clients) = (Boot::this()?, limits::clients().map_err(io::Error::other)?);
    let (mut store, rows) = Store::open(folder, boot.number())?;
    let folder = &mut store.folder;
    let has_lost_records = !folder.warnings.is_empty();
    let memory: Memory = folder.load(SideFile::Memory)?.unwrap_or_default();
    let stored_choice = folder.load(SideFile::Board)?;
    let made = folder.load(SideFile::Queues)?.unwrap_or_default();

    let mut machine = Machine::new(home.path(), Waker::new(registry, GPUS)?)?;
    machine.gpus.discover();
    let (mut records, mut in_ledger) = (Vec::new(), Vec::new());
    for row in rows {
        let record = Record::new(row.lease.into(), row.facts.into_owned());
        if record.facts.boot == boot.number() && record.is_in_ledger() {
            machine.restore(record.id(), row.job.as_ref(), row.watched.as_ref());
            in_ledger.push(row.lease);
        }
        records.push(record);
    }
    machine.tidy(|id| {
        in_ledger
            .iter()
            .any(|&it| aliquot_core::Lease::from(it).id.0 == id)
    });
    let host = Host {
        boot: HostBoot {
            id: boot.id(),
            unix_ms: clock::unix_ms().saturating_sub(clock::now_ms()),
        },
        seed: fastrand::u64(..),
    };
    let mut link = Link::new(host, memory.clone(), in_ledger);
    link.keep_unknown_through(LeaseId(folder.handed_over()));
    let catalog = news::catalog(&link).map_err(|error| {
        let memory = folder.file("memory.json");
        io::Error::other(format!(
            "{error}. If {} is only damaged, delete it: the arbiter has the configuration too",
            memory.display()
        ))
    })?;
    if has_lost_records && link.has_board() {
        folder.set_lacks_records(true);
    }
    let is_copy_whole = !(link.has_board() && (has_lost_records || folder.lacks_records()));
    let line = Line::new(folder.file("ledger.flash"), boot, registry, PORT)?;
    let (choice, passed_over) = Choice::make(stored_choice.as_ref(), board, &memory, home);

    let mut parts = Parts {
        home: home.clone(),
        leases: Leases::new(boot.number(), clock::now_ms()),
        backlog: Backlog::new(boot.number(), clock::unix_ms()),
        launches: Launches::new(registry, LAUNCHES)?,
        job_store: JobStore::open(&store.folder)?,
        names: Names { catalog, made },
        arbiter: Arbiter::new(link, line, choice, is_copy_whole),
        machine,
        clients: Clients::listen(home, registry, LISTENER, most_clients)?,
        metrics,
        audience: Default::default(),
        logs: Default::default(),
        sensors: Default::default(),
        idle_leases: Default::default(),
        fence: Fence::from_env(),
        lost_devices: Default::default(),
        pending: Default::default(),
        saved: Saved {
            memory: Some(memory),
            choice: stored_choice,
            lacks_records: !is_copy_whole,
            ..Saved::default()
        },
        is_stopping: false,
        store,
    };
    offers::load(&mut parts)?;
    let message = format!("the daemon started (version {})", env!("CARGO_PKG_VERSION"));
    parts.record(plain_event(EventKind::Daemon, message));
    for warning in parts.store.folder.warnings.clone() {
        parts.record(plain_event(EventKind::Daemon, warning));
    }
    if let Some(word) = passed_over {
        parts.record(plain_event(EventKind::Link, word));
    }
    signs::configure(&mut parts);
    for record in records {
        parts.backlog.recover(&record);
        parts.leases.recover(record);
        signs::hear(&mut parts);
    }
    parts.backlog.reconcile(&parts.leases);
    offers::run(&mut parts);
    Ok(parts)
}

pub(super) fn close(mut parts: Parts) {
    if !parts.arbiter.announce(Presence::Leaving)
        && parts.names.catalog.settings().watchdog.is_some()
    {
        let message = "the board could not be told that the daemon stops, so its watchdog may \
                       restart this host; start the daemon again, or take the board's power away";
        parts.record(plain_event(EventKind::Link, message));
    }
    news::pump(&mut parts);
    signs::hear(&mut parts);
    parts.record(plain_event(EventKind::Daemon, "the daemon stopped"));
    parts.machine.gpus.shut_down();
    parts.store.give_sign_of_life();
    // With the last of past use.
    let memory = parts.arbiter.link().memory();
    parts.saved.memory.take_if(|saved| *saved != memory);
    turn::store(&mut parts);
    // A copy of a stopped home may be put back when the board has many more leases.
    if parts.saved.handed_over.is_some()
        && !parts.pending.calls.values().any(Purpose::may_admit)
        && let Err(error) = parts.store.folder.set_handed_over(None)
    {
        log(format_args!("cannot write to the home's lock: {error}"));
    }
    parts.clients.notify_all(&Notice::Stopping);
    parts.clients.flush();
    // The connections close last, so that whoever waits for that finds the home and the board free.
    let clients = { parts }.clients;
    drop(clients);
}
