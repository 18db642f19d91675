//! Finding the jobs that a command's flags pick.

use aliquot_client::Code;
use aliquot_logic::backlog::{JobId, Listing, Row, Selection};

use super::job::Job;
use crate::session::Session;
use crate::{Failure, backlog};

/// How long `squeue` and `scontrol` list a job after its end.
pub const MIN_JOB_AGE_S: u64 = 300;

/// Which jobs a command is about. An empty list means any.
#[derive(Default)]
pub struct Query {
    pub ids: Vec<JobId>,
    pub users: Vec<String>,
    pub names: Vec<String>,
    pub queues: Vec<String>,
    pub accounts: Vec<String>,
    pub states: Vec<&'static str>,
    /// Those too that have ended, if that was at or after this time.
    pub since_ms: Option<u64>,
    /// An array as one job, in place of each of its tasks.
    pub whole_arrays: bool,
}

impl Query {
    /// Each task that fits. An id that is not known gives none.
    pub fn find(&self, session: &mut Session) -> Result<Vec<Job>, Failure> {
        let only = |list: &[String]| (list.len() == 1).then(|| list[0].clone());
        let mut listing = Listing {
            ended: self.since_ms.is_some(),
            since_ms: self.since_ms.unwrap_or(0),
            details: true,
            tasks: !self.whole_arrays,
            ..Listing::default()
        };
        let mut rows = Vec::new();
        if self.ids.is_empty() {
            let (user, name) = (only(&self.users).or(Some("*".into())), only(&self.names));
            listing.select = Selection {
                user,
                name,
                ..Selection::default()
            };
            rows = backlog::list(session, &listing)?;
        } else {
            list_known(session, &mut listing, &self.ids, &mut rows)?;
            rows.sort_by_key(|it| it.job);
            rows.dedup_by_key(|it| it.job);
        }
        let jobs = rows.into_iter().map(Job::new);
        Ok(jobs.filter(|it| self.fits(it)).collect())
    }

    fn fits(&self, job: &Job) -> bool {
        let has = |list: &[String], value: &String| list.is_empty() || list.contains(value);
        let Job { row, details, .. } = job;
        (has(&self.users, &row.user) || has(&self.users, &details.uid.to_string()))
            && has(&self.names, &row.name)
            && has(&self.queues, &row.queue)
            && has(&self.accounts, &job.account())
            && (self.states.is_empty()
                || self
                    .states
                    .iter()
                    .any(|it| ["ALL", job.state().1].contains(it)))
            && (!row.state.is_over()
                || self
                    .since_ms
                    .is_some_and(|it| row.ended_ms.is_none_or(|at| at >= it)))
    }
}

/// One id that is not known fails a whole request, so the list is halved until it stands alone.
fn list_known(
    session: &mut Session,
    listing: &mut Listing,
    ids: &[JobId],
    rows: &mut Vec<Row>,
) -> Result<(), Failure> {
    listing.select.jobs = ids.to_vec();
    match backlog::list(session, listing) {
        Ok(found) => rows.extend(found),
        Err(failure) if failure.status() != Code::Invalid.exit_status() => return Err(failure),
        Err(_) if ids.len() == 1 => {}
        Err(_) => {
            for half in ids.chunks(ids.len().div_ceil(2)) {
                list_known(session, listing, half, rows)?;
            }
        }
    }
    Ok(())
}
