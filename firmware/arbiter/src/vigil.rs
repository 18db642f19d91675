//! What the arbiter does once a second, with or without a host: fans, the recorder and the watchdog.

use aliquot_core::{Instant, LeaseId};
use aliquot_journal::Flash;
use aliquot_sensors::{Fitting, MAX_FANS, Watchdog};
use aliquot_wire::{Bite, Crash, Event, Presence};
use heapless::Vec;

use crate::Platform;
use crate::line::Phase;
use crate::recorder::{Logbook, Recorder};
use crate::watchdog::HostWatch;
use crate::work::Work;

const TICK_MS: u64 = 1_000;
/// So many ticks a press waits for the journal to be free, and is then made unrecorded.
const PATIENCE_TICKS: u8 = 5;

pub type Fittings = Vec<Fitting, { MAX_FANS + 1 }>;

#[derive(Clone)]
pub struct Vigil {
    pub fittings: Fittings,
    pub logbook: Logbook,
    pub recorder: Recorder,
    pub watch: HostWatch,
    /// A tick may have left an event for [`Work::vigil_event`].
    pub has_news: bool,
    ticked_ms: u64,
    waited_ticks: u8,
}

impl Vigil {
    pub const fn new() -> Self {
        Self {
            fittings: Vec::new(),
            logbook: Logbook::new(),
            recorder: Recorder::new(),
            watch: HostWatch::new(),
            has_news: false,
            ticked_ms: 0,
            waited_ticks: 0,
        }
    }

    pub fn watchdog(&self) -> Option<Watchdog> {
        self.fittings.iter().find_map(|fitting| match *fitting {
            Fitting::Watchdog(rules) => Some(rules),
            Fitting::Fan(_) => None,
        })
    }

    pub fn stand_down(&mut self) {
        self.watch.arm(false);
        self.recorder.is_wanted = false;
    }

    pub fn presses(&self) -> u8 {
        self.logbook.presses.max(self.watch.presses)
    }
}

