//! What goes wrong, and when it comes right again.

use aliquot_builtin::Dump;
use aliquot_journal::{Fault, MockFlash};
use aliquot_wire::{BoardKind, Contents};
use fastrand::Rng;

use crate::world::World;
use crate::{Board, Noise};

/// How often each thing goes wrong, in 10,000 operations. A seed draws these too, and leaves some
/// at zero, so that rare faults are not always hidden behind common ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hazards {
    pub noise: Noise,
    power_cut: u32,
    failed_write: u32,
    damage: u32,
    unplugging: u32,
    daemon_kill: u32,
    host_reboot: u32,
    moving: u32,
    /// Out of 100, how often a start is followed by another power cut within a few writes.
    cut_again: u32,
    /// The longest outage is two to this power, in milliseconds.
    pub outage: u8,
}

impl Hazards {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut up_to = |most: u32| {
            if rng.u8(..4) == 0 {
                0
            } else {
                rng.u32(..=most)
            }
        };
        Self {
            noise: Noise {
                dropped: up_to(80),
                repeated: up_to(80),
                delayed: up_to(80),
                cut: up_to(30),
                corrupted: up_to(30),
            },
            power_cut: up_to(500),
            failed_write: up_to(150),
            damage: up_to(40),
            unplugging: up_to(100),
            daemon_kill: up_to(200),
            host_reboot: up_to(40),
            moving: up_to(40),
            cut_again: up_to(50),
            outage: 13,
        }
    }
}

/// A board with a small flash, so that its journal wraps often.
pub fn draw_board(rng: &mut Rng, id: u64) -> Board {
    let mut flash = MockFlash::new(rng.usize(16..=24));
    flash.seed(rng.u64(..));
    let mut board = match rng.u8(..3) {
        0 => Board::new(BoardKind::BUILTIN, id, flash.with_cache()),
        _ => Board::new(BoardKind::PICO, id, flash),
    };
    board.steps_per_ms = [2, 20, 1_000][rng.usize(..3)];
    board
}

impl World {
    /// Perhaps lets something go wrong.
    pub(crate) fn tempt_fate(&mut self) {
        let hazards = self.hazards;
        if self.strikes(hazards.power_cut) {
            match self.rng.u8(..4) {
                0 => self.cut_power(),
                _ => self.plan(Fault::PowerCut),
            }
        }
        if self.strikes(hazards.failed_write) {
            let fault = [Fault::Error, Fault::Silent][self.rng.usize(..2)];
            self.plan(fault);
        }
        if self.strikes(hazards.damage) && !self.rig.board.is_builtin() {
            self.cut_power();
            // Most of a flash is history, where damage does no harm.
            let _ = (0..8).any(|_| self.damage());
        }
        if self.strikes(hazards.unplugging) && !self.rig.board.is_builtin() {
            self.plugged_in_ms = self.soon_ms();
            if self.rng.bool() {
                self.rig.link.disconnect();
                self.must_connect = true;
            }
        }
        if self.strikes(hazards.daemon_kill) {
            // It may die with events read from the line and not yet acted on.
            self.events_before_death = Some(self.rng.u32(..6));
        }
        if self.strikes(hazards.host_reboot) {
            self.reboot_host();
        }
        let may_move = !self.is_rewriting && self.rig.daemon_runs && self.standby.is_none();
        if self.strikes(hazards.moving) && may_move {
            self.move_to_the_spare();
        }
    }

    fn strikes(&mut self, rate: u32) -> bool {
        self.rng.u32(..10_000) < rate
    }

    /// Mostly a moment, and sometimes longer than either end will wait.
    fn soon_ms(&mut self) -> u64 {
        let longest = 1 << self.rng.u8(..=self.hazards.outage);
        self.rig.now_ms + self.rng.u64(..longest)
    }

    fn plan(&mut self, fault: Fault) {
        let within = 1 << self.rng.u8(..6);
        let operations = self.rng.u64(..within);
        self.rig.board.flash().fail_after(operations, fault);
    }

    pub(crate) fn cut_power(&mut self) {
        if self.rig.board.is_on() {
            self.rig.board.cut_power();
            self.power_was_cut();
        }
    }

    pub(crate) fn power_was_cut(&mut self) {
        self.totals.power_cuts += 1;
        self.power_ms = self.soon_ms();
        if self.rig.board.is_builtin() {
            self.reboot_host();
        }
    }

    /// Flips bits of the flash. Rot in the very last record cannot be told from a write that was
    /// torn, which is a stated limit of the promise, so that is taken back.
    /// Returns whether the journal is damaged now.
    fn damage(&mut self) -> bool {
        let flash = self.rig.board.flash();
        let (offset, mask) = (self.rng.usize(..flash.bytes().len()), self.rng.u8(1..));
        let before = Dump::read(flash.bytes());
        flash.flip(offset, mask);
        let after = Dump::read(flash.bytes());
        if matches!(after.contents, Contents::Damaged(_)) {
            self.totals.damaged_flashes += 1;
            self.expect_a_rewrite();
            return true;
        } else if (before.contents, before.usage.records) != (after.contents, after.usage.records) {
            flash.flip(offset, mask);
        }
        false
    }

    pub(crate) fn kill_daemon(&mut self) {
        self.totals.daemon_restarts += 1;
        self.rig.daemon_runs = false;
        self.events_before_death = None;
        self.asked.clear();
        self.daemon_ms = self.soon_ms();
        if self.rig.board.is_builtin() {
            self.rig.board.halt();
            self.rig.down.clear();
            self.rig.up.clear();
        }
    }

    fn reboot_host(&mut self) {
        self.totals.host_reboots += 1;
        self.kill_daemon();
        self.rig.reboot_host();
        for board in self.spare.iter_mut().chain([&mut self.rig.board]) {
            if board.is_builtin() {
                board.cut_power();
            }
        }
        self.model.jobs.clear();
    }

    fn move_to_the_spare(&mut self) {
        let spare = self.spare.take();
        let mut spare = spare.unwrap_or_else(|| draw_board(&mut self.rng, 2));
        spare.flash().cancel_fault();
        self.totals.moves += 1;
        self.expect_a_rewrite();
        (self.plugged_in_ms, self.must_connect) = (0, false);
        self.spare = Some(self.rig.swap_board(spare));
    }

    /// Brings back whatever is due, and returns when the next thing is.
    pub(crate) fn mend(&mut self) -> u64 {
        let now_ms = self.rig.now_ms;
        if !self.rig.daemon_runs && now_ms >= self.daemon_ms {
            self.start_daemon();
        }
        let has_power = match self.rig.board.is_builtin() {
            true => self.rig.daemon_runs,
            false => now_ms >= self.power_ms,
        };
        if has_power && !self.rig.board.is_on() {
            self.boot_board();
            if self.rng.u32(..100) < self.hazards.cut_again {
                self.plan(Fault::PowerCut);
            }
        }
        let is_plugged = now_ms >= self.plugged_in_ms;
        self.rig
            .set_noise(match (self.rig.board.is_builtin(), is_plugged) {
                (true, _) => Noise::default(),
                (false, true) => self.hazards.noise,
                (false, false) => Noise::UNPLUGGED,
            });
        if is_plugged && std::mem::take(&mut self.must_connect) {
            self.rig.link.connect(self.rig.host_ms());
        }
        let times = [self.daemon_ms, self.power_ms, self.plugged_in_ms];
        let to_come = times.into_iter().filter(|&at_ms| at_ms > now_ms);
        to_come.min().unwrap_or(u64::MAX)
    }
}
