//! `aliquot config check`

use std::path::PathBuf;

use aliquot_client::{Amounts, Shares};
use aliquot_config::{
    Catalog, Host, Resolved, ResolvedQueue, name, parse_total, resource_name, short, text,
};
use aliquot_core::{PartitionId, Resource, Resources};
use serde::Serialize;

use super::{Loaded, accounts};
use crate::{Context, Failure, output};

/// Resolve a file's queues and print their guarantees and limits; nothing is applied
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The configuration, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    /// Share this out in place of the file's devices and host, such as gpu=8,mem=64GiB,cpu=16
    #[arg(long, value_name = "AMOUNTS", value_parser = parse_total)]
    total: Option<Resources>,
}

#[derive(Serialize)]
struct Report<'a> {
    queues: Vec<Queue<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Queue<'a> {
    name: &'a str,
    guarantee: Amounts,
    limit: Amounts,
    guarantee_of_parent: Shares,
    limit_of_parent: Shares,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<InPartition<'a>>,
}

#[derive(Serialize)]
struct InPartition<'a> {
    partition: &'a str,
    guarantee: Amounts,
    limit: Amounts,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let file = Loaded::read(&args.file)?;
    let (catalog, mut resolved) = match args.total {
        Some(total) => {
            let compiled = file.compile_for(&[], Host::default())?;
            let total = |partition| {
                if partition == PartitionId::DEFAULT {
                    total
                } else {
                    Resources::ZERO
                }
            };
            let resolved =
                compiled
                    .catalog
                    .resolve(&compiled.config, &[], Default::default(), total);
            (compiled.catalog, resolved)
        }
        None => {
            let compiled = file.compile_here()?;
            let resolved = compiled.resolve(&[]);
            (compiled.catalog, resolved)
        }
    };
    if args.total.is_none() && catalog.devices().is_empty() {
        let warning = "the file declares no device and none was found here; add --total gpu=8 to see how eight would be shared";
        resolved.warnings.insert(0, warning.into());
    }
    resolved.warnings.extend(accounts::unknown(&file.settings));
    let queues: Vec<_> = resolved
        .queues
        .iter()
        .map(|queue| describe(queue, &resolved, &catalog))
        .collect();
    let report = Report {
        queues,
        warnings: &resolved.warnings,
    };
    context.show(&report, || table(&report.queues))?;
    if !context.json {
        resolved.warnings.iter().for_each(output::warning);
    }
    Ok(())
}

fn describe<'a>(queue: &'a ResolvedQueue, tree: &Resolved, catalog: &'a Catalog) -> Queue<'a> {
    let parent = tree
        .queues
        .iter()
        .find(|it| Some(it.name.as_str()) == name::parent(&queue.name))
        .unwrap_or(queue);
    let labelled = queue
        .partitions
        .iter()
        .skip(1)
        .map(|(id, bounds)| InPartition {
            partition: catalog.partition_name(*id).unwrap_or_default(),
            guarantee: bounds.guarantee.into(),
            limit: bounds.limit.into(),
        });
    Queue {
        name: &queue.name,
        guarantee: queue.guarantee.into(),
        limit: queue.limit.into(),
        guarantee_of_parent: Shares::of(queue.guarantee.into(), parent.guarantee.into()),
        limit_of_parent: Shares::of(queue.limit.into(), parent.limit.into()),
        partitions: labelled.collect(),
    }
}

/// Two rows for each queue, and a column for each resource that is counted.
fn table(queues: &[Queue<'_>]) -> String {
    let total = Resources::from(queues[0].limit);
    let counted: Vec<Resource> = Resource::ALL
        .into_iter()
        .filter(|&it| it == Resource::Gpu || total[it] > 0)
        .collect();
    let row = |label: String, kind: &str, amounts: Amounts, of_parent: Option<Shares>| {
        let amounts = Resources::from(amounts);
        let amounts = counted.iter().map(|&it| short::amount(it, amounts[it]));
        let share = of_parent
            .filter(|_| total.gpu > 0)
            .map(|shares| format!("{:.1}%", f64::from(shares.gpu_ppm) / 1e4));
        [label, kind.to_owned()]
            .into_iter()
            .chain(amounts)
            .chain(share)
            .collect::<Vec<_>>()
    };
    let header = ["QUEUE", ""]
        .into_iter()
        .chain(counted.iter().map(|&it| resource_name(it)))
        .chain(["GPU OF PARENT"]);
    let mut rows = vec![
        header.map(str::to_uppercase).collect(),
        row(name::ROOT.into(), "total", queues[0].limit, None),
    ];
    for (index, queue) in queues.iter().enumerate() {
        if index > 0 {
            rows.push(row(
                queue.name.into(),
                "guarantee",
                queue.guarantee,
                Some(queue.guarantee_of_parent),
            ));
            rows.push(row(
                String::new(),
                "limit",
                queue.limit,
                Some(queue.limit_of_parent),
            ));
        }
        for part in &queue.partitions {
            let label = format!("  in {}", part.partition);
            match index {
                0 => rows.push(row(label, "total", part.limit, None)),
                _ => rows.extend([
                    row(label, "guarantee", part.guarantee, None),
                    row(String::new(), "limit", part.limit, None),
                ]),
            }
        }
    }
    text::columns(&rows, 2)
}
