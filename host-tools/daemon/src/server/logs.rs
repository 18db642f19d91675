//! The recent records of the firmware's log.

use std::collections::VecDeque;

use aliquot_client::{BoardLog, Notice};

/// Records that a new subscriber is sent.
const KEPT: usize = 512;
/// The size of the firmware's log buffer.
const LONGEST_RECORD: usize = 1024;

#[derive(Default)]
pub(super) struct Logs {
    recent: VecDeque<Notice>,
    unfinished: Vec<u8>,
}

impl Logs {
    /// Takes a piece of the stream, in which each record ends with a zero, and gives the records that
    /// it completes. One from an unknown `build` cannot be decoded, and is dropped.
    pub fn take(&mut self, bytes: &[u8], build: Option<[u8; 8]>) -> Vec<Notice> {
        let mut whole = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            self.unfinished.extend(piece);
            self.unfinished.truncate(LONGEST_RECORD);
            if piece.ends_with(&[0]) {
                let record = std::mem::take(&mut self.unfinished);
                whole.extend(build.filter(|_| record != [0]).map(|build| {
                    let (build, hex) = (hex::encode(build), hex::encode(record));
                    Notice::Log(BoardLog { build, hex })
                }));
            }
        }
        self.recent.extend(whole.iter().cloned());
        self.recent.drain(..self.recent.len().saturating_sub(KEPT));
        whole
    }

    pub fn recent(&self) -> impl Iterator<Item = &Notice> {
        self.recent.iter()
    }
}
