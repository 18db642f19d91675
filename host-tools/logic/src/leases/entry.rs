//! The steps in the life of one lease.
//!
//! | Hold | The holder has let go | Its processes |
//! |---|---|---|
//! | `processes`, `deadline` | at once | SIGTERM, the grace time, SIGKILL |
//! | `connection` | when it says so or closes, or after the grace time | the same, if it adopted any |
//! | `manual` | only when it says so | the same |

use std::collections::{BTreeSet, VecDeque};

use aliquot_client::{EndReason, Hold};
use aliquot_core::{self as core, Cause, State};

use super::effect::{Effect, Happening, ToArbiter, ToClient, ToMachine};
use super::record::{Awaiting, Ending, Expiry, Phase, Record, Tether, Timer, Want};
use crate::caller::{Asker, ClientId, Peer};

/// How long to wait before asking the arbiter again.
pub(super) const RETRY_MS: u64 = 1_000;

/// What the steps of all leases share.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub now_ms: u64,
    pub grace_ms: u64,
    /// The arbiter has been heard since the daemon started, so each record's `lease` is up to date.
    pub is_current: bool,
    pub effects: VecDeque<Effect>,
    /// The leases whose stored record is out of date.
    pub changed: BTreeSet<u64>,
    /// The leases with requests that are answered once the records are stored.
    pub to_answer: Vec<u64>,
    /// The leases that the arbiter is asked to free once the records are stored.
    pub to_free: Vec<u64>,
}

/// One lease, open for a change.
pub(super) struct Entry<'a> {
    pub record: &'a mut Record,
    pub shared: &'a mut Shared,
}

