//! The flight recorder: heat and power are summed in RAM, and stored a few times a minute.

use aliquot_core::Instant;
use aliquot_sensors::{Guard, Reading, Sensor, Unit};
use aliquot_wire::{Bite, Event, Part, Sample};
use heapless::Vec;

/// The last five minutes.
const SAMPLES: usize = 15;
/// Sampling ends this long after the host falls silent, so that the minutes before that are kept.
const AFTERMATH_MS: u32 = 45_000;

/// What the journal holds of the host's fate. Replay rebuilds it, like the ledger.
#[derive(Clone)]
pub struct Logbook {
    /// The last samples of this boot of the host, the oldest first.
    pub samples: Vec<Sample, SAMPLES>,
    /// All that the power sensors have measured since the ledger came here.
    pub energy_mj: u64,
    /// The watchdog's presses in a row.
    pub presses: u8,
    /// A new boot of the host would mean that this one has crashed.
    pub is_in_flight: bool,
}

impl Logbook {
    pub const fn new() -> Self {
        Self {
            samples: Vec::new(),
            energy_mj: 0,
            presses: 0,
            is_in_flight: false,
        }
    }

    /// Takes in a stored event, as it is written and again at each replay.
    pub fn absorb(&mut self, event: &Event) {
        match *event {
            Event::Sampled { sample, energy_mj } => {
                self.add(sample);
                (self.energy_mj, self.is_in_flight) = (energy_mj, true);
            }
            Event::Watchdog(Bite::Pressed { attempt, .. }) => {
                (self.presses, self.is_in_flight) = (attempt, true);
            }
            Event::Watchdog(Bite::Forgave) => self.presses = 0,
            Event::HostLeft => {
                self.samples.clear();
                (self.presses, self.is_in_flight) = (0, false);
            }
            Event::HostCrashed(_) => self.is_in_flight = false,
            Event::Recalled { .. } if !self.samples.is_empty() => drop(self.samples.remove(0)),
            _ => {}
        }
    }

    fn add(&mut self, sample: Sample) {
        if self.samples.is_full() {
            self.samples.remove(0);
        }
        let _has_room = self.samples.push(sample);
    }

    /// One of the parts that a snapshot holds of it. An empty logbook has none.
    pub fn part(&self, index: usize) -> Option<Part<'static>> {
        let totals = (self.energy_mj, self.presses, self.is_in_flight);
        let has_totals = index == self.samples.len() && totals != (0, 0, false);
        let sample = self.samples.get(index).copied().map(Part::Sample);
        sample.or(has_totals.then_some(Part::Logbook {
            energy_mj: self.energy_mj,
            presses: self.presses,
            is_in_flight: self.is_in_flight,
        }))
    }

    pub fn restore(&mut self, part: &Part<'_>) {
        match *part {
            Part::Sample(sample) => self.add(sample),
            Part::Logbook {
                energy_mj,
                presses,
                is_in_flight,
            } => {
                (self.energy_mj, self.presses, self.is_in_flight) =
                    (energy_mj, presses, is_in_flight);
            }
            _ => {}
        }
    }
}

/// The sample in the making. It has flags where an `Option` would be natural, to be all zeros.
#[derive(Clone)]
pub struct Recorder {
    /// A host has said that it is there, and has not said that it leaves.
    pub is_wanted: bool,
    silent_ms: u32,
    elapsed_ms: u32,
    has_heat: bool,
    hottest: (u8, Reading),
    /// The time for which power was read, and the energy of that.
    metered_ms: u64,
    energy_uj: u64,
    peak_mw: u32,
}

impl Recorder {
    pub const fn new() -> Self {
        Self {
            is_wanted: false,
            silent_ms: 0,
            elapsed_ms: 0,
            has_heat: false,
            hottest: (0, Reading::from_millis(0)),
            metered_ms: 0,
            energy_uj: 0,
            peak_mw: 0,
        }
    }

    pub fn tick(&mut self, guard: &Guard, elapsed_ms: u32, has_host: bool) {
        self.silent_ms = u32::from(!has_host) * self.silent_ms.saturating_add(elapsed_ms);
        self.elapsed_ms = self.elapsed_ms.saturating_add(elapsed_ms);
        let mut power_mw = None;
        for (index, sensor) in guard.sensors().enumerate() {
            let Some(reading) = guard.status(index).and_then(|it| it.reading) else {
                continue;
            };
            match sensor.source.unit() {
                Unit::Celsius if !self.has_heat || reading > self.hottest.1 => {
                    (self.has_heat, self.hottest) = (true, (index as u8, reading));
                }
                Unit::Watts if !is_seen_by_another(guard, index, sensor) => {
                    let mw = reading.to_millis().max(0).cast_unsigned();
                    power_mw = Some(mw.saturating_add(power_mw.unwrap_or(0)));
                }
                _ => {}
            }
        }
        if let Some(mw) = power_mw {
            self.metered_ms += u64::from(elapsed_ms);
            self.energy_uj = (self.energy_uj).saturating_add(u64::from(mw) * u64::from(elapsed_ms));
            self.peak_mw = self.peak_mw.max(mw);
        }
    }

    pub fn is_due(&self) -> bool {
        self.is_wanted && self.elapsed_ms >= Sample::INTERVAL_MS && self.silent_ms <= AFTERMATH_MS
    }

    pub fn sample(&self, at: Instant) -> Sample {
        let mean_mw = self.energy_uj.checked_div(self.metered_ms);
        Sample {
            at,
            hottest: self.has_heat.then_some(self.hottest),
            power_mw: mean_mw.map(|mean| (mean as u32, self.peak_mw)),
        }
    }

    /// Ends the sample, and begins the next.
    pub fn take(&mut self, at: Instant, logbook: &Logbook) -> Event {
        let event = Event::Sampled {
            sample: self.sample(at),
            energy_mj: logbook.energy_mj.saturating_add(self.energy_uj / 1000),
        };
        *self = Self {
            is_wanted: self.is_wanted,
            silent_ms: self.silent_ms,
            ..Self::new()
        };
        event
    }
}

/// A meter on the supply also sees what one on a card does. Of two on the same devices, the first counts.
fn is_seen_by_another(guard: &Guard, index: usize, meter: &Sensor) -> bool {
    guard.sensors().enumerate().any(|(other_index, other)| {
        other.devices & meter.devices == meter.devices
            && (other.devices != meter.devices || other_index < index)
            && other.source.unit() == Unit::Watts
            && (guard.status(other_index)).is_some_and(|it| it.reading.is_some())
    })
}
