//! The events, one JSON object a line, in two files of which the older is dropped in turn.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::PathBuf;

use aliquot_client::Event;
use serde::{Deserialize, Serialize};

use super::VERSION;

/// Longer than any event's line.
const TAIL_BYTES: u64 = 64 << 10;

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    #[serde(flatten)]
    event: &'a Event,
}

#[derive(Deserialize)]
struct Numbered {
    seq: u64,
}

pub(crate) struct History {
    /// The older file, then the one that is written.
    paths: [PathBuf; 2],
    file: Option<File>,
    size: u64,
    most_bytes: u64,
    unwritten: Vec<u8>,
    last_seq: u64,
}

impl History {
    pub fn open(path: PathBuf, most_bytes: u64) -> Self {
        let paths = [path.with_extension("old.jsonl"), path];
        let last_in = |path| {
            let mut reader = BufReader::new(File::open(path).ok()?);
            let size = reader.get_ref().metadata().ok()?.len();
            reader
                .seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES)))
                .ok()?;
            lines::<Numbered>(reader).last().map(|last| last.seq)
        };
        let last_seq = paths.iter().filter_map(last_in).max().unwrap_or(0);
        Self {
            paths,
            file: None,
            size: 0,
            most_bytes,
            unwritten: Vec::new(),
            last_seq,
        }
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// Gives `event` its number, and keeps it for the next flush.
    pub fn add(&mut self, event: &mut Event) {
        self.last_seq += 1;
        event.seq = self.last_seq;
        if serde_json::to_writer(&mut self.unwritten, &Line { v: VERSION, event }).is_ok() {
            self.unwritten.push(b'\n');
        }
    }

    /// Writes the new events. If that fails they are dropped: history is not worth a job.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let result = self.append();
        self.unwritten.clear();
        result
    }

    fn append(&mut self) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.reopen()?,
        };
        file.write_all(&self.unwritten)?;
        self.size += self.unwritten.len() as u64;
        if self.size >= self.most_bytes {
            return fs::rename(&self.paths[1], &self.paths[0]);
        }
        self.file = Some(file);
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<File> {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&self.paths[1])?;
        self.size = file.metadata()?.len();
        // A crash or a full disk may have cut the last line short.
        if self.size > 0 {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    /// The first `limit` events with a number above `after`.
    pub fn page(&mut self, after: u64, limit: usize) -> Vec<Event> {
        let _ = self.flush();
        let from = |path| {
            let mut reader = BufReader::new(File::open(path).ok()?);
            seek_near(&mut reader, after).ok()?;
            Some(lines::<Event>(reader))
        };
        let events = self.paths.iter().filter_map(from).flatten();
        events
            .filter(|event| event.seq > after)
            .take(limit)
            .collect()
    }
}

/// Bisects to a place a little before the first event above `after`.
fn seek_near(reader: &mut BufReader<File>, after: u64) -> io::Result<()> {
    let (mut low, mut high) = (0, reader.get_ref().metadata()?.len());
    while high - low > 4096 {
        let middle = low.midpoint(high);
        reader.seek(SeekFrom::Start(middle))?;
        match lines::<Numbered>(&mut *reader).next() {
            Some(next) if next.seq <= after => low = middle,
            _ => high = middle,
        }
    }
    reader.seek(SeekFrom::Start(low)).map(drop)
}

/// The whole lines from here on. Part of a line is never a JSON object, so it is passed over.
fn lines<T: serde::de::DeserializeOwned>(reader: impl BufRead) -> impl Iterator<Item = T> {
    let lines = reader.split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(history: &mut History, count: usize) {
        for _ in 0..count {
            history.add(&mut Event {
                message: "x".repeat(100),
                ..Event::default()
            });
            history.flush().unwrap();
        }
    }

    fn numbers(history: &mut History, after: u64, limit: usize) -> Vec<u64> {
        history
            .page(after, limit)
            .iter()
            .map(|event| event.seq)
            .collect()
    }

    #[test]
    fn pages_run_on_across_both_files() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(folder.path().join("events.jsonl"), 50_000);
        fill(&mut history, 1000);
        let oldest = numbers(&mut history, 0, 1)[0];
        assert!(
            (300..800).contains(&oldest),
            "the oldest that is kept is {oldest}"
        );
        for after in (oldest..998).step_by(7) {
            assert_eq!(numbers(&mut history, after, 2), [after + 1, after + 2]);
        }
        assert_eq!(
            numbers(&mut history, oldest - 1, 1000),
            Vec::from_iter(oldest..=1000)
        );
    }

    #[test]
    fn numbering_goes_on_after_a_crash_in_mid_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        let version_1 = r#"{"v":1,"seq":7,"time_ms":5,"kind":"daemon","message":"started"}"#;
        fs::write(&path, format!("{version_1}\n{{\"v\":1,\"seq\":8,\"ti")).unwrap();
        let mut history = History::open(path, 50_000);
        fill(&mut history, 2);
        assert_eq!(numbers(&mut history, 0, 10), [7, 8, 9]);
    }
}
