//! The functions that the shim exports, in place of the driver's.

#![allow(non_snake_case, reason = "the names are CUDA's")]

use core::ffi::{c_char, c_void};

use crate::c::Symbol;
use crate::driver::{self, AllocationNode, Array, Array3D, Handle, Node, Opaque, Ordinal};
use crate::driver::{Properties, SUCCESS, Status, per_thread};
use crate::names::CUDA;
use crate::process::Process;
use crate::{blocks, contexts, mapped, pools};

/// In each body, `$real` makes the same call of the driver. A process under no cap does only that.
macro_rules! hooks {
    ($process:ident, $real:ident; $($name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {
        mod real {
            use super::*;
            imports!(CUDA.alias, driver::NOT_FOUND; $($name($($argument: $kind),*);)*);
        }

        $(
            #[unsafe(no_mangle)]
            #[allow(unused_unsafe, reason = "some bodies only count")]
            unsafe extern "C" fn $name($($argument: $kind),*) -> Status {
                // SAFETY: the arguments are those that the caller meant for the driver.
                let $real = || unsafe { real::$name($($argument),*) };
                match Process::get() {
                    // SAFETY: as above.
                    Some($process) => unsafe { $body },
                    None => $real(),
                }
            }
        )*

        /// The hook for the driver's function at `address`, if there is one.
        fn hook_at(address: *mut c_void) -> Option<*mut c_void> {
            $({
                static REAL: Symbol = Symbol::new(CUDA.alias, concat!(stringify!($name), "\0"));
                if REAL.address() == address {
                    return Some($name as *mut c_void);
                }
            })*
            None
        }
    };
}

type Out = *mut Handle;

hooks! {
    it, real;

    cuInit(flags: u32) { let _seated = it; real() }
    cuGetProcAddress(name: *const c_char, out: *mut *mut c_void, version: i32, flags: u64) {
        swap(it, out, real())
    }
    cuGetProcAddress_v2(name: *const c_char, out: *mut *mut c_void, version: i32, flags: u64, found: Opaque) {
        swap(it, out, real())
    }
    cuDeviceTotalMem_v2(total: *mut u64, device: Ordinal) {
        report(it, real(), Some(device), core::ptr::null_mut(), total)
    }
    cuMemGetInfo_v2(free: *mut u64, total: *mut u64) {
        report(it, real(), driver::current_device(), free, total)
    }

    cuCtxCreate_v2(out: Out, flags: u32, device: Ordinal) { contexts::create(it, out, device, real) }
    cuCtxCreate_v3(out: Out, parameters: Opaque, count: i32, flags: u32, device: Ordinal) {
        contexts::create(it, out, device, real)
    }
    cuCtxCreate_v4(out: Out, parameters: Opaque, flags: u32, device: Ordinal) {
        contexts::create(it, out, device, real)
    }
    cuCtxDestroy(context: Handle) { contexts::destroy(it, context, real) }
    cuCtxDestroy_v2(context: Handle) { contexts::destroy(it, context, real) }
    cuDevicePrimaryCtxRetain(out: Out, device: Ordinal) { contexts::retain_primary(it, device, real) }
    cuDevicePrimaryCtxRelease(device: Ordinal) { contexts::release_primary(it, device, real) }
    cuDevicePrimaryCtxRelease_v2(device: Ordinal) { contexts::release_primary(it, device, real) }
    cuDevicePrimaryCtxReset(device: Ordinal) { contexts::reset_primary(it, device, real) }
    cuDevicePrimaryCtxReset_v2(device: Ordinal) { contexts::reset_primary(it, device, real) }

    cuMemAlloc_v2(out: Out, bytes: u64) { blocks::allocate(it, out, bytes, real) }
    cuMemAllocManaged(out: Out, bytes: u64, flags: u32) { blocks::allocate_managed(it, out, bytes, real) }
    cuMemAllocPitch_v2(out: Out, pitch: *mut u64, width: u64, height: u64, element: u32) {
        blocks::allocate_rows(it, (out, pitch), (width, height), real)
    }
    cuMemFree_v2(address: Handle) { blocks::free(it, address, real) }
    cuMemFreeAsync(address: Handle, stream: Handle) { blocks::free(it, address, real) }
    cuMemFreeAsync_ptsz(address: Handle, stream: Handle) { blocks::free(it, address, real) }
    cuArrayCreate_v2(out: Out, array: *const Array) {
        blocks::allocate(it, out, blocks::flat_size(array), real)
    }
    cuArray3DCreate_v2(out: Out, array: *const Array3D) {
        blocks::allocate(it, out, blocks::size(array, 1), real)
    }
    cuMipmappedArrayCreate(out: Out, array: *const Array3D, levels: u32) {
        blocks::allocate(it, out, blocks::size(array, levels), real)
    }
    cuArrayDestroy(array: Handle) { blocks::free(it, array, real) }
    cuMipmappedArrayDestroy(array: Handle) { blocks::free(it, array, real) }

    cuMemCreate(out: Out, bytes: u64, properties: *const Properties, flags: u64) {
        mapped::create(it, out, bytes, properties, real)
    }
    cuMemRetainAllocationHandle(out: Out, address: Handle) { mapped::retain(it, out, real) }
    cuMemRelease(handle: Handle) { mapped::release(it, handle, real) }
    cuMemMap(address: Handle, bytes: u64, offset: u64, handle: Handle, flags: u64) {
        mapped::map(it, address, handle, real)
    }
    cuMemUnmap(address: Handle, bytes: u64) { mapped::unmap(it, address, bytes, real) }

    cuMemAllocAsync(out: Out, bytes: u64, stream: Handle) {
        pools::allocate(it, out, (bytes, None, stream), real)
    }
    cuMemAllocAsync_ptsz(out: Out, bytes: u64, stream: Handle) {
        pools::allocate(it, out, (bytes, None, per_thread(stream)), real)
    }
    cuMemAllocFromPoolAsync(out: Out, bytes: u64, pool: Handle, stream: Handle) {
        pools::allocate(it, out, (bytes, Some(pool), stream), real)
    }
    cuMemAllocFromPoolAsync_ptsz(out: Out, bytes: u64, pool: Handle, stream: Handle) {
        pools::allocate(it, out, (bytes, Some(pool), per_thread(stream)), real)
    }
    cuMemPoolCreate(out: Out, properties: *const Properties) { pools::create(it, out, properties, real) }
    cuMemPoolDestroy(pool: Handle) { pools::destroy(it, pool, real) }
    cuMemPoolTrimTo(pool: Handle, keep: u64) { pools::shrink(it, real) }

    cuDeviceGraphMemTrim(device: Ordinal) { pools::shrink(it, real) }
    cuGraphAddMemAllocNode(out: Out, graph: Handle, after: Opaque, count: u64, node: *const AllocationNode) {
        pools::add_allocation_node(it, node, real)
    }
    cuGraphAddNode(out: Out, graph: Handle, after: Opaque, count: u64, node: *const Node) {
        pools::add_node(it, node, real)
    }
    cuGraphAddNode_v2(out: Out, graph: Handle, after: Opaque, edges: Opaque, count: u64, node: *const Node) {
        pools::add_node(it, node, real)
    }
    cuGraphAddNode_v3(out: Out, graph: Handle, after: Opaque, edges: Opaque, count: u64, node: *const Node) {
        pools::add_node(it, node, real)
    }
    cuGraphUpload(graph: Handle, stream: Handle) { pools::launch(it, graph, stream, real) }
    cuGraphUpload_ptsz(graph: Handle, stream: Handle) { pools::launch(it, graph, per_thread(stream), real) }
    cuGraphLaunch(graph: Handle, stream: Handle) { pools::launch(it, graph, stream, real) }
    cuGraphLaunch_ptsz(graph: Handle, stream: Handle) { pools::launch(it, graph, per_thread(stream), real) }
}

/// The driver picks a function by its name, a version and flags. Going by its answer needs no table
/// of those.
unsafe fn swap(_: &Process, out: *mut *mut c_void, status: Status) -> Status {
    // SAFETY: the driver has just written it.
    unsafe {
        if status == SUCCESS && !(*out).is_null() {
            *out = hook_at(*out).unwrap_or(*out);
        }
    }
    status
}

/// Makes the lease the size of the card.
unsafe fn report(
    process: &'static Process,
    status: Status,
    device: Option<Ordinal>,
    free: *mut u64,
    total: *mut u64,
) -> Status {
    if let Some(account) = device
        .filter(|_| status == SUCCESS)
        .and_then(|it| process.find(it))
    {
        // SAFETY: each is null, or the driver has just written it.
        let (free, total) = unsafe { (free.as_mut(), total.as_mut()) };
        free.into_iter()
            .for_each(|free| *free = account.room().min(*free));
        total.into_iter().for_each(|total| *total = account.cap());
    }
    status
}
