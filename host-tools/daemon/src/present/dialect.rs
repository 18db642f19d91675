//! Words that the socket API has gained since its first release.
//!
//! A client of that release fails on a word that it does not know. So every reply is made of the old
//! words, and a newer one is put in only for a client that has named it in its `hello`.

use aliquot_logic::gpu_use::GpuUse;
use aliquot_logic::leases::Record;
use serde_json::Value;

/// A newer word for a field of a lease.
struct Word {
    field: &'static str,
    word: &'static str,
    applies_to: fn(&Record, &GpuUse) -> bool,
}

/// Each is listed in the manual, with the old word that stands in for it.
static WORDS: [Word; 2] = [
    Word {
        field: "hold",
        word: "unknown",
        applies_to: |lease, _| {
            lease.facts.is_in_doubt && lease.facts.hold == aliquot_client::Hold::Manual
        },
    },
    Word {
        field: "enforcement",
        word: "capped",
        applies_to: |_, gpu_use| gpu_use.capped,
    },
];

/// The newer words that one client knows.
pub(crate) struct Dialect(Vec<&'static Word>);

impl Dialect {
    /// `names` are such as `hold:unknown`. Those that only a later daemon has are passed over.
    pub fn of(names: &[String]) -> Self {
        let is_named = |it: &&Word| names.contains(&format!("{}:{}", it.field, it.word));
        Self(WORDS.iter().filter(is_named).collect())
    }

    /// Puts a lease into this dialect.
    pub fn refine(&self, shown: &mut Value, record: &Record, gpu_use: &GpuUse) {
        for word in self.0.iter().filter(|it| (it.applies_to)(record, gpu_use)) {
            shown[word.field] = word.word.into();
        }
    }
}
