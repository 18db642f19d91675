//! The USB drive that the RP2040's bootloader presents.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The drive's block device, as udev names it.
pub const DEVICE: &str = "/dev/disk/by-label/RPI-RP2";

/// Whether `folder` is the drive of an RP2040 in its bootloader.
pub fn is_drive(folder: &Path) -> bool {
    fs::read_to_string(folder.join("INFO_UF2.TXT")).is_ok_and(|info| info.contains("RPI-RP2"))
}

/// The bootloader drives that are mounted.
pub fn mounted() -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    fat_mounts(&table).filter(|path| is_drive(path)).collect()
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
