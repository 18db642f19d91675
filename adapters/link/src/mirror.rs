//! The host's own copy of the ledger.

use std::collections::BTreeMap;

use aliquot_core::{
    Change, Config, ConfigItem, Instant, Lease, LeaseId, Ledger, Options, Past, Span,
};
use aliquot_sensors::{Fitting, Reading, Sensor};
use aliquot_wire::{BoardKind, Features, Fields, HostBoot, LedgerId, Part, Revision, V1};
use serde::{Deserialize, Serialize};

use crate::upload::Upload;
use crate::{Configuration, StoredLease, Trouble};

/// What a host keeps across its own restarts, besides its leases: which ledger is its own, and
/// enough to write that ledger again. The default is a new home.
///
/// Like a [`StoredLease`], it keeps the names of version 1, and grows only by
/// optional fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    marks: Marks,
    config: Vec<V1<ConfigItem>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    strict_reservations: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    half_life: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    power: Option<Power>,
    /// The handles of the critical queues.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    critical: Vec<usize>,
    /// Each `shed`, by its sensor's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shed: Vec<(usize, Reading)>,
    /// As of the last time that this was stored, which is recent unless the box has been idle since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    past: Vec<Past>,
    sensors: Vec<V1<Sensor>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fittings: Vec<Fitting>,
    blob: Vec<u8>,
    /// The state, less the leases.
    state: Vec<V1<Change>>,
}

/// A power budget, in milliwatts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Power {
    budget_mw: u32,
    /// The one that was set at run time.
    set_mw: Option<u32>,
    /// The devices' power, by handle.
    device_mw: Vec<u32>,
}

impl Power {
    fn of(ledger: &Ledger) -> Option<Self> {
        let options = ledger.options();
        let last = options.device_power_mw.iter().rposition(|&it| it != 0);
        Some(Self {
            budget_mw: options.power_budget_mw?,
            set_mw: ledger.power()?.set_mw,
            device_mw: options.device_power_mw[..last.map_or(0, |it| it + 1)].to_vec(),
        })
    }
}

impl Memory {
    /// The kind of arbiter that holds this home's ledger or is to get it back, unless the home is new.
    pub fn arbiter(&self) -> Option<BoardKind> {
        self.marks.home.map(|home| home.own().0)
    }

    /// Whether the built-in arbiter stands in for that one.
    pub fn is_standing_in(&self) -> bool {
        self.marks.home.is_some_and(|home| home.absent.is_some())
    }

    /// Whether the two differ in no more than counts, which are not worth a sync.
    pub(crate) fn is_as_good_as(&self, other: &Self) -> bool {
        let rules = |memory: &Self| -> Vec<_> {
            let state = memory.state.iter().map(|change| change.0);
            state.filter(|change| !is_count(change)).collect()
        };
        (self.marks, &self.power) == (other.marks, &other.power) && rules(self) == rules(other)
    }
}

/// The small part of a [`Memory`]. The rest changes only when this does, or with a drain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub home: Option<Home>,
    /// The boot that the leases belong to.
    pub host: HostBoot,
    pub revision: Revision,
    pub ids_reserved: u64,
    /// The record of the last event that the owner was told of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub told_through: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Home {
    pub ledger: LedgerId,
    /// Where it was last seen. A damaged flash cannot say whose it is.
    pub board: (BoardKind, u64),
    /// The board that the built-in arbiter stands in for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent: Option<(BoardKind, u64)>,
}

impl Home {
    /// The arbiter where the ledger belongs.
    pub fn own(&self) -> (BoardKind, u64) {
        self.absent.unwrap_or(self.board)
    }

    /// Whether a fallback, or the end of one, has the ledger written to `board` unasked.
    pub fn falls_to(&self, board: (BoardKind, u64), trouble: Trouble) -> bool {
        self.absent.is_some_and(|absent| {
            board.0 == BoardKind::BUILTIN || (board == absent && trouble != Trouble::Foreign)
        })
    }
}

impl Marks {
    /// The ledger has been seen on `board`. On any real one, a fallback is over.
    pub fn settle(&mut self, ledger: LedgerId, board: (BoardKind, u64)) {
        let absent = self.home.and_then(|home| home.absent);
        self.home = Some(Home {
            ledger,
            board,
            absent: absent.filter(|_| board.0 == BoardKind::BUILTIN),
        });
    }
}

#[derive(Clone)]
pub struct Mirror {
    pub marks: Marks,
    pub ledger: Box<Ledger>,
    pub sensors: Vec<Sensor>,
    pub fittings: Vec<Fitting>,
    pub blob: Vec<u8>,
    /// Stored leases that do not fit the stored configuration. They are the host's all the same.
    pub strays: Vec<Lease>,
}

