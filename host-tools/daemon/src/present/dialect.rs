//! Words that the socket API has gained since its first release.
//!
//! A client of that release fails on a word that it does not know. So every reply is made of the old
//! words, and a newer one is put in only for a client that has named it in its `hello`.

use aliquot_logic::leases::{Leases, Record};
use serde::Serialize;
use serde_json::Value;

/// A newer word for a field of a lease.
struct Word {
    field: &'static str,
    word: &'static str,
    applies_to: fn(&Record) -> bool,
}

/// Each is listed in the manual, with the old word that stands in for it.
static WORDS: [Word; 1] = [Word {
    field: "hold",
    word: "unknown",
    applies_to: |lease| lease.facts.is_in_doubt && lease.facts.hold == aliquot_client::Hold::Manual,
}];

/// The newer words that one client knows.
pub(crate) struct Dialect(Vec<&'static Word>);

impl Dialect {
    /// `names` are such as `hold:unknown`. Those that only a later daemon has are passed over.
    pub fn of(names: &[String]) -> Self {
        let is_named = |it: &&Word| names.contains(&format!("{}:{}", it.field, it.word));
        Self(WORDS.iter().filter(is_named).collect())
    }

    /// A lease, a notice of one or a status, in this dialect.
    pub fn translate(&self, message: &impl Serialize, leases: &Leases) -> Value {
        let mut message = serde_json::to_value(message).unwrap_or_default();
        match message.get_mut("leases") {
            Some(Value::Array(listed)) => listed.iter_mut().for_each(|it| self.refine(it, leases)),
            _ => self.refine(&mut message, leases),
        }
        message
    }

    fn refine(&self, shown: &mut Value, leases: &Leases) {
        let id = shown["lease"].as_str().and_then(|id| id.parse().ok());
        if let Some(record) = id.and_then(|id| leases.get(id)) {
            for word in self.0.iter().filter(|word| (word.applies_to)(record)) {
                shown[word.field] = word.word.into();
            }
        }
    }
}
