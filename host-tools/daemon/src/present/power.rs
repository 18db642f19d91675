//! The power budget: its figures, and what it means for a request.

use aliquot_client::{self as api, PowerStatus};
use aliquot_config::{Catalog, format_power};
use aliquot_core::Lease;
use aliquot_link::wire::Features;

use super::view::View;

impl View<'_> {
    /// The figures of the budget, if there is one.
    pub(crate) fn power(&self) -> Option<PowerStatus> {
        let (ledger, mut status) = (self.names.ledger, PowerStatus::default());
        let figures = ledger.power()?;
        status.configured_mw = ledger.options().power_budget_mw?;
        (status.budget_mw, status.claimed_mw) = (figures.budget_mw, figures.claimed_mw);
        status.unclaimed_mw = self.survey.map_or(0, |it| it.unclaimed_mw);
        status.free_mw = (figures.budget_mw.saturating_sub(figures.claimed_mw))
            .saturating_sub(status.unclaimed_mw);
        let holders = ledger.leases().filter(|it| !it.state.is_waiting());
        status.leases =
            (holders.map(|it| (api::LeaseId(it.id.0), ledger.power_of(it.id)))).collect();
        Some(status)
    }

    /// What `catalog` asks for that the arbiter cannot do, and that the box is not safe without.
    pub(crate) fn too_old_for(&self, catalog: &Catalog) -> Option<String> {
        let (settings, link) = (catalog.settings(), self.arbiter.link());
        let sheds = settings.sheds() || catalog.options().critical.contains(&true);
        let what = if settings.power_budget_mw.is_some() && link.lacks(Features::POWER) {
            "to keep a power budget"
        } else if sheds && link.lacks(Features::SHEDDING) {
            "for `shed` and `critical`"
        } else if settings.has_fittings() && link.lacks(Features::VIGIL) {
            "for [[fan]] and [watchdog]"
        } else {
            return None;
        };
        Some(format!(
            "the board's firmware is too old {what}; `aliquot board flash` updates it"
        ))
    }

    pub(super) fn explain_power(&self, free_mw: u32, need_mw: u32) -> String {
        let budget_mw = self.names.ledger.power().map_or(0, |it| it.budget_mw);
        let [need, free, budget] = [need_mw, free_mw, budget_mw].map(format_power);
        let text = format!("it needs {need}, and {free} of the {budget} power budget is free");
        match self.unclaimed() {
            Some(unclaimed) => format!("{text}; {unclaimed}"),
            None => text,
        }
    }

    fn unclaimed(&self) -> Option<String> {
        let power = format_power(Some(self.survey?.unclaimed_mw).filter(|&it| it > 0)?);
        Some(format!(
            "sensors measure {power} more than the leases claim"
        ))
    }

    /// Where the budget has gone.
    pub(super) fn power_circumstances(&self) -> Vec<String> {
        let Some(power) = self.power() else {
            return Vec::new();
        };
        let draws = |it: &Lease| power.leases.get(&api::LeaseId(it.id.0)) > Some(&0);
        let claimed = (self.leases_where(draws))
            .map(|leases| format!("{} is claimed by {leases}", format_power(power.claimed_mw)));
        let lowered = (power.budget_mw < power.configured_mw).then(|| {
            let configured = format_power(power.configured_mw);
            format!("the budget was lowered from {configured}; `aliquot power --reset` undoes that")
        });
        claimed.into_iter().chain(lowered).collect()
    }

    /// What a lease that holds its slices counts for, if there is a budget.
    pub(super) fn claim(&self, lease: &Lease) -> Option<String> {
        let ledger = self.names.ledger;
        let [claim, budget] =
            [ledger.power_of(lease.id), ledger.power()?.budget_mw].map(format_power);
        (!lease.state.is_waiting())
            .then(|| format!("it counts for {claim} of the {budget} power budget"))
    }
}