impl Entry<'_> {
    pub fn mark_changed(&mut self) {
        self.shared.changed.insert(self.record.id());
    }

    pub fn push(&mut self, effect: Effect) {
        self.shared.effects.push_back(effect);
    }

    pub fn machine(&mut self, work: ToMachine) {
        self.push(Effect::Machine(self.record.id(), work));
    }

    pub fn tell(&mut self, message: ToClient) {
        self.push(Effect::Tell(self.record.id(), message));
    }

    pub fn happened(&mut self, what: Happening) {
        self.push(Effect::Happened(self.record.id(), what));
    }

    /// Sends a notice to the holder, if it is connected.
    pub fn tell_holder(&mut self, notice: fn(ClientId) -> ToClient) {
        if let Some(client) = self.record.listener() {
            self.tell(notice(client));
        }
    }

    pub fn set_phase(&mut self, phase: Phase) {
        self.record.facts.phase = phase;
        self.mark_changed();
    }

    /// The holder is being told of the lease, so it leaves [`Phase::Admitting`].
    pub fn leave_admission(&mut self) {
        self.record.is_told = true;
        // A later daemon does the same to a record that was stored while admitting, so this is not
        // worth a write.
        if self.record.facts.phase == Phase::Admitting {
            self.record.facts.phase = match self.record.is_waiting() {
                true => Phase::Waiting,
                false => Phase::Running,
            };
        }
    }

    /// Makes the caller's connection the one that holds the lease.
    pub fn take_up(&mut self, asker: &Asker) {
        self.claim(&asker.peer);
        self.record.attached = Some(asker.client);
        self.record.set_timer(Timer::Absence, None);
        let facts = &mut self.record.facts;
        if facts.tether.is_some() {
            let process = asker.peer.process;
            facts.tether = Some(Tether { process });
            if facts.hold == Hold::Connection {
                facts.pid = asker.peer.pid();
            }
            self.mark_changed();
            self.machine(ToMachine::WatchHolder(None));
        }
    }

    /// If the lease is in doubt and `peer` is its keeper, it becomes that keeper's job again.
    pub fn claim(&mut self, peer: &Peer) {
        let facts = &mut self.record.facts;
        if let Some(keeper) = peer.process.filter(|_| peer.is_keeper)
            && facts.is_in_doubt
            && facts.uid == peer.uid
            && self.record.lease.request.hold == core::Hold::Processes
        {
            if let Phase::Ending(_, awaiting @ Awaiting::Holder) = &mut facts.phase {
                *awaiting = Awaiting::Job;
            }
            (facts.hold, facts.pid) = (Hold::Processes, Some(keeper.pid));
            (facts.is_in_doubt, facts.about.label) = (false, None);
            self.record.set_timer(Timer::Absence, None);
            self.mark_changed();
            if !self.record.is_given_back() {
                self.record.facts.has_job = true;
                self.machine(ToMachine::Keep(keeper, peer.uid));
                self.press();
            }
        }
    }

    /// The arbiter's half is now `lease`. `claimant` names the lease that others are preempted for.
    pub fn update(&mut self, lease: core::Lease, claimant: Option<String>) {
        let before = std::mem::replace(&mut self.record.lease, lease);
        self.mark_changed();
        if let (core::Hold::Deadline(ttl), core::Hold::Processes, None) = (
            before.request.hold,
            lease.request.hold,
            self.record.facts.expiry,
        ) {
            let ttl_ms = ttl.millis().unwrap_or(u64::MAX);
            // A stored record may be from before the grant or a renewal, so its deadline says nothing.
            let at_ms = match self.shared.is_current {
                true => before.deadline.0,
                false => self.shared.now_ms.saturating_add(ttl_ms),
            };
            self.set_expiry(Expiry { ttl_ms, at_ms });
        }
        if before.state.is_waiting() && !lease.state.is_waiting() {
            self.announce_grant();
        } else if self.record.facts.task.is_some()
            && self.record.facts.phase == Phase::Running
            && before.request.time != lease.request.time
        {
            // Its keeper moves the job's warning.
            self.tell_holder(ToClient::Granted);
        }
        self.obey(claimant);
    }

    pub fn set_expiry(&mut self, expiry: Expiry) {
        self.record.facts.expiry = Some(expiry);
        self.record.set_timer(Timer::Expiry, Some(expiry.at_ms));
        self.mark_changed();
    }

    pub fn announce_grant(&mut self) {
        self.machine(ToMachine::Equip { restored: false });
        self.happened(Happening::Granted);
        // Only a `connection` lease still ends with its connection once it is granted.
        let was_tethered =
            self.record.facts.hold != Hold::Connection && self.record.facts.tether.take().is_some();
        if was_tethered {
            self.machine(ToMachine::WatchHolder(None));
        }
        // One that was withdrawn as it was granted must not start its job.
        if self.record.facts.phase != Phase::Waiting {
            return;
        }
        self.set_phase(Phase::Running);
        let blocked = self.record.take_waiters(|want| *want == Want::Grant);
        if blocked.is_empty() {
            self.tell_holder(ToClient::Granted);
        }
        for (asker, _) in blocked {
            self.tell(match was_tethered {
                true => ToClient::HandOver(asker),
                false => ToClient::Reply(asker),
            });
        }
    }

    /// Acts on the arbiter's state, however it was learned: with the admission, from a notice or
    /// from a stored record.
    pub fn obey(&mut self, claimant: Option<String>) {
        match self.record.lease.state {
            State::Preempting => match self.record.shed.take() {
                Some(shed) => self.end(*shed),
                None => self.end(Ending {
                    by: claimant,
                    ..EndReason::Preempted.into()
                }),
            },
            State::Overtime => self.end(EndReason::OutOfTime.into()),
            State::Waiting | State::Claiming | State::Granted => {}
        }
    }

    /// Starts to end a lease whose holder may still be using it. The first reason given stays.
    pub fn end(&mut self, ending: Ending) {
        if self.record.ending().is_none() {
            self.begin_end(ending);
        }
    }

    pub fn begin_end(&mut self, ending: Ending) {
        let (record, facts) = (&*self.record, &self.record.facts);
        let awaiting = match facts.hold {
            _ if record.is_waiting() && self.shared.is_current => return self.abandon(ending),
            _ if record.is_waiting() => {
                return self.set_phase(Phase::Ending(ending, Awaiting::Arbiter));
            }
            Hold::Connection | Hold::Manual => Awaiting::Holder,
            Hold::Deadline if record.lease.state.is_ending() && !facts.has_job => Awaiting::Holder,
            Hold::Deadline | Hold::Processes => Awaiting::Job,
        };
        self.set_phase(Phase::Ending(ending, awaiting));
        if awaiting == Awaiting::Holder || self.record.facts.has_job {
            self.happened(Happening::MustEnd);
            self.tell_holder(ToClient::Preempting);
        }
        self.press();
    }

    /// Sets the signals and the grace time going for a lease that is ending.
    pub fn press(&mut self) {
        match self.record.awaiting() {
            None | Some(Awaiting::Arbiter) => return,
            Some(Awaiting::Holder) if self.record.facts.hold != Hold::Manual => {
                let until_ms = self.shared.now_ms.saturating_add(self.shared.grace_ms);
                self.record.timers[Timer::Grace as usize].get_or_insert(until_ms);
            }
            Some(Awaiting::Eviction) => self.machine(ToMachine::KillWatched),
            Some(Awaiting::Holder | Awaiting::Job) => {}
        }
        if self.record.facts.has_job {
            let reason = self.record.ending().map(|ending| ending.reason);
            let preempted = reason == Some(EndReason::Preempted);
            self.machine(ToMachine::Stop { preempted });
        }
        self.free_if_gone();
    }

    /// The holder has had its grace time. Whatever it runs on the slice goes now.
    pub fn evict(&mut self) {
        let facts = &mut self.record.facts;
        match &mut facts.phase {
            Phase::Ending(_, awaiting @ Awaiting::Holder)
                if facts.has_watched && facts.hold == Hold::Connection =>
            {
                *awaiting = Awaiting::Eviction;
                self.mark_changed();
                self.machine(ToMachine::KillWatched);
            }
            Phase::Ending(_, Awaiting::Holder) => self.let_go(Ending::default()),
            _ => {}
        }
    }

    /// The holder no longer uses the lease. `ending` counts unless it was ending already.
    pub fn let_go(&mut self, ending: Ending) {
        // Processes that were sent SIGKILL may still hold their memory.
        if self.record.is_given_back() || self.record.awaiting() == Some(Awaiting::Eviction) {
            return;
        }
        let ending = self.record.ending().cloned().unwrap_or(ending);
        self.set_phase(Phase::Ending(ending, Awaiting::Job));
        if self.record.facts.has_job {
            self.machine(ToMachine::Finish);
        }
        self.free_if_gone();
    }

    /// Ends a lease that nothing has run on, and leaves its processes alone.
    pub fn abandon(&mut self, ending: Ending) {
        if std::mem::take(&mut self.record.facts.has_job) {
            self.machine(ToMachine::Forget);
        }
        self.let_go(ending);
    }

    /// Ends a lease whose connection has closed, or whose process went while it had none.
    pub fn cut_tether(&mut self) {
        let ending = EndReason::Disconnected.into();
        match self.record.facts.hold {
            _ if self.record.facts.tether.is_none() => {}
            Hold::Connection => self.let_go(ending),
            // It may have been granted since it was stored, which would have undone the tether.
            _ if !self.shared.is_current => {
                let later_ms = self.shared.now_ms + RETRY_MS;
                self.record.set_timer(Timer::Absence, Some(later_ms));
            }
            _ => self.abandon(ending),
        }
    }

    pub fn free_if_gone(&mut self) {
        let facts = &mut self.record.facts;
        let Phase::Ending(ending, Awaiting::Job) = &mut facts.phase else {
            return;
        };
        if facts.has_job {
            return;
        }
        let ending = std::mem::take(ending);
        // If the daemon died just after the arbiter had freed it, these would be lost.
        let must_be_stored = ending.exit_status.is_some() || ending.requeuer.is_some();
        self.set_phase(Phase::Freeing(ending));
        match must_be_stored {
            true => self.shared.to_free.push(self.record.id()),
            false => self.ask_arbiter(),
        }
    }

    /// Asks the arbiter for the change that the lease is waiting for, if there is one.
    pub fn ask_arbiter(&mut self) {
        let has_deadline = matches!(self.record.lease.request.hold, core::Hold::Deadline(_));
        let change = match &self.record.facts.phase {
            Phase::Freeing(ending) => ToArbiter::Free(match ending.reason {
                EndReason::Released => Cause::Released,
                EndReason::Expired => Cause::Expired,
                EndReason::OutOfTime => Cause::OutOfTime,
                EndReason::Preempted => Cause::Preempted,
                EndReason::Overuse => Cause::Overuse,
                _ => Cause::HolderGone,
            }),
            _ if has_deadline && self.record.facts.has_job => ToArbiter::Rebind,
            _ => return,
        };
        self.push(Effect::Arbiter(self.record.id(), change));
    }
}
