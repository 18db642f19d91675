//! A board that keeps dying, and the real [`Fallback`] between it and the built-in arbiter.
//!
//! The board runs on while it is out of use, with whatever it held and whatever is still on its
//! cable. The world's model knows nothing of any of this, so it holds both arbiters to one promise.

use aliquot_journal::MockFlash;
use aliquot_link::{Fallback, Switch};
use aliquot_wire::BoardKind;
use fastrand::Rng;

use crate::world::World;
use crate::{Board, Cable, Noise};

/// What the daemon has for the arbiter that is not in use.
#[derive(Clone)]
pub struct Standby {
    fallback: Fallback,
    down: Cable,
    up: Cable,
    is_watching: bool,
    /// How often the board dies, in 10,000 operations.
    deaths: u32,
    /// Out of 100, how often it dies again while it gets the ledger back.
    relapses: u32,
    /// When it will.
    relapse_ms: Option<u64>,
    /// Its flash at some earlier time.
    old_image: Option<MockFlash>,
}

impl World {
    pub(crate) fn with_fallback(rng: &mut Rng) -> Self {
        let mut flash = || {
            let mut flash = MockFlash::new(rng.usize(16..=24));
            flash.seed(rng.u64(..));
            flash
        };
        let mut board = Board::new(BoardKind::PICO, 1, flash());
        let builtin = Board::new(BoardKind::BUILTIN, 0, flash().with_cache());
        board.steps_per_ms = [2, 20, 1_000][rng.usize(..3)];
        let mut world = Self::new(board, rng.u64(..));
        world.spare = Some(builtin);
        world.standby = Some(Standby {
            fallback: Fallback::new(&world.rig.link),
            down: Cable::new(rng.u64(..)),
            up: Cable::new(rng.u64(..)),
            is_watching: false,
            deaths: rng.u32(50..400),
            relapses: rng.u32(..80),
            relapse_ms: None,
            old_image: None,
        });
        world
    }

    /// Perhaps lets the board die, and have another flash when it is back.
    pub(crate) fn tempt_board(&mut self) {
        let Some(standby) = &mut self.standby else {
            return;
        };
        if self.rng.u32(..10_000) >= standby.deaths {
            return;
        }
        let is_in_use = !self.rig.board.is_builtin();
        let board = match &mut self.spare {
            Some(spare) if !is_in_use => spare,
            _ => &mut self.rig.board,
        };
        let image = standby.old_image.replace(board.flash().clone());
        // An old image of the ledger in use may pass for the newest, which is a stated limit.
        let is_left_behind = !is_in_use && self.memory.is_standing_in() && !self.is_rewriting;
        let flash = match self.rng.u8(..4) {
            0 => Some(MockFlash::new(self.rng.usize(16..=24))),
            1 => image.filter(|_| is_left_behind),
            _ => None,
        };
        if let Some(flash) = flash {
            board.cut_power();
            *board.flash() = flash;
            if is_in_use {
                self.expect_a_rewrite();
            }
        }
        self.lose_board();
    }

    /// For less time than a fallback takes, or for much more.
    fn lose_board(&mut self) {
        let longest = 1 << self.rng.u8(12..16);
        self.plugged_in_ms = self.rig.now_ms + self.rng.u64(..longest);
        let is_in_use = !self.rig.board.is_builtin();
        match (self.rng.u8(..3), &mut self.spare) {
            (0, _) if is_in_use => self.cut_power(),
            (0, Some(board)) => board.cut_power(),
            (1, _) if is_in_use => {
                self.rig.link.disconnect();
                self.must_connect = true;
            }
            _ => {}
        }
    }

    /// A new daemon goes where its memory says that the ledger is.
    pub(crate) fn restart_fallback(&mut self) {
        let Some(standby) = &mut self.standby else {
            return;
        };
        (standby.fallback, standby.is_watching) = (Fallback::new(&self.rig.link), false);
        if standby.fallback.is_on_builtin() != self.rig.board.is_builtin() {
            self.change_arbiter();
        }
    }

    fn change_arbiter(&mut self) {
        let (Some(standby), Some(spare)) = (&mut self.standby, &mut self.spare) else {
            return;
        };
        let rig = &mut self.rig;
        std::mem::swap(&mut rig.board, spare);
        std::mem::swap(&mut rig.down, &mut standby.down);
        std::mem::swap(&mut rig.up, &mut standby.up);
        if spare.is_builtin() {
            spare.halt();
            standby.down.clear();
            standby.up.clear();
        }
        rig.link.connect(rig.host_ms());
        (standby.is_watching, self.must_connect) = (false, false);
        self.totals.moves += 1;
        self.expect_a_rewrite();
    }

    /// Serves the board that is out of use, switches if that is due, and returns when to call again.
    pub(crate) fn stand_by(&mut self) -> u64 {
        let (now_ms, host_ms) = (self.rig.now_ms, self.rig.host_ms());
        let (Some(standby), Some(spare)) = (&mut self.standby, &mut self.spare) else {
            return u64::MAX;
        };
        let (link, runs) = (&mut self.rig.link, self.rig.daemon_runs);
        let mut times = vec![Some(now_ms + 200), standby.relapse_ms];
        if !spare.is_builtin() {
            let noise = match now_ms >= self.plugged_in_ms {
                true => self.hazards.noise,
                false => Noise::UNPLUGGED,
            };
            (standby.down.noise, standby.up.noise) = (noise, noise);
            spare.boot(now_ms);
            if runs && !std::mem::replace(&mut standby.is_watching, true) {
                standby.fallback.watch(link, host_ms);
            }
            while let Some(frame) = standby.down.receive(now_ms) {
                spare.receive(&frame, now_ms);
            }
            spare.run(now_ms, |frame| standby.up.send(frame, now_ms));
            while let Some(frame) = standby.up.receive(now_ms) {
                if runs {
                    standby.fallback.handle_bytes(&frame, host_ms);
                }
            }
            while runs && let Some(frame) = standby.fallback.poll_transmit(host_ms) {
                standby.down.send(frame, now_ms);
            }
            times.extend([
                standby.down.next_ms(),
                standby.up.next_ms(),
                spare.wake_ms(),
            ]);
        }
        let relapses = standby
            .relapse_ms
            .take_if(|at_ms| *at_ms <= now_ms)
            .is_some();
        let switch = runs.then(|| standby.fallback.advance(link, true, host_ms));
        if let Some(switch) = switch.flatten() {
            if self.verbose {
                eprintln!("{now_ms:>9} {switch:?}");
            }
            let is_stormy = self.hazards.outage > 0;
            if switch == Switch::ToBoard && is_stormy && self.rng.u32(..100) < standby.relapses {
                standby.relapse_ms = Some(now_ms + self.rng.u64(..60));
            }
            self.change_arbiter();
            return now_ms;
        }
        if relapses {
            self.lose_board();
        }
        times.into_iter().flatten().fold(u64::MAX, u64::min)
    }
}
