//! `aliquot board inspect`
//!
//! ```text
//! ledger 5f1d0c3e9a7b2468: 1 of 256 sectors in use, 4 records
//!
//! leases
//!   1 granted: 1/3 in vision for uid 1000, on gpu0
//!
//! events
//!        4  2026-12-25 12:00:03  lease 1 granted: 1/3 in vision for uid 1000, on gpu0
//! ```

use std::io::Read;
use std::path::PathBuf;

use aliquot_builtin::{Dump, PastEvent};
use aliquot_config::Catalog;
use aliquot_core::{Change, DeviceId, DeviceSet, Lease, QueueId};
use aliquot_link::wire::{Bite, Contents, Event};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{Context, Failure, output};

/// Far more than any arbiter has.
const LARGEST_DUMP: u64 = 64 * 1024 * 1024;

/// Show the leases and events in a saved flash. It needs no board and no daemon
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file from `aliquot board dump`
    file: PathBuf,
    /// Print the configuration in it instead, as `config apply` takes it
    #[arg(long)]
    config: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let name = args.file.display();
    let mut image = Vec::new();
    std::fs::File::open(&args.file)
        .and_then(|file| file.take(LARGEST_DUMP).read_to_end(&mut image))
        .map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
    let dump = Dump::read(&image);
    let catalog = Catalog::from_blob(&dump.blob).ok();
    let config = catalog.as_ref().map(|it| it.settings().to_toml());
    let (contents, summary) = summarise(&dump);
    if !matches!(contents, "ledger" | "blank") && dump.events.is_empty() {
        let message = format!("{name} holds nothing that can be read; as a dump, it is {summary}");
        return Err(Failure::usage(message).hint("`aliquot board dump FILE` saves a dump"));
    }
    if args.config {
        let config =
            config.ok_or_else(|| Failure::usage(format!("{name} has no configuration")))?;
        return context.show(&json!({"config": config}), || config.trim_end().into());
    }

    let names = Names(catalog);
    let mut leases: Vec<_> = dump.ledger.leases().collect();
    leases.sort_by_key(|lease| lease.id);
    let events: Vec<_> = (dump.events.iter())
        .filter_map(|past| Some((past, names.event(&past.event)?)))
        .collect();
    if context.json {
        let leases: Vec<_> = leases.iter().map(|lease| names.lease_json(lease)).collect();
        let events = events.iter().map(|(past, message)| {
            json!({"record": past.number, "unix_ms": past.unix_ms, "message": message})
        });
        return output::json(&json!({
            "contents": contents, "summary": summary, "config": config, "leases": leases,
            "events": events.collect::<Vec<_>>(), "unreadable_stretches": dump.gaps,
        }));
    }
    output::line(format_args!("{summary}\n\nleases"))?;
    for lease in leases {
        output::line(format_args!("  {}", names.lease(lease)))?;
    }
    output::line("\nevents")?;
    for (past, message) in events {
        output::line(format_args!(
            "  {:>7}  {:19}  {message}",
            past.number,
            date(past)
        ))?;
    }
    if dump.gaps > 0 {
        output::warning(format_args!(
            "stretches of events that cannot be read: {}",
            dump.gaps
        ));
    }
    Ok(())
}

/// What the flash holds, in a word and in a phrase.
fn summarise(dump: &Dump) -> (&'static str, String) {
    let usage = dump.usage;
    match dump.contents {
        Contents::Ledger(summary) => (
            "ledger",
            format!(
                "ledger {:016x}: {} of {} sectors in use, {} records written",
                summary.id.origin, usage.live_sectors, usage.sectors, usage.records
            ),
        ),
        Contents::Blank => ("blank", "blank".into()),
        Contents::Damaged(fault) => ("damaged", format!("damaged: {fault}")),
        Contents::Newer { version } => (
            "newer",
            format!("of format {version}, which needs a newer aliquot"),
        ),
        Contents::Unreadable => ("unreadable", "of the wrong size".into()),
    }
}

fn date(past: &PastEvent) -> String {
    let time = past
        .unix_ms
        .and_then(|ms| Timestamp::from_millisecond(ms as i64).ok());
    time.map_or("-".into(), |time| {
        time.to_zoned(TimeZone::system())
            .strftime("%F %T")
            .to_string()
    })
}

/// The names in the dump's configuration. What has none there is shown by its handle.
struct Names(Option<Catalog>);

impl Names {
    fn queue(&self, queue: QueueId) -> String {
        let name = self.0.as_ref().and_then(|it| it.queue_name(queue));
        name.map_or_else(|| format!("queue #{}", queue.index()), String::from)
    }

    fn device(&self, device: DeviceId) -> String {
        let name = self.0.as_ref().and_then(|it| it.device_name(device));
        name.map_or_else(|| format!("device #{}", device.index()), String::from)
    }

    fn devices(&self, devices: DeviceSet) -> Vec<String> {
        devices.iter().map(|device| self.device(device)).collect()
    }

