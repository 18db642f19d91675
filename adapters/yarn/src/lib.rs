//! Turns Hadoop YARN's `capacity-scheduler.xml` or `fair-scheduler.xml` into an Aliquot
//! configuration, and lists each setting that is dropped or changed on the way.
//!
//! ```
//! let import = aliquot_yarn::import(
//!     r#"<allocations><queue name="etl"><weight>3</weight></queue></allocations>"#,
//! )?;
//! assert_eq!(import.settings.to_toml(), "[[queue]]\nname = \"etl\"\ncapacity = \"3w\"\n");
//! # Ok::<(), aliquot_yarn::ImportError>(())
//! ```
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod amounts;
mod capacity;
mod caps;
mod fair;
mod properties;
mod tree;
mod unclosed;
mod xml;

use std::fmt;

use aliquot_config::Settings;
use aliquot_config::text::quoted;

/// The largest file.
pub const MAX_FILE_MIB: u32 = 4;

/// A converted file.
#[derive(Debug)]
pub struct Import {
    /// The configuration. It declares no devices, so they are discovered.
    pub settings: Settings,
    /// What did not carry over as it was, in the file's order.
    pub notes: Vec<Note>,
}

/// A setting that was dropped or changed.
#[derive(Debug, PartialEq, Eq)]
pub struct Note {
    /// Where it is in the file.
    pub line: usize,
    /// Its name in the file.
    pub setting: String,
    /// It is not in the result at all.
    pub dropped: bool,
    /// Why, or what it became.
    pub detail: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dropped { "dropped" } else { "changed" };
        write!(
            f,
            "line {}: {verb} {}: {}",
            self.line, self.setting, self.detail
        )
    }
}

/// Why a file cannot be converted. The message leaves the file's name to the caller.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ImportError {
    /// Where the fault is.
    pub line: usize,
    /// The cause and the fix.
    pub message: String,
}

type Result<T> = std::result::Result<T, ImportError>;

/// A value in the file, with its name and place.
#[derive(Clone)]
struct Setting {
    name: String,
    value: String,
    line: usize,
}

impl Setting {
    fn error(&self, why: impl fmt::Display) -> ImportError {
        ImportError {
            line: self.line,
            message: format!("{} is {}: {why}", self.name, quoted(&self.value)),
        }
    }

    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }
}

/// Converts either kind of file, which it tells apart by the top element.
pub fn import(text: &str) -> Result<Import> {
    let top = xml::parse(text)?;
    let tree = match () {
        () if top.is("configuration") => capacity::convert(&top)?,
        () if top.is("allocations") => fair::convert(&top)?,
        () => {
            let wanted = "<configuration> in a capacity-scheduler.xml, or <allocations> in a fair-scheduler.xml";
            return Err(top.error(format!(
                "the top element is {}, and must be {wanted}",
                quoted(&top.name)
            )));
        }
    };
    tree.finish(top.line)
}
