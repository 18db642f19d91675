//! The queue tree, with use against guarantee and limit.

use aliquot_client::{Amounts, Gpus, PartitionFigures, QueueStatus, Shares, Status};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::{bar, bar_length, cells};
use crate::table::{Column, Row, Table};
use crate::text::clip;
use crate::units;

const COLUMNS: [Column; 10] = [
    Column::left("QUEUE").cut_to(14),
    Column::left("GPU USE").optional(5),
    Column::right("USED"),
    Column::right("GUARANTEE"),
    Column::right("LIMIT"),
    Column::right("FAIR").optional(3),
    Column::right("AVAIL").optional(1),
    Column::right("RESERVED").optional(2),
    Column::right("PENDING").optional(4),
    Column::left("POLICY").optional(0),
];

pub(crate) fn table(status: &Status, width: usize) -> Table {
    let whole = status
        .queues
        .iter()
        .map(|queue| queue.limit.gpu.max(queue.allocated.gpu))
        .max();
    let any_reserved = status.queues.iter().any(|queue| queue.reserved.gpu.0 > 0);
    let rows = status
        .queues
        .iter()
        .zip(tree(&status.queues))
        .map(|(queue, name)| {
            Row::default()
                .cell(name)
                .cell(use_bar(
                    queue,
                    whole.unwrap_or_default(),
                    bar_length(12, width),
                ))
                .text(units::gpus(queue.allocated.gpu))
                .text(units::gpus(queue.guarantee.gpu))
                .text(units::gpus(queue.limit.gpu))
                .text(units::gpus(queue.fair_share.gpu))
                .text(units::gpus(queue.available.gpu))
                .maybe(any_reserved.then(|| units::gpus(queue.reserved.gpu)))
                .text(units::gpus(queue.pending.gpu))
                .text(policy(queue))
        });
    Table::new(&COLUMNS, rows, width)
}

/// What the symbols of a queue's bar mean.
pub(crate) fn legend(width: usize) -> Line<'static> {
    let spans = [
        "█".green(),
        " used  ".dim(),
        "▓".yellow(),
        " borrowed  ".dim(),
        "░ guaranteed and idle  · up to the limit".dim(),
    ];
    clip(Line::from_iter(spans), width)
}

/// Every bar has the same scale, so that queues can be compared by eye.
fn use_bar(queue: &QueueStatus, whole: Gpus, length: usize) -> Line<'static> {
    let [used, guarantee, limit] = [queue.allocated, queue.guarantee, queue.limit]
        .map(|amounts| cells(amounts.gpu.0, whole.0, length));
    let borrows = queue.allocated.gpu > queue.guarantee.gpu;
    let own = if borrows {
        guarantee.min(used - 1)
    } else {
        used
    };
    bar([
        (own, "█".green()),
        (used, "▓".yellow()),
        (guarantee, "░".dim()),
        (limit, "·".dim()),
    ])
}

fn policy(queue: &QueueStatus) -> String {
    let traits = [
        (queue.preemptible, ", preemptible"),
        (queue.on_demand, ", on demand"),
    ];
    traits
        .iter()
        .filter(|(has, _)| *has)
        .fold(queue.policy.clone(), |text, (_, word)| text + word)
}

/// The last part of each name, under branches drawn from the depths.
fn tree(queues: &[QueueStatus]) -> impl Iterator<Item = Line<'static>> {
    queues.iter().enumerate().map(|(index, queue)| {
        let goes_on = |depth| {
            let mut later = queues[index + 1..].iter().map(|queue| queue.depth);
            later.find(|&later| later <= depth) == Some(depth)
        };
        let branch = |depth| match (depth == queue.depth, goes_on(depth)) {
            (true, true) => "├ ",
            (true, false) => "└ ",
            (false, true) => "│ ",
            (false, false) => "  ",
        };
        let branches: String = (1..=queue.depth).map(branch).collect();
        let name = queue.name.rsplit('.').next().unwrap_or_default();
        Line::from(vec![branches.dim(), Span::raw(name.to_owned())])
    })
}

