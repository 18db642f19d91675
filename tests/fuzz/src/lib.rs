//! What the fuzz targets share: a real arbiter on a flash in memory, and a host that may say anything.
//!
//! Random bytes seldom pass a checksum, and seldom make a request. So the fuzzer also picks from
//! well-formed messages and edits their bytes, and the harness wraps the result in a good frame.

mod bench;
mod script;

use arbitrary::Arbitrary;

pub use bench::{Bench, SECTORS, busy_flash};
pub use script::{CONFIGURATION, requests, upload};

/// Changes to a message. Each replaces up to three bytes at some place with others.
#[derive(Arbitrary, Debug, Default)]
pub struct Splices(Vec<(u16, u8, Vec<u8>)>);

impl Splices {
    /// Makes the changes.
    pub fn apply(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (at, removed, inserted) in &self.0 {
            let start = usize::from(*at) % (bytes.len() + 1);
            let end = bytes.len().min(start + usize::from(removed % 4));
            bytes.splice(start..end, inserted.iter().copied());
        }
        bytes
    }
}
