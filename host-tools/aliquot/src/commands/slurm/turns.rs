//! How the steps of one job share its cores and GPUs: by locks on files in its folder, which the
//! kernel frees however a step ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// Gives a new step its number.
pub fn next_step(folder: &Path) -> io::Result<u32> {
    // The file's length is the count, and nothing is written to it.
    let count = File::options()
        .create(true)
        .append(true)
        .open(folder.join("steps"))?;
    count.lock()?;
    let number = count.metadata()?.len();
    count.set_len(number + 1)?;
    Ok(number as u32)
}

/// Takes `wanted` of the job's `all` things of a `kind`, if so many are free, and gives their places.
/// They are free again when their files are closed.
pub fn take(
    folder: &Path,
    kind: &str,
    wanted: u32,
    all: u32,
) -> io::Result<Option<Vec<(usize, File)>>> {
    let mut taken = Vec::new();
    for place in 0..all as usize {
        if taken.len() == wanted as usize {
            break;
        }
        let file = File::create(folder.join(format!("{kind}{place}")))?;
        match file.try_lock() {
            Ok(()) => taken.push((place, file)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok((taken.len() == wanted as usize).then_some(taken))
}
