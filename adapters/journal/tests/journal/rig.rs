//! A journal, its flash, and a model of what it must hold.

use aliquot_journal::{
    Contents, Cursor, Flash, Journal, Kind, MAX_RECORD, MockFlash, MountError, WriteError,
};

pub const SECTORS: usize = 16;

pub type Records = Vec<(Kind, Vec<u8>)>;

/// One thing that a caller does. Lengths are of payloads.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Append(usize),
    AppendDurable(usize),
    /// This many parts of 400 bytes, with an erase ahead after every fourth.
    Snapshot(usize),
    /// A snapshot that has a change in its midst, and is then dropped.
    AbortedSnapshot(usize),
    EraseAhead,
    TrySpareSector,
}

#[derive(Clone)]
pub struct Rig {
    pub flash: MockFlash,
    pub journal: Journal,
    /// What a replay must give.
    pub acknowledged: Records,
    /// How much of that no cache may lose.
    durable: usize,
    /// What a replay may give instead, if power failed during the last step.
    attempted: Option<Records>,
    serial: u32,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(MockFlash::new(SECTORS))
    }

    pub fn on(mut flash: MockFlash) -> Self {
        let mut journal = Journal::new();
        assert_eq!(journal.mount(&mut flash), Ok(Contents::Blank));
        Self {
            flash,
            journal,
            acknowledged: Vec::new(),
            durable: 0,
            attempted: None,
            serial: 0,
        }
    }

    /// Every payload of four bytes or more is unlike any other.
    fn payload(&mut self, length: usize) -> Vec<u8> {
        self.serial += 1;
        self.serial
            .to_le_bytes()
            .into_iter()
            .cycle()
            .take(length)
            .collect()
    }

    pub fn run(&mut self, steps: impl IntoIterator<Item = Step>) -> &mut Self {
        for step in steps {
            assert_eq!(self.step(step), Ok(()), "{step:?}");
        }
        self
    }

    pub fn step(&mut self, step: Step) -> Result<(), WriteError> {
        self.attempted = None;
        match step {
            Step::Append(length) => self.append(length, false),
            Step::AppendDurable(length) => self.append(length, true),
            Step::Snapshot(count) => {
                self.journal.begin_snapshot()?;
                let parts = self.write_parts(count)?;
                self.attempted = Some(parts.clone());
                self.journal.commit_snapshot(&mut self.flash)?;
                (self.durable, self.acknowledged) = (count, parts);
                Ok(())
            }
            Step::AbortedSnapshot(count) => {
                self.journal.begin_snapshot()?;
                self.write_parts(count / 2)?;
                self.append(20, false)?;
                self.write_parts(count / 2)?;
                self.journal.abort_snapshot();
                Ok(())
            }
            Step::TrySpareSector => self.journal.try_spare_sector(&mut self.flash),
            Step::EraseAhead => self.journal.erase_ahead(&mut self.flash).map(drop),
        }
    }

    fn append(&mut self, length: usize, durable: bool) -> Result<(), WriteError> {
        let bytes = self.payload(length);
        let result = match durable {
            true => self.journal.append_durable(&mut self.flash, &bytes),
            false => self.journal.append(&mut self.flash, &bytes),
        };
        if let Err(error) = result {
            self.attempted = Some([&self.acknowledged[..], &[(Kind::Change, bytes)]].concat());
            return Err(error);
        }
        self.acknowledged.push((Kind::Change, bytes));
        if durable || self.flash.cache_id() == 0 {
            self.durable = self.acknowledged.len();
        }
        Ok(())
    }

    fn write_parts(&mut self, count: usize) -> Result<Records, WriteError> {
        let mut parts = Records::new();
        for index in 0..count {
            let bytes = self.payload(400);
            self.journal.append_part(&mut self.flash, &bytes)?;
            parts.push((Kind::Part, bytes));
            if index % 4 == 3 {
                self.journal.erase_ahead(&mut self.flash)?;
            }
        }
        Ok(parts)
    }

    /// Mounts anew, as after a reset that cut nothing short.
    pub fn mount(&mut self) -> Result<Contents, MountError> {
        self.journal = Journal::new();
        self.journal.mount(&mut self.flash)
    }

    pub fn replay(&mut self) -> Records {
        read_all(&self.journal, &mut self.flash, self.journal.replay())
    }

    /// Checks that exactly what was acknowledged is there, before a mount and after it.
    #[track_caller]
    pub fn check(&mut self) {
        assert!(
            self.replay() == self.acknowledged,
            "the replay differs from the model"
        );
        self.mount().expect("a mount");
        assert!(
            self.replay() == self.acknowledged,
            "after a mount, the replay differs"
        );
    }

    /// Brings the power back, checks that the promise was kept, and takes what is there as true.
    #[track_caller]
    pub fn recover(&mut self) {
        self.flash.power_on();
        self.mount().expect("a power cut is not damage");
        let found = self.replay();
        let kept = found.len() >= self.durable && self.acknowledged.starts_with(&found);
        assert!(
            kept || self.attempted.as_ref() == Some(&found),
            "found {} records, of {} acknowledged and {} durable",
            found.len(),
            self.acknowledged.len(),
            self.durable
        );
        (self.durable, self.acknowledged) = (found.len(), found);
    }
}

pub fn read_all(journal: &Journal, flash: &mut impl Flash, mut cursor: Cursor) -> Records {
    let (mut records, mut buffer) = (Records::new(), [0; MAX_RECORD]);
    while let Some(record) = journal
        .read(flash, &mut cursor, &mut buffer)
        .expect("a whole record")
    {
        records.push((record.kind, record.bytes.to_vec()));
    }
    records
}

pub fn appends(count: usize, length: usize) -> impl Iterator<Item = Step> {
    std::iter::repeat_n(Step::Append(length), count)
}
