//! The power budget in a line.

use aliquot_client::PowerStatus;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::text::hanging;
use crate::units;

/// "600W of 700W claimed, 100W free", with what is measured and what was configured if those differ.
pub fn power_in_words(power: &PowerStatus) -> String {
    let watts = |mw: u32| units::watts(mw.into());
    let mut text = format!(
        "{} of {} claimed",
        watts(power.claimed_mw),
        watts(power.budget_mw)
    );
    if power.unclaimed_mw > 0 {
        text += &format!(", {} more measured", watts(power.unclaimed_mw));
    }
    text += &format!(", {} free", watts(power.free_mw));
    if power.budget_mw != power.configured_mw {
        text += &format!("; the configured budget is {}", watts(power.configured_mw));
    }
    text
}

pub(crate) fn lines(power: Option<&PowerStatus>, width: usize) -> Vec<Line<'static>> {
    let line = |power| hanging("power: ".bold(), &power_in_words(power).into(), width);
    power.map(line).unwrap_or_default()
}
