//! One step of the arbiter: what it does next, in order of urgency.
//!
//! 1. The line is served in every step, so the host sees life even during long work.
//! 2. A sensor that is due is read, and the brake set, before anything that may erase. Once a
//!    second the fans, the flight recorder and the host's watchdog get a step.
//! 3. A job that takes many steps goes on.
//! 4. The ledger is stepped until it is settled, and each change is stored.
//! 5. Only then is the last request answered, or the next one taken. So decisions follow from the
//!    order of requests alone, and are the same on a slow board as in the daemon.
//! 6. With nothing else to do, flash is erased ahead of need.

use aliquot_core::{Cause, Change, Instant, Ledger, Step, limits};
use aliquot_journal::Flash;
use aliquot_sensors::MAX_SENSORS;
use aliquot_wire::{
    Entry, Event, Features, Fields, HostBoot, Identity, Limits, MAX_BLOB, Pack, Rejection,
    RequestId, Shed, Versions, saving_interval_ms,
};

use crate::clock::Clock;
use crate::line::{Line, Phase, Turn};
use crate::requests::Outcome;
use crate::senses::Senses;
use crate::shedding::Due;
use crate::staged::Staged;
use crate::store::{Absent, Store, take_effect};
use crate::upload::Upload;
use crate::vigil::Vigil;
use crate::walk::{Page, Walk};
use crate::{Next, Platform, Start};

/// How long failing flash is left alone, unless a request needs it.
const RETRY_MS: u64 = 1_000;
/// A failed snapshot costs a replay and the session, so it is tried less often.
const SNAPSHOT_RETRY_MS: u64 = 30_000;

const LIMITS: Limits = Limits {
    devices: limits::DEVICES as u32,
    queues: limits::QUEUES as u32,
    levels: limits::LEVELS as u32,
    partitions: limits::PARTITIONS as u32,
    users: limits::USERS as u32,
    leases: limits::LEASES as u32,
    sensors: MAX_SENSORS as u32,
    blob_bytes: MAX_BLOB as u32,
};

/// Work that takes many steps. The ledger is not stepped meanwhile, and no request is taken.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Writing a snapshot, of an upload if there is one.
    Snapshot(Walk),
    /// Ending the leases of the host's last boot.
    Reboot(HostBoot),
    /// Filling a page of figures, from this one on.
    Figures(u64),
}

/// The arbiter's own state. None of it is stored.
#[derive(Clone)]
pub struct Control {
    pub start: Start,
    pub started_ms: u64,
    /// Unknown until a host has joined.
    pub clock: Option<Clock>,
    pub job: Option<Job>,
    pub upload: Option<Upload>,
    /// Where the host has got to in reading the ledger.
    pub reading: Option<Walk>,
    /// The reply to give once the ledger has settled.
    pub outcome: Option<Outcome>,
    /// An event of the arbiter's own that has yet to be stored.
    pub unstored: Option<Event>,
    /// The journal holds events that the host would be told of again after a reset.
    pub mark_heard: bool,
    /// RAM or the journal has run ahead of what is committed, and must be read from flash again.
    pub stale: bool,
    /// All that the host has been told is in flash, so reading that need not end the session.
    pub keeps_session: bool,
    /// The host's time when the last record was stored.
    stored_at: Instant,
    pub leaving: bool,
    /// This start has been given its number.
    counted: bool,
    next_session: Option<u32>,
    retry_ms: u64,
    snapshot_retry_ms: u64,
    sensor_reads_in_a_row: usize,
}

impl Control {
    pub const fn new(start: Start, now_ms: u64) -> Self {
        Self {
            start,
            started_ms: now_ms,
            clock: None,
            job: None,
            upload: None,
            reading: None,
            outcome: None,
            unstored: None,
            mark_heard: false,
            stale: false,
            keeps_session: false,
            stored_at: Instant(0),
            leaving: false,
            counted: false,
            next_session: None,
            retry_ms: 0,
            snapshot_retry_ms: 0,
            sensor_reads_in_a_row: 0,
        }
    }
}