/// One of the four resources, and how to show it.
#[derive(Clone, Copy)]
enum Resource {
    Gpu,
    GpuMem,
    Cpu,
    Mem,
}

impl Resource {
    fn title(self) -> &'static str {
        ["GPU", "GPU MEMORY", "CPU", "MEMORY"][self as usize]
    }

    fn of(self, amounts: Amounts) -> u64 {
        [
            amounts.gpu.0,
            amounts.gpu_mem_mib,
            amounts.cpu_milli,
            amounts.mem_mib,
        ][self as usize]
    }

    fn show(self, amounts: Amounts) -> String {
        match self {
            Self::Gpu => units::gpus(amounts.gpu),
            Self::Cpu => units::cores(amounts.cpu_milli),
            Self::GpuMem | Self::Mem => units::size(self.of(amounts)),
        }
    }

    fn share(self, shares: Shares) -> String {
        let ppm = [
            shares.gpu_ppm,
            shares.gpu_mem_ppm,
            shares.cpu_ppm,
            shares.mem_ppm,
        ];
        format!("({})", units::percent(ppm[self as usize]))
    }
}

/// Every figure, in a table for each resource that the box counts, and one for the partitions.
pub(crate) fn details(status: &Status, width: usize) -> Vec<Table> {
    let counted = [
        Resource::Gpu,
        Resource::GpuMem,
        Resource::Cpu,
        Resource::Mem,
    ]
    .into_iter()
    .filter(|resource| {
        status
            .queues
            .iter()
            .any(|queue| resource.of(queue.limit) > 0)
    });
    let tables = counted.map(|resource| resource_table(status, resource, width));
    tables.chain([partition_table(status, width)]).collect()
}

fn resource_table(status: &Status, resource: Resource, width: usize) -> Table {
    let columns = [
        Column::left(resource.title()).cut_to(10),
        Column::right("USED"),
        Column::right("GUARANTEE"),
        Column::right("LIMIT"),
        Column::right("FAIR"),
        Column::right("AVAIL"),
        Column::right("RESERVED"),
        Column::right("PENDING"),
    ];
    let rows = status
        .queues
        .iter()
        .zip(tree(&status.queues))
        .map(|(queue, name)| {
            let with_share = |amounts, shares| match queue.depth {
                0 => resource.show(amounts),
                _ => format!("{} {}", resource.show(amounts), resource.share(shares)),
            };
            let row = Row::default()
                .cell(name)
                .text(resource.show(queue.allocated))
                .text(with_share(queue.guarantee, queue.guarantee_of_parent))
                .text(with_share(queue.limit, queue.limit_of_parent));
            let rest = [
                queue.fair_share,
                queue.available,
                queue.reserved,
                queue.pending,
            ];
            rest.into_iter()
                .fold(row, |row, amounts| row.text(resource.show(amounts)))
        });
    Table::new(&columns, rows, width)
}

fn partition_table(status: &Status, width: usize) -> Table {
    const COLUMNS: [Column; 6] = [
        Column::left("PARTITION").cut_to(9),
        Column::left("QUEUE").cut_to(14),
        Column::right("GPU USED"),
        Column::right("GUARANTEE"),
        Column::right("LIMIT"),
        Column::right("PENDING"),
    ];
    let mut pairs: Vec<(&PartitionFigures, &QueueStatus)> = (status.queues.iter())
        .flat_map(|queue| queue.partitions.iter().map(move |figures| (figures, queue)))
        .collect();
    pairs.sort_by_key(|(figures, _)| &figures.partition);
    let rows = pairs.into_iter().map(|(figures, queue)| {
        let row = Row::default().text(&figures.partition).text(&queue.name);
        let amounts = [
            figures.allocated,
            figures.guarantee,
            figures.limit,
            figures.pending,
        ];
        amounts
            .into_iter()
            .fold(row, |row, amounts| row.text(units::gpus(amounts.gpu)))
    });
    Table::new(&COLUMNS, rows, width)
}