    fn lease(&self, lease: &Lease) -> String {
        let Lease { id, request, .. } = lease;
        let slice = match request.gpu.0 {
            0 if request.gpu_mem > 0 => aliquot_config::format_size(request.gpu_mem.into()),
            0 => "1".into(),
            units => aliquot_config::short::gpus(units.into()),
        };
        let count = if request.count > 1 {
            format!("{} x ", request.count)
        } else {
            String::new()
        };
        let (queue, uid) = (self.queue(request.queue), request.user.0);
        let text = format!(
            "{id} {}: {count}{slice} in {queue} for uid {uid}",
            word(lease.state)
        );
        match lease.devices.is_empty() {
            true => text,
            false => format!("{text}, on {}", self.devices(lease.devices).join(", ")),
        }
    }

    fn lease_json(&self, lease: &Lease) -> Value {
        let request = &lease.request;
        json!({
            "lease": lease.id.to_string(), "state": word(lease.state), "uid": request.user.0,
            "queue": self.queue(request.queue), "devices": self.devices(lease.devices),
            "gpu": request.gpu.to_string(), "count": request.count,
        })
    }

    /// Bookkeeping gives `None`.
    fn event(&self, event: &Event) -> Option<String> {
        Some(match event {
            Event::Ledger(change) => self.change(change)?,
            Event::Started { boots, cause } => format!("start {boots} of the arbiter: {cause}"),
            Event::HostBooted(_) => "the host booted".into(),
            Event::Configured(_) => "a configuration took effect".into(),
            Event::Restored { fault: None } => "the host wrote its ledger here".into(),
            Event::Restored { fault: Some(fault) } => {
                format!("the host restored the ledger: {fault}")
            }
            Event::Sensor { index, status } => {
                let reading = status.reading.map_or("no reading".into(), |it| {
                    format!("{:.1}", f64::from(it.to_millis()) / 1000.0)
                });
                format!("sensor {}: {} ({reading})", index + 1, word(status.level))
            }
            Event::Updated(lease) => format!("an update left lease {}", self.lease(lease)),
            Event::Budget(Some(mw)) => format!(
                "the power budget was set to {}",
                aliquot_config::format_power(*mw)
            ),
            Event::Shed(shed) => format!(
                "sensor {} shed lease {} ({:.1})",
                shed.sensor + 1,
                shed.lease,
                f64::from(shed.reading.to_millis()) / 1000.0
            ),
            Event::Budget(None) => "the power budget was reset".into(),
            Event::Fan { index, status } if status.stalled => format!("fan {} stalled", index + 1),
            Event::Fan { index, .. } => format!("fan {} turned again", index + 1),
            Event::Watchdog(Bite::Pressed { attempt, .. }) => {
                format!("the watchdog pressed the host's button (try {attempt})")
            }
            Event::Watchdog(Bite::GaveUp) => "the watchdog gave up".into(),
            Event::Sampled { sample, .. } => {
                let heat = sample.hottest.map(|(_, it)| (it.to_millis().into(), "C"));
                let power = sample.power_mw.map(|(_, peak)| (f64::from(peak), "W"));
                let peaks = heat.into_iter().chain(power);
                let peaks = peaks.map(|(millis, unit)| format!("{:.1}{unit}", millis / 1000.0));
                format!("at most {}", peaks.reduce(|a, b| a + " and " + &b)?)
            }
            Event::HostLeft => "the daemon stopped".into(),
            Event::HostCrashed(_) => "the host had gone down without stopping the daemon".into(),
            Event::IdsReserved(_)
            | Event::Heard
            | Event::StillRunning
            | Event::Watchdog(Bite::Forgave)
            | Event::Recalled { .. } => return None,
        })
    }

    fn change(&self, change: &Change) -> Option<String> {
        Some(match *change {
            Change::Admitted(ref lease) => format!("lease {}", self.lease(lease)),
            Change::Granted { lease, devices, .. } => {
                format!(
                    "lease {lease} granted, on {}",
                    self.devices(devices).join(", ")
                )
            }
            Change::Ended { lease, cause } => format!("lease {lease} ended: {}", word(cause)),
            Change::Held { lease, .. } => format!("lease {lease} renewed or handed over"),
            Change::Preempted { lease, by, .. } => format!("lease {lease} preempted for {by}"),
            Change::Overtime { lease } => format!("lease {lease} ran out of time"),
            Change::Drained {
                device,
                drained: true,
            } => format!("{} drained", self.device(device)),
            Change::Drained { device, .. } => format!("{} resumed", self.device(device)),
            Change::Entitled { queue, .. } => format!("{} entitled", self.queue(queue)),
            Change::QueueAdded { queue, .. } => format!("{} made on demand", self.queue(queue)),
            Change::QueueRemoved { queue } => format!("{} removed", self.queue(queue)),
            Change::IdsUsed { .. } | Change::Grants { .. } => return None,
        })
    }
}

/// A variant's name in plain words: `HolderGone` is "holder gone".
fn word(variant: impl std::fmt::Debug) -> String {
    let name = format!("{variant:?}");
    let letters = name
        .chars()
        .flat_map(|it| it.is_uppercase().then_some(' ').into_iter().chain([it]));
    letters.collect::<String>().trim_start().to_lowercase()
}
