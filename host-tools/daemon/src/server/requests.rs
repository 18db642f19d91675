//! The way from a request to the code that serves it.

use std::os::unix::fs::PermissionsExt;

use aliquot_client::line::MAX_RELEASED;
use aliquot_client::{
    Code, ConfigText, Done, Error, GetEvents, Greeting, LeaseId, Request, Subscribe, Subscribed,
};
use aliquot_core as core;
use aliquot_link::Edit;
use aliquot_logic::backlog::JobRequest;
use aliquot_logic::caller::Asker;
use aliquot_logic::keeper::{Company, Place};
use aliquot_logic::names::parse_time;
use aliquot_logic::{history, invalid};
use serde_json::json;

use super::parts::Parts;
use super::purpose::{Errand, Look, Purpose};
use super::{acquire, board, configure, fencing, jobs, looks, signs, update, usage};
use crate::arbiter::Patience;
use crate::clients::{CAPABILITIES, Message, Op};
use crate::limits::EVENT_PAGE;
use crate::present::{Dialect, difference};

/// Serves a request that came at `since_ms` or, if it needs an arbiter that is not ready, puts it aside.
pub(super) fn serve(parts: &mut Parts, since_ms: u64, mut asker: Asker, mut message: Message) {
    if let Op::Acquire(asked) = &message.op {
        parts.leases.asks(&asker.peer, asked.key.as_deref());
    }
    if must_wait(parts, since_ms, &message.op) {
        parts.pending.deferred.push((since_ms, asker, message));
    } else {
        if let Op::Acquire(asked) = &mut message.op {
            acquire::count_wait(asked, since_ms);
        }
        asker.is_admin = parts.names.is_admin(&asker.peer);
        if let Err(error) = dispatch(parts, &asker, message) {
            parts.clients.fail(&asker, &error);
        }
    }
    signs::hear(parts);
}

fn must_wait(parts: &Parts, since_ms: u64, op: &Op) -> bool {
    use Request::*;
    let patience = match op {
        Op::First(Status(_) | Why(_) | BoardInfo(_) | ConfigShow(_)) => Patience::Look,
        Op::First(Renew(_) | Entitle(_) | Drain(_) | Resume(_)) => Patience::Request,
        Op::First(ConfigApply(_) | ConfigDiff(_) | BoardRead(_) | BoardBootloader(_)) => {
            Patience::Request
        }
        Op::Acquire(asked) => {
            acquire::timeout_ms(asked).map_or(Patience::Request, Patience::Within)
        }
        Op::Update(_) | Op::SetBudget(_) | Op::BoardTest(_) => Patience::Request,
        Op::Job(JobRequest::Submit(_) | JobRequest::UpdateJob(_)) => Patience::Look,
        Op::First(request) if subject(request).is_some_and(|id| may_turn_up(parts, id)) => {
            Patience::Request
        }
        Op::ReleaseOutOfMemory(request) if may_turn_up(parts, request.lease) => Patience::Request,
        _ => return false,
    };
    match parts.arbiter.is_ready() {
        true => parts.pending.is_reconfiguring,
        false => parts.arbiter.is_worth_waiting_for(since_ms, patience),
    }
}

/// The lease that a request is about.
fn subject(request: &Request) -> Option<LeaseId> {
    match request {
        Request::Release(it) => Some(it.lease),
        Request::Renew(it) => Some(it.lease),
        Request::Attach(it) => Some(it.lease),
        Request::Adopt(it) => Some(it.lease),
        Request::Quiesce(it) => Some(it.lease),
        Request::Wait(it) => Some(it.lease),
        _ => None,
    }
}

/// Whether a lease that has no record may yet be found in the ledger.
fn may_turn_up(parts: &Parts, id: LeaseId) -> bool {
    !parts.leases.is_current() && parts.leases.get(id.0).is_none()
}

