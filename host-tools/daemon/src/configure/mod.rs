//! Applying, comparing and showing the configuration.

mod diff;

use aliquot_client::{Applied, ConfigApply, ConfigText, Error, EventKind};
use aliquot_config::{Compiled, ConfigError, Found, Resolved, Settings, compile};
use aliquot_core::{DeviceSet, Health, Queue, QueueId, QueueKind, Span};

pub(crate) use diff::diff;

use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::{gpus, invalid};

pub(crate) fn apply(daemon: &mut Daemon, asker: &Asker, request: ConfigApply) -> Result<(), Error> {
    daemon.require_admin(&asker.peer, "change the configuration")?;
    daemon.require_arbiter()?;
    let what = format!(
        "applied {}",
        request.file.as_deref().unwrap_or("a configuration")
    );
    let asker = asker.clone();
    daemon.reconfigure(
        move |daemon| compile_file(daemon, &request.text, request.file.as_deref()),
        move |daemon, outcome| match outcome {
            Ok(changed) => {
                if changed {
                    daemon.record_act(EventKind::Config, &asker.peer, &what, None);
                }
                let mut warnings = warnings(daemon);
                warnings.extend(
                    daemon
                        .catalog
                        .devices()
                        .is_empty()
                        .then(|| gpus::explain_none(daemon)),
                );
                daemon.clients.reply(&asker, &Applied { changed, warnings });
            }
            Err(error) => daemon.clients.fail(&asker, &error),
        },
    );
    Ok(())
}

pub(crate) fn show(daemon: &mut Daemon, asker: &Asker) -> Result<(), Error> {
    let text = in_force(daemon).to_toml();
    daemon.clients.reply(asker, &ConfigText { text });
    Ok(())
}

/// Gives a blank arbiter its first configuration, and adds devices that discovery has newly found.
/// It says whether a change is under way.
pub(crate) fn refresh(daemon: &mut Daemon) -> bool {
    let settings = in_force(daemon);
    // A device that has vanished stays listed, as lost, until a configuration is applied.
    let mut found: Vec<Found> = daemon
        .catalog
        .devices()
        .iter()
        .filter_map(|it| it.found.clone())
        .collect();
    let known = found.len();
    if settings.devices.is_empty() {
        let mut seen = gpus::discover(daemon, settings.reserve_mib);
        seen.retain(|device| found.iter().all(|old| old.id != device.id));
        found.extend(seen);
    }
    let new: Vec<String> = found[known..]
        .iter()
        .map(|device| device.id.clone())
        .collect();
    if new.is_empty() && !daemon.arbiter.link.blob().is_empty() {
        return false;
    }
    // A request waits for the change and then asks again, so one that must fail is not begun.
    if let Err(error) = compile_for(daemon, &settings, &found) {
        crate::log(format!("cannot add the devices that were found: {error}"));
        return false;
    }
    daemon.reconfigure(
        move |daemon| compile_for(daemon, &in_force(daemon), &found).map_err(invalid),
        move |daemon, outcome| match outcome {
            Ok(_) if new.is_empty() => {}
            Ok(_) => daemon.record(EventKind::Device, format!("found {}", new.join(", "))),
            Err(error) => crate::log(format!("cannot store the configuration: {error}")),
        },
    );
    true
}

/// What is clamped in the running tree, with the devices that are in service now.
pub(crate) fn warnings(daemon: &Daemon) -> Vec<String> {
    let ledger = daemon.ledger();
    let is_out = |&id: &_| {
        ledger
            .device_figures(id)
            .is_some_and(|it| it.drained || it.condition.health == Health::Lost)
    };
    running(
        daemon,
        ledger
            .config()
            .devices
            .iter()
            .map(|device| device.id)
            .filter(is_out)
            .collect(),
    )
    .warnings
}

/// The running tree, without the devices in `out`.
fn running(daemon: &Daemon, out: DeviceSet) -> Resolved {
    let config = daemon.ledger().config();
    daemon.catalog.resolve(config, &made(daemon), |partition| {
        config.total(partition, out)
    })
}

fn made(daemon: &Daemon) -> Vec<(QueueId, &str)> {
    daemon.made_queues().collect()
}

/// The settings as they were applied, with the entitlements since then laid over them.
fn in_force(daemon: &Daemon) -> Settings {
    let applied = daemon.catalog.settings();
    let mut settings = applied.clone();
    // A queue that was made on demand stays for good once it is entitled.
    let stays =
        |queue: &&Queue| queue.kind != QueueKind::OnDemand || queue.idle_time == Span::FOREVER;
    for queue in daemon.ledger().config().queues.iter().filter(stays) {
        let name = daemon.queue_name(queue.id);
        for (label, partition) in daemon.catalog.partition_names() {
            let quota = queue.quotas[partition.index()];
            if applied
                .queue(name)
                .is_none_or(|entry| entry.quota_in(label) != quota)
            {
                settings.entitle(name, label, quota);
            }
        }
    }
    settings
}

fn compile_file(daemon: &mut Daemon, text: &str, file: Option<&str>) -> Result<Compiled, Error> {
    let compiled = Settings::parse(text).and_then(|settings| {
        let found = gpus::discover(daemon, settings.reserve_mib);
        compile_for(daemon, &settings, &found)
    });
    compiled.map_err(|error| match (error.quoting(text), file) {
        (error, Some(file)) => invalid(error.in_file(file)),
        (error, None) => invalid(error),
    })
}

fn compile_for(
    daemon: &Daemon,
    settings: &Settings,
    found: &[Found],
) -> Result<Compiled, ConfigError> {
    compile(settings, found, Some(&daemon.catalog), &made(daemon))
}
