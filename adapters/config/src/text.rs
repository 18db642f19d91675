//! Reads text files as editors and spreadsheets save them.
//!
//! Configurations, YARN files and traces all come through here, so each of them may have a
//! byte-order mark, be UTF-16, or end its lines in CRLF. Line numbers are the same after decoding.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Why a file could not be read as text. The messages leave the file's name to the caller.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    /// The file could not be opened or read.
    #[error("{}", io_reason(.0))]
    Io(#[from] io::Error),
    /// The file is over the limit for its kind.
    #[error("the file is larger than the limit of {limit_mib} MiB")]
    TooLarge {
        /// The limit that it passed.
        limit_mib: u32,
    },
    /// The bytes are not text in any encoding that is read.
    #[error("line {line} is not text; save the file as plain text in UTF-8")]
    NotText {
        /// The first line that is not.
        line: usize,
    },
}

fn io_reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such file".into(),
        io::ErrorKind::PermissionDenied => "permission denied".into(),
        io::ErrorKind::IsADirectory => "this is a directory, not a file".into(),
        _ => error.to_string(),
    }
}

/// Reads and [decodes](decode) a file of at most `limit_mib`. The path `-` is standard input.
pub fn read(path: &Path, limit_mib: u32) -> Result<String, TextError> {
    let limit = u64::from(limit_mib) << 20;
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(TextError::TooLarge { limit_mib });
    }
    decode(&bytes)
}

/// Decodes UTF-8, UTF-16 or Windows-1252, drops a byte-order mark and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => eight_bit(bytes)?,
    };
    // DOS tools end a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{FEFF}')
        .trim_end_matches('\u{1A}');
    let text = text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    match text.find('\0') {
        Some(offset) => Err(not_text(&text.as_bytes()[..offset])),
        None => Ok(text),
    }
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    lines_in(&text.as_bytes()[..offset.min(text.len())])
}

/// Quotes what a user wrote for a message: control characters are escaped and long text is cut.
pub fn quoted(value: &str) -> String {
    const LONGEST: usize = 60;
    match value.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}

fn lines_in(before: &[u8]) -> usize {
    1 + before.iter().filter(|&&byte| byte == b'\n').count()
}

fn not_text(before: &[u8]) -> TextError {
    TextError::NotText {
        line: lines_in(before),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| not_text(text.as_bytes()))?);
    }
    match odd_byte {
        [] => Ok(text),
        _ => Err(not_text(text.as_bytes())),
    }
}

fn eight_bit(bytes: &[u8]) -> Result<String, TextError> {
    let error = match str::from_utf8(bytes) {
        Ok(text) => return Ok(text.to_owned()),
        Err(error) => error,
    };
    // A file with any real UTF-8 in it is damaged UTF-8, and reading it otherwise would garble it.
    if bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        return Err(not_text(&bytes[..error.valid_up_to()]));
    }
    Ok(bytes.iter().copied().map(windows_1252).collect())
}

/// Windows-1252 is Latin-1 but for the 32 characters from 0x80.
fn windows_1252(byte: u8) -> char {
    const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8D}Ž\u{8F}\u{90}‘’“”•–—˜™š›œ\u{9D}žŸ";
    byte.checked_sub(0x80)
        .and_then(|index| FROM_0X80.chars().nth(index.into()))
        .unwrap_or(char::from(byte))
}

/// Lines up rows of cells for a terminal. The first `left` columns are flush left, the rest right.
pub fn columns(rows: &[Vec<String>], left: usize) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in rows {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            let cell = cell.replace(char::is_control, "\u{FFFD}");
            if column < left {
                format!("{cell:<width$}")
            } else {
                format!("{cell:>width$}")
            }
        };
        let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(pad).collect();
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}
