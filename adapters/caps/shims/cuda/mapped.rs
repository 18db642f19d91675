//! Memory from `cuMemCreate`. It needs no context, and lasts while it has a handle or a mapping.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::account::Account;
use crate::driver::{Handle, Properties, SUCCESS, Status};
use crate::process::Process;

#[derive(Default)]
pub struct Mapped {
    /// By handle.
    memory: BTreeMap<Handle, Memory>,
    /// The handle that is mapped at each address.
    mappings: BTreeMap<Handle, Handle>,
}

#[derive(Clone, Copy)]
struct Memory {
    account: Account,
    bytes: u64,
    uses: u32,
}

impl Mapped {
    fn add_use(&mut self, handle: Handle) -> bool {
        let memory = self.memory.get_mut(&handle);
        memory.map(|memory| memory.uses += 1).is_some()
    }

    /// Gives the memory if that was its last use.
    fn end_use(&mut self, handle: Handle) -> Option<Memory> {
        let memory = self.memory.get_mut(&handle)?;
        memory.uses -= 1;
        match memory.uses {
            0 => self.memory.remove(&handle),
            _ => None,
        }
    }
}

pub unsafe fn create(
    process: &'static Process,
    out: *mut Handle,
    bytes: u64,
    properties: *const Properties,
    real: impl Fn() -> Status,
) -> Status {
    // SAFETY: they are null or properties.
    let device = unsafe { properties.as_ref() }.and_then(Properties::device);
    process.on(device, &real, |account| {
        let status = account.spend(bytes, &real);
        if status == SUCCESS {
            let memory = Memory {
                account,
                bytes,
                uses: 1,
            };
            // SAFETY: the driver has just written it.
            process
                .mapped
                .with(|it| it.memory.insert(unsafe { *out }, memory));
        }
        status
    })
}

pub unsafe fn retain(process: &Process, out: *mut Handle, real: impl FnOnce() -> Status) -> Status {
    let status = real();
    if status == SUCCESS {
        // SAFETY: the driver has just written it.
        process.mapped.with(|it| it.add_use(unsafe { *out }));
    }
    status
}

pub fn map(
    process: &Process,
    address: Handle,
    handle: Handle,
    real: impl FnOnce() -> Status,
) -> Status {
    let status = real();
    if status == SUCCESS {
        (process.mapped).with(|it| {
            it.add_use(handle)
                .then(|| it.mappings.insert(address, handle))
        });
    }
    status
}

pub fn release(process: &Process, handle: Handle, real: impl FnOnce() -> Status) -> Status {
    end_uses(process, &[handle], real)
}

/// The range may hold several mappings.
pub fn unmap(
    process: &Process,
    start: Handle,
    bytes: u64,
    real: impl FnOnce() -> Status,
) -> Status {
    let range = start..start.saturating_add(bytes);
    let gone: Vec<_> =
        (process.mapped).with(|it| it.mappings.extract_if(range, |_, _| true).collect());
    let handles: Vec<_> = gone.iter().map(|&(_, handle)| handle).collect();
    let status = end_uses(process, &handles, real);
    if status != SUCCESS {
        process.mapped.with(|it| it.mappings.extend(gone));
    }
    status
}

/// The uses end before the call, after which another thread may be given the same handles.
fn end_uses(process: &Process, handles: &[Handle], real: impl FnOnce() -> Status) -> Status {
    let end = |mapped: &mut Mapped| {
        let ended = handles.iter().map(|&it| Some((it, mapped.end_use(it)?)));
        ended.flatten().collect()
    };
    let unused: Vec<(Handle, Memory)> = process.mapped.with(end);
    let status = real();
    if status == SUCCESS {
        (unused.iter()).for_each(|(_, memory)| memory.account.refund(memory.bytes));
    } else {
        process.mapped.with(|mapped| {
            mapped.memory.extend(unused);
            for &handle in handles {
                mapped.add_use(handle);
            }
        });
    }
    status
}
