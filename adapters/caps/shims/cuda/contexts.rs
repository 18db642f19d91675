//! Contexts. Each takes some hundreds of MiB that no call names, and takes its blocks with it.

use alloc::vec::Vec;

use crate::account::Account;
use crate::blocks::{Block, Blocks};
use crate::driver::{self, Handle, OUT_OF_MEMORY, Ordinal, SUCCESS, Status};
use crate::process::Process;

pub unsafe fn create(
    process: &'static Process,
    out: *mut Handle,
    device: Ordinal,
    real: impl Fn() -> Status,
) -> Status {
    process.on(Some(device), &real, |account| {
        // SAFETY: the driver has written the handle by then, and nobody else knows it yet.
        let status = admit(account, &real, || unsafe { driver::cuCtxDestroy_v2(*out) });
        if status == SUCCESS {
            // SAFETY: as above.
            process
                .blocks
                .with(|it| it.own_contexts.insert(unsafe { *out }));
        }
        status
    })
}

pub fn retain_primary(
    process: &'static Process,
    device: Ordinal,
    real: impl Fn() -> Status,
) -> Status {
    process.on(Some(device), &real, |account| match is_active(device) {
        true => real(),
        // SAFETY: it undoes the call that was just made.
        false => admit(account, &real, || unsafe {
            driver::cuDevicePrimaryCtxRelease_v2(device)
        }),
    })
}

/// Makes a context, and undoes that if the lease turns out to have no room for it.
fn admit(account: Account, real: impl FnOnce() -> Status, undo: impl FnOnce() -> Status) -> Status {
    let status = real();
    if status != SUCCESS {
        return status;
    }
    account.measure();
    if account.is_within_cap() {
        return SUCCESS;
    }
    undo();
    remeasure(account);
    OUT_OF_MEMORY
}

pub fn destroy(
    process: &'static Process,
    context: Handle,
    real: impl FnOnce() -> Status,
) -> Status {
    let status = real();
    if status == SUCCESS {
        process.blocks.with(|it| it.own_contexts.remove(&context));
        refund(process, |_, block| block.context == context);
        (0..64)
            .filter_map(|it| process.find(it))
            .for_each(remeasure);
    }
    status
}

/// A release destroys the context only if it is the last.
pub fn release_primary(
    process: &'static Process,
    device: Ordinal,
    real: impl FnOnce() -> Status,
) -> Status {
    let status = real();
    match status == SUCCESS && !is_active(device) {
        true => reset_primary(process, device, || SUCCESS),
        false => status,
    }
}

pub fn reset_primary(
    process: &'static Process,
    device: Ordinal,
    real: impl FnOnce() -> Status,
) -> Status {
    let status = real();
    if let Some(account) = process.find(device).filter(|_| status == SUCCESS) {
        refund(process, |blocks, block| {
            block.account.ordinal == device && !blocks.own_contexts.contains(&block.context)
        });
        remeasure(account);
    }
    status
}

fn is_active(device: Ordinal) -> bool {
    let mut flags = 0;
    // SAFETY: it writes two numbers.
    let state = driver::answer(|out| unsafe {
        driver::cuDevicePrimaryCtxGetState(device, &raw mut flags, out)
    });
    state.is_some_and(|is_active| is_active != 0)
}

fn refund(process: &Process, is_gone: impl Fn(&Blocks, &Block) -> bool) {
    process.blocks.with(|blocks| {
        let gone = blocks
            .all
            .iter()
            .filter(|(_, block)| is_gone(blocks, block));
        let gone: Vec<Handle> = gone.map(|(&handle, _)| handle).collect();
        for block in gone.iter().filter_map(|handle| blocks.all.remove(handle)) {
            block.refund();
        }
    });
}

/// NVML does not list a process that has no context left.
fn remeasure(account: Account) {
    account.set_hidden(0);
    account.measure();
}
