//! The status together with the submitted jobs, of which there may be too many to list.

use std::cmp::Reverse;

use aliquot_client::{Client, Error, GetStatus, Request, Status};
use aliquot_logic::backlog::{Counts, Pile};
use ratatui::style::Stylize;
use ratatui::text::Line;
use serde::{Deserialize, Serialize};

use crate::jobs::counts;
use crate::text::{clip, plain};

/// The most users and queues that get a line of their own.
const MOST_PILES: usize = 3;

/// All of the daemon's reply to `status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    /// What the first release had.
    #[serde(flatten)]
    pub status: Status,
    /// Each user's submitted jobs in each queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backlog: Vec<Pile>,
}

impl From<&Status> for Overview {
    fn from(status: &Status) -> Self {
        let (status, backlog) = (status.clone(), Vec::new());
        Self { status, backlog }
    }
}

impl Overview {
    /// Asks the daemon.
    pub fn fetch(client: &mut Client) -> Result<Self, Error> {
        client.call_untyped(&Request::from(GetStatus {}), false)
    }

    /// Of each pile's waiting leases, leaves only the first, whose reason stands for all.
    pub(crate) fn fold(&mut self) {
        self.backlog
            .sort_by_key(|pile| Reverse(pile.pending + pile.held));
        for (place, pile) in self.backlog.iter().enumerate() {
            let hidden = pile
                .leases
                .get(usize::from(place < MOST_PILES)..)
                .unwrap_or_default();
            self.status.leases.retain(|it| !hidden.contains(&it.lease));
        }
    }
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
