//! The types of `cuda.h` that the shim reads, and the calls that it makes of its own accord.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_void};

use crate::names::{CUDA, NVML};

pub type Status = i32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_FOUND: Status = 500;

/// A device, as this process numbers it.
pub type Ordinal = i32;
/// An address on a device, or a context, stream, pool, array or graph.
pub type Handle = u64;
pub type Opaque = *const c_void;

/// The stream that 0 stands for in a function whose name ends in `_ptsz`.
const PER_THREAD: Handle = 2;

pub fn per_thread(stream: Handle) -> Handle {
    if stream == 0 { PER_THREAD } else { stream }
}

/// How the properties of both an allocation and a pool begin.
#[repr(C)]
pub struct Properties {
    kind_and_handle_types: [u32; 2],
    location_type: u32,
    location: i32,
}

impl Properties {
    /// None if it is in the host's memory.
    pub fn device(&self) -> Option<Ordinal> {
        const DEVICE: u32 = 1;
        const PART_OF_A_DEVICE: u32 = 6;
        match self.location_type {
            DEVICE => Some(self.location),
            PART_OF_A_DEVICE => Some(self.location & 0xff),
            _ => None,
        }
    }
}

#[repr(C)]
pub struct AllocationNode {
    pub pool: Properties,
    rest_of_pool_and_access: [u64; 11],
    pub bytes: u64,
}

#[repr(C)]
pub struct Node {
    pub kind: u32,
    reserved: [u32; 3],
    /// If that is its kind.
    pub allocation: AllocationNode,
}

#[repr(C)]
pub struct Array {
    pub width: u64,
    pub height: u64,
    pub format: u32,
    pub channels: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array3D {
    pub extent: [u64; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

imports! {
    CUDA.alias, NOT_FOUND;
    cuCtxDestroy_v2(context: Handle);
    cuCtxGetCurrent(out: *mut Handle);
    cuCtxGetDevice(out: *mut Ordinal);
    cuDeviceGetCount(out: *mut i32);
    cuDeviceGetDefaultMemPool(out: *mut Handle, device: Ordinal);
    cuDeviceGetGraphMemAttribute(device: Ordinal, attribute: u32, out: *mut u64);
    cuDeviceGetMemPool(out: *mut Handle, device: Ordinal);
    cuDeviceGetUuid(out: *mut [u8; 16], device: Ordinal);
    cuDeviceGetUuid_v2(out: *mut [u8; 16], device: Ordinal);
    cuDeviceGraphMemTrim(device: Ordinal);
    cuDevicePrimaryCtxGetState(device: Ordinal, flags: *mut u32, is_active: *mut i32);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuGraphUpload(graph: Handle, stream: Handle);
    cuMemFree_v2(address: Handle);
    cuMemFreeAsync(address: Handle, stream: Handle);
    cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: *mut u64);
    cuMemPoolTrimTo(pool: Handle, keep: u64);
    cuStreamGetDevice(stream: Handle, out: *mut Ordinal);
    cuStreamIsCapturing(stream: Handle, out: *mut u32);
    cuStreamSynchronize(stream: Handle);
}

/// What a call writes, if it succeeds.
pub fn answer<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut out = T::default();
    (call(&raw mut out) == SUCCESS).then_some(out)
}

/// The device of this thread's context.
pub fn current_device() -> Option<Ordinal> {
    // SAFETY: it writes one number.
    answer(|out| unsafe { cuCtxGetDevice(out) })
}

/// Whether `text`, with its dashes, is the UUID of `device`.
pub fn has_uuid(device: Ordinal, text: &[u8]) -> bool {
    // SAFETY: each writes 16 bytes. Only the newer one tells MIG instances apart.
    let uuid = answer(|out| unsafe { cuDeviceGetUuid_v2(out, device) })
        .or_else(|| answer(|out| unsafe { cuDeviceGetUuid(out, device) }));
    let digits = uuid
        .iter()
        .flatten()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    let wanted = text.iter().filter_map(|&it| char::from(it).to_digit(16));
    digits.map(u32::from).eq(wanted)
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Listed {
    pub pid: u32,
    pub bytes: u64,
    instances: [u32; 2],
}

imports! {
    NVML.name, NOT_FOUND;
    nvmlInit_v2();
    nvmlDeviceGetHandleByUUID(id: *const c_char, out: *mut Handle);
    nvmlDeviceGetComputeRunningProcesses_v3(device: Handle, count: *mut u32, out: *mut Listed);
}

/// The processes on the GPU `id`, as NVML lists them. It is started if need be, and stays so.
pub fn processes(id: &CStr) -> Option<Vec<Listed>> {
    const UNINITIALIZED: Status = 1;
    /// For those that arrive between the two calls.
    const SPARE: u32 = 16;
    let (mut device, mut count) = (0, 0);
    // SAFETY: the id is a C string, and the list has room for `count` entries.
    unsafe {
        if nvmlDeviceGetHandleByUUID(id.as_ptr(), &raw mut device) == UNINITIALIZED {
            nvmlInit_v2();
        }
        let device = answer(|out| nvmlDeviceGetHandleByUUID(id.as_ptr(), out))?;
        nvmlDeviceGetComputeRunningProcesses_v3(device, &raw mut count, core::ptr::null_mut());
        count += SPARE;
        let mut list = alloc::vec![Listed::default(); count as usize];
        let status =
            nvmlDeviceGetComputeRunningProcesses_v3(device, &raw mut count, list.as_mut_ptr());
        list.truncate(count as usize);
        // A figure that NVML does not have is all ones.
        list.retain(|it| it.bytes != u64::MAX);
        (status == SUCCESS).then_some(list)
    }
}
