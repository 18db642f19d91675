//! The fans and the watchdog, a line each.

use std::time::Duration;

use aliquot_config::format_duration;
use aliquot_logic::fittings::{FanFigures, WatchdogFigures};
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::Overview;
use crate::text::hanging;

/// "armed; 1m of silence restarts the host (3 tries left)", or that it is not.
pub fn watchdog_in_words(watchdog: &WatchdogFigures) -> String {
    let timeout = format_duration(Duration::from_millis(watchdog.timeout_ms.into()));
    match (watchdog.armed, watchdog.tries_left) {
        (false, _) => "off until `aliquot board watchdog on`, or the daemon's next start".into(),
        (true, 0) => "out of tries, until the host has been up for an hour".into(),
        (true, 1) => format!("armed; {timeout} of silence restarts the host (1 try left)"),
        (true, left) => {
            format!("armed; {timeout} of silence restarts the host ({left} tries left)")
        }
    }
}

pub(crate) fn lines(overview: &Overview, width: usize) -> Vec<Line<'static>> {
    let fan = |it: &FanFigures| match it.stalled {
        true => format!("{} has stalled", it.fan),
        false => format!("{} at {}% ({} rpm)", it.fan, it.percent, it.rpm),
    };
    let fans = Vec::from_iter(overview.fans.iter().map(fan)).join(", ");
    let watchdog = overview.watchdog.as_ref().map(watchdog_in_words);
    [
        ("fans: ", fans),
        ("watchdog: ", watchdog.unwrap_or_default()),
    ]
    .into_iter()
    .filter(|(_, text)| !text.is_empty())
    .flat_map(|(title, text)| hanging(title.bold(), &text.into(), width))
    .collect()
}
