//! `aliquot usage`
//!
//! ```text
//! $ aliquot usage --since 2026-03 --until 2026-04
//! USER   GPU-HOURS   SHARE  JOBS  RUNNING  MEAN WAIT  MAX WAIT
//! ana       912.50   75.0%   310        0      4m12s     3h20m
//! bo        304.17   25.0%    41        0        35s       12m
//! total    1216.67  100.0%
//! ```

use std::process::ExitCode;
use std::time::Duration;

use aliquot_client::{Code, GetUsage, Usage, UsageBy, UsageRow};
use aliquot_config::{format_duration, text};

use crate::{Context, Failure, moment, output};

/// Show GPU-hours, job counts and waits, by user, queue or device
///
/// Jobs that still run are counted, and a job that crosses an end of the period counts with the part
/// that lies inside.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot usage --since 7d
  aliquot usage --since 2026-03 --until 2026-04 --by queue --csv > march.csv")]
pub struct Args {
    /// Start at this time, such as 2026-03-01, "2026-03-01 09:30" or 7d [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = moment::parse_ms)]
    since: Option<u64>,

    /// Stop at this time; a date means the start of that day [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment::parse_ms)]
    until: Option<u64>,

    /// What there is a row for
    #[arg(long, default_value = "user", value_parser = ["user", "queue", "device"])]
    by: String,

    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    output::refuse_two_formats(args.csv, context.json)?;
    let mut request = GetUsage::default();
    (request.since_ms, request.until_ms) = (args.since.unwrap_or(0), args.until);
    request.by = match args.by.as_str() {
        "queue" => UsageBy::Queue,
        "device" => UsageBy::Device,
        _ => UsageBy::User,
    };
    let mut client = context.connect()?;
    let usage = match client.usage(&request) {
        Err(error)
            if error.code == Code::Invalid
                && !client
                    .capabilities()?
                    .capabilities
                    .contains(&"usage".into()) =>
        {
            let hint = "restart it, which ends no job; the new one takes in its history";
            return Err(Failure::unreachable("the daemon is too old to keep accounts").hint(hint));
        }
        usage => usage?,
    };
    usage.warnings.iter().for_each(output::warning);
    match args.csv {
        true => output::bytes(&csv(&args.by, &usage.usage).map_err(Failure::other)?)?,
        false => context.show(&usage, || table(&args.by, &usage))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn name(row: &UsageRow) -> &str {
    let mut names = [&row.user, &row.queue, &row.device].into_iter().flatten();
    names.next().map_or("", String::as_str)
}

fn percents(row: &UsageRow) -> [Option<u32>; 2] {
    [row.gpu_busy_percent, row.gpu_mem_used_percent]
}

fn table(by: &str, usage: &Usage) -> String {
    let rows = rows_in_columns(by, &usage.usage);
    match usage.energy_kwh {
        Some(kwh) => {
            format!("{rows}\nsensors measured {kwh:.3} kWh in all; each row's part is an estimate")
        }
        None => rows,
    }
}

fn rows_in_columns(by: &str, rows: &[UsageRow]) -> String {
    if rows.is_empty() {
        return "no job held a slice in that period".into();
    }
    let total: f64 = rows.iter().map(|row| row.gpu_seconds).sum();
    let used = |name: &str, seconds: f64| {
        let (hours, percent) = (
            seconds / 3600.0,
            100.0 * seconds / total.max(f64::MIN_POSITIVE),
        );
        vec![
            name.to_owned(),
            format!("{hours:.2}"),
            format!("{percent:.1}%"),
        ]
    };
    let wait = |seconds: f64| format_duration(Duration::from_secs(seconds.round() as u64));
    let by = by.to_uppercase();
    let header = [
        &by,
        "GPU-HOURS",
        "SHARE",
        "JOBS",
        "RUNNING",
        "MEAN WAIT",
        "MAX WAIT",
    ];
    let mut lines = vec![header.map(String::from).to_vec()];
    let is_measured = rows.iter().any(|row| percents(row) != [None; 2]);
    if is_measured {
        lines[0].extend(["BUSY", "MEM USED"].map(String::from));
    }
    lines[0].extend(rows[0].estimated_kwh.map(|_| "KWH".into()));
    for row in rows {
        let mut line = used(name(row), row.gpu_seconds);
        line.extend([row.jobs, row.running].map(|count| count.to_string()));
        line.extend([row.mean_wait_seconds, row.max_wait_seconds].map(wait));
        if is_measured {
            line.extend(percents(row).map(|it| it.map_or("-".into(), |it| format!("{it}%"))));
        }
        line.extend(row.estimated_kwh.map(|kwh| format!("{kwh:.3}")));
        lines.push(line);
    }
    lines.extend((rows.len() > 1).then(|| used("total", total)));
    text::columns(&lines, 1)
}

fn csv(by: &str, rows: &[UsageRow]) -> anyhow::Result<Vec<u8>> {
    // Where a comma is the decimal mark, three places would be read as a group of thousands.
    let decimal = |value: f64| format!("{value:.4}");
    let mut csv = csv::Writer::from_writer(Vec::new());
    let figures = "gpu_hours gpu_seconds jobs running mean_wait_seconds max_wait_seconds \
                   gpu_busy_percent gpu_mem_used_percent";
    let energy = rows
        .first()
        .and_then(|it| it.estimated_kwh)
        .map(|_| "estimated_kwh");
    csv.write_record([by].into_iter().chain(figures.split(' ')).chain(energy))?;
    for row in rows {
        let [busy, memory] =
            percents(row).map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let cells = [
            aliquot_simulate::guarded(name(row)),
            decimal(row.gpu_seconds / 3600.0),
            decimal(row.gpu_seconds),
            row.jobs.to_string(),
            row.running.to_string(),
            decimal(row.mean_wait_seconds),
            decimal(row.max_wait_seconds),
            busy,
            memory,
        ];
        csv.write_record(cells.into_iter().chain(row.estimated_kwh.map(decimal)))?;
    }
    Ok(csv.into_inner()?)
}
