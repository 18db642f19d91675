//! Applying and showing the configuration.

use aliquot_client::{Applied, Code, ConfigApply, ConfigDiff, ConfigText, Error, Event, EventKind};
use aliquot_config::{Compiled, ConfigError, Settings, compile};

use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::{gpus, invalid};

pub(crate) fn apply(daemon: &mut Daemon, asker: &Asker, request: ConfigApply) -> Result<(), Error> {
    daemon.require_admin(&asker.peer, "change the configuration")?;
    let file = request.file.unwrap_or_else(|| "a configuration".into());
    let (what, settings) = (format!("applied {file}"), Settings::parse(&request.text));
    let located = move |error: ConfigError| invalid(error.in_file(&file).quoting(&request.text));
    let settings = settings.map_err(&located)?;
    daemon.require_arbiter()?;
    let asker = asker.clone();
    daemon.reconfigure(
        move |daemon| compile_here(daemon, &settings).map_err(located),
        move |daemon, result| {
            if result == Ok(true) {
                let event = Event {
                    kind: EventKind::Config,
                    ..Event::default()
                };
                daemon.record_act(&asker.peer, &what, event);
            }
            let applied = result.map(|changed| Applied {
                changed,
                warnings: warnings(daemon),
            });
            daemon.clients.answer(&asker, applied.as_ref());
        },
    );
    Ok(())
}

fn compile_here(daemon: &mut Daemon, settings: &Settings) -> Result<Compiled, ConfigError> {
    let found = gpus::discover(daemon, settings.reserve_mib);
    compile(
        settings,
        &found,
        Some(&daemon.catalog),
        &Vec::from_iter(daemon.made_queues()),
    )
}

pub(crate) fn diff(_: &mut Daemon, _: &Asker, _: ConfigDiff) -> Result<(), Error> {
    Err(Error::new(Code::Other, "`config diff` is not written yet"))
}

pub(crate) fn show(daemon: &mut Daemon, asker: &Asker) -> Result<(), Error> {
    daemon.clients.reply(
        asker,
        &ConfigText {
            text: daemon.catalog.settings().to_toml(),
        },
    );
    Ok(())
}

/// Configures a new ledger, or one with no devices now that there are some, and says whether it is.
pub(crate) fn refresh(daemon: &mut Daemon) -> bool {
    let settings = daemon.catalog.settings().clone();
    let is_due = daemon.arbiter.link.blob().is_empty()
        || (daemon.catalog.devices().is_empty()
            && !gpus::discover(daemon, settings.reserve_mib).is_empty());
    if is_due {
        let compile = move |daemon: &mut Daemon| compile_here(daemon, &settings).map_err(invalid);
        daemon.reconfigure(compile, |_, result| drop(result.map_err(crate::log)));
    }
    is_due
}

pub(crate) fn warnings(_: &Daemon) -> Vec<String> {
    Vec::new()
}
