//! Stopping and starting again.
//!
//! A panic, a fault or a hang leaves a note in RAM that survives the reset. The next boot reads
//! it, and the arbiter recovers from flash. The note also says whether the brake was on, since a
//! reset releases the pin long before the journal can be read.

use core::fmt;
use core::panic::PanicInfo;

use cortex_m::peripheral::SCB;

use crate::stack;

/// Tells a note from what RAM holds at power-on. The last byte is the version of the layout.
const MAGIC: u32 = 0xA119_0701;
const FILE_BYTES: usize = 48;

#[derive(Clone, Copy)]
#[repr(C)]
struct Note {
    magic: u32,
    braking: u32,
    kind: u32,
    /// A line, or a program counter.
    place: u32,
    /// The end of a source file's path, zero-padded.
    file: [u8; FILE_BYTES],
}

const _: () = assert!(size_of::<Note>() == 64, "the size of NOTE in runtime.x");

const RUNNING: u32 = 0;
const REQUESTED: u32 = 1;
const WATCHDOG: u32 = 2;
const PANIC: u32 = 3;
const FAULT: u32 = 4;
const STACK_OVERFLOW: u32 = 5;

// SAFETY: runtime.x reserves the space, and every bit pattern is a valid `Note`.
unsafe extern "C" {
    static mut _reset_note: Note;
}

fn edit_note<T>(edit: impl FnOnce(&mut Note) -> T) -> T {
    critical_section::with(|_| {
        let place = &raw mut _reset_note;
        // SAFETY: the place is valid and aligned, and no reference to it is ever made.
        let mut note = unsafe { place.read_volatile() };
        let result = edit(&mut note);
        // SAFETY: as above.
        unsafe { place.write_volatile(note) };
        result
    })
}

/// Why the processor last started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Power came on, or the reset pin was pulled.
    PowerOn,
    /// The firmware asked for it.
    Requested,
    /// The watchdog was not fed in time.
    Watchdog,
    /// A panic, at this line of a file whose path ends in these zero-padded bytes.
    Panic {
        /// The end of the path.
        file: [u8; FILE_BYTES],
        /// The line.
        line: u32,
    },
    /// A processor fault.
    Fault {
        /// The address of the instruction.
        pc: u32,
    },
    /// The stack ran into its guard.
    StackOverflow,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panic { file, line } => {
                let path = str::from_utf8(file).unwrap_or("").trim_end_matches('\0');
                write!(f, "Panic at {path}:{line}")
            }
            other => write!(f, "{other:?}"),
        }
    }
}

/// What the run before this one left behind.
#[derive(Clone, Copy, Debug)]
pub struct LastRun {
    /// Why it ended.
    pub cause: Cause,
    /// Whether the brake was on.
    pub braking: bool,
}

/// Reads and renews the note, and guards and paints the stack. Call it first in `main`.
///
/// `watchdog_fired` is the chip's own record, for a watchdog that resets without warning.
pub fn start(watchdog_fired: bool) -> LastRun {
    let last = edit_note(|note| {
        let valid = note.magic == MAGIC;
        let cause = match (valid, note.kind) {
            (true, REQUESTED) => Cause::Requested,
            (true, WATCHDOG) => Cause::Watchdog,
            (true, PANIC) => Cause::Panic {
                file: note.file,
                line: note.place,
            },
            (true, FAULT) => Cause::Fault { pc: note.place },
            (true, STACK_OVERFLOW) => Cause::StackOverflow,
            // A Cortex-M0+ with no stack left for the fault locks up, and the watchdog ends that.
            (true, _) if watchdog_fired && stack::used() == stack::size() => Cause::StackOverflow,
            _ if watchdog_fired => Cause::Watchdog,
            _ => Cause::PowerOn,
        };
        let braking = valid && note.braking != 0;
        (note.magic, note.kind, note.braking) = (MAGIC, RUNNING, braking.into());
        LastRun { cause, braking }
    });
    stack::guard();
    stack::paint();
    last
}

/// Keeps the state of the brake for the next boot.
pub fn note_brake(on: bool) {
    edit_note(|note| note.braking = on.into());
}

/// Notes that the coming reset is wanted.
pub fn note_requested() {
    edit_note(|note| note.kind = REQUESTED);
}

/// Resets now, on request.
pub fn restart() -> ! {
    stop(REQUESTED, 0)
}

/// Resets now, for a watchdog that warns before it bites.
pub fn watchdog_expired() -> ! {
    stop(WATCHDOG, 0)
}

fn stop(kind: u32, place: u32) -> ! {
    edit_note(|note| (note.kind, note.place) = (kind, place));
    SCB::sys_reset()
}

/// The message is left out: formatting it would link `core::fmt` into the image.
#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    cortex_m::interrupt::disable();
    let (path, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    let mut tail = path.bytes().skip(path.len().saturating_sub(FILE_BYTES));
    edit_note(|note| note.file.fill_with(|| tail.next().unwrap_or(0)));
    stop(PANIC, line)
}

/// The stack may be what failed, so this takes a fresh one before any Rust runs. The stacked
/// program counter is read only if the frame is within the stack.
#[unsafe(naked)]
#[unsafe(export_name = "HardFault")]
unsafe extern "C" fn hard_fault() -> ! {
    core::arch::naked_asm!(
        "mov r0, sp",
        "ldr r1, =_stack_end",
        "cmp r0, r1",
        "blo 2f",
        "ldr r1, [r0, #24]",
        "2: ldr r2, =_stack_start",
        "mov sp, r2",
        "bl {faulted}",
        ".ltorg",
        faulted = sym faulted,
    )
}

extern "C" fn faulted(stack_pointer: usize, pc: u32) -> ! {
    if stack::is_exhausted(stack_pointer) {
        stop(STACK_OVERFLOW, 0)
    }
    stop(FAULT, pc)
}
