//! Going on with a command's purpose, now that the arbiter has answered it or has failed to.

use aliquot_client::{Applied, BoardBootloader, Code, Done, Error, Event, EventKind, FlashPiece};
use aliquot_core::Refusal;
use aliquot_link::{Answer, Rejection};
use aliquot_logic::caller::Asker;

use super::parts::Parts;
use super::purpose::{Errand, Purpose};
use super::{acquire, board, configure, jobs, looks, offers, update};
use crate::arbiter::Failure;
use crate::present::act;

pub(super) fn take(parts: &mut Parts, purpose: Purpose, answer: Result<Answer, Failure>) {
    parts.pending.must_retry = true;
    let rejection = match answer {
        Err(Failure::Rejected(rejection)) => Some(rejection),
        _ => None,
    };
    let in_words = |parts: &Parts, answer: Result<Answer, Failure>| {
        answer.map_err(|failure| parts.view().explain_failure(failure, None))
    };
    match purpose {
        Purpose::Submit(client, request) => acquire::answered(parts, client, request, answer),
        Purpose::Offer(id, request, terms) => offers::answered(parts, id, request, &terms, answer),
        Purpose::QueueForOffer(id, queue) => {
            let error = in_words(parts, answer).err();
            let error = error.filter(|_| parts.lookup().queue_id(&queue).is_none());
            parts.backlog.refused(id, error.as_ref());
        }
        Purpose::Survey(look) => match answer {
            Ok(Answer::Survey(survey)) => looks::finish(parts, look, Some(&survey)),
            _ => looks::finish(parts, look, None),
        },
        Purpose::Free(id, cause) => match in_words(parts, answer) {
            Err(error) if rejection != Some(Rejection::Refused(Refusal::UnknownLease)) => {
                parts.leases.not_freed(id, &error);
                jobs::excuse_cancels(parts, &error);
            }
            _ => parts.leases.ended(id, Some(cause)),
        },
        Purpose::Rebind(id) => {
            let result = in_words(parts, answer);
            parts.leases.rebound(id, result.as_ref().map(drop));
        }
        Purpose::Compile(why) => match in_words(parts, answer) {
            Ok(_) => configure::upload(parts, why),
            Err(error) => configure::finish(parts, why, Err(error)),
        },
        Purpose::Configure(why) => {
            let result = in_words(parts, answer);
            configure::finish(parts, why, result.map(|_| true));
        }
        Purpose::AddQueue(asker, queue, request) => match in_words(parts, answer) {
            // If the queue is there all the same, another request has just made it.
            Err(error) if parts.lookup().queue_id(&queue).is_none() => {
                parts.clients.fail(&asker, &error)
            }
            _ => parts.defer(asker, *request),
        },
        Purpose::Update(asker, asked, request) => {
            update::answered(parts, &asker, &asked, &request, answer)
        }
        Purpose::UpdateOffer(lease) if answer.is_err() => parts.backlog.offer_again(lease),
        Purpose::UpdateOffer(_) => {}
        Purpose::Serve(asker, Errand::BoardRead | Errand::Bootloader | Errand::BoardTest)
            if parts.arbiter.absent_board().is_some() =>
        {
            parts.clients.fail(&asker, &board::absence(parts));
        }
        // Not `Unreachable`, to which `board flash` would answer with the BOOTSEL button.
        Purpose::Serve(asker, Errand::Bootloader) if rejection == Some(Rejection::Braking) => {
            (parts.clients).fail(&asker, &Error::new(Code::Other, BoardBootloader::BRAKING));
        }
        Purpose::Serve(asker, errand) => match in_words(parts, answer) {
            Ok(answer) => reply(parts, &asker, errand, answer),
            Err(error) => parts.clients.fail(&asker, &error),
        },
    }
}

fn reply(parts: &mut Parts, asker: &Asker, errand: Errand, answer: Answer) {
    match errand {
        Errand::Renew(id) => match parts.leases.get(id.0) {
            Some(record) => {
                let lease = parts.view().describe(record, true);
                parts.reply_with_leases(asker, &lease);
            }
            None => {
                let error = parts.explain_absence(id);
                parts.clients.fail(asker, &error);
            }
        },
        Errand::Entitle(what) => {
            parts.record(act(EventKind::Config, &asker.peer, &what));
            let (changed, warnings) = (true, Vec::new());
            parts.clients.reply(asker, &Applied { changed, warnings });
        }
        Errand::Drain {
            device,
            drained,
            changed,
        } => {
            let view = parts.view();
            let id = view.names.device_name(device).to_owned();
            let leases = view.leases_where(|lease| drained && lease.devices.contains(device));
            let warnings = Vec::from_iter(leases.map(|leases| format!("{id} still has {leases}")));
            if changed {
                let what = format!("{} {id}", if drained { "drained" } else { "resumed" });
                parts.record(Event {
                    device: Some(id),
                    ..act(EventKind::Device, &asker.peer, &what)
                });
            }
            parts.clients.reply(asker, &Applied { changed, warnings });
        }
        Errand::BoardInfo => board::describe(parts, asker),
        Errand::BoardRead => {
            let hex = match answer {
                Answer::Flash(bytes) => hex::encode(bytes),
                _ => String::new(),
            };
            parts.clients.reply(asker, &FlashPiece { hex });
        }
        Errand::Bootloader => parts.clients.reply(asker, &Done {}),
        Errand::BoardTest => board::tested(parts, asker, answer),
    }
}
