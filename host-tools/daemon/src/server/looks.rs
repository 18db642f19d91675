//! Answers that need the arbiter's own figures, or its sensors' present readings.

use aliquot_client::{Explanation, PowerStatus, ShedStatus, Status};
use aliquot_core::{Instant, Step, UserId};
use aliquot_link::{Command, Survey};
use aliquot_logic::backlog::Pile;
use aliquot_logic::fittings::{FanFigures, WatchdogFigures};
use aliquot_logic::past_use::PastUse;
use serde::Serialize;

use super::fencing;
use super::parts::Parts;
use super::purpose::{Look, Purpose};
use crate::present::View;

/// The reply to `status`.
#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    status: Status,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    backlog: Vec<Pile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    past_use: Option<PastUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    power: Option<PowerStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shedding: Vec<ShedStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fans: Vec<FanFigures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watchdog: Option<WatchdogFigures>,
}

/// Reads the figures and then finishes `look`, or does without them if the arbiter is out of reach.
pub(super) fn begin(parts: &mut Parts, look: Look) {
    match parts.arbiter.is_ready() {
        true => parts.ask(Command::Survey, Purpose::Survey(look)),
        false => finish(parts, look, None),
    }
}

pub(super) fn finish(parts: &mut Parts, look: Look, survey: Option<&Survey>) {
    if let Some(survey) = survey {
        for (lease, &why) in &survey.waiting {
            parts.leases.note_why(lease.0, why);
        }
        parts.sensors = survey.sensors.iter().copied().enumerate().collect();
    }
    // The host's copy of the ledger is never stepped, so it has not worked out what each queue is due.
    let needs_figures = survey.is_none() && matches!(look, Look::Status(_) | Look::Why(..));
    let worked_out = needs_figures.then(|| {
        let mut ledger = parts.view().ledger_as_it_stands(&[]);
        ledger.set_granting(false);
        while ledger.step(Instant(0)) == Step::Busy {}
        ledger
    });
    let view = View {
        survey,
        names: (worked_out.as_deref()).map_or(parts.lookup(), |it| parts.names.over(it)),
        ..parts.view()
    };
    match look {
        Look::Status(asker) => {
            let (mut status, power) = (view.status(&asker), view.power());
            let (shedding, fans, watchdog) = (view.shedding(), view.fans(), view.watchdog());
            let problem = parts.saved.problem.as_ref().map(ToString::to_string);
            status.warnings.extend(problem);
            status.warnings.extend(fencing::guards(parts).fence_problem);
            status
                .warnings
                .extend_from_slice(&parts.store.folder.warnings);
            let (backlog, strangers) = (parts.backlog.piles(), view.past_strangers());
            let name = |user: UserId| (user, parts.clients.user_name(user.0));
            let strangers = Vec::from_iter(strangers.into_iter().map(name));
            let past_use = View {
                survey,
                ..parts.view()
            }
            .past_use(&strangers);
            parts.reply_with_leases(
                &asker,
                &Overview {
                    status,
                    backlog,
                    past_use,
                    power,
                    shedding,
                    fans,
                    watchdog,
                },
            );
        }
        Look::Why(asker, lease) => {
            let live = view.leases.get(lease.0).map(|record| view.explain(record));
            let ended = || {
                let reason = parts.store.outcome(lease.0)?.message;
                Some(Explanation {
                    lease,
                    reason,
                    ..Explanation::default()
                })
            };
            let explanation = live
                .or_else(ended)
                .ok_or_else(|| aliquot_logic::leases::unknown(lease));
            parts.clients.answer(&asker, explanation.as_ref());
        }
        Look::Refusal(asker, failure, request) => {
            let error = view.explain_failure(failure, Some(&request));
            parts.clients.fail(&asker, &error);
        }
        Look::Admission(id) => parts.leases.acknowledge(id),
    }
}
