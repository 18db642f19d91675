//! Where this kernel keeps a process's id and its parent, from the description of its own types (BTF).

use std::ffi::CStr;
use std::{fs, io};

const STRUCT: u32 = 4;

/// Bytes into `struct task_struct`.
#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    pub tgid: i32,
    pub real_parent: i32,
}

impl Offsets {
    pub fn read() -> io::Result<Self> {
        let found = Self::find(&fs::read("/sys/kernel/btf/vmlinux")?);
        found.ok_or_else(|| io::Error::other("it does not describe a process as expected"))
    }

    fn find(btf: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?));
        let section = |at| Some((word(4)? + word(at)?) as usize);
        let (mut at, strings) = (section(8)?, section(16)?);
        let end = at + word(12)? as usize;
        let name = |at| CStr::from_bytes_until_nul(btf.get(strings + word(at)? as usize..)?).ok();
        // A type is its name, its kind and count, and its size. Then comes what its kind adds.
        while at < end {
            let (kind, count) = (
                word(at + 4)? >> 24 & 0x1f,
                (word(at + 4)? & 0xffff) as usize,
            );
            if kind == STRUCT && name(at)? == c"task_struct" {
                let offset = |wanted| {
                    let mut members = (1..=count).map(|member| at + 12 * member);
                    let bits = word(members.find(|&it| name(it) == Some(wanted))? + 8)? & 0xff_ffff;
                    Some(bits.cast_signed() / 8)
                };
                let (tgid, real_parent) = (offset(c"tgid")?, offset(c"real_parent")?);
                return Some(Self { tgid, real_parent });
            }
            at += 12
                + match kind {
                    // An integer, a variable, or a tag on a declaration.
                    1 | 14 | 17 => 4,
                    // An array.
                    3 => 12,
                    // A structure, a union, a data section, or an enumeration of 64 bits.
                    STRUCT | 5 | 15 | 19 => 12 * count,
                    // An enumeration, or a function's prototype.
                    6 | 13 => 8 * count,
                    _ => 0,
                };
        }
        None
    }
}
