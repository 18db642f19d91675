//! `aliquot config diff`

use std::path::Path;

use aliquot_client::{Amounts, Bounds, ConfigDiff, Difference, QueueChange};
use aliquot_config::{resource_name, short, text};
use aliquot_core::{Demand, Resource};

use super::{Loaded, accounts};
use crate::{Context, Failure, output};

pub fn run(path: &Path, context: &Context) -> Result<(), Failure> {
    let Loaded { text, settings, .. } = Loaded::read(path)?;
    let request = ConfigDiff {
        text,
        file: Some(path.display().to_string()),
    };
    let mut difference = context.connect()?.call_again(request)?;
    difference.warnings.extend(accounts::unknown(&settings));
    context.show(&difference, || report(&difference))?;
    if !context.json {
        difference.warnings.iter().for_each(output::warning);
    }
    Ok(())
}

fn report(difference: &Difference) -> String {
    let is_same =
        difference.changes.is_empty() && difference.queues.iter().all(|it| it.before == it.after);
    let changes = match is_same {
        true => "nothing would change\n".to_owned(),
        false => difference
            .changes
            .iter()
            .map(|change| format!("{change}\n"))
            .collect(),
    };
    let over: Vec<String> = difference
        .leases_over
        .iter()
        .map(ToString::to_string)
        .collect();
    let over = match over.as_slice() {
        [] => None,
        [one] => Some(format!(
            "lease {one} would be over a limit; it would run on, and its queue would wait\n"
        )),
        many => Some(format!(
            "leases {} would be over a limit; they would run on, and their queues would wait\n",
            many.join(", ")
        )),
    };
    let refusal = difference
        .refusal
        .as_ref()
        .map(|why| format!("applying it now would be refused: {why}\n"));
    let parts = [
        Some(changes),
        Some(table(&difference.queues)),
        over,
        refusal,
    ];
    parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// A row for each queue's `gpu`, and for each other resource that changes.
fn table(queues: &[QueueChange]) -> String {
    let mut rows = vec![
        ["QUEUE", "", "GUARANTEE", "LIMIT", "IN USE"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for queue in queues {
        for resource in Resource::ALL {
            let amount =
                |amounts: Amounts| short::amount(resource, Demand::from(amounts)[resource]);
            let pair = |part: fn(&Bounds) -> Amounts| {
                [&queue.before, &queue.after].map(|it| it.as_ref().map(part).map(amount))
            };
            let (guarantee, limit) = (pair(|it| it.guarantee), pair(|it| it.limit));
            let changes = queue.before.is_some()
                && queue.after.is_some()
                && (guarantee[0] != guarantee[1] || limit[0] != limit[1]);
            let name = match resource {
                Resource::Gpu => queue.name.clone(),
                _ if changes => String::new(),
                _ => continue,
            };
            rows.push(vec![
                name,
                resource_name(resource).into(),
                arrow(guarantee),
                arrow(limit),
                amount(queue.allocated),
            ]);
        }
    }
    text::columns(&rows, 4)
}

fn arrow(pair: [Option<String>; 2]) -> String {
    match pair {
        [Some(before), Some(after)] if before == after => before,
        [before, after] => format!(
            "{} -> {}",
            before.as_deref().unwrap_or("none"),
            after.as_deref().unwrap_or("none")
        ),
    }
}
