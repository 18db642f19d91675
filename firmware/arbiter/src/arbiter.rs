//! The arbiter as a board sees it.

use core::ops::DerefMut;

use aliquot_core::Ledger;
use aliquot_journal::Flash;

use crate::line::{Line, Phase};
use crate::senses::Senses;
use crate::staged::Staged;
use crate::store::{Absent, Store};
use crate::vigil::Vigil;
use crate::walk::Page;
use crate::work::{Control, Work};
use crate::{Light, Next, Platform, Start};

/// Nearly all of an arbiter's memory. Keep it in a static or a box, and never move it.
#[derive(Clone)]
pub struct Tables {
    pub(crate) ledger: Ledger,
    pub(crate) staged: Staged,
    senses: Senses,
    pub(crate) vigil: Vigil,
    line: Line,
    pub(crate) page: Page,
}

impl Tables {
    /// All zeros, so that a static one lies in `.bss` and takes no room in flash.
    pub const fn new() -> Self {
        Self {
            ledger: Ledger::new(),
            staged: Staged::new(),
            senses: Senses::new(),
            vigil: Vigil::new(),
            line: Line::new(),
            page: Page::new(),
        }
    }
}

impl Default for Tables {
    fn default() -> Self {
        Self::new()
    }
}

/// The whole firmware, less the wiring.
///
/// In a loop: hand it what has arrived with [`receive`](Self::receive), call [`poll`](Self::poll),
/// and send what [`output`](Self::output) has. Sleep only when `poll` allows it, no byte is waiting
/// to be received, and none was just sent.
#[derive(Clone)]
pub struct Arbiter<T, F, P> {
    tables: T,
    store: Store<F>,
    platform: P,
    control: Control,
}

impl<T: DerefMut<Target = Tables>, F: Flash, P: Platform> Arbiter<T, F, P> {
    /// Reads the ledger from flash, and asserts the brake if it was on. It writes nothing.
    ///
    /// Whatever the tables held is forgotten.
    pub fn boot(mut tables: T, flash: F, mut platform: P, start: Start) -> Self {
        tables.senses.reset(start.brake_was_on, &mut platform);
        tables.vigil = Vigil::new();
        tables.line = Line::new();
        tables.line.announce_restart();
        let mut arbiter = Self {
            tables,
            store: Store::new(flash),
            control: Control::new(start, platform.now_ms()),
            platform,
        };
        arbiter.work().load();
        arbiter
    }

    /// Takes bytes from the host, up to the end of one frame, and returns how many it took.
    /// Offer the rest again after the next [`poll`](Self::poll).
    pub fn receive(&mut self, bytes: &[u8]) -> usize {
        self.tables.line.deframer.push(bytes)
    }

    /// Does one bounded piece of work. While the flash works, that includes at most one erase.
    ///
    /// After a failed snapshot it reads the whole journal again, as at boot. Meanwhile it reads the
    /// sensors, sets the brake and calls [`Platform::feed_watchdog`], but the host has to wait.
    pub fn poll(&mut self) -> Next {
        self.work().poll()
    }

    /// Bytes for the host. The arbiter goes on working while nobody takes them.
    pub fn output(&self) -> &[u8] {
        self.tables.line.output()
    }

    /// Says that the first `count` bytes of the [`output`](Self::output) have been taken.
    pub fn sent(&mut self, count: usize) {
        self.tables.line.sent(count);
    }

    /// The state in a word.
    pub fn light(&self) -> Light {
        let Tables { senses, line, .. } = &*self.tables;
        match self.store.standing {
            _ if senses.is_braking() => Light::Braking,
            Err(absent) if absent != Absent::Blank => Light::Damaged,
            _ if senses.is_pausing() => Light::Paused,
            _ if line.phase == Phase::Closed => Light::NoHost,
            _ => Light::Linked,
        }
    }

    /// The ledger.
    pub fn ledger(&self) -> &Ledger {
        &self.tables.ledger
    }

    /// The platform.
    pub fn platform_mut(&mut self) -> &mut P {
        &mut self.platform
    }

    /// The flash. Writing to it is damage.
    pub fn flash_mut(&mut self) -> &mut F {
        &mut self.store.flash
    }

    /// Stops, as if the power were cut, and gives back what [`boot`](Self::boot) took.
    pub fn into_parts(self) -> (T, F, P) {
        (self.tables, self.store.flash, self.platform)
    }

    fn work(&mut self) -> Work<'_, F, P> {
        let tables = &mut *self.tables;
        Work {
            ledger: &mut tables.ledger,
            staged: &mut tables.staged,
            senses: &mut tables.senses,
            vigil: &mut tables.vigil,
            line: &mut tables.line,
            page: &mut tables.page,
            store: &mut self.store,
            control: &mut self.control,
            now_ms: self.platform.now_ms(),
            platform: &mut self.platform,
        }
    }
}
