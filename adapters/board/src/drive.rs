//! The USB drive that the RP2040's bootloader presents.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{FsWord, major, minor, statfs};

/// The drive's block device, as udev names it.
pub const DEVICE: &str = "/dev/disk/by-label/RPI-RP2";
const FAT_MAGIC: FsWord = 0x4d44;

/// Whether `folder` is the drive of an RP2040 in its bootloader.
pub fn is_drive(folder: &Path) -> bool {
    !is_left_over(folder)
        && fs::read_to_string(folder.join("INFO_UF2.TXT")).is_ok_and(|it| it.contains("RPI-RP2"))
}

/// The drive vanishes after each update. Its mount stays, and is still read from the cache.
fn is_left_over(folder: &Path) -> bool {
    let is_gone =
        |disk| !Path::new(&format!("/sys/dev/block/{}:{}", major(disk), minor(disk))).exists();
    statfs(folder).is_ok_and(|it| it.f_type == FAT_MAGIC) && disk_of(folder).is_some_and(is_gone)
}

fn disk_of(folder: &Path) -> Option<u64> {
    Some(fs::metadata(folder).ok()?.dev())
}

/// The bootloader drives that are mounted, each once.
pub fn mounted() -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut disks = BTreeSet::new();
    let is_new_drive = |path: &PathBuf| is_drive(path) && disks.insert(disk_of(path));
    fat_mounts(&table).filter(is_new_drive).collect()
}

/// Whether a bootloader drive is plugged in, mounted or not.
pub fn is_plugged_in() -> bool {
    Path::new(DEVICE).exists()
}

/// Asks udisks to mount the drive, as a desktop would. A server often cannot.
pub fn mount() -> bool {
    Command::new("udisksctl")
        .args(["mount", "--no-user-interaction", "--block-device", DEVICE])
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}

/// Copies a UF2 file to the drive. The board restarts as the last block arrives.
pub fn copy(uf2: &[u8], folder: &Path) -> io::Result<()> {
    let mut file = File::create(folder.join("aliquot.uf2"))?;
    file.write_all(uf2)?;
    // The drive may vanish before it confirms. Only the board can say whether the image took.
    let _ = file.sync_all();
    Ok(())
}

/// Only FAT mounts are looked into, so that a dead network mount cannot hang the search.
fn fat_mounts(table: &str) -> impl Iterator<Item = PathBuf> {
    table.lines().filter_map(|line| {
        let [_, path, "vfat" | "msdos", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(path.replace("\\040", " ").into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fat_mounts_are_candidates() {
        let table = "files:/srv /mnt/nfs nfs4 rw 0 0\n\
                     /dev/sdb1 /media/my\\040disks/RPI-RP2 vfat rw,flush 0 0\n";
        let found: Vec<_> = fat_mounts(table).collect();
        assert_eq!(found, [Path::new("/media/my disks/RPI-RP2")]);
    }
}
