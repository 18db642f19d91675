//! Stands in for `libnvidia-ml.so.1`, so that a program that sizes itself by NVML sees its lease.
//! Every other function is the real library's, on which this one depends.

#![no_std]
#![allow(non_snake_case, reason = "the names are NVML's")]
#![allow(dead_code, reason = "the modules are shared with the other shim")]

#[macro_use]
mod c;
#[path = "../src/layout.rs"]
mod layout;
#[path = "../src/names.rs"]
mod names;
mod tally;

use tally::Tally;

const FUNCTION_NOT_FOUND: i32 = 13;

#[repr(C)]
pub struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
pub struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

mod real {
    imports! {
        crate::names::NVML.alias, super::FUNCTION_NOT_FOUND;
        nvmlDeviceGetUUID(device: usize, text: *mut u8, room: u32);
        nvmlDeviceGetMemoryInfo(device: usize, out: *mut super::Memory);
        nvmlDeviceGetMemoryInfo_v2(device: usize, out: *mut super::MemoryV2);
    }
}

/// The lease's part of `device`, if it has one. The whole card has `free` bytes left.
unsafe fn leased(device: usize, free: u64) -> Option<Memory> {
    let (tally, mut text) = (Tally::get()?, [0_u8; 96]);
    // SAFETY: the size is that of the buffer, and the caller answers for the device.
    unsafe { real::nvmlDeviceGetUUID(device, text.as_mut_ptr(), 96) };
    let device = tally.find(|uuid| text[4..].starts_with(uuid))?;
    let total = tally.cap(device);
    let free = free.min(total.saturating_sub(tally.used_by_the_living(device)));
    let used = total - free;
    Some(Memory { total, free, used })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMemoryInfo(device: usize, out: *mut Memory) -> i32 {
    // SAFETY: the arguments are the caller's, and were good if the call succeeded.
    unsafe {
        let status = real::nvmlDeviceGetMemoryInfo(device, out);
        if status == 0
            && let Some(memory) = leased(device, (*out).free)
        {
            *out = memory;
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, out: *mut MemoryV2) -> i32 {
    // SAFETY: as above.
    unsafe {
        let status = real::nvmlDeviceGetMemoryInfo_v2(device, out);
        if status == 0
            && let Some(Memory { total, free, used }) = leased(device, (*out).free)
        {
            let out = &mut *out;
            (out.total, out.reserved, out.free, out.used) = (total, 0, free, used);
        }
        status
    }
}
