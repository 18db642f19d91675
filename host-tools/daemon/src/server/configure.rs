//! Changing the configuration: a whole file, devices that were found, one queue, one device, or the
//! power budget.

use aliquot_client::{Applied, Code, ConfigApply, Entitle, Error, EventKind};
use aliquot_config::{Bound, Compiled, Found, Settings, format_power, parse_power};
use aliquot_core::Quota;
use aliquot_link::wire::Features;
use aliquot_link::{Command, Configuration, Edit, Rejection};
use aliquot_logic::backlog::Pile;
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;

use super::fencing;
use super::parts::{Parts, log};
use super::purpose::{Errand, Purpose, Reconfiguration};
use crate::arbiter::Failure;
use crate::clients::{Op, SetBudget};
use crate::present::{act, plain_event};
use crate::store::SideFile;

pub(super) fn apply(parts: &mut Parts, asker: &Asker, request: ConfigApply) -> Result<(), Error> {
    asker.require_admin("change the configuration")?;
    parts.arbiter.require_ready()?;
    begin(parts, Reconfiguration::Apply(asker.clone(), request));
    Ok(())
}

/// Gives a blank arbiter its first configuration, adds devices that discovery has newly found, and
/// gives updated firmware the options that the old one went without. It says whether a change is under way.
pub(super) fn refresh(parts: &mut Parts) -> bool {
    let settings = parts.lookup().in_force();
    // A device that has vanished stays listed, as lost, until a configuration is applied.
    let devices = parts.names.catalog.devices().iter();
    let mut found: Vec<Found> = devices.filter_map(|it| it.found.clone()).collect();
    let known = found.len();
    if settings.devices.is_empty() {
        let mut seen = discover(parts, &settings);
        seen.retain(|device| found.iter().all(|old| old.id != device.id));
        found.extend(seen);
    }
    let link = parts.arbiter.link();
    if found.len() == known
        && !link.blob().is_empty()
        && link.has_options(parts.names.catalog.options())
        && !(settings.sheds() && !link.sensors().is_empty() && link.could_begin_to_shed())
        && (settings.has_fittings() != link.fittings().is_empty() || link.lacks(Features::VIGIL))
    {
        return false;
    }
    // A request waits for the change and then asks again, so one that must fail is not begun.
    if let Err(error) = parts.lookup().compile(&settings, &found) {
        log(format_args!(
            "cannot add the devices that were found: {error}"
        ));
        return false;
    }
    begin(parts, Reconfiguration::Discovery(found, known));
    true
}

/// No request that uses names is served from now until the new names are in place.
fn begin(parts: &mut Parts, why: Reconfiguration) {
    parts.pending.is_reconfiguring = true;
    parts.ask(Command::Info, Purpose::Compile(why));
}

/// Compiles the new configuration, and sends it unless the arbiter has it already.
pub(super) fn upload(parts: &mut Parts, why: Reconfiguration) {
    let compiled = match &why {
        Reconfiguration::Apply(_, file) => compile_file(parts, &file.text, file.file.as_deref()),
        Reconfiguration::Discovery(found, _) => {
            let names = parts.lookup();
            names.compile(&names.in_force(), found).map_err(invalid)
        }
    };
    let Compiled {
        config,
        options,
        sensors,
        fittings,
        catalog,
    } = match compiled {
        Ok(compiled) => compiled,
        Err(error) => return finish(parts, why, Err(error)),
    };
    if let (Reconfiguration::Apply(..), Some(lack)) = (&why, parts.view().too_old_for(&catalog)) {
        return finish(parts, why, Err(Error::new(Code::Conflict, lack)));
    }
    // The arbiter would refuse it too, but only after it had begun, and would then read its flash again.
    if let Err(error) = parts.lookup().ledger.check_config(&config) {
        let (code, message) = parts.view().explain_config_error(error);
        return finish(parts, why, Err(Error::new(code, message)));
    }
    let new = Configuration {
        config,
        options,
        sensors,
        fittings,
        blob: catalog.to_blob(),
    };
    if parts.arbiter.link().is_in_force(&new) {
        return finish(parts, why, Ok(false));
    }
    parts.ask(new, Purpose::Configure(why));
}