impl Mirror {
    pub fn new(memory: Memory, stored: Vec<StoredLease>) -> Self {
        let mut leases = Vec::from_iter(stored.iter().map(|&it| (Lease::from(it), it.stated_mw())));
        let mut config = Box::<Config>::default();
        let pushed = memory
            .config
            .into_iter()
            .try_for_each(|it| config.push(it.0));
        let mut ledger = Box::new(Ledger::new());
        let mut marks = memory.marks;
        if pushed.is_err() || ledger.set_config(&config).is_err() {
            // No arbiter has this revision, so its configuration will be read.
            marks.revision = Revision(!marks.revision.0);
        }
        let mut options = Options::default();
        options.strict_reservations = memory.strict_reservations;
        options.half_life = memory.half_life.unwrap_or(Span::ZERO);
        if let Some(power) = &memory.power {
            options.power_budget_mw = Some(power.budget_mw);
            (options.device_power_mw.iter_mut().zip(&power.device_mw))
                .for_each(|(to, &mw)| *to = mw);
        }
        options.critical = std::array::from_fn(|handle| memory.critical.contains(&handle));
        ledger.set_options(options);
        ledger.set_budget(memory.power.and_then(|power| power.set_mw));
        (memory.past.into_iter()).for_each(|past| ledger.restore_past(past));
        let state = memory.state.into_iter().map(|change| change.0);
        let (counts, rules): (Vec<_>, Vec<_>) = state.partition(is_count);
        let grants = leases.iter().map(|(lease, _)| lease.serial).max();
        let grants = grants.map(|count| Change::Grants { count });
        for change in rules {
            let _ = ledger.apply(&change);
        }
        leases.sort_by_key(|(lease, _)| lease.id);
        leases.retain(|&(lease, mw)| {
            ledger
                .apply_with_power(&Change::Admitted(lease), mw)
                .is_err()
        });
        for change in counts.into_iter().chain(grants) {
            let _ = ledger.apply(&change);
        }
        let shed = BTreeMap::from_iter(memory.shed);
        let sensors = memory.sensors.into_iter().enumerate();
        let sensors = sensors.map(|(index, V1(sensor))| Sensor {
            shed: shed.get(&index).copied(),
            ..sensor
        });
        Self {
            marks,
            ledger,
            sensors: sensors.collect(),
            fittings: memory.fittings,
            blob: memory.blob,
            strays: leases.into_iter().map(|(lease, _)| lease).collect(),
        }
    }

    pub fn memory(&self) -> Memory {
        let is_lease = |change: &Change| matches!(change, Change::Admitted(_));
        Memory {
            marks: self.marks,
            config: self.ledger.config().items().map(V1).collect(),
            strict_reservations: self.ledger.options().strict_reservations,
            half_life: Some(self.ledger.options().half_life).filter(|&it| it != Span::ZERO),
            power: Power::of(&self.ledger),
            critical: (self.ledger.options().critical.iter().enumerate())
                .filter_map(|(handle, is_critical)| is_critical.then_some(handle))
                .collect(),
            shed: (self.sensors.iter().enumerate())
                .filter_map(|(index, sensor)| Some((index, sensor.shed?)))
                .collect(),
            past: past(&self.ledger).collect(),
            sensors: self.sensors.iter().copied().map(V1).collect(),
            fittings: self.fittings.clone(),
            blob: self.blob.clone(),
            state: state(&self.ledger)
                .filter(|it| !is_lease(it))
                .map(V1)
                .collect(),
        }
    }

    pub fn leases(&self) -> BTreeMap<LeaseId, Lease> {
        let leases = self.ledger.leases().chain(&self.strays);
        leases.map(|lease| (lease.id, *lease)).collect()
    }

    /// Takes a configuration that the arbiter has taken with `options`, and says whether it fits the replica.
    pub fn configure(
        &mut self,
        configuration: &Configuration,
        options: Options,
        revision: Revision,
    ) -> bool {
        if self.ledger.set_config(&configuration.config).is_err() {
            return false;
        }
        self.ledger.set_options(options);
        // These bring the sums up to date with the devices' sizes and power, and decide nothing.
        let _ = [(); 2].map(|()| self.ledger.step(Instant(0)));
        self.sensors.clone_from(&configuration.sensors);
        self.fittings.clone_from(&configuration.fittings);
        self.blob.clone_from(&configuration.blob);
        self.marks.revision = revision;
        true
    }

    /// All of it, for an arbiter that has lost it or never had it.
    pub fn upload(&self, arbiter: Features) -> Upload {
        let through = LeaseId(self.marks.ids_reserved);
        let unused = self.ledger.next_lease_id() <= through;
        let ids = unused.then_some(Change::IdsUsed { through });
        let past = past(&self.ledger).filter(|_| arbiter.has(Features::PAST_USE));
        let state = state(&self.ledger).chain(ids).map(Part::State);
        let power = self.ledger.power().filter(|_| arbiter.has(Features::POWER));
        let budget = power.and_then(|it| it.set_mw).map(Part::Budget);
        let state = past.map(Part::Past).chain(budget).chain(state);
        let options = self.ledger.options();
        let state = Vec::from_iter(
            state.map(|part| (Fields::in_ledger(&part, &self.ledger, &options), part)),
        );
        let configuration = Configuration {
            config: Box::new(self.ledger.config().clone()),
            options,
            sensors: self.sensors.clone(),
            fittings: self.fittings.clone(),
            blob: self.blob.clone(),
        };
        Upload::new(&configuration, &state, arbiter)
    }
}

/// The changes that rebuild a ledger under its configuration.
fn state(ledger: &Ledger) -> impl Iterator<Item = Change> {
    let steps = std::iter::successors(ledger.snapshot_change(0), |&(_, next)| {
        ledger.snapshot_change(next)
    });
    steps.map(|(change, _)| change)
}

pub fn past(ledger: &Ledger) -> impl Iterator<Item = Past> {
    std::iter::successors(ledger.past(0), |&(_, next)| ledger.past(next)).map(|(past, _)| past)
}

fn is_count(change: &Change) -> bool {
    matches!(change, Change::IdsUsed { .. } | Change::Grants { .. })
}
