//! Requests that only read.

use aliquot_core::{DeviceId, PartitionId, QueueId};
use aliquot_journal::{Flash, Kind, MAX_RECORD, SECTOR_SIZE};
use aliquot_sensors::{MAX_FANS, MAX_SENSORS};
use aliquot_wire::{
    Entry, Features, Fields, Figure, Info, MAX_LIST, Pack, Rejection, Reply, decode,
};

use crate::Platform;
use crate::work::{Job, Work};

/// Figures are numbered: sensors, devices, queues in each partition, power, sensors that hold work
/// back, fans, the watchdog, then waiting leases by id.
const FIRST_DEVICE: usize = MAX_SENSORS;
const FIRST_QUEUE: usize = FIRST_DEVICE + DeviceId::COUNT;
/// A power of two, since the processor cannot divide.
const QUEUE_STRIDE: usize = PartitionId::COUNT.next_power_of_two();
const POWER: usize = FIRST_QUEUE + QueueId::COUNT * QUEUE_STRIDE;
const FIRST_HOLDER: usize = POWER + 1;
const FIRST_FAN: usize = FIRST_HOLDER + MAX_SENSORS;
const WATCHDOG: usize = FIRST_FAN + MAX_FANS;
const FIRST_LEASE: u64 = WATCHDOG as u64 + 1;

/// Bounds the step that reads history, whose records may all be parts of a snapshot.
const RECORDS_PER_PAGE: usize = 16;
/// The longest encoding of a record's number.
const NUMBER_BYTES: usize = 10;

