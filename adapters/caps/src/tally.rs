//! The daemon's side of a lease's tally.
//!
//! The job can write anything into the file or cut it short. So the daemon never maps it, and believes
//! only the kernel's word on who holds its locks.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::layout::{self, Cell, Layout, SEATS};

/// The file in which the processes of a lease count their memory.
#[derive(Debug)]
pub struct Tally {
    path: PathBuf,
    /// Each cell at the last reading, by device, seat and process.
    earlier: BTreeMap<(usize, usize, u32), Cell>,
}

impl Tally {
    pub(crate) fn create(path: PathBuf, devices: &[(&str, u32)]) -> io::Result<Self> {
        let layout = Layout(devices.len());
        // Every byte is written, since a job that touched a hole on a full disk would die of SIGBUS.
        let mut bytes = vec![0; layout.words() * 8];
        let mut put =
            |word: usize, value: &[u8]| bytes[word * 8..][..value.len()].copy_from_slice(value);
        put(0, &layout::MAGIC.to_ne_bytes());
        put(layout::DEVICE_COUNT, &(devices.len() as u64).to_ne_bytes());
        for (device, (id, mib)) in devices.iter().enumerate() {
            put(
                layout.id(device),
                &id.as_bytes()[..id.len().min(layout::ID_WORDS * 8 - 1)],
            );
            put(layout.cap(device), &(u64::from(*mib) << 20).to_ne_bytes());
        }
        let mut file = File::create_new(&path)?;
        let written = (file.write_all(&bytes))
            .and_then(|()| file.set_permissions(Permissions::from_mode(0o666)));
        written.inspect_err(|_| drop(fs::remove_file(&path)))?;
        Self::open(path)
    }

    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        let (mut magic, earlier) = ([0; 8], BTreeMap::new());
        File::open(&path)?.read_exact_at(&mut magic, 0)?;
        match u64::from_ne_bytes(magic) {
            layout::MAGIC => Ok(Self { path, earlier }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the processes that are under the cap, and corrects their hidden memory. `figure` gives the
    /// MiB that the driver has just counted for a process on the lease's device with that place.
    pub fn read(
        &mut self,
        devices: usize,
        figure: impl Fn(usize, u32) -> Option<u32>,
    ) -> io::Result<Vec<u32>> {
        let file = OpenOptions::new().read(true).write(true).open(&self.path)?;
        let (layout, earlier) = (Layout(devices), std::mem::take(&mut self.earlier));
        let [magic, _, taken] = words(&file, 0)?;
        if magic != layout::MAGIC {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let seats = 0..SEATS.min(taken as usize);
        let seated: Vec<_> = seats
            .filter_map(|seat| Some((seat, holder(&file, seat)?)))
            .collect();
        for &(seat, pid) in &seated {
            if words(&file, layout.pid(seat))? != [pid.into()] {
                put(&file, layout.pid(seat), pid.into())?;
            }
            for device in 0..devices {
                let (at, key) = (layout.cell(device, seat), (device, seat, pid));
                let words: [u64; layout::CELL_WORDS] = words(&file, at)?;
                let cell = Cell::read(|at| words[at]);
                self.earlier.insert(key, cell);
                let earlier = earlier.get(&key).copied().unwrap_or_default();
                let hidden =
                    figure(device, pid).map(|mib| cell.corrected(earlier, u64::from(mib) << 20));
                // The figure is in whole MiB, and the process's own is finer.
                if let Some(hidden) = hidden.filter(|it| it.abs_diff(cell.hidden) >= 1 << 20) {
                    put(&file, at + layout::HIDDEN, hidden as u64)?;
                }
            }
        }
        Ok(seated.into_iter().map(|(_, pid)| pid).collect())
    }

    /// The lease is over.
    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

fn words<const N: usize>(file: &File, at: usize) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    file.read_exact_at(words.as_flattened_mut(), at as u64 * 8)?;
    Ok(words.map(u64::from_ne_bytes))
}

fn put(file: &File, at: usize, word: u64) -> io::Result<()> {
    file.write_all_at(&word.to_ne_bytes(), at as u64 * 8)
}

/// The process that has a seat, by its pid here.
fn holder(file: &File, seat: usize) -> Option<u32> {
    // SAFETY: zeros are a valid `flock`, and `F_GETLK` takes one.
    let lock = unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, seat as _, 1);
        (libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &raw mut lock) == 0).then_some(lock)?
    };
    let pid = u32::try_from(lock.l_pid).ok().filter(|&pid| pid > 0);
    pid.filter(|_| i32::from(lock.l_type) != libc::F_UNLCK)
}
