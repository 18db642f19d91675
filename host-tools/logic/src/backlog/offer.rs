//! Offering tasks to the arbiter, and hearing its answers.

use aliquot_client::{Code, Error, LeaseId};
use aliquot_core::limits::{LEASES, USERS};

use super::message::Pile;
use super::record::State;
use super::table::{Backlog, Effect, Place, Seat, Timer};
use super::window::{FRONT, Move};
use crate::caller::leaves_room;
use crate::job_id::JobId;

/// The leases and the users that the arbiter's tables keep free for `run` and `acquire`.
const SPARE_LEASES: usize = 64;
const SPARE_USERS: usize = 8;
/// The fronts of all windows come to about this many tasks.
const ALL_FRONTS: usize = 128;
/// How long a window rests after the arbiter could not take a request.
const REST_MS: u64 = 1_000;
/// How long after trouble on the host a task is tried again.
pub(super) const LONG_REST_MS: u64 = 10_000;

impl Backlog {
    /// Whether [`offer`](Self::offer) may have something to do.
    pub fn is_stirred(&self) -> bool {
        !self.stirred.is_empty()
    }

    /// Fills the windows, while the arbiter has `taken` leases or has been asked for them. The
    /// windows take turns, so that one user's backlog does not delay another's first job.
    pub fn offer(&mut self, mut taken: usize) {
        let front = (ALL_FRONTS / self.windows.len().max(1)).clamp(1, FRONT);
        let mut places = std::mem::take(&mut self.stirred);
        places.append(&mut self.crowded);
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|place| self.accounts.get(&place.0).map(|it| it.seated));
        while !places.is_empty() {
            places.retain(
                |place| match self.windows.get(place).and_then(|it| it.next(front)) {
                    None => false,
                    Some(Move::Withdraw(job, index)) => {
                        self.unseat(job, index, |_| {});
                        true
                    }
                    Some(Move::Offer(_)) if !self.has_room(place.0, taken) => {
                        self.crowded.insert(place.clone());
                        false
                    }
                    Some(Move::Offer(job)) => {
                        taken += 1;
                        self.offer_next(job);
                        true
                    }
                },
            );
        }
        self.stirred.clear();
    }

    fn has_room(&self, uid: u32, taken: usize) -> bool {
        let theirs = self.accounts.get(&uid).map_or(0, |it| it.seated);
        let users = || self.accounts.values().filter(|it| it.seated > 0).count();
        leaves_room(theirs, LEASES.saturating_sub(taken + SPARE_LEASES))
            && (theirs > 0 || users() + SPARE_USERS < USERS)
    }

    fn offer_next(&mut self, number: u32) {
        let job = &self.jobs[&number];
        // The clock may have been set back to before the job's `--begin`.
        let Some(index) = job.next(self.now_ms) else {
            self.timers.insert((job.head.begin_ms, Timer::Job(number)));
            return self.review(number);
        };
        (self.effects).push_back(Effect::Offer(job.head.id(number, index)));
        self.edit(number, index, |_, seat| *seat = Seat::Offered);
    }

    pub(super) fn seat(&self, id: JobId) -> Option<Seat> {
        Some(self.jobs.get(&id.job)?.tasks.get(&id.index())?.1)
    }

    /// The arbiter has made this lease of an offer.
    pub fn admitted(&mut self, id: JobId, lease: u64) {
        match self.seat(id) {
            Some(Seat::Offered) => {
                self.edit(id.job, id.index(), |_, seat| *seat = Seat::Waiting(lease))
            }
            _ => self.effects.push_back(Effect::Withdraw(lease)),
        }
    }

    /// An offer has made no lease. Without an error, it can be made again at once.
    pub fn refused(&mut self, id: JobId, error: Option<&Error>) {
        if self.seat(id) != Some(Seat::Offered) {
            return;
        }
        let (place, later_ms) = (self.jobs[&id.job].place(), self.now_ms + LONG_REST_MS);
        self.unseat(id.job, id.index(), |_| {});
        let Some(error) = error else {
            return;
        };
        match error.code {
            Code::Never | Code::Invalid | Code::NotPermitted | Code::Conflict => {
                self.set_unstarted(id.job, State::Failed, Some(&error.message), |_| true);
            }
            // It is this job's own trouble, and those behind it go on.
            Code::NoRoom => {
                self.jobs
                    .entry(id.job)
                    .and_modify(|it| it.head.begin_ms = later_ms);
                self.timers.insert((later_ms, Timer::Job(id.job)));
                self.unseat(id.job, id.index(), |it| {
                    it.reason = Some(error.message.clone())
                });
            }
            _ => self.pause(place, REST_MS, &error.message),
        }
    }

    pub(super) fn pause(&mut self, place: Place, length_ms: u64, why: &str) {
        let until_ms = self.now_ms + length_ms;
        if let Some(window) = self.windows.get_mut(&place).filter(|it| it.pause.is_none()) {
            window.pause = Some((until_ms, why.to_owned()));
            self.timers.insert((until_ms, Timer::Window(place)));
        }
    }

    /// Each user's unfinished tasks in each queue.
    pub fn piles(&self) -> Vec<Pile> {
        let windows = self
            .windows
            .iter()
            .filter(|it| !it.1.counts.state().is_over());
        let piles = windows.map(|((_, queue), window)| Pile {
            user: window.user.clone(),
            queue: queue.clone(),
            running: window.counts.running,
            pending: window.counts.pending,
            held: window.counts.held,
            leases: (window.waiting.keys())
                .filter_map(|&((_, job), task)| {
                    self.seat(JobId {
                        job,
                        task: Some(task),
                    })?
                    .lease()
                })
                .map(LeaseId)
                .collect(),
        });
        piles.collect()
    }
}
