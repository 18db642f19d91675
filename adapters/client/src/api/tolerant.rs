//! Reading a word that a later daemon has and this version does not.
//!
//! A daemon sends a new word only to a client that has said it knows it. Stored events and other
//! programs' output make no such promise, and one strange word must not cost the whole reply.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// One of a set of words that may grow.
pub(super) trait Word: for<'de> Deserialize<'de> {
    /// What an unknown word is read as: the one on which it is safest to act.
    const UNKNOWN: Self;
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Read<T> {
    Known(T),
    Unknown(IgnoredAny),
}

impl<T: Word> Read<T> {
    fn word(self) -> T {
        match self {
            Self::Known(word) => word,
            Self::Unknown(_) => T::UNKNOWN,
        }
    }
}

pub(super) fn value<'de, D: Deserializer<'de>, T: Word>(from: D) -> Result<T, D::Error> {
    Read::deserialize(from).map(Read::word)
}

pub(super) fn optional<'de, D: Deserializer<'de>, T: Word>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(from)?.map(Read::word))
}
