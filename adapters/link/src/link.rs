//! The link itself: its inputs, its outputs, and the notices that keep the replica current.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use aliquot_core::{Cause, Change, Condition, DeviceId, Instant, Lease, LeaseId, Ledger, Options};
use aliquot_sensors::{Fitting, Reading, Sensor};
use aliquot_wire::{
    self as wire, BoardKind, Feature, Features, Fields, HostBoot, Identity, Info, List, Presence,
    decode_with_fields, saving_interval_ms,
};

use crate::commands::{Doing, Pending};
use crate::mirror::Mirror;
use crate::recovery::{Recovery, Stage};
use crate::transport::{Received, Transport};
use crate::upload::taken_by;
use crate::{Command, Configuration, Counters, Event, Memory, StoredLease, Ticket, Trouble};

/// What a link must know of the machine that it runs on.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// This boot. All times given to the link are milliseconds since it.
    pub boot: HostBoot,
    /// Random bits, different for each link.
    pub seed: u64,
}

/// The host's end of the link.
///
/// After each [`call`](Self::call), after [`handle_bytes`](Self::handle_bytes), and by
/// [`poll_timeout`](Self::poll_timeout): send what [`poll_transmit`](Self::poll_transmit) gives
/// until it gives nothing, and act on what [`poll_event`](Self::poll_event) gives.
///
/// A command takes effect exactly once, whatever is lost or reset while it is under way. The owner
/// must store each lease before it tells a client of it, and pass the stored ones to the next link:
/// any other lease on the arbiter was never handed over, and is released.
#[derive(Clone)]
pub struct Link {
    pub(crate) boot: HostBoot,
    pub(crate) rng: fastrand::Rng,
    pub(crate) transport: Transport,
    pub(crate) mirror: Mirror,
    pub(crate) stage: Stage,
    pub(crate) recovery: Recovery,
    pub(crate) identity: Option<Identity>,
    /// What that arbiter can do, once it has said.
    pub(crate) features: Option<Features>,
    pub(crate) info: Option<Info>,
    pub(crate) trouble: Option<Trouble>,
    /// What the owner was last told.
    ready: bool,

    pub(crate) queue: VecDeque<Pending>,
    pub(crate) doing: Option<Doing>,
    /// A change whose reply was lost with its session.
    pub(crate) doubtful: Option<Pending>,
    /// A `Submit` that turned out to have taken effect. It is answered once the ledger has settled.
    pub(crate) admitted: Option<Pending>,
    /// Leases that the owner never heard of, and will not.
    pub(crate) orphans: BTreeSet<LeaseId>,
    pub(crate) conditions: BTreeMap<DeviceId, Condition>,
    pub(crate) unsent_conditions: BTreeSet<DeviceId>,
    pub(crate) unsent_readings: BTreeMap<u8, Option<Reading>>,
    pub(crate) presence: Presence,
    /// What the arbiter has acknowledged of that, in this session and under this configuration.
    pub(crate) told_presence: Option<Presence>,
    /// When the owner was last told to store past use, or when the first of it was seen.
    past_saved_ms: Option<u64>,
    tickets: u64,
    pub(crate) events: VecDeque<Event>,
    pub(crate) now_ms: u64,
}

impl Link {
    /// A link that is not connected, with what its owner stored.
    pub fn new(host: Host, memory: Memory, leases: impl IntoIterator<Item = StoredLease>) -> Self {
        let mut link = Self {
            boot: host.boot,
            rng: fastrand::Rng::with_seed(host.seed),
            transport: Transport::default(),
            mirror: Mirror::new(memory, leases.into_iter().collect()),
            stage: Stage::Greeting,
            recovery: Recovery::default(),
            identity: None,
            features: None,
            info: None,
            trouble: None,
            ready: false,
            queue: VecDeque::new(),
            doing: None,
            doubtful: None,
            admitted: None,
            orphans: BTreeSet::new(),
            conditions: BTreeMap::new(),
            unsent_conditions: BTreeSet::new(),
            unsent_readings: BTreeMap::new(),
            presence: Presence::Armed,
            told_presence: None,
            past_saved_ms: None,
            tickets: 0,
            events: VecDeque::new(),
            now_ms: 0,
        };
        let marks = link.mirror.marks;
        if marks.home.is_some() && marks.host.id != host.boot.id {
            link.end_leases_of_last_boot();
        }
        link
    }

    fn end_leases_of_last_boot(&mut self) {
        let cause = Cause::HostRebooted;
        for (id, lease) in self.mirror.leases() {
            let _ = self
                .mirror
                .ledger
                .apply(&Change::Ended { lease: id, cause });
            let cause = Some(cause);
            self.events.push_back(Event::Ended { lease, cause });
        }
        self.mirror.strays.clear();
    }

