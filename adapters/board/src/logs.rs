//! Decoding a board's `defmt` records.
//!
//! A record is little more than an index into a table in the ELF file. With another build's table
//! it would decode to plausible nonsense, so a [`Decoder`] exists only for a matching build.
//!
//! The table is the symbols of the section `.defmt`: an address is an index, and a name is JSON
//! that holds a format string. A record, once out of its rzCOBS frame, is the index, the uptime and
//! the format's arguments, all little-endian.
//!
//! The crate `defmt-decoder` reads every kind of argument, and brings three dozen crates into each
//! build to do so. This reads the kinds that the firmware logs, and refuses a table with any other.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use defmt_parser::{DisplayHint, Fragment, ParserMode, Type};
use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use crate::Label;

/// The symbols by which an image states the version of `defmt`'s format, and its framing.
const FORMAT_SYMBOLS: [&str; 2] = ["_defmt_version_ = 4", "_defmt_encoding_ = rzcobs"];
const TIMESTAMP: &str = "defmt_timestamp";
const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];
/// How deep values may lie inside values. It bounds the recursion on a damaged record.
const MAX_DEPTH: usize = 8;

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
    /// The file has a format string with a kind of argument that is not read here.
    #[error("{} logs {:?}, which this aliquot cannot decode; update it", .0.display(), .1)]
    UnknownFormat(PathBuf, String),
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
    table: HashMap<u64, Entry>,
}

#[derive(serde::Deserialize)]
struct Entry {
    /// What the string is for, such as `defmt_warn` or `defmt_timestamp`.
    tag: String,
    /// The format string. An enum's lists its variants, as in `None|Some({})`.
    data: String,
}

impl Entry {
    /// Only the format of a whole record has a level.
    fn level(&self) -> Option<&'static str> {
        let tag = self.tag.strip_prefix("defmt_")?;
        LEVELS.into_iter().find(|&level| level == tag)
    }
}

/// A part of a format string: text, or the kind of an argument.
enum Piece {
    Text(String),
    Unsigned {
        bytes: usize,
    },
    Signed {
        bytes: usize,
    },
    Bool,
    /// A length, and that many bytes to show as text.
    Ascii,
    /// The index of a type's own format, and then its arguments.
    Value,
}

impl Decoder {
    /// Loads the table from the ELF file at `path`, if it is of `build`.
    pub fn load(path: &Path, build: &str) -> Result<Self, Error> {
        let elf = fs::read(path).map_err(|error| Error::Read(path.into(), error))?;
        let (Some(label), Some(table)) = (Label::find(&elf), table(&elf)) else {
            return Err(Error::NoTable(path.into()));
        };
        if label.build != build {
            return Err(Error::OtherBuild {
                path: path.into(),
                found: label.build,
                wanted: build.to_owned(),
            });
        }
        if let Some(entry) = table.values().find(|entry| pieces(&entry.data).is_none()) {
            return Err(Error::UnknownFormat(path.into(), entry.data.clone()));
        }
        Ok(Self { table })
    }

    /// Decodes one record, with or without its closing zero. It is `None` if the record is damaged.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        let frame = record.split(|&byte| byte == 0).find(|it| !it.is_empty())?;
        let bytes = rzcobs::decode(frame).ok()?;
        let rest = &mut bytes.as_slice();
        let entry = self.table.get(&number(rest, 2)?)?;
        let uptime = match self.table.values().find(|it| it.tag == TIMESTAMP) {
            Some(timestamp) => self.fill(&timestamp.data, rest, 0)?,
            None => String::new(),
        };
        Some(Record {
            uptime_ms: uptime.parse().ok(),
            level: entry.level()?,
            message: self.fill(&entry.data, rest, 0)?,
        })
    }

    /// Fills in `format` with arguments that it takes from the front of `rest`.
    fn fill(&self, format: &str, rest: &mut &[u8], depth: usize) -> Option<String> {
        let show = |piece| {
            Some(match piece {
                Piece::Text(text) => text,
                Piece::Unsigned { bytes } => number(rest, bytes)?.to_string(),
                Piece::Signed { bytes } => {
                    let unused = 64 - 8 * bytes;
                    ((number(rest, bytes)? << unused).cast_signed() >> unused).to_string()
                }
                Piece::Bool => bool::try_from(number(rest, 1)?).ok()?.to_string(),
                Piece::Ascii => {
                    let length = number(rest, 4)? as usize;
                    format!("b\"{}\"", rest.split_off(..length)?.escape_ascii())
                }
                Piece::Value if depth == MAX_DEPTH => return None,
                Piece::Value => {
                    let entry = self.table.get(&number(rest, 2)?)?;
                    let is_of_a_type = entry.level().is_none() && entry.tag != TIMESTAMP;
                    let variants = is_of_a_type.then_some(&entry.data)?;
                    let is_enum = variants.contains('|');
                    let variant = if is_enum { number(rest, 1)? } else { 0 };
                    self.fill(variants.split('|').nth(variant as usize)?, rest, depth + 1)?
                }
            })
        };
        pieces(format)?.into_iter().map(show).collect()
    }
}

