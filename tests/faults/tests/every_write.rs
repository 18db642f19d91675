//! The power is cut at every write and erase of a scenario, and at every one of each recovery.

use aliquot_faults::{Board, World};
use aliquot_journal::{Fault, MockFlash};
use aliquot_wire::BoardKind;

const SECTORS: usize = 16;

/// Repeats the next step of `world` with a cut at one of its writes, and perhaps another at one of
/// the recovery's. Then it recovers, compares with the model, and returns how many cuts struck.
fn cut_at(world: &World, write: u64, second: Option<u64>) -> u64 {
    let mut fork = world.clone();
    let flash = fork.rig.board.flash();
    flash.seed(flash.operations() << 16 | write << 8 | second.unwrap_or(0));
    flash.fail_after(write, Fault::PowerCut);
    fork.cut_after_next_start = second;
    fork.step();
    fork.come_to_rest();
    assert!(fork.totals.power_cuts > 0, "the step did not repeat itself");
    fork.totals.power_cuts
}

struct Scenario {
    world: World,
    /// The recovery from one cut in so many is itself cut at every write.
    stride: u64,
    writes: u64,
    cuts: u64,
}

impl Scenario {
    fn run(board: Board, stride: u64) {
        let (world, writes, cuts) = (World::new(board, 3), 0, 0);
        let mut scenario = Self {
            world,
            stride,
            writes,
            cuts,
        };
        while scenario.world.totals.configurations < 3 {
            scenario.step();
        }
        // With no new configuration to bring one, the journal must ask for a snapshot itself.
        scenario.world.keeps_configuration = true;
        let enough = (scenario.erases() + SECTORS / 4 + 2).max(SECTORS + 2);
        while scenario.erases() < enough {
            scenario.step();
        }
        println!(
            "{} writes, erases and syncs; {} power cuts",
            scenario.writes, scenario.cuts
        );
        scenario.world.finish();
    }

    fn erases(&mut self) -> usize {
        self.world.rig.board.flash().erases().iter().sum::<u32>() as usize
    }

    fn step(&mut self) {
        let before = self.world.clone();
        let first = self.world.rig.board.flash().operations();
        self.world.step();
        for write in 0..self.world.rig.board.flash().operations() - first {
            let is_doubled = self.writes.is_multiple_of(self.stride);
            self.writes += 1;
            for second in 0.. {
                let cuts = cut_at(&before, write, is_doubled.then_some(second));
                self.cuts += cuts;
                if cuts == 1 {
                    break;
                }
            }
        }
    }
}

#[test]
fn a_board_loses_nothing_that_it_acknowledged() {
    Scenario::run(Board::new(BoardKind::PICO, 1, MockFlash::new(SECTORS)), 1);
}

/// Its recovery ends every lease, a write each, so only one recovery in twenty is cut again.
#[test]
fn the_builtin_arbiter_loses_only_leases_when_its_host_loses_power() {
    let file = MockFlash::new(SECTORS).with_cache();
    Scenario::run(Board::new(BoardKind::BUILTIN, 0, file), 20);
}
