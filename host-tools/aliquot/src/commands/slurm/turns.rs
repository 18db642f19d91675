//! How the steps of one job share its cores and GPUs: by locks on ranges of the files in its folder,
//! which the kernel frees however a step ends.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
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

/// What a step needs of one kind of thing: `part` of each of `count`, out of `all` that have `size` each.
#[derive(Clone, Copy)]
pub struct Need {
    pub count: u32,
    pub part: u32,
    pub all: u32,
    pub size: u32,
}

impl Need {
    /// Takes it, if so much is free, and gives the places of the things. They are free again when the
    /// file is closed.
    pub fn take(self, path: &Path) -> io::Result<Option<(Vec<usize>, File)>> {
        let (file, mut places) = (File::create(path)?, Vec::new());
        for place in 0..self.all {
            if places.len() == self.count as usize {
                break;
            }
            for slot in 0..self.size / self.part {
                let start = i64::from(place) * i64::from(self.size) + i64::from(slot * self.part);
                if try_lock(&file, start, self.part.into())? {
                    places.push(place as usize);
                    break;
                }
            }
        }
        Ok((places.len() == self.count as usize).then_some((places, file)))
    }
}

fn try_lock(file: &File, start: i64, length: i64) -> io::Result<bool> {
    let range = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length as _,
        l_pid: 0,
    };
    // SAFETY: this command only reads the `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) } == 0 {
        return Ok(true);
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        error => Err(error),
    }
}
