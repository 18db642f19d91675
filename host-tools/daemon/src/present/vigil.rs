//! The board's fans, its watchdog and its flight recorder.

use std::time::Duration;

use aliquot_client::{Event, EventKind};
use aliquot_config::{format_duration, format_power};
use aliquot_core::DeviceId;
use aliquot_link::wire::{self, Bite, BoardKind, Crash, Sample};
use aliquot_logic::fittings::{FanFigures, WatchdogFigures};
use aliquot_sensors::{Button, Fan, FanStatus, Fitting};

use super::event::plain_event;
use super::sensors::{is_among, show};
use super::view::View;

impl View<'_> {
    fn fan(&self, index: usize) -> Option<&Fan> {
        match self.arbiter.link().fittings().get(index)? {
            Fitting::Fan(fan) => Some(fan),
            Fitting::Watchdog(_) => None,
        }
    }

    pub(crate) fn fans(&self) -> Vec<FanFigures> {
        let fans = self.survey.into_iter().flat_map(|it| &it.fans);
        let describe = |(index, status): (&usize, &FanStatus)| FanFigures {
            fan: index + 1,
            percent: status.percent,
            rpm: status.rpm,
            stalled: status.stalled,
        };
        fans.map(describe).collect()
    }

    pub(crate) fn watchdog(&self) -> Option<WatchdogFigures> {
        let rules = self.names.catalog.settings().watchdog?;
        let (armed, presses) = self.survey?.watchdog?;
        Some(WatchdogFigures {
            armed,
            timeout_ms: rules.timeout_ms,
            tries_left: rules.tries.saturating_sub(presses),
        })
    }

    /// That a fan of `device` has stalled, if one has.
    pub(super) fn stall(&self, device: DeviceId) -> Option<String> {
        let cools = |index| (self.fan(index)).is_some_and(|it| is_among(it.devices, device));
        let mut fans = self.survey?.fans.iter();
        let (index, _) = fans.find(|&(&index, it)| it.stalled && cools(index))?;
        Some(format!("fan {} has stalled", index + 1))
    }

    /// That the configuration counts on pins which the arbiter lacks.
    pub(crate) fn lack_of_pins(&self) -> Option<String> {
        let kind = self.arbiter.link().identity()?.board.kind;
        let is_by_choice = kind == BoardKind::BUILTIN && self.arbiter.absent_board().is_none();
        (is_by_choice && self.names.catalog.settings().has_fittings()).then(|| {
            "the built-in arbiter has no pins, so [[fan]] and [watchdog] do nothing; `aliquot board \
             use auto` moves to a board"
                .into()
        })
    }

    pub(super) fn vigil_event(&self, event: wire::Event) -> Option<Event> {
        let message = match event {
            wire::Event::Fan { index, status } => return self.fan_event(index.into(), status),
            wire::Event::Watchdog(Bite::Pressed {
                attempt,
                silent_ms,
                sample,
            }) => {
                let button = match self.names.catalog.settings().watchdog.map(|it| it.button) {
                    Some(Button::Power) => "power",
                    _ => "reset",
                };
                let silence = format_duration(Duration::from_secs((silent_ms / 1000).into()));
                let readings = self.readings(&sample).map(|it| format!("; {it}"));
                format!(
                    "the host was silent for {silence}, so the board pressed its {button} button \
                     (try {attempt}){}",
                    readings.unwrap_or_default()
                )
            }
            wire::Event::Watchdog(Bite::GaveUp) => {
                "the host stayed silent, and the watchdog had no tries left".into()
            }
            wire::Event::HostCrashed(crash) => format!(
                "the host went down without stopping the daemon, as in a hang or a power cut; {}",
                ran(&crash)
            ),
            wire::Event::Recalled { sample, .. } => {
                let readings = self.readings(&sample);
                let readings = readings.as_deref().unwrap_or("no sensor answered");
                format!("flight recorder: {readings}")
            }
            _ => return None,
        };
        Some(plain_event(EventKind::Reset, message))
    }

    fn fan_event(&self, index: usize, status: FanStatus) -> Option<Event> {
        let (cooled, number) = (self.fan(index)?.devices, index + 1);
        let devices = Vec::from_iter(self.devices_among(cooled)).join(", ");
        let message = match status.stalled {
            true => format!("fan {number} has stalled, so new work is paused for {devices}"),
            false => format!("fan {number} turns again, at {} rpm", status.rpm),
        };
        Some(Event {
            device: Some(devices),
            ..plain_event(EventKind::Device, message)
        })
    }

    /// "at most 71C on lm75@0x48; 212W on average, at most 260W"
    fn readings(&self, sample: &Sample) -> Option<String> {
        let heat = sample.hottest.and_then(|(index, reading)| {
            let sensor = self.arbiter.link().sensors().get(usize::from(index))?;
            let (reading, name) = (show(sensor, reading), self.sensor_name(sensor));
            Some(format!("at most {reading} on {name}"))
        });
        let power = sample.power_mw.map(|(mean, peak)| {
            let [mean, peak] =
                [mean, peak].map(|mw| format_power(mw.saturating_add(50) / 100 * 100));
            format!("{mean} on average, at most {peak}")
        });
        heat.into_iter().chain(power).reduce(|a, b| a + "; " + &b)
    }
}

fn ran(crash: &Crash) -> String {
    let named = crash.leases.iter().take(crash.running.into());
    let named = Vec::from_iter(named.map(ToString::to_string)).join(", ");
    match usize::from(crash.running) {
        0 => "no lease ran".into(),
        1 => format!("lease {named} ran"),
        count if count <= crash.leases.len() => format!("leases {named} ran"),
        count => format!("leases {named} and {} more ran", count - crash.leases.len()),
    }
}