/// `result` says whether the configuration has changed.
pub(super) fn finish(parts: &mut Parts, why: Reconfiguration, result: Result<bool, Error>) {
    parts.pending.is_reconfiguring = false;
    match (why, result) {
        (Reconfiguration::Apply(asker, request), Ok(changed)) => {
            if changed {
                let file = request.file.as_deref().unwrap_or("a configuration");
                parts.record(act(
                    EventKind::Config,
                    &asker.peer,
                    &format!("applied {file}"),
                ));
            }
            let view = parts.view();
            let mut warnings = view.clamped();
            warnings.extend(fencing::warnings(parts));
            warnings.extend(view.lack_of_pins());
            warnings.extend(view.sensors_without_board());
            if view.names.catalog.devices().is_empty() {
                warnings.push(view.explain_none());
            }
            warnings.extend(parts.backlog.piles().iter().filter_map(|pile| {
                let Pile { user, queue, .. } = pile;
                let error = view.names.queue_for(user, Some(queue)).err()?;
                Some(format!(
                    "{user} has submitted jobs in {queue} that will fail: {}; `aliquot update JOB \
                     --queue Q` moves one",
                    error.message
                ))
            }));
            parts.clients.reply(&asker, &Applied { changed, warnings });
        }
        (Reconfiguration::Apply(asker, _), Err(error)) => parts.clients.fail(&asker, &error),
        (Reconfiguration::Discovery(found, known), Ok(_)) => {
            let new: Vec<&str> = found[known..].iter().map(|it| it.id.as_str()).collect();
            if !new.is_empty() {
                parts.record(plain_event(
                    EventKind::Device,
                    format!("found {}", new.join(", ")),
                ));
            }
        }
        (Reconfiguration::Discovery(..), Err(error)) => {
            log(format_args!("cannot store the configuration: {error}"));
        }
    }
}

pub(super) fn compile_file(
    parts: &mut Parts,
    text: &str,
    file: Option<&str>,
) -> Result<Compiled, Error> {
    let compiled = Settings::parse(text).and_then(|settings| {
        let found = discover(parts, &settings);
        parts.lookup().compile(&settings, &found)
    });
    compiled.map_err(|error| match (error.quoting(text), file) {
        (error, Some(file)) => invalid(error.in_file(file)),
        (error, None) => invalid(error),
    })
}

fn discover(parts: &mut Parts, settings: &Settings) -> Vec<Found> {
    parts
        .machine
        .gpus
        .discover()
        .shareable(settings.reserve_mib)
}

/// Makes `queue` from its template, and then serves `request` again.
pub(super) fn make_queue(
    parts: &mut Parts,
    asker: &Asker,
    queue: &str,
    request: Op,
) -> Result<(), Error> {
    let edit = prepare_queue(parts, queue)?;
    let purpose = Purpose::AddQueue(asker.clone(), queue.to_owned(), Box::new(request));
    parts.ask(edit, purpose);
    Ok(())
}

/// Stores the name of a queue that is to be made, and gives the edit that makes it.
pub(super) fn prepare_queue(parts: &mut Parts, queue: &str) -> Result<Edit, Error> {
    let names = parts.lookup();
    let new = names.new_queue(queue)?;
    let (parent, identity) = (new.parent, new.identity);
    // The queue is there already if only its name was lost.
    let is_there = names
        .ledger
        .config()
        .children(parent)
        .any(|it| it.identity == identity);
    // A name is synced to disk, which a request that is sure to be refused should not cause.
    if let (false, Err(refusal)) = (is_there, names.ledger.add_queue(parent, identity)) {
        let failure = Failure::Rejected(Rejection::Refused(refusal));
        return Err(parts.view().explain_failure(failure, None));
    }
    if let Some(made) = new.made {
        (parts.store.folder.save(SideFile::Queues, &made)).map_err(|error| {
            let message = format!("the queue's name could not be stored: {error}");
            Error::new(Code::Unreachable, message)
        })?;
        parts.names.made = made;
    }
    Ok(Edit::AddQueue { parent, identity })
}

