//! A journal in a file, for the arbiter that runs on the host.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::vec::Vec;
use std::{format, vec};

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_write,
};

use crate::format::{ERASED, checksum};
use crate::{Flash, Image, SECTOR_SIZE};

/// A file that holds the same bytes as a board's flash.
///
/// A write is one system call, so it outlives the process at once, and the host's power once it is
/// synced. Reads come from a copy in memory: the caller must see that nobody else writes the file.
#[derive(Debug)]
pub struct FileFlash {
    file: File,
    image: Vec<u8>,
    cache_id: u32,
    error: Option<io::Error>,
}

impl FileFlash {
    /// The size of the file, which is that of the journal on a board.
    pub const SIZE: usize = 1 << 20;

    /// Opens the file, or creates it blank, whole and private to its owner.
    ///
    /// `boot_id` is anything that changes each time the host starts, and at no other time.
    pub fn open(path: &Path, boot_id: &[u8]) -> io::Result<Self> {
        if !path.try_exists()? {
            create(path)?;
        }
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let size = file.metadata()?.len();
        if size != Self::SIZE as u64 {
            let message = format!(
                "{} has {size} bytes, where a journal has {}; move it away to start a new one",
                path.display(),
                Self::SIZE
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let mut image = vec![0; Self::SIZE];
        file.read_exact_at(&mut image, 0)?;
        Ok(Self {
            file,
            image,
            cache_id: checksum(boot_id).max(1),
            error: None,
        })
    }

    /// The bytes of the file.
    pub fn bytes(&self) -> &[u8] {
        &self.image
    }

    /// Why an operation failed, such as a full disk: the first cause since the last call.
    pub fn take_error(&mut self) -> Option<io::Error> {
        self.error.take()
    }

    fn remember(&mut self, error: io::Error) -> NorFlashErrorKind {
        self.error.get_or_insert(error);
        NorFlashErrorKind::Other
    }
}

/// Every block is written now, so that a disk that fills later has no hole to refuse.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?;
    // One sector at a time keeps the page cache in small pages, which makes each later write cheap.
    (0..FileFlash::SIZE / SECTOR_SIZE)
        .try_for_each(|_| file.write_all(&[ERASED; SECTOR_SIZE]))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}

impl ErrorType for FileFlash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for FileFlash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        Image::new(&self.image).read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        Self::SIZE
    }
}

impl NorFlash for FileFlash {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = SECTOR_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        let mut sectors = (from..to).step_by(SECTOR_SIZE);
        sectors.try_for_each(|offset| self.write(offset, &[ERASED; SECTOR_SIZE]))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.file
            .write_all_at(bytes, offset.into())
            .map_err(|error| self.remember(error))?;
        self.image[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Flash for FileFlash {
    fn sync(&mut self) -> Result<(), Self::Error> {
        self.file.sync_data().map_err(|error| self.remember(error))
    }

    fn cache_id(&self) -> u32 {
        self.cache_id
    }
}