fn dispatch(parts: &mut Parts, asker: &Asker, message: Message) -> Result<(), Error> {
    let ledgers = message
        .ledger
        .and_then(|theirs| Some((theirs, parts.ledger_name()?)));
    if ledgers.is_some_and(|(theirs, ours)| theirs != ours) {
        let message = "the request names an earlier ledger, which this home no longer has";
        return Err(Error::new(Code::UnknownLease, message));
    }
    let request = match message.op {
        Op::First(request) => request,
        Op::Knows(words) => {
            (parts.audience.dialects).insert(asker.client, Dialect::of(&words));
            Request::Hello(Default::default())
        }
        Op::Acquire(asked) => return acquire::acquire(parts, asker, asked),
        Op::SetBudget(asked) => return configure::set_budget(parts, asker, &asked),
        Op::SetWatchdog(asked) => return board::set_watchdog(parts, asker, asked.armed),
        Op::Usage(request) => return usage::begin(parts, asker, &request),
        Op::Job(request) => return jobs::serve(parts, asker, request),
        Op::Update(asked) => return update::update(parts, asker, asked),
        Op::Place(asked) => return place(parts, asker, asked),
        Op::ReleaseAtShutdown(request) if parts.leases.get(request.lease.0).is_some() => {
            return parts.leases.release_at_shutdown(asker, &request);
        }
        Op::ReleaseOutOfMemory(request) if parts.leases.get(request.lease.0).is_some() => {
            return parts.leases.release_out_of_memory(asker, &request);
        }
        Op::ReleaseAtShutdown(request) | Op::ReleaseOutOfMemory(request) => {
            Request::Release(request)
        }
        Op::BoardTest(trial) => return board::test(parts, asker, trial),
        Op::ReleaseMany(many) => return release_many(parts, asker, &many.leases, many.done),
    };
    if let Some(id) = subject(&request).filter(|id| parts.leases.get(id.0).is_none()) {
        return answer_for_absent(parts, asker, id, &request);
    }
    match request {
        Request::Hello(_) => greet(parts, asker),
        Request::Acquire(request) => acquire::acquire(parts, asker, request.into())?,
        Request::Release(request) => parts.leases.release(asker, &request)?,
        Request::Renew(request) => {
            let (id, ttl) = (request.lease, parse_time("ttl", &request.ttl)?);
            if let Some(ttl) = parts.leases.renew(asker, id, ttl)? {
                parts.arbiter.require_ready()?;
                let (lease, purpose) = (
                    core::LeaseId(id.0),
                    Purpose::Serve(asker.clone(), Errand::Renew(id)),
                );
                parts.ask(Edit::Renew { lease, ttl }, purpose);
            }
        }
        Request::Attach(request) => {
            // Its keeper must get through, or the slice would stand idle.
            let is_urgent = !parts
                .leases
                .owned(asker, request.lease, "attach to")?
                .is_waiting();
            parts.clients.settle(asker.client, is_urgent)?;
            parts.leases.attach(asker, request.lease)?;
        }
        Request::Adopt(request) => parts.leases.adopt(asker, request)?,
        Request::Quiesce(request) => {
            parts.leases.owned(asker, request.lease, "stop")?;
            parts.clients.park(asker);
            (parts.machine).quiesce(request.lease.0, request.kill, asker.clone());
        }
        Request::Wait(request) => {
            parts.clients.settle(asker.client, false)?;
            parts.leases.wait(asker, request.lease.0);
        }
        Request::Why(request) => looks::begin(parts, Look::Why(asker.clone(), request.lease)),
        Request::Status(_) => looks::begin(parts, Look::Status(asker.clone())),
        Request::Events(request) => list_events(parts, asker, &request)?,
        Request::Subscribe(request) => subscribe(parts, asker, &request)?,
        Request::ConfigApply(request) => configure::apply(parts, asker, request)?,
        Request::ConfigDiff(file) => {
            let compiled = configure::compile_file(parts, &file.text, file.file.as_deref())?;
            let difference = difference(parts.view(), &compiled);
            parts.clients.reply(asker, &difference);
        }
        Request::ConfigShow(_) => {
            let text = parts.lookup().in_force().to_toml();
            parts.clients.reply(asker, &ConfigText { text });
        }
        Request::Entitle(request) => configure::entitle(parts, asker, request)?,
        Request::Drain(request) => configure::drain(parts, asker, &request.device, true)?,
        Request::Resume(request) => configure::drain(parts, asker, &request.device, false)?,
        Request::BoardInfo(_) => board::info(parts, asker),
        Request::BoardRead(request) => board::read(parts, asker, request)?,
        Request::BoardBootloader(_) => board::bootloader(parts, asker)?,
        Request::BoardUse(request) => board::move_to(parts, asker, &request)?,
        Request::Stop(_) => {
            asker.require_admin("stop the daemon")?;
            parts.is_stopping = true;
            parts.clients.reply(asker, &Done {});
        }
    }
    Ok(())
}

/// Answers a request about a lease that is over, or that never was.
fn answer_for_absent(
    parts: &mut Parts,
    asker: &Asker,
    id: LeaseId,
    request: &Request,
) -> Result<(), Error> {
    match (parts.store.outcome(id.0), request) {
        (Some(ended), Request::Release(_) | Request::Wait(_)) => parts.clients.reply(asker, &ended),
        (None, _) if may_turn_up(parts, id) => return Err(parts.arbiter.unreachable()),
        _ => return Err(parts.explain_absence(id)),
    }
    Ok(())
}