    /// Says that the owner may have lost its record of leases with ids up to this one.
    ///
    /// When this link first reads the arbiter, such a lease that was not passed to
    /// [`new`](Self::new) comes as an [`Event::Lease`]. One with a later id is released as usual.
    /// The highest id of all says that any lease may be in use.
    pub fn keep_unknown_through(&mut self, id: LeaseId) {
        self.recovery.keep_through = id.0;
    }

    /// Says that a line to an arbiter is open. It need not be the same arbiter as before.
    pub fn connect(&mut self, now_ms: u64) {
        self.disconnect();
        self.restart(now_ms);
    }

    /// Says that the line is gone.
    pub fn disconnect(&mut self) {
        self.end_session();
        self.transport.shut();
        self.recovery.told = false;
        (self.identity, self.features) = (None, None);
        (self.info, self.trouble) = (None, None);
    }

    /// Writes this home's ledger to the connected arbiter, in place of whatever else it holds.
    ///
    /// This is how a ledger moves, with its leases untouched. The arbiter that had it is left with
    /// a copy that this home will not take again. A [`disconnect`](Self::disconnect) withdraws it.
    pub fn take_over(&mut self) {
        self.recovery.told = !matches!(self.stage, Stage::Ready);
        if matches!(self.stage, Stage::Troubled) {
            self.restart(0);
        }
    }

