//! The few CUDA calls of `aliquot doctor --gpu`. Each process notes its memory in a file.

#![allow(non_snake_case, reason = "the names are CUDA's")]

use std::path::Path;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::{env, fs};

use crate::exports::beside_this_library;
use crate::{Process, Role};

const OUT_OF_MEMORY: i32 = 2;

static HELD_MIB: AtomicU64 = AtomicU64::new(0);
static FILLING: AtomicU8 = AtomicU8::new(0);

/// The living processes that have taken memory.
pub(crate) fn processes() -> impl Iterator<Item = Process> {
    let notes = fs::read_dir(beside_this_library("cuda"));
    (notes.into_iter().flatten().flatten())
        .filter_map(|note| serde_json::from_slice::<Process>(&fs::read(note.path()).ok()?).ok())
        .filter(|process| Path::new("/proc").join(process.pid.to_string()).exists())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(_start: &mut u64, bytes: usize) -> i32 {
    let limit = env::var("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").ok();
    let limit_mib = limit.and_then(|it| it.strip_prefix("0=")?.strip_suffix('M')?.parse().ok());
    let mib = HELD_MIB.load(Relaxed) + (bytes as u64 >> 20);
    if limit_mib.is_some_and(|limit_mib| mib > limit_mib) {
        return OUT_OF_MEMORY;
    }
    HELD_MIB.store(mib, Relaxed);
    let role = limit_mib.map_or(Role::Compute, |_| Role::MpsClient);
    let pid = std::process::id();
    let (draft, folder) = (
        beside_this_library(&format!("{pid}")),
        beside_this_library("cuda"),
    );
    fs::create_dir_all(&folder).unwrap();
    fs::write(
        &draft,
        serde_json::to_vec(&Process { pid, mib, role }).unwrap(),
    )
    .unwrap();
    fs::rename(draft, folder.join(pid.to_string())).unwrap();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(_start: u64, value: u8, _bytes: usize) -> i32 {
    FILLING.store(value, Relaxed);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(first: &mut u8, _start: u64, _bytes: usize) -> i32 {
    *first = FILLING.load(Relaxed);
    0
}

macro_rules! succeed {
    ($($name:ident($($kind:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $kind),*) -> i32 {
            0
        }
    )*};
}

succeed! {
    cuInit(u32);
    cuDeviceGet(&mut i32, i32);
    cuDevicePrimaryCtxRetain(&mut usize, i32);
    cuCtxSetCurrent(usize);
}