impl<F: Flash, P: Platform> Work<'_, F, P> {
    pub fn reply_info(&mut self, fields: &Fields) {
        let info = Info {
            contents: self.store.contents(self.ledger),
            reset_cause: self.control.start.cause,
            uptime_ms: self.now_ms.saturating_sub(self.control.started_ms),
            braking: self.senses.is_braking(),
            flash: self.store.journal.usage(),
            stack: self.platform.stack(),
            corrupt_frames: self.line.corrupt_frames,
            failed_writes: self.store.failed_writes,
        };
        self.line.reply_with_fields(&Reply::Info(info), fields);
    }

    pub fn reply_parts(&mut self) -> Result<(), Rejection> {
        let mut walk = self.control.reading.take().ok_or(Rejection::OutOfOrder)?;
        let turned = walk.turn(
            self.page,
            self.line.host,
            self.store,
            &self.senses.guard,
            self.vigil,
            self.ledger,
        );
        // A replay finds out what is wrong with a snapshot that can no longer be read.
        self.control.stale |= turned.is_err();
        turned.or(Err(Rejection::Storage))?;
        let (parts, complete) = (self.page.list(), walk.is_complete());
        self.control.reading = (!complete).then_some(walk);
        self.line.reply(&Reply::Parts { parts, complete });
        Ok(())
    }

    /// Adds one figure to the page, since a reason can be a step's worth of work.
    pub fn add_figure(&mut self, from: u64) {
        let next = match self.first_figure(from) {
            None => None,
            Some((number, figure)) if self.page.push(&figure).is_err() => Some(number),
            Some((number, _)) => {
                self.control.job = Some(Job::Figures(number.saturating_add(1)));
                return;
            }
        };
        let figures = self.page.list();
        self.line.reply(&Reply::Figures { figures, next });
    }

    fn first_figure(&self, from: u64) -> Option<(u64, Figure)> {
        let fixed = |number| Some((number, self.fixed_figure(number as usize)?));
        (from..FIRST_LEASE).find_map(fixed).or_else(|| {
            let lowest = from.saturating_sub(FIRST_LEASE);
            let leases = self.ledger.leases();
            let waiting = leases.filter(|lease| lease.state.is_waiting() && lease.id.0 >= lowest);
            let lease = waiting.map(|lease| lease.id).min()?;
            let number = FIRST_LEASE
                .checked_add(lease.0)
                .filter(|&it| it < u64::MAX)?;
            Some((number, Figure::Waiting(lease, self.ledger.why(lease)?)))
        })
    }

    fn fixed_figure(&self, number: usize) -> Option<Figure> {
        if number >= FIRST_FAN {
            self.fitting_figure(number)
        } else if let Some(index) = number.checked_sub(FIRST_HOLDER) {
            let wait_ms = self
                .senses
                .shedding
                .wait_ms(&self.senses.guard, index, self.now_ms)?;
            (self.line.host.has(Features::SHEDDING))
                .then_some(Figure::HeldBack(index as u8, wait_ms))
        } else if number == POWER {
            let power = (self.ledger.power()).filter(|_| self.line.host.has(Features::POWER))?;
            Some(Figure::Unclaimed(power.unclaimed_mw))
        } else if let Some(place) = number.checked_sub(FIRST_QUEUE) {
            let queue = QueueId::new(place / QUEUE_STRIDE)?;
            let partition = PartitionId::new(place % QUEUE_STRIDE)?;
            let figures = self.ledger.queue_figures_unshared(queue, partition)?;
            Some(Figure::Queue(queue, partition, figures))
        } else if let Some(place) = number.checked_sub(FIRST_DEVICE) {
            let device = DeviceId::new(place)?;
            Some(Figure::Device(device, self.ledger.device_figures(device)?))
        } else {
            let status = self.senses.guard.status(number)?;
            Some(Figure::Sensor(number as u8, status))
        }
    }

    fn fitting_figure(&self, number: usize) -> Option<Figure> {
        let figure = match number {
            WATCHDOG => (self.vigil.watchdog())
                .filter(|_| self.platform.has_button())
                .map(|_| Figure::Watchdog {
                    is_armed: self.vigil.watch.is_armed(),
                    presses: self.vigil.presses(),
                }),
            _ => (self.senses.fans.status(number - FIRST_FAN))
                .map(|status| Figure::Fan((number - FIRST_FAN) as u8, status)),
        };
        figure.filter(|_| self.line.host.has(Features::VIGIL))
    }

    pub fn reply_history(&mut self, from: u64) -> Result<(), Rejection> {
        let cursor = self.store.journal.history(&mut self.store.flash, from);
        let (mut cursor, mut buffer) = (cursor.or(Err(Rejection::Storage))?, [0; MAX_RECORD]);
        let mut next = None;
        self.page.clear();
        for _ in 0..RECORDS_PER_PAGE {
            let record = self.store.read(&mut cursor, &mut buffer);
            let Some(record) = record.or(Err(Rejection::Storage))? else {
                next = None;
                break;
            };
            if record.kind == Kind::Change
                && let Ok((fields, entry)) = Fields::split(record.bytes)
                && decode(entry).is_ok_and(|it: Entry| self.line.host.has(it.event.needs()))
            {
                let mut number = Pack::<NUMBER_BYTES>::new();
                let _always_fits = number.push(&record.number);
                let pieces = [number.bytes(), entry];
                let added = self
                    .page
                    .extend_with_fields(&pieces, &fields, self.line.host);
                // One that no page would hold is left out.
                if added.is_err() && !self.page.is_empty() {
                    break;
                }
            }
            next = Some(record.number.saturating_add(1));
        }
        let entries = self.page.list();
        self.line.reply(&Reply::History { entries, next });
        Ok(())
    }

    /// Most of a young journal is erased, so a run of one byte is sent as its length.
    pub fn reply_flash(&mut self, offset: u32) -> Result<(), Rejection> {
        let mut buffer = [0; MAX_LIST];
        let bytes = self.read_flash(offset, &mut buffer)?;
        let Some(&byte) = bytes
            .first()
            .filter(|&first| bytes.iter().all(|it| it == first))
        else {
            self.line.reply(&Reply::Flash(bytes));
            return Ok(());
        };
        let mut length = bytes.len() as u32;
        while length < SECTOR_SIZE as u32 {
            let bytes = self.read_flash(offset.saturating_add(length), &mut buffer)?;
            let same = bytes.iter().take_while(|&&it| it == byte).count();
            length += same as u32;
            if same < MAX_LIST {
                break;
            }
        }
        self.line.reply(&Reply::Filled { byte, length });
        Ok(())
    }

    fn read_flash<'b>(&mut self, offset: u32, buffer: &'b mut [u8]) -> Result<&'b [u8], Rejection> {
        let left = self.store.flash.capacity().saturating_sub(offset as usize);
        let length = left.min(buffer.len());
        let bytes = buffer.get_mut(..length).unwrap_or_default();
        if !bytes.is_empty() {
            let read = self.store.flash.read(offset, bytes);
            read.or(Err(Rejection::Storage))?;
        }
        Ok(bytes)
    }
}
