//! Memory that belongs to a context: plain, pitched and managed allocations, and arrays.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::account::Account;
use crate::driver::{self, Array, Array3D, Handle, OUT_OF_MEMORY, SUCCESS, Status};
use crate::process::Process;

#[derive(Default)]
pub struct Blocks {
    /// By address, or by the handle of an array.
    pub all: BTreeMap<Handle, Block>,
    /// The contexts that are not a device's primary one.
    pub own_contexts: BTreeSet<Handle>,
}

pub struct Block {
    pub account: Account,
    pub bytes: u64,
    pub context: Handle,
    is_managed: bool,
}

impl Block {
    /// The driver has it back.
    #[inline]
    pub fn refund(self) {
        self.account.refund(self.bytes);
        if self.is_managed {
            self.account.count_managed(-(self.bytes as i64));
        }
    }
}

/// Makes a call that takes `bytes` in this thread's context, and writes their handle to `out`.
#[inline]
pub unsafe fn allocate(
    process: &'static Process,
    out: *mut Handle,
    bytes: u64,
    real: impl Fn() -> Status,
) -> Status {
    process.on(driver::current_device(), &real, |account| {
        let status = account.spend(bytes, &real);
        if status == SUCCESS {
            // SAFETY: the driver has just written it.
            remember(account, unsafe { *out }, bytes, false);
        }
        status
    })
}

/// Managed memory counts in full, wherever its pages are.
pub unsafe fn allocate_managed(
    process: &'static Process,
    out: *mut Handle,
    bytes: u64,
    real: impl Fn() -> Status,
) -> Status {
    process.on(driver::current_device(), &real, |account| {
        account.count_managed(bytes as i64);
        let status = account.spend(bytes, &real);
        match status {
            // SAFETY: the driver has just written it.
            SUCCESS => remember(account, unsafe { *out }, bytes, true),
            _ => account.count_managed((bytes as i64).wrapping_neg()),
        }
        status
    })
}

/// The driver pads each row, by how much is known only afterwards.
pub unsafe fn allocate_rows(
    process: &'static Process,
    (out, pitch): (*mut Handle, *mut u64),
    (width, height): (u64, u64),
    real: impl Fn() -> Status,
) -> Status {
    process.on(driver::current_device(), &real, |account| {
        let least = width.saturating_mul(height);
        let status = account.spend(least, &real);
        if status != SUCCESS {
            return status;
        }
        // SAFETY: the driver has just written both, and nobody else knows the address yet.
        unsafe {
            let bytes = (*pitch).saturating_mul(height).max(least);
            if !account.reserve(bytes - least) {
                driver::cuMemFree_v2(*out);
                account.refund(least);
                return OUT_OF_MEMORY;
            }
            account.settle(bytes - least);
            remember(account, *out, bytes, false);
        }
        SUCCESS
    })
}

#[inline]
fn remember(account: Account, handle: Handle, bytes: u64, is_managed: bool) {
    // SAFETY: it writes one handle.
    let context = driver::answer(|out| unsafe { driver::cuCtxGetCurrent(out) }).unwrap_or(0);
    let block = Block {
        account,
        bytes,
        context,
        is_managed,
    };
    // One that had this address was freed by a way that no hook sees.
    if let Some(old) = (account.process.blocks).with(|it| it.all.insert(handle, block)) {
        old.refund();
    }
}

#[inline]
pub fn free(process: &Process, handle: Handle, real: impl FnOnce() -> Status) -> Status {
    // Once the driver has it back, another thread may be given the same address.
    let block = process.blocks.with(|it| it.all.remove(&handle));
    let status = real();
    match block {
        Some(block) if status == SUCCESS => block.refund(),
        Some(block) => drop(process.blocks.with(|it| it.all.insert(handle, block))),
        None => {}
    }
    status
}

pub unsafe fn flat_size(array: *const Array) -> u64 {
    // SAFETY: it is null or a description.
    let Some(array) = (unsafe { array.as_ref() }) else {
        return 0;
    };
    let array = Array3D {
        extent: [array.width, array.height, 0],
        format: array.format,
        channels: array.channels,
        flags: 0,
    };
    // SAFETY: it is a description.
    unsafe { size(&raw const array, 1) }
}

/// An estimate, since the driver does not tell how it lays an array out. The rest is hidden memory.
pub unsafe fn size(array: *const Array3D, levels: u32) -> u64 {
    const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
    const WITHOUT_MEMORY: u32 = 0x40 | 0x80;
    // SAFETY: it is null or a description.
    let Some(array) = unsafe { array.as_ref() }.filter(|it| it.flags & WITHOUT_MEMORY == 0) else {
        return 0;
    };
    let bits = match array.format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 8 * u64::from(array.channels),
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * u64::from(array.channels),
        0x03 | 0x0a | 0x20 => 32 * u64::from(array.channels),
        // Compressed and video formats, at the least that any of them takes.
        0x91..=0x9e => 4,
        _ => 12,
    };
    let [width, height, depth] = array.extent;
    let elements = (0..levels.clamp(1, 32)).map(|level| {
        let depth = if array.flags & LAYERED_OR_CUBE == 0 {
            depth >> level
        } else {
            depth
        };
        let sides = [width >> level, height >> level, depth];
        sides
            .into_iter()
            .map(|it| it.max(1))
            .fold(1, u64::saturating_mul)
    });
    elements.fold(0, u64::saturating_add).saturating_mul(bits) / 8
}
