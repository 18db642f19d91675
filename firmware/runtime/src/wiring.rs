//! The part of wiring up the arbiter that is the same on every board.

use core::cell::UnsafeCell;

use aliquot_arbiter::{Start, Tables};
use aliquot_wire::{Board, BoardKind, ResetCause, Stack};

use crate::reset::{Cause, LastRun};
use crate::{label, stack};

/// The size of the journal.
pub const JOURNAL_BYTES: u32 = 1024 * 1024;

/// The arbiter's tables, which are most of the RAM. They are built by zeroing, never on the stack.
///
/// # Panics
/// If it is called twice.
pub fn tables() -> &'static mut Tables {
    struct Place(UnsafeCell<Tables>);
    // SAFETY: the one reference to the contents is made below.
    unsafe impl Sync for Place {}
    static TABLES: Place = Place(UnsafeCell::new(Tables::new()));

    assert!(cortex_m::singleton!(: () = ()).is_some());
    // SAFETY: the line above lets only the first call through.
    unsafe { &mut *TABLES.0.get() }
}

/// What the arbiter is told as it boots. A panic's file is logged, since the link has only a hash.
pub fn start(kind: BoardKind, id: u64, last: &LastRun) -> Start {
    let cause = match last.cause {
        Cause::PowerOn => ResetCause::PowerOn,
        Cause::Requested => ResetCause::Software,
        Cause::Watchdog => ResetCause::Watchdog,
        Cause::Fault { pc } => ResetCause::Fault { pc },
        Cause::StackOverflow => ResetCause::StackOverflow,
        Cause::Panic { file, line } => {
            let path = file.split(|&byte| byte == 0).next().unwrap_or_default();
            defmt::error!(
                "the last run panicked at {=[u8]:a}, line {=u32}",
                path,
                line
            );
            let file_hash = fnv1a(path);
            ResetCause::Panic { file_hash, line }
        }
    };
    let board = Board {
        kind,
        id,
        release: Board::RELEASE,
        build: label::build_id(),
    };
    Start {
        board,
        cause,
        brake_was_on: last.braking,
    }
}

/// The stack's high-water mark.
pub fn stack() -> Stack {
    Stack {
        used_bytes: stack::used(),
        size_bytes: stack::size(),
    }
}

fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811C_9DC5, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