fn table(elf: &[u8]) -> Option<HashMap<u64, Entry>> {
    let file = ElfFile32::<LittleEndian>::parse(elf).ok()?;
    for name in FORMAT_SYMBOLS {
        file.symbol_by_name(name)?;
    }
    let section = file.section_by_name(".defmt")?.index();
    let symbols = file
        .symbols()
        .filter(|symbol| symbol.section_index() == Some(section));
    // The section also has markers, whose names are not JSON.
    let entries = symbols.filter_map(|symbol| {
        let entry = serde_json::from_str(symbol.name().ok()?).ok()?;
        Some((symbol.address(), entry))
    });
    Some(entries.collect())
}

/// The parts of a format string. It is `None` if one is of a kind that is not read here.
fn pieces(format: &str) -> Option<Vec<Piece>> {
    // Arguments are read as they are shown, so each must come once, and in order.
    let mut indexes = 0..;
    let piece = |fragment| match fragment {
        Fragment::Literal(text) => Some(Piece::Text(text.into_owned())),
        Fragment::Parameter(parameter) if Some(parameter.index) != indexes.next() => None,
        Fragment::Parameter(parameter) => match (parameter.ty, parameter.hint) {
            (Type::U8Slice, Some(DisplayHint::Ascii)) => Some(Piece::Ascii),
            (kind, None | Some(DisplayHint::Debug)) => Some(match kind {
                Type::U8 => Piece::Unsigned { bytes: 1 },
                Type::U16 => Piece::Unsigned { bytes: 2 },
                Type::U32 | Type::Usize => Piece::Unsigned { bytes: 4 },
                Type::U64 => Piece::Unsigned { bytes: 8 },
                Type::I16 => Piece::Signed { bytes: 2 },
                Type::I32 => Piece::Signed { bytes: 4 },
                Type::Bool => Piece::Bool,
                Type::Format => Piece::Value,
                _ => return None,
            }),
            _ => None,
        },
    };
    let fragments = defmt_parser::parse(format, ParserMode::ForwardsCompatible).ok()?;
    fragments.into_iter().map(piece).collect()
}

/// Takes a little-endian number of up to 8 bytes from the front of `rest`.
fn number(rest: &mut &[u8], bytes: usize) -> Option<u64> {
    let mut whole = [0; 8];
    whole[..bytes].copy_from_slice(rest.split_off(..bytes)?);
    Some(u64::from_le_bytes(whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decodes a record of this index and these arguments, made 300 ms after the start.
    fn decode(index: u8, arguments: &[u8]) -> Option<Record> {
        let entries = [
            ("timestamp", "{=u64}"),
            ("info", "lease {=u16} ended: {}"),
            ("derived", "Released|Hot {{ by: {=i16:?} }}|Inside({})"),
            ("error", "{=[u8]:a}: {=bool}"),
        ];
        let entries = entries.map(|(tag, data)| Entry {
            tag: format!("defmt_{tag}"),
            data: data.into(),
        });
        let table = (0..).zip(entries).collect();
        let record = [&[index, 0], &300_u64.to_le_bytes()[..], arguments].concat();
        Decoder { table }.decode(&[rzcobs::encode(&record), vec![0]].concat())
    }

    #[test]
    fn arguments_fill_in_the_format() {
        let record = |level, message: &str| Record {
            uptime_ms: Some(300),
            level,
            message: message.into(),
        };
        assert_eq!(
            decode(1, &[1, 1, 2, 0, 1, 0xFE, 0xFF]),
            Some(record("info", "lease 257 ended: Hot { by: -2 }"))
        );
        assert_eq!(
            decode(3, b"\x03\0\0\0a\n\xFF\x01"),
            Some(record("error", r#"b"a\n\xff": true"#))
        );
    }

    #[test]
    fn a_damaged_record_gives_nothing() {
        let endless = [[1, 1].as_slice(), &[2, 0, 2].repeat(20), &[2, 0, 0]].concat();
        for (index, arguments) in [
            (9, &[][..]),
            (2, &[0]),
            (1, &[1, 1, 2, 0, 3]),
            (1, &[1, 1, 3, 0]),
            (1, &endless),
            (3, &[0xFF; 5]),
            (3, &[0, 0, 0, 0, 2]),
        ] {
            assert_eq!(decode(index, arguments), None, "{index} {arguments:?}");
        }
    }

    #[test]
    fn a_format_that_would_be_misread_is_not_known() {
        for format in ["{=f32}", "{=u8:x}", "{1=u8} {0=u16}", "{0=u8} {0=u8}"] {
            assert!(pieces(format).is_none(), "{format}");
        }
    }
}
