//! Who holds what, and who waits and why.

use aliquot_client::{Enforcement, Lease, LeaseState, Status};
use aliquot_logic::gpu_use::{GpuUse, GpuUses};
use ratatui::style::Stylize;
use ratatui::text::Span;

use crate::table::{Column, Row, Table};
use crate::text::command_line;
use crate::units;

const COLUMNS: [Column; 13] = [
    Column::right("LEASE"),
    Column::left("STATE"),
    Column::left("QUEUE").cut_to(14),
    Column::left("USER").cut_to(8),
    Column::right("GPU"),
    Column::right("BUSY").optional(4),
    Column::right("MEM").optional(1),
    Column::right("IN USE").optional(1),
    Column::ids("DEVICE").cut_to(9).optional(3),
    Column::left("ENFORCED").optional(2),
    Column::right("AGE"),
    Column::right("LEFT").optional(0),
    Column::left("COMMAND").cut_to(16),
];

/// Those that hold a slice, then those that wait, each in the order of their ids.
pub(crate) fn in_order(status: &Status) -> Vec<&Lease> {
    let mut leases: Vec<&Lease> = status.leases.iter().collect();
    leases.sort_by_key(|lease| (lease.state == LeaseState::Waiting, lease.lease));
    leases
}

pub(crate) fn table(status: &Status, uses: &GpuUses, width: usize) -> Table {
    let row = |lease: &Lease| row(lease, uses.get(&lease.lease).cloned().unwrap_or_default());
    Table::new(&COLUMNS, in_order(status).into_iter().map(row), width)
}

fn row(lease: &Lease, gpu_use: GpuUse) -> Row {
    Row::default()
        .text(lease.lease.to_string())
        .cell(state(lease.state))
        .text(&lease.queue)
        .text(&lease.user)
        .text(gpu(lease))
        .maybe(gpu_use.gpu_busy_percent.map(|it| format!("{it}%")))
        .maybe((lease.gpu_mem_mib > 0).then(|| units::size(lease.gpu_mem_mib)))
        .maybe(lease.gpu_mem_used_mib.map(units::size))
        .text(lease.devices.join(","))
        .maybe(enforcement(lease, &gpu_use).map(|(word, _)| word.to_owned()))
        .text(units::time(lease.age_ms))
        .maybe(lease.remaining_ms.map(units::time))
        .text(job(lease))
        .notes(lease.reason.clone().map(Stylize::yellow))
        .notes(overuse(lease))
}

pub(crate) fn state(state: LeaseState) -> Span<'static> {
    match state {
        LeaseState::Granted => "granted".green(),
        LeaseState::Waiting => "waiting".yellow(),
        LeaseState::Preempting => "preempting".red(),
    }
}

/// `1/3`, `2`, or `2×1/4` for a quarter of each of two devices.
pub(crate) fn gpu(lease: &Lease) -> String {
    match (units::gpus(lease.gpu).as_str(), lease.count) {
        // It asked for memory alone, so its share depends on the device that it gets.
        ("0", _) if lease.gpu_mem_mib > 0 => units::size(lease.gpu_mem_mib),
        (share, 0 | 1) => share.to_owned(),
        ("1", count) => count.to_string(),
        (share, count) => format!("{count}×{share}"),
    }
}

/// The word for its level of enforcement, and what that means.
pub(crate) fn enforcement(lease: &Lease, gpu_use: &GpuUse) -> Option<(&'static str, &'static str)> {
    Some(match lease.enforcement? {
        _ if gpu_use.capped => ("capped", "it is refused memory beyond its lease"),
        Enforcement::Whole => ("whole", "it has whole devices"),
        Enforcement::Mig => ("mig", "it has a MIG instance"),
        Enforcement::Mps => ("mps", "MPS caps its threads and memory"),
        Enforcement::Watched => ("watched", "its memory is measured, and overuse is reported"),
        Enforcement::Advisory => ("advisory", "nothing holds the job to its share"),
    })
}

/// Its label and its command, whichever it has.
pub(crate) fn job(lease: &Lease) -> String {
    let label = lease
        .label
        .as_ref()
        .map(|label| format!("[{label}] "))
        .unwrap_or_default();
    (label + &command_line(&lease.command))
        .trim_end()
        .to_owned()
}

fn overuse(lease: &Lease) -> Option<Span<'static>> {
    // On a device that it did not lease, its reason says so.
    (lease.overuse && lease.gpu_mem_used_mib > Some(lease.gpu_mem_mib)).then(|| {
        let used = lease
            .gpu_mem_used_mib
            .map_or("more".to_owned(), units::size);
        let leased = units::size(lease.gpu_mem_mib * u64::from(lease.count.max(1)));
        format!("overuse: it leased {leased} of GPU memory and uses {used}").red()
    })
}
