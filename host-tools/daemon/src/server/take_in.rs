//! A lease for a process that already runs on a card, and that would otherwise wait for its own memory.

use aliquot_client::{Code, Error};
use aliquot_config::format_size;
use aliquot_core::{Amount, DeviceSet, Instant, Request, Span};
use aliquot_logic::caller::Asker;
use aliquot_logic::{invalid, what_if};

use super::parts::Parts;
use super::signs;
use crate::machine;

/// A process and its descendants.
pub(super) struct Squatter {
    root: u32,
    pids: Vec<u32>,
    /// What they hold outside any lease, on each device where they hold any.
    held: Vec<(String, u32)>,
}

impl Squatter {
    /// `None` unless the last reading showed it on a card.
    pub fn find(parts: &Parts, asker: &Asker, root: u32) -> Option<Self> {
        // The lease is refused later if the process is gone or is not the caller's.
        let pids = machine::family(root, asker).ok()?;
        let held = parts.machine.gpus.held_outside(&pids);
        (!held.is_empty()).then_some(Self { root, pids, held })
    }

    /// Keeps `request` to the cards that it is on.
    pub fn pin(&self, parts: &Parts, request: &mut Request) -> Result<(), Error> {
        let handles = self.held.iter().map(|(id, _)| parts.lookup().device_id(id));
        let cards = handles.collect::<Result<DeviceSet, Error>>()?;
        let count = u32::from(request.count) * (request.gpu.0 / Amount::ONE.0).max(1);
        let fix = match self.held.len() {
            on if on != count as usize => format!("ask for {on} of the devices, not {count}"),
            _ if !(cards & request.excluded).is_empty() => "leave --device out".into(),
            _ => {
                request.excluded = !cards;
                return Ok(());
            }
        };
        Err(invalid(format!("{}; {fix}", self.in_words())))
    }

    /// Stops counting its memory against its cards, if `request` would then be granted at once. Were it
    /// to wait, someone else would be given that memory.
    pub fn make_way(
        &self,
        parts: &mut Parts,
        request: &mut Request,
        stated_mw: u32,
    ) -> Result<(), Error> {
        let view = parts.view();
        let now = Instant(view.now_ms);
        let mut trial = what_if::without(&view.ledger_as_it_stands(&self.held), [], now);
        // The arbiter gives any other refusal.
        let Ok(Some(lease)) = what_if::submit(&mut trial, *request, stated_mw, now) else {
            return Ok(());
        };
        if lease.state.is_waiting() {
            let why = trial
                .why(lease.id)
                .map(|why| view.explain_wait(&why, request));
            let why = why.unwrap_or_else(|| "others are ahead of it".into());
            let message = format!(
                "{}, and cannot have a lease there now: {why}",
                self.in_words()
            );
            return Err(Error::new(Code::NoRoom, message));
        }
        for (id, held_mib) in &self.held {
            let leased_mib = trial.slice(&lease, view.names.device_id(id)?).gpu_mem;
            if lease.request.gpu < Amount::ONE && leased_mib < *held_mib {
                let (held, leased) = (self.in_words(), format_size(leased_mib.into()));
                return Err(invalid(format!(
                    "{held}, and the lease would have {leased}; ask for more"
                )));
            }
        }
        request.wait = Span::ZERO;
        parts.machine.gpus.take_in(&self.pids);
        signs::publish(parts);
        Ok(())
    }

    fn in_words(&self) -> String {
        let part = |(id, mib): &(String, u32)| format!("{} of {id}", format_size((*mib).into()));
        let parts = Vec::from_iter(self.held.iter().map(part));
        format!("process {} holds {}", self.root, parts.join(" and "))
    }
}
