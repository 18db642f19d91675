//! The status together with the submitted jobs, of which there may be too many to list.

use std::cmp::Reverse;

use aliquot_client::{
    Client, Code, Error, GetStatus, LeaseId, PowerStatus, Request, ShedStatus, Status,
};
use aliquot_logic::backlog::{Counts, Pile};
use aliquot_logic::fittings::{FanFigures, WatchdogFigures};
use aliquot_logic::gpu_use::{self, GpuUse, GpuUses};
use aliquot_logic::past_use::{PastUse, Used};
use ratatui::style::Stylize;
use ratatui::text::Line;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::jobs::counts;
use crate::text::{clip, plain};

/// The most users and queues that get a line of their own.
const MOST_PILES: usize = 3;
/// The most whose first lease is listed.
const MOST_FIRSTS: usize = 5;

/// All of the daemon's reply to `status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    /// What the first release had.
    #[serde(flatten)]
    pub status: Status,
    /// Each user's submitted jobs in each queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backlog: Vec<Pile>,
    /// Who has had a turn, if the arbiter keeps that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past_use: Option<PastUse>,
    /// The newer fields of the leases.
    #[serde(skip)]
    pub gpu_uses: GpuUses,
    /// The power budget, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerStatus>,
    /// The sensors that have a `shed`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shedding: Vec<ShedStatus>,
    /// The fans that the board drives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fans: Vec<FanFigures>,
    /// The board's watchdog, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<WatchdogFigures>,
}

impl From<&Status> for Overview {
    fn from(status: &Status) -> Self {
        Self {
            status: status.clone(),
            ..Self::default()
        }
    }
}

impl Overview {
    /// Asks the daemon.
    pub fn fetch(client: &mut Client) -> Result<Self, Error> {
        let reply: Value = client.call_untyped(&Request::from(GetStatus {}), false)?;
        let unreadable = |error| {
            Error::new(
                Code::Version,
                format!("the daemon's status cannot be read: {error}"),
            )
        };
        Ok(Self {
            gpu_uses: GpuUse::all_in(&reply),
            ..Self::deserialize(reply).map_err(unreadable)?
        })
    }

    /// All of it, as `--json` prints it.
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::json!(self);
        gpu_use::each_lease(&mut json, |id, lease| {
            self.gpu_uses.get(&id).inspect(|it| it.spell_out(lease));
        });
        json
    }

    /// Of each pile's waiting leases, leaves only the first, whose reason stands for all, or those for
    /// which a device is reserved. Gives the number that it has taken out.
    pub(crate) fn fold(&mut self) -> usize {
        let (
            Status {
                leases, devices, ..
            },
            piles,
        ) = (&mut self.status, &mut self.backlog);
        piles.sort_by_key(|pile| Reverse(pile.pending + pile.held));
        let reserves = |id: &LeaseId| devices.iter().any(|it| it.reserved_for == Some(*id));
        let before = leases.len();
        for (place, pile) in piles.iter().enumerate() {
            let first = (pile.leases.first())
                .filter(|_| place < MOST_FIRSTS && !pile.leases.iter().any(reserves));
            let is_hidden = |id| pile.leases.contains(&id) && first != Some(&id) && !reserves(&id);
            leases.retain(|it| !is_hidden(it.lease));
        }
        before - leases.len()
    }
}

/// A line for the queues' past use and one for the users', the largest first.
pub(crate) fn past_lines(past: &PastUse, width: usize) -> Vec<Line<'static>> {
    let line = |(title, used): (&'static str, &Vec<Used>)| {
        let text = Vec::from_iter(used.iter().map(Used::in_words)).join(", ");
        let line = Line::from(vec![title.dim(), plain(&text).into()]);
        (!used.is_empty()).then(|| clip(line, width))
    };
    let lists = [
        ("past GPU time by queue: ", &past.queues),
        ("past GPU time by user: ", &past.users),
    ];
    lists.into_iter().filter_map(line).collect()
}

/// A line for each of the first piles, and one for all others.
pub(crate) fn lines(piles: &[Pile], width: usize) -> Vec<Line<'static>> {
    let line = |whose: String, piles: &[Pile]| {
        let sum = Counts {
            running: piles.iter().map(|it| it.running).sum(),
            pending: piles.iter().map(|it| it.pending).sum(),
            held: piles.iter().map(|it| it.held).sum(),
            ..Counts::default()
        };
        let text = format!("{} by {whose}", counts(sum));
        clip(
            Line::from(vec!["submitted: ".bold(), plain(&text).into()]),
            width,
        )
    };
    let (named, others) = piles.split_at(piles.len().min(MOST_PILES));
    let named = named
        .chunks(1)
        .map(|it| line(format!("{} in {}", it[0].user, it[0].queue), it));
    let others = (!others.is_empty()).then(|| line("others".into(), others));
    named.chain(others).collect()
}
