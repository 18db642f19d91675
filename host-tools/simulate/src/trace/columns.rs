//! Which column of a file gives what: the names that a layout knows, and those of `--column`.

use std::str::FromStr;

use aliquot_config::suggest;
use aliquot_config::text::quoted;

use super::plain;

/// In `--column`, and as a column's role: it is left out without a note.
pub const SKIP: &str = "skip";

/// A column that a layout knows.
pub struct Column {
    /// What we call it.
    pub name: &'static str,
    /// What a header may call it, in [`fold`]ed form.
    pub headings: &'static [&'static str],
    pub kind: Kind,
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// Starts with a number, in the file's notation.
    Number,
}

type Headings = &'static [&'static str];

impl Column {
    pub const fn required(name: &'static str, headings: Headings, kind: Kind) -> Self {
        Self {
            required: true,
            ..Self::optional(name, headings, kind)
        }
    }

    pub const fn optional(name: &'static str, headings: Headings, kind: Kind) -> Self {
        Self {
            name,
            headings,
            kind,
            required: false,
        }
    }

    /// Columns that say nothing that a replay needs.
    pub const fn skipped(headings: Headings) -> Self {
        Self::optional(SKIP, headings, Kind::Text)
    }
}

/// `OURS=THEIRS`: the file's column `THEIRS` gives what we call `OURS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rename {
    pub(super) ours: &'static str,
    pub(super) theirs: String,
}

impl FromStr for Rename {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ours, theirs) = (text.split_once('='))
            .filter(|(_, theirs)| !theirs.trim().is_empty())
            .ok_or("write OURS=THEIRS (for example gpu=cards)")?;
        let names = || plain::LAYOUT.columns.iter().map(|it| it.name).chain([SKIP]);
        let folded = fold(ours.trim());
        match names().find(|&name| name == folded) {
            Some(ours) => Ok(Self {
                ours,
                theirs: theirs.trim().to_owned(),
            }),
            None => Err(format!(
                "our name goes first, and {} is none of ours; {}",
                quoted(ours),
                suggest::hint(ours, names())
            )),
        }
    }
}

/// What the column under `heading` gives. A rename displaces the layout's own choice.
pub fn role(
    heading: &str,
    columns: &'static [Column],
    renames: &[Rename],
) -> Option<&'static Column> {
    static SKIPPED: Column = Column::skipped(&[]);
    if heading.is_empty() {
        return None;
    }
    let folded = fold(heading);
    match renames.iter().find(|it| fold(&it.theirs) == folded) {
        Some(rename) if rename.ours == SKIP => Some(&SKIPPED),
        Some(rename) => columns.iter().find(|it| it.name == rename.ours),
        None => (columns.iter())
            .find(|it| it.headings.contains(&folded.as_str()))
            .filter(|it| it.name == SKIP || renames.iter().all(|rename| rename.ours != it.name)),
    }
}

/// `GPU Mem`, `gpu_mem` and `gpu-mem` are one name.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace([' ', '_'], "-")
}

fn mentions(heading: &str, words: &[&str]) -> bool {
    let folded = fold(heading);
    words.iter().any(|word| folded.contains(word))
}

fn names_a_device(heading: &str) -> bool {
    let is_slurms = |word: &str| word.ends_with("tres") || word.ends_with("gres");
    mentions(heading, &["gpu", "accel", "device", "cuda"])
        || (fold(heading).split('-')).any(|it| is_slurms(it) || it == "card" || it == "cards")
}

/// Whether the column says which GPUs, and not how many.
fn picks_devices(heading: &str) -> bool {
    heading.eq_ignore_ascii_case("device")
        || (names_a_device(heading)
            && mentions(heading, &["type", "model", "spec", "name", "kind"]))
}

/// Whether the column may say how many GPUs a job had.
pub fn may_count_gpus(heading: &str) -> bool {
    names_a_device(heading) && !picks_devices(heading)
}

/// Whether the column would make a count of GPUs mean more or less than that many devices.
pub fn scales_gpus(heading: &str) -> bool {
    names_a_device(heading) && mentions(heading, &["milli", "frac", "share"])
}

/// Whether the column says where a job may run.
pub fn limits_placement(heading: &str) -> bool {
    const WORDS: &[&str] = &[
        "node",
        "host",
        "machine",
        "partition",
        "constraint",
        "feature",
        "affinity",
        "selector",
        "reservation",
        "exclusive",
        "vram",
    ];
    picks_devices(heading)
        || mentions(heading, WORDS)
        || (names_a_device(heading) && mentions(heading, &["mem"]))
}
