//! How NVML, and other processes, learn what a process holds: it keeps that in a file of its own.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::exports::beside_this_library;
use crate::{Process, Role};

const FOLDER: &str = "cuda";
/// The bytes on each of eight cards, and then whether the process is a client of MPS.
const WORDS: usize = 9;

pub(super) struct Note(&'static [AtomicU64; WORDS]);

impl Note {
    pub fn new(is_mps_client: bool) -> Self {
        let folder = beside_this_library(FOLDER);
        fs::create_dir_all(&folder).unwrap();
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options
            .open(folder.join(std::process::id().to_string()))
            .unwrap();
        file.set_len(WORDS as u64 * 8).unwrap();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the file has that size, and the mapping is never undone.
        let words: &[AtomicU64; WORDS] = unsafe {
            let start = libc::mmap(
                std::ptr::null_mut(),
                WORDS * 8,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            assert_ne!(start, libc::MAP_FAILED);
            &*start.cast()
        };
        words[WORDS - 1].store(is_mps_client.into(), Relaxed);
        Self(words)
    }

    pub fn on(&self, card: usize) -> &AtomicU64 {
        &self.0[card]
    }
}

/// The living processes that hold memory on a card.
pub(crate) fn processes(card: usize) -> impl Iterator<Item = Process> {
    let notes = fs::read_dir(beside_this_library(FOLDER));
    (notes.into_iter().flatten().flatten()).filter_map(move |note| {
        let pid: u32 = note.file_name().to_str()?.parse().ok()?;
        // One that has died and is yet to be collected has no pages.
        let pages = fs::read(format!("/proc/{pid}/statm")).ok();
        pages.filter(|it| !it.starts_with(b"0"))?;
        let bytes = fs::read(note.path()).ok()?;
        let word = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at * 8..)?.first_chunk()?));
        let role = if word(WORDS - 1)? == 1 {
            Role::MpsClient
        } else {
            Role::Compute
        };
        let mib = word(card).filter(|&it| it > 0)? >> 20;
        Some(Process { pid, mib, role })
    })
}
