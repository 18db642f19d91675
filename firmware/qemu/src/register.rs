//! A memory-mapped register.

#[derive(Clone, Copy)]
pub struct Register(usize);

impl Register {
    /// # Safety
    /// `address` must be that of a 32-bit device register that cannot change memory.
    pub const unsafe fn at(address: usize) -> Self {
        Self(address)
    }

    pub fn read(self) -> u32 {
        // SAFETY: promised to `at`.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: promised to `at`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

/// Declares registers, as `NAME = address`, from the board's memory map.
macro_rules! registers {
    ($($name:ident = $address:literal;)*) => {$(
        // SAFETY: the address is from the memory map of AN385, and no device used here has DMA.
        const $name: crate::register::Register = unsafe { crate::register::Register::at($address) };
    )*};
}

pub(crate) use registers;
