//! The few commands of the `bpf` system call that the fence needs, as `linux/bpf.h` lays them out.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const PROG_LOAD: i32 = 5;
const OBJ_PIN: i32 = 6;
const LINK_CREATE: i32 = 28;

const MAP_TYPE_HASH: u32 = 1;
const F_NO_PREALLOC: u32 = 1;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const MOST_ENTRIES: u32 = 65_536;

/// The fields of a command, in 32-bit words. Those that follow are taken to be zero.
fn call(command: i32, fields: &[&[u32]]) -> io::Result<i32> {
    let words = fields.concat();
    // SAFETY: the size is that of the words. Each address in them is of something that the caller keeps
    // alive, and that these commands only read.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(&*words)) };
    match result {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn open(command: i32, fields: &[&[u32]]) -> io::Result<OwnedFd> {
    // SAFETY: these commands give a new descriptor.
    call(command, fields).map(|file| unsafe { OwnedFd::from_raw_fd(file) })
}

fn address<T: ?Sized>(of: &T) -> [u32; 2] {
    let [a, b, c, d, e, f, g, h] =
        (std::ptr::from_ref(of).expose_provenance() as u64).to_ne_bytes();
    [[a, b, c, d], [e, f, g, h]].map(u32::from_ne_bytes)
}

fn number(file: &impl AsRawFd) -> u32 {
    file.as_raw_fd().cast_unsigned()
}

/// A table from 64-bit keys to 64-bit values.
pub fn create_map() -> io::Result<OwnedFd> {
    open(
        MAP_CREATE,
        &[&[MAP_TYPE_HASH, 8, 8, MOST_ENTRIES, F_NO_PREALLOC]],
    )
}

pub fn insert(map: &OwnedFd, key: u64, value: u64) -> io::Result<()> {
    call(
        MAP_UPDATE_ELEM,
        &[&[number(map), 0], &address(&key), &address(&value)],
    )
    .map(drop)
}

pub fn remove(map: &OwnedFd, key: u64) -> io::Result<()> {
    call(MAP_DELETE_ELEM, &[&[number(map), 0], &address(&key)]).map(drop)
}

pub fn load(code: &[u64]) -> io::Result<OwnedFd> {
    // The kernel lets only a program that may be used under the GPL read a process's parent.
    let licence = c"Dual MIT/GPL";
    let head = [PROG_TYPE_CGROUP_DEVICE, code.len() as u32];
    open(PROG_LOAD, &[&head, &address(code), &address(licence)])
}

/// The program runs, beside any others, until the link that this gives is closed and unpinned.
pub fn attach(program: &OwnedFd, cgroup: &File) -> io::Result<OwnedFd> {
    open(
        LINK_CREATE,
        &[&[number(program), number(cgroup), ATTACH_CGROUP_DEVICE]],
    )
}

pub fn pin(link: &OwnedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    call(OBJ_PIN, &[&address(&*path), &[number(link)]]).map(drop)
}