    /// Queues a command. Commands are carried out in order, except that after a gap, releases go
    /// before anything is granted.
    pub fn call(&mut self, command: impl Into<Command>) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let pending = Pending::new(Some(ticket), command.into());
        self.queue.push_back(pending);
        ticket
    }

    /// Says what the host knows of a device. The link tells the arbiter, and again after a reset.
    pub fn set_condition(&mut self, device: DeviceId, condition: Condition) {
        if self
            .conditions
            .insert(device, condition)
            .unwrap_or_default()
            != condition
        {
            self.unsent_conditions.insert(device);
        }
    }

    /// Feeds the sensor at this place in [`sensors`](Self::sensors). Only the latest is sent.
    pub fn feed(&mut self, index: usize, reading: Option<Reading>) {
        if index < self.mirror.sensors.len() {
            self.unsent_readings.insert(index as u8, reading);
        }
    }

    /// Says what the arbiter should make of this host's silence. A new link is [`Presence::Armed`].
    pub fn set_presence(&mut self, presence: Presence) {
        self.presence = presence;
    }

    /// What was last given to [`set_presence`](Self::set_presence).
    pub const fn presence(&self) -> Presence {
        self.presence
    }

    /// Whether the arbiter has yet to acknowledge that, and it may matter.
    pub fn owes_presence(&self) -> bool {
        self.told_presence != Some(self.presence)
            && !self.lacks(Features::VIGIL)
            && !(self.mirror.sensors.is_empty() && self.mirror.fittings.is_empty())
    }

    /// Takes bytes from the arbiter.
    pub fn handle_bytes(&mut self, mut bytes: &[u8], now_ms: u64) {
        self.now_ms = now_ms;
        while let Some(received) = self.transport.receive(&mut bytes, now_ms) {
            match received {
                Received::Identity(identity) => self.meet(identity),
                Received::Closed => self.restart(now_ms),
                Received::Log(bytes) => self.events.push_back(Event::Log(bytes)),
                Received::Report { notices, reply } => {
                    if self.take_report(&notices, &reply).is_none() {
                        // The two ends disagree. The ledger is read anew, but not in a tight loop.
                        self.restart_later();
                    }
                }
            }
            self.update_readiness();
        }
    }

    /// The next frame to send.
    pub fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]> {
        self.now_ms = now_ms;
        if self.transport.is_free() {
            self.send_next();
        }
        self.update_readiness();
        self.transport.poll_transmit(now_ms)
    }

    /// When [`poll_transmit`](Self::poll_transmit) will next have something, with no new input.
    pub fn poll_timeout(&self) -> Option<u64> {
        let command = self.next_command_ms().filter(|_| self.transport.is_free());
        self.transport
            .poll_timeout()
            .into_iter()
            .chain(command)
            .min()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether the replica is current and the arbiter answers.
    pub const fn is_ready(&self) -> bool {
        self.ready
    }

    /// Why the connected arbiter is not used, if it is not.
    pub const fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }

    /// A replica of the ledger, as of the last event. Its configuration, leases and use are the
    /// arbiter's. It has no conditions and is never stepped, so take reasons, reservations and
    /// figures from a [`Command::Survey`].
    pub fn ledger(&self) -> &Ledger {
        &self.mirror.ledger
    }

    /// The part of the configuration that only the host reads. It is empty in a new ledger.
    pub fn blob(&self) -> &[u8] {
        &self.mirror.blob
    }

    /// The configured sensors.
    pub fn sensors(&self) -> &[Sensor] {
        &self.mirror.sensors
    }

    /// The configured fans and watchdog.
    pub fn fittings(&self) -> &[Fitting] {
        &self.mirror.fittings
    }

    /// What to store at an [`Event::Remember`].
    pub fn memory(&self) -> Memory {
        self.mirror.memory()
    }

    /// Tells this home's ledger from every other, and stays the same when the ledger moves. A new
    /// home learns it when it first reads an arbiter.
    pub fn ledger_origin(&self) -> Option<u64> {
        self.mirror.marks.home.map(|home| home.ledger.origin)
    }

    /// The connected arbiter's greeting.
    pub const fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// Every feature that this host can use, and whether that arbiter has it. One that it lacks is
    /// what new firmware would add. There are none until an arbiter has answered.
    pub fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        self.features.into_iter().flat_map(Features::describe)
    }

    /// Whether that arbiter has answered, and is too old for `features`.
    pub fn lacks(&self, features: Features) -> bool {
        self.features.is_some_and(|it| !it.has(features))
    }

    /// Whether [`Command::Configure`] with this would change nothing.
    pub fn is_in_force(&self, configuration: &Configuration) -> bool {
        let mirror = &self.mirror;
        *configuration.config == *mirror.ledger.config()
            && self.has_options(configuration.options)
            && configuration.fittings == mirror.fittings
            && (&configuration.sensors, &configuration.blob) == (&mirror.sensors, &mirror.blob)
    }

    /// Whether the arbiter has those of `options` that it can have. Ask again when the link has
    /// become ready: new firmware may take one that the old firmware went without.
    pub fn has_options(&self, options: Options) -> bool {
        taken_by(self.features, options) == self.mirror.ledger.options()
    }

    /// Whether the arbiter could shed, and none of its sensors has a `shed`.
    pub fn could_begin_to_shed(&self) -> bool {
        !self.lacks(Features::SHEDDING) && self.sensors().iter().all(|it| it.shed.is_none())
    }

    /// Its state, as of the last connection, [`Command::Info`] or [`Command::Survey`].
    pub const fn info(&self) -> Option<&Info> {
        self.info.as_ref()
    }

    /// What has crossed the link.
    pub const fn counters(&self) -> Counters {
        self.transport.counters
    }

    /// Gives up the session, and greets again from this time on.
    pub(crate) fn restart(&mut self, at_ms: u64) {
        self.end_session();
        self.transport.greet(self.rng.u32(..), at_ms);
    }

    pub(crate) fn restart_later(&mut self) {
        self.restart(self.now_ms + crate::RETRY_MS);
    }

    fn end_session(&mut self) {
        self.stage = Stage::Greeting;
        self.recovery.early.clear();
        self.told_presence = None;
        self.interrupt();
        self.update_readiness();
    }

    pub(crate) fn update_readiness(&mut self) {
        let ready = matches!(self.stage, Stage::Ready) && !self.transport.is_silent(self.now_ms);
        if std::mem::replace(&mut self.ready, ready) != ready {
            let event = if ready { Event::Ready } else { Event::Lost };
            self.events.push_back(event);
        }
    }

    /// Returns `None` if the report makes no sense here.
    fn take_report(&mut self, notices: &[u8], reply: &[u8]) -> Option<()> {
        for notice in List::new(notices).with_fields() {
            let (fields, event) = notice.ok()?;
            self.take_notice(event, &fields)?;
        }
        if reply.is_empty() {
            return Some(());
        }
        let (fields, reply) = decode_with_fields(reply).ok()?;
        self.features = fields.features.or(self.features);
        match self.doing.take() {
            Some(doing) => self.take_answer(doing, reply),
            None => self.recover(reply),
        }
    }

    fn take_notice(&mut self, event: wire::Event, fields: &Fields) -> Option<()> {
        let record = fields.record;
        self.mirror.ledger.set_time(Instant(self.now_ms));
        match event {
            wire::Event::Ledger(change) => {
                self.take_change(&change, fields.stated_mw())?;
                self.save_past_if_due();
            }
            wire::Event::Sampled { .. } => {
                let unix_ms = Some(self.boot.unix_ms.saturating_add(self.now_ms));
                self.events.push_back(Event::Board { unix_ms, event });
            }
            wire::Event::StillRunning => self.save_past_if_due(),
            wire::Event::Updated(lease) => {
                self.mirror.ledger.apply_update(&lease).ok()?;
                self.tell_of(lease.id);
            }
            wire::Event::Budget(budget_mw) => {
                self.mirror.ledger.set_budget(budget_mw);
                self.events.push_back(Event::Remember);
            }
            wire::Event::Configured(revision) => return self.take_configuration(revision),
            wire::Event::IdsReserved(through) => {
                self.mirror.marks.ids_reserved = through.0;
                self.events.push_back(Event::Remember);
            }
            _ => {
                let unix_ms = self.boot.unix_ms.saturating_add(self.now_ms);
                if self.stage.is_catching_up() {
                    self.recovery.early.push((event, unix_ms, record));
                } else {
                    self.tell(event, Some(unix_ms), record);
                    self.events.extend(record.map(|_| Event::Remember));
                }
                // So the owner knows why, when it hears that the lease must end.
                if let wire::Event::Shed(shed) = event {
                    self.take_change(&shed.change(), 0)?;
                }
            }
        }
        Some(())
    }

    /// The owner's copy of past use is what is left if the arbiter dies while the owner is down.
    fn save_past_if_due(&mut self) {
        if let Some(interval_ms) = saving_interval_ms(self.mirror.ledger.options().half_life) {
            let saved_ms = self.past_saved_ms.get_or_insert(self.now_ms);
            if self.now_ms >= *saved_ms + interval_ms {
                *saved_ms = self.now_ms;
                self.events.push_back(Event::Remember);
            }
        }
    }

    fn take_change(&mut self, change: &Change, stated_mw: u32) -> Option<()> {
        let ledger = &mut self.mirror.ledger;
        let id = match *change {
            Change::Admitted(Lease { id: lease, .. })
            | Change::Granted { lease, .. }
            | Change::Ended { lease, .. }
            | Change::Held { lease, .. }
            | Change::Preempted { lease, .. }
            | Change::Overtime { lease } => lease,
            Change::IdsUsed { .. } | Change::Grants { .. } => return ledger.apply(change).ok(),
            _ => {
                ledger.apply(change).ok()?;
                self.mirror.marks.revision = self.mirror.marks.revision.after(change);
                self.events.push_back(Event::Remember);
                let unix_ms = self.boot.unix_ms.saturating_add(self.now_ms);
                self.tell(wire::Event::Ledger(*change), Some(unix_ms), None);
                return Some(());
            }
        };
        let before = ledger.lease(id).copied();
        ledger.apply_with_power(change, stated_mw).ok()?;
        let is_held_back = self.hold_back(id, change);
        match *change {
            Change::Ended { .. } if self.orphans.remove(&id) || is_held_back => {}
            Change::Ended { cause, .. } => {
                let (lease, cause) = (before?, Some(cause));
                self.events.push_back(Event::Ended { lease, cause });
            }
            Change::Preempted { by, .. } if by != id => {
                [id, by].into_iter().for_each(|id| self.tell_of(id))
            }
            _ => self.tell_of(id),
        }
        Some(())
    }

    /// Passes on a lease as it now is, if the owner knows of it.
    pub(crate) fn tell_of(&mut self, id: LeaseId) {
        if self.is_handed_over(id)
            && let Some(&lease) = self.mirror.ledger.lease(id)
        {
            self.events.push_back(Event::Lease(lease));
        }
    }

    /// Passes on an event that is not about one lease, if it means anything to a person.
    ///
    /// Until the arbiter has stored that the host has heard it, the next session finds the event in
    /// the history. The number of its record tells that from a new one.
    pub(crate) fn tell(&mut self, event: wire::Event, unix_ms: Option<u64>, record: Option<u64>) {
        let builtin = (self.identity).is_some_and(|it| it.board.kind == BoardKind::BUILTIN);
        let routine = match event {
            wire::Event::Started { .. } => builtin,
            wire::Event::IdsReserved(_)
            | wire::Event::Heard
            | wire::Event::Configured(_)
            | wire::Event::Updated(_)
            | wire::Event::Budget(_)
            | wire::Event::Sampled { .. }
            | wire::Event::HostLeft
            | wire::Event::StillRunning => true,
            _ => false,
        };
        let told_through = &mut self.mirror.marks.told_through;
        let is_repeat = record.is_some() && record <= *told_through;
        if !routine && !is_repeat {
            *told_through = record.or(*told_through);
            self.events.push_back(Event::Board { unix_ms, event });
        }
    }
}