/// Moves the caller's own process. The request names none, so it can be used on no other.
fn place(parts: &mut Parts, asker: &Asker, Place { lease, with }: Place) -> Result<(), Error> {
    let Some(record) = parts.leases.get(lease.0) else {
        return Err(parts.explain_absence(lease));
    };
    record.require_owner(asker, "run inside")?;
    if with == Company::Job && record.is_waiting() {
        let message = format!("lease {lease} holds no slice now");
        return Err(Error::new(Code::Conflict, message));
    }
    let lease = parts.view().describe(record, false);
    let placed = parts.machine.place(&asker.peer, &lease, with)?;
    if let (Company::Job, Some(limits)) = (with, parts.machine.gpus.driver_limits(lease.lease.0)) {
        parts.fence.limit(placed.cgroup.clone(), limits);
    }
    parts.fence.touch();
    parts.clients.reply(asker, &placed);
    Ok(())
}

fn release_many(
    parts: &mut Parts,
    asker: &Asker,
    ids: &[LeaseId],
    done: bool,
) -> Result<(), Error> {
    if ids.len() > MAX_RELEASED {
        let count = ids.len();
        return Err(invalid(format!(
            "{count} leases are named, and the limit is {MAX_RELEASED}"
        )));
    }
    // A job that went back in line is followed to the lease that it has now.
    let (mut named, mut live) = (ids.to_vec(), Vec::new());
    while let Some(id) = named.pop() {
        let (next, is_over) = match parts.leases.get(id.0) {
            Some(record) => (record.ending().and_then(|it| it.requeued_as), false),
            None => (parts.store.outcome(id.0)).map_or((None, false), |it| (it.requeued_as, true)),
        };
        named.extend(next.filter(|&next| next > id));
        live.extend((!is_over).then_some(id));
    }
    let refusal = |(lease, Error { code, message })| json!({"lease": lease, "code": code, "message": message});
    let refusals = parts.leases.release_many(asker, &live, done);
    let refusals: Vec<_> = refusals.into_iter().rev().map(refusal).collect();
    parts.clients.reply(asker, &json!({ "refusals": refusals }));
    Ok(())
}

fn greet(parts: &mut Parts, asker: &Asker) {
    let home = parts.home.path();
    let mode = home.metadata().map_or(0, |it| it.permissions().mode());
    let mut greeting = Greeting {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        home: home.display().to_string(),
        shared: mode & 0o011 != 0,
        user: asker.peer.user.clone(),
        admin: asker.is_admin,
        // A fallback ends by itself, so it is no reason to advise `board use`.
        board: (parts.arbiter.absent_board())
            .map_or_else(|| parts.arbiter.name(), ToString::to_string),
        metrics: parts.metrics.as_ref().map(|it| it.address().to_string()),
        ..Greeting::default()
    };
    parts.view().add_mps(&mut greeting);
    let mut reply = json!(greeting);
    reply["capabilities"] = json!(CAPABILITIES);
    let (present, absent): (Vec<_>, Vec<_>) = parts
        .arbiter
        .link()
        .features()
        .partition(|it| it.is_present);
    reply["board_features"] = present.iter().map(|it| it.name).collect();
    reply["board_update_adds"] = absent.iter().map(|it| it.gives).collect();
    reply["stands_in_for"] = json!(parts.arbiter.absent_board().map(ToString::to_string));
    reply["guards"] = json!(fencing::guards(parts));
    reply["ledger"] = json!(parts.ledger_name());
    parts.clients.reply(asker, &reply);
}

fn list_events(parts: &mut Parts, asker: &Asker, request: &GetEvents) -> Result<(), Error> {
    let limit = (request.limit).map_or(EVENT_PAGE, |limit| EVENT_PAGE.min(limit as usize));
    let events = parts.store.events(request.after, limit).map_err(|error| {
        let message = format!("the history cannot be read: {error}; try again");
        Error::new(Code::Unreachable, message)
    })?;
    parts.clients.reply(asker, &history::Page { events });
    Ok(())
}

fn subscribe(parts: &mut Parts, asker: &Asker, request: &Subscribe) -> Result<(), Error> {
    if request.events || request.logs {
        parts.clients.settle(asker.client, false)?;
    }
    let seq = parts.store.last_seq();
    parts.clients.reply(asker, &Subscribed { seq });
    if request.events {
        parts.audience.events.insert(asker.client);
    }
    if request.logs && parts.audience.logs.insert(asker.client) {
        for record in parts.logs.recent() {
            parts.clients.notify(asker.client, record);
        }
    }
    Ok(())
}