/// Every part of the arbiter, borrowed for one step.
pub struct Work<'a, F, P> {
    pub ledger: &'a mut Ledger,
    pub staged: &'a mut Staged,
    pub senses: &'a mut Senses,
    pub vigil: &'a mut Vigil,
    pub line: &'a mut Line,
    pub page: &'a mut Page,
    pub store: &'a mut Store<F>,
    pub control: &'a mut Control,
    pub platform: &'a mut P,
    pub now_ms: u64,
}

impl<F: Flash, P: Platform> Work<'_, F, P> {
    pub fn poll(&mut self) -> Next {
        self.listen();
        let busy = self.sense() || self.keep_vigil() || self.advance();
        if !busy {
            self.line.flush_notices();
        }
        self.greet();
        self.line.fill(|buffer| self.platform.read_log(buffer));
        if self.control.leaving && self.line.is_drained() {
            self.control.leaving = false;
            Next::Bootloader
        } else if busy {
            Next::Now
        } else {
            self.next_deadline_ms().map_or(Next::Idle, Next::At)
        }
    }

    /// Makes RAM equal to flash, at boot and to undo what could not be committed. This is the one
    /// long piece of work, so it serves the watchdog, the sensors and the brake as it goes.
    pub fn load(&mut self) {
        let progress = &mut || {
            self.platform.feed_watchdog();
            let now_ms = self.platform.now_ms();
            if self.senses.guard.poll(self.platform.bus(), now_ms) {
                self.senses.set_brake(self.platform);
            }
        };
        (self.store).load(self.ledger, self.staged, &mut self.vigil.logbook, progress);
        (self.control.stale, self.now_ms) = (false, self.platform.now_ms());
        if self.store.standing.is_ok() {
            self.fit();
        }
        match &self.store.standing {
            Ok(standing) => {
                let sensors = &self.staged.sensors;
                self.senses
                    .configure(sensors, standing.braking, self.now_ms);
                if !core::mem::replace(&mut self.control.counted, true) {
                    let (boots, cause) = (standing.boots.wrapping_add(1), self.control.start.cause);
                    self.control.unstored = Some(Event::Started { boots, cause });
                    log!(info, "start {=u32}: the ledger has been read", boots);
                }
            }
            Err(Absent::Blank) => log!(info, "the flash is blank"),
            Err(Absent::Damaged(_)) => log!(error, "the journal is damaged"),
            Err(Absent::Newer(format)) => log!(error, "the flash has format {=u16}", *format),
            Err(Absent::Unreadable) => self.back_off(),
        }
        self.senses.act(self.ledger, self.platform);
        self.senses.tell_all(self.ledger);
    }

    fn reload(&mut self) {
        let keeps_session = core::mem::take(&mut self.control.keeps_session);
        if self.line.phase > Phase::Opened && !keeps_session {
            self.close();
        }
        self.load();
        match self.store.standing {
            Ok(_) => self.ledger.set_granting(self.line.phase == Phase::Started),
            Err(_) if self.line.phase > Phase::Opened => self.close(),
            Err(_) => {}
        }
    }

    fn listen(&mut self) {
        if self.line.take_frame(self.now_ms) {
            self.end_session();
        } else if (self.line.silence_deadline_ms()).is_some_and(|at_ms| at_ms <= self.now_ms) {
            log!(warn, "the host is silent: grants stop");
            self.close();
        }
        if self.line.has_heard {
            self.vigil.watch.hear();
        }
        if self.platform.take_hang_up() {
            // A request that the daemon left behind must not arm it again.
            self.close();
            self.vigil.watch.arm(false);
        }
        if let Some(clock) = &mut self.control.clock {
            if self.line.phase >= Phase::Joined {
                clock.set_offset(self.line.host_offset_ms);
            }
            clock.advance(self.now_ms);
        }
    }

    pub fn close(&mut self) {
        self.line.close();
        self.end_session();
    }

    /// Drops all that belonged to the last session. No lease does.
    fn end_session(&mut self) {
        self.ledger.set_granting(false);
        self.control.reading = None;
        self.control.outcome = None;
        if self.control.job.is_none() {
            self.abandon_upload();
        }
    }

    /// Reads one sensor that is due. Even if all of them hang, the rest gets a step now and then.
    fn sense(&mut self) -> bool {
        self.senses.end_trial_if_due(self.now_ms, self.platform);
        let reads = core::mem::take(&mut self.control.sensor_reads_in_a_row);
        if reads == MAX_SENSORS || !self.senses.guard.poll(self.platform.bus(), self.now_ms) {
            return false;
        }
        self.control.sensor_reads_in_a_row = reads + 1;
        self.senses.act(self.ledger, self.platform);
        true
    }

    /// Does the most urgent piece of work, and says whether there was one.
    #[inline(never)] // In a board's `main`, its large frame would also lie under the replay at boot.
    fn advance(&mut self) -> bool {
        if !self.line.has_room_for_a_step() {
            return false;
        }
        let retry = self.now_ms >= self.control.retry_ms;
        let unreadable = matches!(self.store.standing, Err(Absent::Unreadable));
        if let Some(job) = self.control.job.take() {
            match job {
                Job::Snapshot(walk) => self.write_snapshot(walk),
                Job::Reboot(host) => self.end_a_lease_of_last_boot(host),
                Job::Figures(from) => self.add_figure(from),
            }
        } else if self.control.stale || (unreadable && retry) {
            self.reload();
        } else if retry && self.may_write() && self.keep_up() {
            // One piece of work is enough for a step.
        } else if let Some(outcome) = self.control.outcome.take() {
            self.conclude(outcome);
        } else if self.line.turn() == Turn::Waiting && !self.owes_an_event() {
            self.take_request();
        } else {
            return retry && self.erase_ahead();
        }
        true
    }

    /// A stored request marks all before it as heard, so it waits until the host has heard of
    /// every event that reading the ledger again would not show.
    fn owes_an_event(&self) -> bool {
        self.control.mark_heard && self.line.has_unheard_notices()
    }

    pub fn may_write(&self) -> bool {
        self.store.standing.is_ok() && self.control.upload.is_none()
    }

    /// Does one piece of the work that no request asks for.
    fn keep_up(&mut self) -> bool {
        if self.wants_snapshot() && self.now_ms >= self.control.snapshot_retry_ms {
            self.begin_compaction();
            return true;
        }
        if self.control.unstored.is_none()
            && let Some(event) = self.own_event()
        {
            self.control.unstored = Some(event);
        }
        if let Some(event) = &self.control.unstored {
            match self.record(*event, None) {
                Ok(()) => self.control.unstored = None,
                Err(_) => self.back_off(),
            }
            return true;
        }
        let (now, senses) = (self.now(), &mut *self.senses);
        if now != Instant::NEVER
            && (senses.meter).measure(&senses.guard, self.ledger, now, self.now_ms)
        {
            return true;
        }
        let Some(clock) = self.running_clock() else {
            return false;
        };
        if self.relieve(clock.now()) {
            return true;
        }
        match self.ledger.step(clock.now()) {
            Step::Idle => return false,
            Step::Busy => {}
            Step::Change(change) => {
                if let Change::Ended {
                    lease,
                    cause: Cause::NoRoom,
                } = change
                {
                    self.note_no_room(lease);
                }
                if self.record(Event::Ledger(change), None).is_err() {
                    self.back_off();
                }
            }
        }
        true
    }

    /// Whether there is a host that would end a lease that is shed.
    fn may_shed(&self) -> bool {
        self.line.phase == Phase::Started && self.line.host.has(Features::SHEDDING)
    }

    /// Sheds a lease or lets one back, and says whether there was anything to do.
    fn relieve(&mut self, now: Instant) -> bool {
        let Senses {
            guard, shedding, ..
        } = &mut *self.senses;
        match shedding.poll(guard, self.ledger, now, self.now_ms) {
            Due::Nothing => return false,
            Due::Restrain => self.senses.restrain(self.ledger),
            Due::Shed(_) if !self.may_shed() => {}
            Due::Shed(shed) => self.shed(&shed),
        }
        true
    }

    #[inline(never)]
    fn shed(&mut self, shed: &Shed) {
        if self.record(Event::Shed(*shed), None).is_err() {
            return self.back_off();
        }
        let Senses {
            guard, shedding, ..
        } = &mut *self.senses;
        shedding.note(shed, guard, self.ledger, self.now_ms);
        log!(warn, "lease {=u64} is shed", shed.lease.0);
    }

    fn wants_snapshot(&self) -> bool {
        self.control.outcome.is_none()
            && self.control.reading.is_none()
            && self.store.wants_snapshot()
    }

    fn own_event(&mut self) -> Option<Event> {
        if let Some((index, status)) = self.senses.guard.poll_transition() {
            let index = index as u8;
            return Some(Event::Sensor { index, status });
        }
        if self.vigil.has_news
            && let Some(event) = self.vigil_event()
        {
            return Some(event);
        }
        if self.line.all_heard() && core::mem::take(&mut self.control.mark_heard) {
            return Some(Event::Heard);
        }
        (self.still_running_due() <= self.now() && self.now() != Instant::NEVER)
            .then_some(Event::StillRunning)
    }

    /// When to store that leases still run, so that a power cut costs little of their past use. An
    /// idle box stores nothing, and nor does one whose host may be off.
    fn still_running_due(&self) -> Instant {
        let has_work = |_: &u64| {
            self.line.phase == Phase::Started
                && self.ledger.is_settled()
                && self.ledger.leases().any(|lease| !lease.devices.is_empty())
        };
        let interval_ms = saving_interval_ms(self.ledger.options().half_life).filter(has_work);
        // The time of the last record is of an earlier boot if it lies ahead.
        let last = Some(self.control.stored_at).filter(|&at| at <= self.now());
        interval_ms.map_or(Instant::NEVER, |ms| {
            Instant(last.unwrap_or_default().0.saturating_add(ms))
        })
    }

    /// The clock, unless the ledger stands still for a host that is reading it.
    fn running_clock(&self) -> Option<Clock> {
        self.control
            .clock
            .filter(|_| self.line.phase != Phase::Joined)
    }

    /// Waits for a quiet moment with a host that is up: an erase stalls USB, enumeration included.
    fn erase_ahead(&mut self) -> bool {
        if self.line.phase != Phase::Started || !self.line.is_drained() {
            return false;
        }
        self.store.erase_ahead().unwrap_or_else(|_| {
            self.back_off();
            false
        })
    }

    fn back_off(&mut self) {
        self.control.retry_ms = self.now_ms.saturating_add(RETRY_MS);
    }

    pub fn postpone_snapshots(&mut self) {
        self.control.snapshot_retry_ms = self.now_ms.saturating_add(SNAPSHOT_RETRY_MS);
    }

    pub fn now(&self) -> Instant {
        self.control
            .clock
            .map_or(Instant::NEVER, |clock| clock.now())
    }

    /// Stores an event, then applies it, then tells the host. A power cut before the first of
    /// these ends leaves no trace, and after it the replay does the second.
    pub fn record(&mut self, event: Event, request: Option<RequestId>) -> Result<(), Rejection> {
        self.record_with_fields(event, request, Fields::NONE)
    }

    /// The same for an event that has fields, which its notice has too.
    pub fn record_with_fields(
        &mut self,
        event: Event,
        request: Option<RequestId>,
        mut fields: Fields,
    ) -> Result<(), Rejection> {
        let at = self.now();
        let (entry, mut encoded) = (Entry { at, request, event }, Pack::new());
        let stored = self.store.append(&entry, &fields, &mut encoded);
        let (number, notice) = stored.or(Err(Rejection::Storage))?;
        self.control.retry_ms = 0;
        if at != Instant::NEVER {
            self.control.stored_at = at;
        }
        // The core decided this itself. If it refuses all the same, so will the replay, and the host
        // then restores the ledger.
        self.control.stale |= take_effect(self.ledger, &entry, &fields).is_err();
        self.senses.shedding.note_change();
        self.vigil.logbook.absorb(&entry.event);
        match &entry.event {
            Event::Heard | Event::HostLeft => return Ok(()),
            Event::Ledger(change) => log_change(change),
            Event::IdsReserved(_)
            | Event::Updated(_)
            | Event::Budget(_)
            | Event::StillRunning
            | Event::Sampled { .. } => {}
            _ => (self.control.mark_heard, fields.record) = (true, Some(number)),
        }
        // An upload's notice goes out whether or not its entry can be stored.
        if !matches!(event, Event::Configured(_)) && self.line.host.has(event.needs()) {
            self.line.notify(notice, &fields);
        }
        Ok(())
    }

    /// Answers a greeting, once this start has been counted or has failed to be.
    fn greet(&mut self) {
        let Some((nonce, wants_session)) = self.line.greeting() else {
            return;
        };
        let uncounted = matches!(self.control.unstored, Some(Event::Started { .. }));
        let standing = self.store.standing.ok();
        if uncounted && standing.is_some() && self.store.failed_writes == 0 {
            return;
        }
        if wants_session {
            // A stored count of starts makes sessions unique. Without one, the host's nonce does.
            let counted = standing.filter(|_| !uncounted);
            let first = counted.map_or(nonce, |it| it.session_base.wrapping_add(it.boots << 16));
            let session = self.control.next_session.unwrap_or(first);
            self.control.next_session = Some(session.wrapping_add(1));
            self.line.offer(session);
        }
        self.line.identify(Identity {
            nonce,
            versions: Versions::OURS,
            board: self.control.start.board,
            boots: standing.map_or(0, |standing| standing.boots),
            limits: LIMITS,
            session: 0,
        });
    }

    /// A ledger that a host has just made needs no record of the start that it was made in.
    pub fn count_this_start(&mut self) {
        self.control.counted = true;
    }

    fn next_deadline_ms(&self) -> Option<u64> {
        let later = |at_ms: u64| Some(at_ms).filter(|&at_ms| at_ms > self.now_ms);
        let retry = later(self.control.retry_ms);
        let may_step = retry.is_none() && self.may_write() && self.line.has_room_for_a_step();
        let clock = self.running_clock().filter(|_| may_step);
        [
            self.senses.guard.next_deadline_ms(),
            self.senses.trial_deadline_ms(),
            self.tick_deadline_ms(),
            self.vigil.watch.stroke_deadline_ms(),
            clock.and_then(|_| {
                (self.senses.meter).next_deadline_ms(&self.senses.guard, self.ledger)
            }),
            clock.and_then(|_| self.senses.shedding.next_deadline_ms()),
            self.line.silence_deadline_ms(),
            retry,
            later(self.control.snapshot_retry_ms),
            clock.and_then(|clock| {
                clock.local_ms(
                    self.ledger.next_deadline().min(self.still_running_due()),
                    self.now_ms,
                )
            }),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}

fn log_change(change: &Change) {
    match change {
        Change::Admitted(lease) if lease.state.is_waiting() => {
            log!(info, "lease {=u64} waits", lease.id.0);
        }
        Change::Admitted(aliquot_core::Lease { id: lease, .. }) | Change::Granted { lease, .. } => {
            log!(info, "lease {=u64} granted", lease.0);
        }
        Change::Ended { lease, cause } => log!(info, "lease {=u64} ended: {}", lease.0, cause),
        Change::Preempted { lease, by, .. } => {
            log!(info, "lease {=u64} preempted for {=u64}", lease.0, by.0);
        }
        _ => {}
    }
}
