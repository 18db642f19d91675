//! Serving `acquire`.

use aliquot_client::{Acquire, Code, Error, Hold};
use aliquot_config::parse_duration;
use aliquot_core::{QueueId, Reason, Refusal, Request, Resource, UserId};
use aliquot_link::{Answer, Command, Rejection};
use aliquot_logic::asked::Asked;
use aliquot_logic::caller::{Asker, ClientId};
use aliquot_logic::leases::{Application, Arrival, Description};
use aliquot_logic::names::Wish;
use aliquot_logic::{nested, text};

use super::parts::Parts;
use super::purpose::{Look, Purpose};
use super::take_in::Squatter;
use super::{configure, effects, looks};
use crate::arbiter::Failure;
use crate::clients::Op;
use crate::users::Users;
use crate::{clock, machine};

pub(super) fn acquire(parts: &mut Parts, asker: &Asker, mut asked: Asked) -> Result<(), Error> {
    let squatter = asked.pid.and_then(|pid| Squatter::find(parts, asker, pid));
    // A cap can be put only on a process that is yet to start.
    asked.newer.no_caps |= squatter.is_some();
    let (wish, stated_mw) = (Wish::parse(&asked)?, asked.newer.stated_mw()?);
    let key = text::label("key", asked.key.as_deref())?;
    if parts.clients.has_hung_up(asker.client) {
        return Err(Error::new(
            Code::Disconnected,
            "nobody waits for this lease",
        ));
    }
    if asked.block || matches!(asked.hold, Hold::Connection | Hold::Processes) {
        parts.clients.settle(asker.client, false)?;
    }
    let arrival = parts.leases.arrive(asker, key.as_deref(), asked.block);
    if arrival == Arrival::Repeated {
        return Ok(());
    }
    parts.arbiter.require_ready()?;
    if arrival == Arrival::Early || look_for_devices(parts, &asked)? {
        parts.defer(asker.clone(), Op::Acquire(asked));
        return Ok(());
    }
    if let Some(root) = asked.pid.filter(|_| asked.newer.sole) {
        (parts.machine).require_unleased(root, machine::only_user(asker))?;
    }
    let about = describe(parts, asker, &asked, key)?;
    let uid = asker.peer.uid;
    let user = UserId(asked.user.as_deref().map_or(uid, Users::number));
    if asked.user.is_some() {
        parts.clients.note_user(user.0, &about.user);
    }
    let view = parts.view();
    // A queue is made only for a request that is otherwise in order.
    let queue = view.names.queue_id(&about.queue);
    let mut request = wish.resolve(view.names, user, queue.unwrap_or(QueueId::ROOT))?;
    if let Some(squatter) = &squatter {
        squatter.pin(parts, &mut request)?;
    }
    view.narrow(&mut request, &asked, &about.queue, uid)?;
    let application = Application::new(asker, &asked, about);
    parts.leases.vet(&application)?;
    if queue.is_none() {
        return configure::make_queue(parts, asker, application.queue(), Op::Acquire(asked));
    }
    if let Some(keeper) = asker.peer.process.filter(|_| asker.peer.is_keeper) {
        let outer = parts.machine.enclosing(keeper);
        nested::check(
            parts.lookup().ledger,
            &outer,
            request,
            stated_mw,
            clock::now_ms(),
        )?;
    }
    if let Some(squatter) = squatter {
        squatter.make_way(parts, &mut request, stated_mw)?;
    }
    parts.leases.apply(application);
    parts.ask(
        Command::submit(request, stated_mw),
        Purpose::Submit(asker.client, request),
    );
    Ok(())
}

/// The longest that a request will wait, if it says and that is more than nothing.
pub(super) fn timeout_ms(asked: &Acquire) -> Option<u64> {
    let timeout = parse_duration(asked.timeout.as_deref()?).ok()?;
    timeout.as_millis().try_into().ok().filter(|&ms| ms > 0)
}

/// Takes the whole seconds for which a request has waited for the arbiter off its timeout.
pub(super) fn count_wait(asked: &mut Asked, since_ms: u64) {
    if let Some(timeout_ms) = timeout_ms(asked)
        && let waited_s @ 1.. = clock::now_ms().saturating_sub(since_ms) / 1_000
    {
        let left_ms = timeout_ms.saturating_sub(waited_s * 1_000).max(1);
        asked.first.timeout = Some(format!("{left_ms}ms"));
    }
}

fn describe(
    parts: &Parts,
    asker: &Asker,
    asked: &Asked,
    key: Option<String>,
) -> Result<Description, Error> {
    if asked.user.is_some() {
        asker.require_admin("ask on behalf of another user")?;
    }
    let user = text::label("user", asked.user.as_deref())?;
    let user = user.unwrap_or_else(|| asker.peer.user.clone());
    let queue = (parts.lookup()).open_queue(asker, &user, asked.queue.as_deref())?;
    Ok(Description {
        user,
        queue,
        key,
        label: text::label("label", asked.label.as_deref())?,
        command: text::command(&asked.command),
        newer: asked.newer.clone(),
    })
}

/// With no devices, looks again, and says whether some are now being added for `asked`.
pub(super) fn look_for_devices(parts: &mut Parts, asked: &Acquire) -> Result<bool, Error> {
    if Wish::is_for_no_device(asked) {
        return Ok(false);
    }
    if !parts.names.catalog.devices().is_empty() {
        return parts.view().require_unlocked().map(|()| false);
    }
    // If adding them fails, the request comes back here, and must not go round for ever.
    let now_ms = clock::now_ms();
    if now_ms >= parts.pending.no_looking_until_ms && configure::refresh(parts) {
        parts.pending.no_looking_until_ms = now_ms + 10_000;
        return Ok(true);
    }
    Err(Error::new(Code::Never, parts.view().explain_none()))
}

/// The arbiter has answered a client's request. If the reason is a device that takes no work, or
/// power, the reply waits for the sensors' present readings, which say why.
pub(super) fn answered(
    parts: &mut Parts,
    client: ClientId,
    request: Request,
    answer: Result<Answer, Failure>,
) {
    let (reason, look) = match answer {
        Ok(Answer::Lease { lease, why }) => {
            let claimant = parts.view().claimant(&lease);
            parts.leases.admitted(client, lease, why, claimant);
            effects::run(parts);
            (why.map(|why| why.reason), Look::Admission(lease.id.0))
        }
        other => {
            let failure = other
                .err()
                .unwrap_or(Failure::Rejected(Rejection::OutOfOrder));
            let reason = match failure {
                Failure::Rejected(Rejection::Refused(Refusal::NoRoom(reason))) => Some(reason),
                _ => None,
            };
            let Some(asker) = parts.leases.refused(client) else {
                return;
            };
            (reason, Look::Refusal(asker, failure, request))
        }
    };
    match reason {
        Some(
            Reason::Unavailable { .. }
            | Reason::Host {
                resource: Resource::POWER,
                ..
            },
        ) => looks::begin(parts, look),
        _ => looks::finish(parts, look, None),
    }
}
