//! Memory that the driver keeps for reuse: that of pools, and of graphs' allocation nodes. The lease is
//! charged what the driver has reserved for them, whether or not it is in use.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::account::Account;
use crate::driver::{self, AllocationNode, Handle, Node, Ordinal, Properties, answer};
use crate::driver::{OUT_OF_MEMORY, SUCCESS, Status};
use crate::process::Process;

const POOL_RESERVED: u32 = 5;
const POOL_USED: u32 = 7;
const GRAPHS_RESERVED: u32 = 2;
/// Stands for the memory of a device's graphs.
const GRAPHS: Handle = 0;

#[derive(Default)]
pub struct Pools(Vec<Pool>);

struct Pool {
    handle: Handle,
    ordinal: Ordinal,
    charged: u64,
}

impl Pools {
    fn entry(&mut self, handle: Handle, ordinal: Ordinal) -> &mut Pool {
        let known = (self.0.iter()).position(|it| (it.handle, it.ordinal) == (handle, ordinal));
        let at = known.unwrap_or_else(|| {
            self.0.push(Pool {
                handle,
                ordinal,
                charged: 0,
            });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    fn on(&self, account: Account) -> Vec<Handle> {
        let pools = self.0.iter().filter(|it| it.ordinal == account.ordinal);
        pools.map(|it| it.handle).collect()
    }
}

/// Charges what the driver has reserved for a pool, of which `ahead` bytes are paid. Gives that, and
/// whether it has grown by more.
fn charge(account: Account, handle: Handle, ahead: u64) -> (u64, bool) {
    account.process.pools.with(|pools| {
        // SAFETY: each writes one number.
        let reserved = answer(|out| unsafe {
            match handle {
                GRAPHS => {
                    driver::cuDeviceGetGraphMemAttribute(account.ordinal, GRAPHS_RESERVED, out)
                }
                _ => driver::cuMemPoolGetAttribute(handle, POOL_RESERVED, out),
            }
        });
        let pool = pools.entry(handle, account.ordinal);
        let (old, new) = (pool.charged, reserved.unwrap_or(pool.charged + ahead));
        if new != old || ahead > 0 {
            account.stretch(old, new, ahead);
        }
        pool.charged = new;
        (new, new > old + ahead)
    })
}

/// A pool shrinks whenever a stream is waited for, which no hook sees.
pub fn refresh(account: Account) {
    for handle in account.process.pools.with(|it| it.on(account)) {
        charge(account, handle, 0);
    }
}

pub fn trim(account: Account) {
    let pools = account.process.pools.with(|it| it.on(account));
    for handle in pools.into_iter().filter(|&it| it != GRAPHS) {
        // SAFETY: a pool leaves the list before it is destroyed.
        unsafe { driver::cuMemPoolTrimTo(handle, 0) };
    }
}

pub fn trim_graphs(account: Account) {
    if account.process.graph_devices.load(Relaxed) >> account.ordinal & 1 == 1 {
        // SAFETY: it frees only what no graph uses.
        unsafe { driver::cuDeviceGraphMemTrim(account.ordinal) };
    }
}

/// Makes a call after which the pools may be smaller.
pub fn shrink(process: &'static Process, real: impl FnOnce() -> Status) -> Status {
    let status = real();
    let pools: Vec<_> =
        (process.pools).with(|it| it.0.iter().map(|it| (it.ordinal, it.handle)).collect());
    for (ordinal, handle) in pools {
        process
            .find(ordinal)
            .map(|account| charge(account, handle, 0));
    }
    status
}

pub unsafe fn create(
    process: &Process,
    out: *mut Handle,
    properties: *const Properties,
    real: impl FnOnce() -> Status,
) -> Status {
    let status = real();
    // SAFETY: the driver has read the one and written the other.
    if let Some(ordinal) = (status == SUCCESS)
        .then(|| unsafe { (*properties).device() })
        .flatten()
    {
        // SAFETY: as above.
        process
            .pools
            .with(|it| it.entry(unsafe { *out }, ordinal).charged = 0);
    }
    status
}

/// What is still allocated from it lives on, and is then found as hidden memory.
pub fn destroy(process: &'static Process, handle: Handle, real: impl FnOnce() -> Status) -> Status {
    let is_it = |pool: &mut Pool| handle != GRAPHS && pool.handle == handle;
    let pool = process.pools.with(|it| it.0.extract_if(.., is_it).next());
    let status = real();
    match pool {
        Some(pool) if status != SUCCESS => process.pools.with(|it| it.0.push(pool)),
        Some(pool) => {
            if let Some(account) = process.find(pool.ordinal) {
                account.stretch(pool.charged, 0, 0);
                account.measure();
            }
        }
        None => {}
    }
    status
}

/// The device of a pool, unless that is in the host's memory or is another process's.
fn device_of(process: &Process, pool: Handle) -> Option<Ordinal> {
    let known = process
        .pools
        .with(|it| Some(it.0.iter().find(|it| it.handle == pool)?.ordinal));
    // SAFETY: each writes one value.
    known.or_else(|| unsafe {
        let default = |device| answer(|out| driver::cuDeviceGetDefaultMemPool(out, device));
        (0..answer(|out| driver::cuDeviceGetCount(out))?).find(|&it| default(it) == Some(pool))
    })
}

/// Allocates from `pool`, or else from that of the stream's device.
pub unsafe fn allocate(
    process: &'static Process,
    out: *mut Handle,
    (bytes, pool, stream): (u64, Option<Handle>, Handle),
    real: impl Fn() -> Status,
) -> Status {
    // SAFETY: the stream is the caller's, and each call writes one value.
    let (is_captured, device) = unsafe {
        let of_stream = || answer(|out| driver::cuStreamGetDevice(stream, out));
        let device = match pool {
            Some(pool) => device_of(process, pool),
            None => of_stream().or_else(driver::current_device),
        };
        (
            answer(|out| driver::cuStreamIsCapturing(stream, out)).unwrap_or(0) != 0,
            device,
        )
    };
    if is_captured {
        return add_to_graph(process, device, bytes, real);
    }
    // SAFETY: the pool and the stream are the caller's, and `out` is written before it is read.
    process.on(device, &real, |account| unsafe {
        let current = || answer(|out| driver::cuDeviceGetMemPool(out, account.ordinal));
        let Some(pool) = pool.or_else(current) else {
            return real();
        };
        let (reserved, _) = charge(account, pool, 0);
        let used = answer(|out| driver::cuMemPoolGetAttribute(pool, POOL_USED, out));
        let least = used
            .unwrap_or(reserved)
            .saturating_add(bytes)
            .saturating_sub(reserved);
        if !account.reserve(least) {
            return OUT_OF_MEMORY;
        }
        let status = real();
        // A pool grows in large steps, and its free blocks may all be too small.
        let (_, has_grown_more) = charge(account, pool, least);
        account.settle(least);
        if status != SUCCESS || !has_grown_more || account.is_within_cap() {
            return status;
        }
        driver::cuMemFreeAsync(*out, stream);
        driver::cuStreamSynchronize(stream);
        trim(account);
        refresh(account);
        OUT_OF_MEMORY
    })
}

pub unsafe fn add_allocation_node(
    process: &'static Process,
    node: *const AllocationNode,
    real: impl Fn() -> Status,
) -> Status {
    // SAFETY: it is null or a node's parameters.
    match unsafe { node.as_ref() } {
        Some(node) => add_to_graph(process, node.pool.device(), node.bytes, real),
        None => real(),
    }
}

pub unsafe fn add_node(
    process: &'static Process,
    node: *const Node,
    real: impl Fn() -> Status,
) -> Status {
    const ALLOCATION: u32 = 10;
    // SAFETY: it is null or a node's parameters.
    match unsafe { node.as_ref() }.filter(|node| node.kind == ALLOCATION) {
        // SAFETY: that is its kind.
        Some(node) => unsafe { add_allocation_node(process, &raw const node.allocation, real) },
        None => real(),
    }
}

/// A node takes no memory until its graph is uploaded, so only one that could never fit is refused.
fn add_to_graph(
    process: &'static Process,
    device: Option<Ordinal>,
    bytes: u64,
    real: impl Fn() -> Status,
) -> Status {
    process.on(device, &real, |account| {
        if bytes > account.cap() {
            return OUT_OF_MEMORY;
        }
        process
            .graph_devices
            .fetch_or(1 << account.ordinal, Relaxed);
        real()
    })
}

/// Uploads a graph before it is launched, to learn how much it needs while that can still be undone.
#[inline]
pub unsafe fn launch(
    process: &'static Process,
    graph: Handle,
    stream: Handle,
    real: impl FnOnce() -> Status,
) -> Status {
    let devices = process.graph_devices.load(Relaxed);
    if devices == 0 {
        return real();
    }
    // SAFETY: the graph and the stream are the caller's.
    unsafe { driver::cuGraphUpload(graph, stream) };
    let ordinals = (0..64).filter(|ordinal| devices >> ordinal & 1 == 1);
    for account in ordinals.filter_map(|ordinal| process.find(ordinal)) {
        let (_, has_grown) = charge(account, GRAPHS, 0);
        if has_grown && !account.is_within_cap() {
            // SAFETY: as above.
            unsafe { driver::cuStreamSynchronize(stream) };
            trim_graphs(account);
            refresh(account);
            return OUT_OF_MEMORY;
        }
    }
    real()
}