pub(super) fn entitle(parts: &mut Parts, asker: &Asker, request: Entitle) -> Result<(), Error> {
    asker.require_admin("change a queue's entitlement")?;
    parts.arbiter.require_ready()?;
    let parse = |bound: Bound, text: &Option<String>| {
        let parsed = text.as_deref().map(|text| bound.parse(text));
        parsed.transpose().map_err(invalid)
    };
    let capacity = parse(Bound::Capacity, &request.capacity)?;
    let limit = parse(Bound::Limit, &request.limit)?;
    let names = parts.lookup();
    let partition = names.partition_id(request.partition.as_deref())?;
    let name = names.known_queue(&request.queue)?.to_owned();
    let Some(queue) = names.queue_id(&name) else {
        return make_queue(parts, asker, &name, Op::First(request.into()));
    };
    let old = names.ledger.config().queue(queue);
    let old = old.ok_or_else(|| invalid("root always has the whole box; name a queue below it"))?;
    let old = old.quotas[partition.index()];
    let quota = Quota {
        capacity: capacity.unwrap_or(old.capacity),
        limit: limit.unwrap_or(old.limit),
    };
    if names.ledger.entitle(queue, partition, quota) == Ok(None) {
        parts.clients.reply(asker, &Applied::default());
        return Ok(());
    }
    let capacity = Bound::Capacity.format(&quota.capacity);
    let limit = Bound::Limit.format(&quota.limit);
    let what = format!("entitled {name} to capacity {capacity} and limit {limit}").replace('"', "");
    let edit = Edit::Entitle {
        queue,
        partition,
        quota,
    };
    parts.ask(edit, Purpose::Serve(asker.clone(), Errand::Entitle(what)));
    Ok(())
}

pub(super) fn set_budget(parts: &mut Parts, asker: &Asker, asked: &SetBudget) -> Result<(), Error> {
    asker.require_admin("change the power budget")?;
    let budget_mw = asked.budget.as_deref().map(parse_power);
    let budget_mw = budget_mw.transpose().map_err(invalid)?;
    parts.arbiter.require_ready()?;
    let (view, ledger) = (parts.view(), parts.lookup().ledger);
    let (Some(power), Some(configured_mw)) = (ledger.power(), ledger.options().power_budget_mw)
    else {
        let none = "there is no power budget to change; apply a configuration that has [power] \
                    and, for example, budget = \"600W\"";
        let why = view.too_old_for(view.names.catalog).unwrap_or(none.into());
        return Err(Error::new(Code::Conflict, why));
    };
    if power.set_mw == budget_mw {
        parts.clients.reply(asker, &Applied::default());
        return Ok(());
    }
    let what = match budget_mw {
        Some(mw) => format!("set the power budget to {}", format_power(mw)),
        None => format!("reset the power budget to {}", format_power(configured_mw)),
    };
    let purpose = Purpose::Serve(asker.clone(), Errand::Entitle(what));
    parts.ask(Edit::Budget(budget_mw), purpose);
    Ok(())
}

pub(super) fn drain(
    parts: &mut Parts,
    asker: &Asker,
    id: &str,
    drained: bool,
) -> Result<(), Error> {
    asker.require_admin("drain or resume a device")?;
    parts.arbiter.require_ready()?;
    let device = parts.lookup().device_id(id)?;
    let errand = Errand::Drain {
        device,
        drained,
        changed: parts.lookup().ledger.drain(device, drained) != Ok(None),
    };
    parts.ask(
        Edit::Drain { device, drained },
        Purpose::Serve(asker.clone(), errand),
    );
    Ok(())
}
