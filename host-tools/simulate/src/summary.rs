//! The tables that compare runs, which the terminal and the HTML page both show.

use std::collections::HashMap;

use crate::outcome::{NeverRan, QueueOutcome, Run};
use crate::words::{count, plain, seconds};

/// Rows of cells, the first row a header. The first `labels` columns are text, the rest numbers.
pub struct Grid {
    pub rows: Vec<Vec<String>>,
    pub labels: usize,
}

/// A column for each run.
pub fn totals(runs: &[Run]) -> Grid {
    let row = |label: &str, cell: fn(&Run) -> String| {
        [label.to_owned()]
            .into_iter()
            .chain(runs.iter().map(cell))
            .collect()
    };
    let mut rows = vec![
        row("", |run| run.config.clone()),
        row("Devices", |run| run.devices.to_string()),
        row("Jobs", |run| run.jobs.to_string()),
        row("Finished", |run| run.finished.to_string()),
        row("Could never run", |run| run.never_ran.len().to_string()),
    ];
    if runs.iter().any(|run| run.out_of_time > 0) {
        rows.push(row("Out of time", |run| run.out_of_time.to_string()));
    }
    rows.push(row("Time to finish", |run| seconds(run.span_s)));
    rows.push(row("GPU utilisation", |run| {
        format!("{:.1}%", 100.0 * run.gpu_utilisation)
    }));
    if runs.iter().any(|run| run.peak_power_w.is_some()) {
        rows.push(row("Most power claimed", |run| {
            (run.peak_power_w).map_or("-".into(), |watts| format!("{watts}W"))
        }));
    }
    rows.push(row("Mean wait", |run| wait(run.wait_mean_s)));
    if runs
        .iter()
        .any(|run| run.multi_device_wait_mean_s.is_some())
    {
        rows.push(row("Mean wait for several GPUs", |run| {
            wait(run.multi_device_wait_mean_s)
        }));
    }
    rows.push(row("Preemptions", |run| run.preemptions.to_string()));
    if runs.iter().any(|run| run.preemptions > 0) {
        rows.push(row("Lost to preemption", |run| {
            format!("{:.1}%", 100.0 * run.gpu_lost)
        }));
    }
    Grid { rows, labels: 1 }
}

/// Each queue's outcomes in all runs together, queues in order of first appearance.
pub fn by_queue(runs: &[Run]) -> Vec<Vec<(&Run, &QueueOutcome)>> {
    let (mut groups, mut index): (Vec<Vec<_>>, _) = (Vec::new(), HashMap::new());
    for (run, queue) in runs
        .iter()
        .flat_map(|run| run.queues.iter().map(move |queue| (run, queue)))
    {
        let group = *index.entry(queue.name.as_str()).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push((run, queue));
    }
    groups
}

/// A row for each queue in each run.
pub fn queues(runs: &[Run]) -> Grid {
    let header = [
        "Queue",
        "Config",
        "Jobs",
        "Median wait",
        "95%",
        "Worst",
        "Below guarantee",
        "Preempted",
    ];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for group in by_queue(runs) {
        for (index, (run, queue)) in group.into_iter().enumerate() {
            rows.push(vec![
                if index == 0 {
                    queue.name.clone()
                } else {
                    String::new()
                },
                run.config.clone(),
                queue.jobs.to_string(),
                wait(queue.wait_median_s),
                wait(queue.wait_p95_s),
                wait(queue.wait_worst_s),
                seconds(queue.below_guarantee_s),
                queue.preemptions.to_string(),
            ]);
        }
    }
    if runs.len() == 1 {
        rows.iter_mut().for_each(|row| drop(row.remove(1)));
    }
    Grid {
        rows,
        labels: runs.len().min(2),
    }
}

fn wait(wait_s: Option<f64>) -> String {
    wait_s.map_or("-".into(), seconds)
}

/// A sentence for each reason for which jobs could never run.
pub fn refusals(run: &Run) -> Vec<String> {
    const MOST: usize = 10;
    let mut reasons: HashMap<&str, (usize, &NeverRan)> = HashMap::new();
    for job in &run.never_ran {
        reasons.entry(&job.reason).or_insert((0, job)).0 += 1;
    }
    let mut reasons: Vec<_> = reasons.into_values().collect();
    reasons.sort_by_key(|&(jobs, first)| (std::cmp::Reverse(jobs), first.line, &first.reason));
    let sentence = |&(jobs, first): &(usize, &NeverRan)| {
        let name = if first.job.is_empty() {
            String::new()
        } else {
            format!(" ({})", first.job)
        };
        let others = if jobs > 1 {
            format!(" and {}", count(jobs - 1, "other"))
        } else {
            String::new()
        };
        format!("line {}{name}{others}: {}", first.line, first.reason)
    };
    let rest = (reasons.len() > MOST).then(|| {
        format!(
            "and {}; --json lists every job",
            count(reasons.len() - MOST, "more reason")
        )
    });
    reasons
        .iter()
        .take(MOST)
        .map(sentence)
        .chain(rest)
        .collect()
}

/// The report for a terminal.
pub fn text_report(runs: &[Run]) -> String {
    let mut text = totals(runs).to_text() + "\n" + &queues(runs).to_text();
    for run in runs.iter().filter(|run| !run.never_ran.is_empty()) {
        text += &format!("\nCould never run under {}:\n", plain(&run.config));
        text.extend(
            refusals(run)
                .iter()
                .map(|sentence| format!("  {}\n", plain(sentence))),
        );
    }
    text
}

impl Grid {
    fn to_text(&self) -> String {
        aliquot_config::text::columns(&self.rows, self.labels)
    }
}