impl<F: Flash, P: Platform> Work<'_, F, P> {
    /// Takes the fittings of a configuration that has come into force.
    pub fn fit(&mut self) {
        if self.tick_deadline_ms().is_none() {
            self.vigil.ticked_ms = self.now_ms;
        }
        self.vigil.fittings.clone_from(&self.staged.fittings);
        let fans = self.vigil.fittings.iter().filter_map(|it| match *it {
            Fitting::Fan(fan) => Some(fan),
            Fitting::Watchdog(_) => None,
        });
        self.senses.fans.configure(fans);
    }

    pub fn tick_deadline_ms(&self) -> Option<u64> {
        let is_needed = self.senses.guard.sensors().len() > 0
            || self.senses.fans.needs_ticks()
            || self.vigil.watch.is_armed();
        is_needed.then_some(self.vigil.ticked_ms + TICK_MS)
    }

    /// Does the second's work, if that is due, and says whether it was.
    #[inline]
    pub fn keep_vigil(&mut self) -> bool {
        self.vigil.watch.stroke(self.now_ms, self.platform);
        let is_due =
            self.vigil.ticked_ms + TICK_MS <= self.now_ms && self.tick_deadline_ms().is_some();
        if is_due {
            self.tick();
        }
        is_due
    }

    #[inline(never)]
    fn tick(&mut self) {
        let (vigil, senses) = (&mut *self.vigil, &mut *self.senses);
        let elapsed_ms = self.now_ms - core::mem::replace(&mut vigil.ticked_ms, self.now_ms);
        let elapsed_ms = elapsed_ms.try_into().unwrap_or(u32::MAX);
        senses.fans.tick(&senses.guard, elapsed_ms, self.platform);
        senses.act(self.ledger, self.platform);
        (vigil.recorder).tick(&senses.guard, elapsed_ms, self.line.phase != Phase::Closed);
        vigil.has_news = true;
        let rules = vigil.watchdog();
        vigil.watch.tick(rules.as_ref(), elapsed_ms);
        match vigil.watch.expired_ms().zip(rules) {
            Some((silent_ms, rules)) => self.bite(silent_ms, &rules),
            None => vigil.waited_ticks = 0,
        }
    }

    /// The record comes first, since a press can cost the board its own power.
    fn bite(&mut self, silent_ms: u32, rules: &Watchdog) {
        let attempt = self.vigil.presses().saturating_add(1);
        let bite = match attempt <= rules.tries {
            true => Bite::Pressed {
                attempt,
                silent_ms,
                sample: self.vigil.recorder.sample(self.now()),
            },
            false => Bite::GaveUp,
        };
        let is_free = self.may_write() && self.control.job.is_none() && !self.control.stale;
        let is_stored = is_free && self.record(Event::Watchdog(bite), None).is_ok();
        self.vigil.waited_ticks += 1;
        if !is_stored && self.vigil.waited_ticks < PATIENCE_TICKS {
            return;
        }
        let watch = &mut self.vigil.watch;
        if bite == Bite::GaveUp {
            log!(error, "the host stays silent, and the watchdog gives up");
            return watch.arm(false);
        }
        log!(error, "the host is silent: press {=u8}", attempt);
        watch.presses = attempt;
        watch.press(rules.button, self.platform.now_ms(), self.platform);
    }

    pub fn take_presence(&mut self, presence: Presence) {
        if self.tick_deadline_ms().is_none() {
            self.vigil.ticked_ms = self.now_ms;
        }
        let (is_leaving, vigil) = (presence == Presence::Leaving, &mut *self.vigil);
        let can_press = vigil.watchdog().is_some() && self.platform.has_button();
        vigil.watch.arm(presence == Presence::Armed && can_press);
        vigil.recorder.is_wanted = !is_leaving;
        if is_leaving {
            vigil.watch.presses = 0;
            if vigil.logbook.is_in_flight || vigil.logbook.presses > 0 {
                // A failure costs only the report of a crash that was none.
                let _ = self.record(Event::HostLeft, None);
            }
        }
    }

    /// An event of the fans, the recorder or the watchdog that is due to be stored.
    #[inline(never)]
    pub fn vigil_event(&mut self) -> Option<Event> {
        if let Some((index, status)) = self.senses.fans.poll_transition() {
            let index = index as u8;
            return Some(Event::Fan { index, status });
        }
        let (now, vigil) = (self.now(), &mut *self.vigil);
        if vigil.presses() > 0 && vigil.watch.is_steady() {
            vigil.watch.presses = 0;
            return Some(Event::Watchdog(Bite::Forgave));
        }
        vigil.has_news = false;
        let is_due = vigil.recorder.is_due() && self.senses.guard.sensors().len() > 0;
        (is_due && now != Instant::NEVER).then(|| vigil.recorder.take(now, &vigil.logbook))
    }

    /// The event that the host's last boot has crashed, if it has and that is not yet stored.
    pub fn crash(&self) -> Option<Event> {
        self.vigil.logbook.is_in_flight.then(|| {
            let mut crash = Crash {
                running: 0,
                leases: [LeaseId(0); _],
            };
            for lease in self.ledger.leases().filter(|it| !it.state.is_waiting()) {
                if let Some(place) = crash.leases.get_mut(usize::from(crash.running)) {
                    *place = lease.id;
                }
                crash.running += 1;
            }
            Event::HostCrashed(crash)
        })
    }

    /// The next sample of that boot, for the host to hear of.
    pub fn recall(&self) -> Option<Event> {
        let booted_ms = self.store.standing.as_ref().ok()?.host.unix_ms;
        let sample = *self.vigil.logbook.samples.first()?;
        let unix_ms = booted_ms.saturating_add(sample.at.0);
        Some(Event::Recalled { unix_ms, sample })
    }
}
