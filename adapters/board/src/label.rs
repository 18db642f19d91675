//! The label that every firmware image carries.
//!
//! ```text
//! "Aliquot image 1\0" | version, 16 bytes, zero-padded | GNU build-id note: 16 + 20 bytes
//! ```

const MAGIC: &[u8; 16] = b"Aliquot image 1\0";
const VERSION_BYTES: usize = 16;
const NOTE_HEADER_BYTES: usize = 16;

/// Which firmware an image holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// Its release, such as `0.1.0`.
    pub version: String,
    /// Its build id in hexadecimal, as a board that runs it reports it.
    pub build: String,
}

impl Label {
    /// Finds the label in an ELF file, or in the contents of flash.
    pub fn find(bytes: &[u8]) -> Option<Self> {
        let start = bytes.windows(MAGIC.len()).position(|at| at == MAGIC)?;
        let (version, note) = bytes[start + MAGIC.len()..].split_at_checked(VERSION_BYTES)?;
        let (header, hash) = note.split_at_checked(NOTE_HEADER_BYTES)?;
        let version = str::from_utf8(version).ok()?.trim_end_matches('\0');
        let build = u64::from_be_bytes(*hash.first_chunk()?);
        header.ends_with(b"GNU\0").then(|| Self {
            version: version.to_owned(),
            build: format!("{build:016x}"),
        })
    }
}
