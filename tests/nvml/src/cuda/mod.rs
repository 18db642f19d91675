//! A stand-in for CUDA's driver, as `cuda.h` describes it. It has the calls that take and give back
//! memory, and keeps none of the bytes.
//!
//! - A context takes [`CONTEXT_MIB`], and a module as many MiB as its image says. No call tells of either.
//! - Rows are padded to 512 bytes.
//! - A pool grows by 32 MiB at least, and keeps what is freed until it is trimmed or a stream is waited for.
//! - A graph takes the memory of its nodes when it is uploaded or launched, and keeps it until a trim.
//! - A card that is full refuses, whoever has filled it.

#![allow(non_snake_case, reason = "the names are CUDA's")]

mod contexts;
mod memory;
mod notes;
mod pools;
mod state;

use std::ffi::{CStr, CString, c_char, c_void};

pub(crate) use notes::processes;

/// What each context takes.
pub const CONTEXT_MIB: u64 = 200;

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
const INVALID_CONTEXT: i32 = 201;

/// Exports functions whose bodies have the process's state, and may fail with `?`. Several names in
/// brackets share one body.
macro_rules! calls {
    ($state:ident; $($names:tt $arguments:tt $body:block)*) => {$(
        calls!(@each $state $names $arguments $body);
    )*};
    (@each $state:ident [$($name:ident),+] $arguments:tt $body:block) => {$(
        calls!(@one $state $name $arguments $body);
    )+};
    (@each $state:ident $name:ident $arguments:tt $body:block) => {
        calls!(@one $state $name $arguments $body);
    };
    (@one $state:ident $name:ident ($($argument:ident: $kind:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $kind),*) -> i32 {
            let call = |$state: &mut super::state::State| {
                let _ = &$state;
                $body;
                Ok(())
            };
            super::state::with(call).err().unwrap_or(0)
        }
    };
}
use calls;

/// Gives the newest form of a function that `version` had, for the thread's own stream if `flags` ask.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    out: &mut *mut c_void,
    version: i32,
    flags: u64,
    status: Option<&mut i32>,
) -> i32 {
    const PER_THREAD: u64 = 2;
    // SAFETY: the caller gives a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let newest = match (&*name, version) {
        ("cuCtxCreate", 12_050..) => "_v4",
        ("cuCtxCreate", 11_040..) => "_v3",
        ("cuGraphAddNode", ..12_030) => "",
        _ if flags == PER_THREAD => "_ptsz",
        _ => "_v2",
    };
    let own = CString::new(crate::exports::this_library()).expect("it came from C");
    let find = |suffix| {
        let symbol = CString::new(format!("{name}{suffix}")).expect("it came from C");
        // SAFETY: both are C strings.
        unsafe { libc::dlsym(libc::dlopen(own.as_ptr(), libc::RTLD_LAZY), symbol.as_ptr()) }
    };
    let found = [newest, "_v2", ""]
        .map(find)
        .into_iter()
        .find(|it| !it.is_null());
    *out = found.unwrap_or_default();
    status
        .into_iter()
        .for_each(|it| *it = i32::from(found.is_none()));
    0
}
