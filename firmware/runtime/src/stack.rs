//! The stack: a guard below it, and a measure of how much of it has been used.

use cortex_m::peripheral::MPU;

const PAINT: u32 = 0xCCCC_CCCC;

// SAFETY: runtime.x defines both. Only their addresses are used.
unsafe extern "C" {
    static mut _stack_end: u32;
    static mut _stack_start: u32;
}

fn lowest() -> *mut u32 {
    &raw mut _stack_end
}

/// The size of the stack in bytes.
pub fn size() -> u32 {
    ((&raw mut _stack_start).addr() - lowest().addr()) as u32
}

/// The most bytes of stack in use at any time since the last [`paint`], interrupts included.
pub fn used() -> u32 {
    let untouched = (0..size() as usize / 4)
        // SAFETY: the word lies within the stack region.
        .take_while(|&index| unsafe { lowest().add(index).read_volatile() } == PAINT)
        .count();
    size() - 4 * untouched as u32
}

/// Fills the unused part of the stack with the pattern that [`used`] looks for.
pub fn paint() {
    // SAFETY: nothing lives below the stack pointer, and the loop itself uses no stack.
    unsafe {
        core::arch::asm!(
            "2: stmia {word}!, {{{paint}}}",
            "cmp {word}, {top}",
            "blo 2b",
            word = inout(reg) lowest() => _,
            paint = in(reg) PAINT,
            top = in(reg) cortex_m::register::msp::read(),
        );
    }
}

/// Whether a stack pointer at a fault shows an overflow. A push that fails leaves the pointer
/// where it was, which can be up to nine words above the end.
pub(crate) fn is_exhausted(pointer: usize) -> bool {
    pointer < lowest().addr() + 9 * 4
}

/// Forbids the 16 MiB below the stack. A narrow guard would let a large frame step over it.
pub(crate) fn guard() {
    const SIZE_LOG2: u32 = 24;
    const REGION_0_VALID: u32 = 1 << 4;
    const ENABLED_NO_ACCESS: u32 = 1 | (1 << 28);
    const ON_WITH_DEFAULT_MAP: u32 = 0b101;
    let base = lowest().addr() as u32 - (1 << SIZE_LOG2);
    // SAFETY: nothing else uses the MPU, and nothing that the image needs is in that range.
    unsafe {
        let mpu = &*MPU::PTR;
        mpu.rbar.write(base | REGION_0_VALID);
        mpu.rasr.write(ENABLED_NO_ACCESS | ((SIZE_LOG2 - 1) << 1));
        mpu.ctrl.write(ON_WITH_DEFAULT_MAP);
    }
    cortex_m::asm::dsb();
    cortex_m::asm::isb();
}
