//! Why the board is not in use, and what to do about it.

use aliquot_board::Address;
use aliquot_link::{Fallback, Link, Trouble};
use aliquot_sensors::WhenSilent;

use super::line::Line;

/// For a link that is not ready. `name` is the arbiter that it is meant to reach.
pub(super) fn not_ready(name: &str, link: &Link, line: &Line) -> String {
    let is_builtin = name == Address::Builtin.to_string();
    match link.trouble() {
        Some(trouble) if trouble.can_take_over() && is_builtin => format!(
            "{name}: {trouble}. Its ledger is {}; put back the file or the board that this home \
             used, or write the daemon's copy of the ledger there with {}",
            line.flash().display(),
            use_builtin(link)
        ),
        Some(trouble) if trouble.can_take_over() => format!(
            "{name}: {trouble}; go back to the arbiter that this home used, or move the ledger \
             to this one with `aliquot board use {name}`"
        ),
        None if !is_builtin => format!(
            "{}; to go on without it, run {}",
            cause(name, link, line),
            use_builtin(link)
        ),
        _ => cause(name, link, line),
    }
}

/// The same with no advice.
pub(super) fn cause(name: &str, link: &Link, line: &Line) -> String {
    match (link.trouble(), line.problem()) {
        (Some(trouble), _) => format!("{name}: {trouble}"),
        (None, Some(problem)) => problem.to_owned(),
        (None, None) => format!("the arbiter at {name} does not answer"),
    }
}

/// That command alone would leave the devices of the board's sensors paused.
fn use_builtin(link: &Link) -> &'static str {
    let mut wired = (link.sensors().iter()).filter(|it| it.source.address().is_some());
    match wired.any(|it| it.when_silent != WhenSilent::Ignore) {
        true => {
            "`aliquot board use builtin`, and then apply a configuration in which the board's \
             sensors have `when-silent = \"ignore\"`: until then their devices stay paused"
        }
        false => "`aliquot board use builtin`",
    }
}

/// For the board at `address`, while the built-in arbiter stands in for it.
pub(super) fn standing_in(address: &Address, fallback: &Fallback, line: &Line) -> String {
    let why = match (fallback.obstacle(), fallback.probation_ms()) {
        (Some(Trouble::Foreign), _) => format!(
            "it holds the ledger of another home, which `aliquot board use {address} --force` overwrites"
        ),
        (Some(trouble), _) if trouble.can_take_over() => format!(
            "another board is there; `aliquot board use {address}` moves the ledger to that one"
        ),
        (Some(trouble), _) => trouble.to_string(),
        (None, Some(steady_ms)) => format!(
            "it answers again, and gets the ledger back once it has done so for {}s",
            steady_ms / 1_000
        ),
        (None, None) => (line.watch_problem().unwrap_or("it does not answer")).to_owned(),
    };
    format!("the built-in arbiter stands in for the board ({address}) until that is back: {why}")
}
