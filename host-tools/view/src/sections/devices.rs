//! A bar for each device, with its readings and whatever keeps work off it.

use aliquot_client::{DeviceState, DeviceStatus, Gpus, Status};
use aliquot_logic::gpu_use::GpuUses;
use ratatui::style::Stylize;
use ratatui::text::Span;

use super::{bar, bar_length, cells};
use crate::table::{Column, Row, Table};
use crate::units;

const COLUMNS: [Column; 10] = [
    Column::ids("DEVICE").cut_to(13),
    Column::left("ALLOCATED").optional(5),
    Column::right("FREE"),
    Column::right("FREE MEM"),
    Column::right("BUSY").optional(2),
    Column::right("TEMP").optional(4),
    Column::right("POWER").optional(3),
    Column::left("STATE"),
    Column::left("PARTITION").cut_to(9).optional(1),
    Column::left("MODEL").cut_to(16).optional(0),
];

pub(crate) fn table(status: &Status, uses: &GpuUses, width: usize) -> Table {
    let rows = status
        .devices
        .iter()
        .map(|device| row(status, device, bar_length(16, width)).notes(taken(device, uses)));
    Table::new(&COLUMNS, rows, width)
}

fn row(status: &Status, device: &DeviceStatus, length: usize) -> Row {
    let on_it = status
        .leases
        .iter()
        .filter(|lease| lease.devices.contains(&device.id));
    let held = cells(on_it.map(|lease| lease.gpu.0).sum(), Gpus::ONE.0, length);
    let memory = [device.gpu_mem_free_mib, device.gpu_mem_mib]
        .map(units::size)
        .join(" of ");
    Row::default()
        .text(&device.id)
        .cell(bar([(held, "█".green()), (length, "░".dim())]))
        .text(units::gpus(device.gpu_free))
        .text(memory)
        .maybe(
            device
                .utilisation_percent
                .map(|percent| format!("{percent}%")),
        )
        .maybe(
            device
                .temperature_mc
                .map(|millis| units::celsius(millis.into())),
        )
        .maybe(
            device
                .power_mw
                .map(|milliwatts| units::watts(milliwatts.into())),
        )
        .cell(state(device.state))
        .maybe(device.partition.clone())
        .maybe(device.name.clone())
        .notes(device.reason.clone().map(Stylize::yellow))
        .notes(
            device
                .reserved_for
                .map(|lease| format!("reserved for lease {lease}").cyan()),
        )
}

fn state(state: DeviceState) -> Span<'static> {
    match state {
        DeviceState::Ready => "ready".green(),
        DeviceState::Draining => "draining".yellow(),
        DeviceState::Drained => "drained".yellow(),
        DeviceState::Paused => "paused".yellow(),
        DeviceState::Braking => "braking".red().bold(),
        DeviceState::Lost => "lost".red().bold(),
    }
}

/// Who has the memory that no lease was given.
fn taken(device: &DeviceStatus, uses: &GpuUses) -> Option<Span<'static>> {
    if device.foreign_mem_mib == 0 {
        return None;
    }
    let names: Vec<String> = device
        .strangers
        .iter()
        .map(|process| format!("{} (pid {})", process.name, process.pid))
        .collect();
    let by = if names.is_empty() {
        String::new()
    } else {
        format!(": {}", names.join(", "))
    };
    let mut takers: Vec<String> = (uses.iter())
        .filter(|(_, it)| it.overuse_device.as_ref() == Some(&device.id))
        .map(|(lease, _)| format!("the overuse of lease {lease}"))
        .collect();
    if takers.is_empty() || !names.is_empty() {
        takers.push(format!("processes outside Aliquot{by}"));
    }
    let size = units::size(device.foreign_mem_mib);
    Some(format!("{size} is taken by {}", takers.join(" and by ")).yellow())
}
