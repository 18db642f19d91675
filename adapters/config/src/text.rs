//! Reads text files as editors and spreadsheets save them.
//!
//! Configurations, YARN files and traces all come through here, so each of them may have a
//! byte-order mark, be UTF-16, or end its lines in CRLF. Line numbers are the same after decoding.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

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
    // This is the encoding of a file with no byte-order mark. A mark overrides it.
    let encoding = match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ if bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) => WINDOWS_1252,
        _ => UTF_8,
    };
    let (text, _, is_damaged) = encoding.decode(bytes);
    // DOS tools end a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{FEFF}')
        .trim_end_matches('\u{1A}');
    let text = text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    match text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(TextError::NotText {
            line: line_at(&text, offset),
        }),
        None => Ok(text),
    }
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

/// Quotes what a user wrote for a message: control characters are escaped and long text is cut.
pub fn quoted(value: &str) -> String {
    const LONGEST: usize = 60;
    match value.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}

/// `1 lease` or `2 leases`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
