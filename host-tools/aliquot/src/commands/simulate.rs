//! `aliquot simulate`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use aliquot_config::{Compiled, Found, Host, parse_total, text};
use aliquot_core::{Amount, Resources, limits};
use aliquot_simulate::{MAX_TRACE_MIB, Rename, Run, Trace, html_report, simulate, text_report};
use serde::Serialize;

use super::config::Loaded;
use crate::{Context, Failure, output};

/// Replay a trace of jobs under one or more configurations, on virtual time
///
/// The real scheduler decides, and nothing on this box is touched. A trace is a CSV file with the
/// columns submit and duration and any of job, queue, user, gpu, gpu-mem, count, cpu, mem,
/// priority, time, service and partition; the output of `aliquot events --json` or of Slurm's
/// sacct; the Standard Workload Format; or a log of Philly, Helios, Acme or Alibaba.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot simulate week.csv --config now.toml --config new.toml --report out.html
  aliquot simulate theirs.csv --config new.toml --column gpu=cards --column submit=created
  aliquot events --json | aliquot simulate - --config new.toml --total gpu=8,gpu-mem=192GiB")]
pub struct Args {
    /// The jobs, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    trace: PathBuf,

    /// A configuration to try; give several to compare them
    #[arg(short, long, value_name = "FILE", required = true, value_hint = clap::ValueHint::FilePath)]
    config: Vec<PathBuf>,

    /// Read the trace's column THEIRS as OURS, such as gpu=cards; skip=THEIRS leaves it out
    #[arg(long, value_name = "OURS=THEIRS")]
    column: Vec<Rename>,

    /// Use equal devices with these totals in place of each file's devices and host
    #[arg(long, value_name = "AMOUNTS", value_parser = parse_total)]
    total: Option<Resources>,

    /// Also write the results, with charts, as one HTML page
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    report: Option<PathBuf>,
}

#[derive(Serialize)]
struct Results<'a> {
    runs: &'a [Run],
    notes: &'a [String],
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    args.check_report()?;
    let boxes: Vec<Compiled> = args
        .config
        .iter()
        .map(|path| load(path, args.total))
        .collect::<Result<_, _>>()?;
    let file = args.trace.display();
    let in_file = |error: &dyn std::fmt::Display| Failure::usage(format!("{file}: {error}"));
    let text = text::read(&args.trace, MAX_TRACE_MIB).map_err(|error| in_file(&error))?;
    let trace = Trace::parse_with(&text, &args.column).map_err(|error| in_file(&error))?;
    drop(text);
    trace.notes.iter().for_each(output::note);

    let mut runs = Vec::new();
    for (path, compiled) in args.config.iter().zip(&boxes) {
        let label = args.label(path);
        let mut progress = Progress::new(&label, trace.jobs.len());
        let run = simulate(&trace, compiled, &label, |done| progress.show(done));
        progress.clear();
        let mut run = run.map_err(Failure::other)?;
        run.warnings.extend(compiled.resolve(&[]).warnings);
        run.warnings
            .iter()
            .for_each(|warning| output::warning(format!("{label}: {warning}")));
        runs.push(run);
    }
    let written = args.report.as_ref().map(|path| {
        let page = html_report(&args.label(&args.trace), &trace.notes, &runs);
        std::fs::write(path, page)
            .map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))
    });
    context.show(
        &Results {
            runs: &runs,
            notes: &trace.notes,
        },
        || text_report(&runs),
    )?;
    written.transpose()?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// A slip of the fingers must not replace a trace with its own report.
    fn check_report(&self) -> Result<(), Failure> {
        let Some(report) = self
            .report
            .as_ref()
            .and_then(|path| path.canonicalize().ok())
        else {
            return Ok(());
        };
        match self
            .config
            .iter()
            .chain([&self.trace])
            .find(|input| input.canonicalize().is_ok_and(|it| it == report))
        {
            Some(input) => Err(Failure::usage(format!(
                "--report would overwrite {}",
                input.display()
            ))
            .hint("give it a name such as report.html")),
            None => Ok(()),
        }
    }

    /// The file's name, with its folders only if another has the same.
    fn label(&self, path: &Path) -> String {
        let is_shared = self
            .config
            .iter()
            .any(|other| other != path && other.file_name() == path.file_name());
        path.file_name()
            .filter(|_| !is_shared)
            .unwrap_or(path.as_os_str())
            .display()
            .to_string()
    }
}

fn load(path: &Path, total: Option<Resources>) -> Result<Compiled, Failure> {
    let file = Loaded::read(path)?;
    let compiled = match total {
        Some(total) => {
            let power_mw = file.settings.devices.iter().find_map(|it| it.power_mw);
            let counted = |amount| Some(amount).filter(|&amount| amount > 0);
            file.compile_for(
                &equal_devices(total, power_mw)?,
                Host {
                    cpu_milli: counted(total.cpu),
                    mem_mib: counted(total.mem),
                },
            )?
        }
        None => file.compile_here()?,
    };
    if compiled.config.devices.is_empty() {
        let failure = Failure::usage(format!(
            "{} declares no device, and none was found here",
            path.display()
        ));
        return Err(failure.hint("add --total gpu=8,gpu-mem=192GiB, or a [[device]] to the file"));
    }
    Ok(compiled)
}

fn equal_devices(total: Resources, power_limit_mw: Option<u32>) -> Result<Vec<Found>, Failure> {
    let count = total.gpu / Amount::ONE.0;
    if !total.gpu.is_multiple_of(Amount::ONE.0)
        || !(1..=limits::DEVICES).contains(&(count as usize))
    {
        let why = format!(
            "--total has gpu={}, and needs a whole number from 1 to {}",
            Amount(total.gpu),
            limits::DEVICES
        );
        return Err(Failure::usage(why).hint("for example --total gpu=8,gpu-mem=192GiB"));
    }
    Ok((0..count)
        .map(|index| Found {
            id: format!("gpu{index}"),
            gpu_mem_mib: total.gpu_mem / count,
            power_limit_mw,
            ..Found::default()
        })
        .collect())
}

/// A line on standard error that a terminal rewrites, and a log gets now and then.
struct Progress<'a> {
    label: &'a str,
    jobs: usize,
    is_terminal: bool,
    is_shown: bool,
    next: Instant,
}

impl<'a> Progress<'a> {
    fn new(label: &'a str, jobs: usize) -> Self {
        let next = Instant::now() + Duration::from_secs(1);
        Self {
            label,
            jobs,
            is_terminal: io::stderr().is_terminal(),
            is_shown: false,
            next,
        }
    }

    fn show(&mut self, done: usize) {
        let now = Instant::now();
        if now < self.next {
            return;
        }
        let line = format!(
            "{}: {done} of {} jobs ({}%)",
            self.label.escape_debug(),
            self.jobs,
            100 * done / self.jobs
        );
        if self.is_terminal {
            let _ = write!(io::stderr(), "\r{line}\x1b[K");
        } else {
            output::note(line);
        }
        self.is_shown = true;
        self.next = now + Duration::from_millis(if self.is_terminal { 200 } else { 10_000 });
    }

    fn clear(self) {
        if self.is_terminal && self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
