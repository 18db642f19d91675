//! How recent leases ended, for `wait`, `why` and a repeated `release`.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use aliquot_client::Ended;
use serde::{Deserialize, Serialize};

use crate::limits::OUTCOMES;
use crate::store::Table;

#[derive(Serialize, Deserialize)]
struct Outcome {
    ended: Ended,
    is_job: bool,
}

pub(super) struct Outcomes {
    table: Table<Outcome>,
    /// The oldest first. Jobs have their own line, so that an engine's many short leases cannot push
    /// out the exit status of a job that ran for days.
    order: [VecDeque<u64>; 2],
}

impl Outcomes {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let table = Table::<Outcome>::open(path)?;
        let ids = |is_job| {
            table
                .iter()
                .filter(|(_, it)| it.is_job == is_job)
                .map(|(&id, _)| id)
                .collect()
        };
        Ok(Self {
            order: [ids(false), ids(true)],
            table,
        })
    }

    pub fn get(&self, id: u64) -> Option<&Ended> {
        self.table.get(&id).map(|outcome| &outcome.ended)
    }

    pub fn add(&mut self, ended: Ended, is_job: bool) {
        let order = &mut self.order[usize::from(is_job)];
        order.push_back(ended.lease.0);
        self.table.insert(ended.lease.0, Outcome { ended, is_job });
        for oldest in order.drain(..order.len().saturating_sub(OUTCOMES)) {
            self.table.remove(oldest);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.table.flush()
    }
}
