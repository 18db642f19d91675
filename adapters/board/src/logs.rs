//! Decoding a board's `defmt` records.
//!
//! A record is little more than an index into a table in the ELF file. With another build's table
//! it would decode to plausible nonsense, so a [`Decoder`] exists only for a matching build.

use std::fs;
use std::path::{Path, PathBuf};

use defmt_decoder::Table;

use crate::Label;

/// Why a file cannot decode a board's logs.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::Error),
    /// The file is not one of our ELF images, or has lost its symbols.
    #[error("{} is not an ELF image of Aliquot's firmware with its symbols", .0.display())]
    NoTable(PathBuf),
    /// The file is of another build.
    #[error("{} is build {found}, but the board runs build {wanted}", path.display())]
    OtherBuild {
        /// The file.
        path: PathBuf,
        /// Its build.
        found: String,
        /// The board's.
        wanted: String,
    },
}

/// One decoded record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Milliseconds since the board started.
    pub uptime_ms: Option<u64>,
    /// `error`, `warn`, `info`, `debug` or `trace`.
    pub level: &'static str,
    /// The text.
    pub message: String,
}

/// The log table of one build.
pub struct Decoder {
    table: Table,
}

impl Decoder {
    /// Loads the table from the ELF file at `path`, if it is of `build`.
    pub fn load(path: &Path, build: &str) -> Result<Self, Error> {
        let elf = fs::read(path).map_err(|error| Error::Read(path.into(), error))?;
        let (Some(label), Ok(Some(table))) = (Label::find(&elf), Table::parse(&elf)) else {
            return Err(Error::NoTable(path.into()));
        };
        if label.build != build {
            return Err(Error::OtherBuild {
                path: path.into(),
                found: label.build,
                wanted: build.to_owned(),
            });
        }
        Ok(Self { table })
    }

    /// Decodes one record, with or without its closing zero. It is `None` if the record is damaged.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        let mut stream = self.table.new_stream_decoder();
        stream.received(record);
        stream.received(&[0]);
        let frame = stream.decode().ok()?;
        let uptime = frame.display_timestamp().map(|time| time.to_string());
        Some(Record {
            uptime_ms: uptime.and_then(|text| text.parse().ok()),
            level: frame.level().map_or("info", |level| level.as_str()),
            message: frame.display_message().to_string(),
        })
    }
}
