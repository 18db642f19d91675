//! `aliquot doctor`

mod daemon;
mod gpus;
mod guards;
mod report;
mod trial;

use std::process::ExitCode;

use aliquot_gpu::{System, discover};

use crate::{Context, Failure};
use report::Report;

/// Check this box, and give the fix for each problem
///
/// Looks at the daemon, the board, permissions, versions, the GPU driver, the devices, MPS, caps and
/// the fence.
/// Exits 1 if something is broken, and 0 if there are only warnings.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot doctor
  aliquot doctor --gpu      also try two jobs and an overuse on an idle NVIDIA GPU")]
pub struct Args {
    /// Also run two jobs on the halves of an idle NVIDIA GPU, and have one overuse its memory
    #[arg(long)]
    gpu: bool,

    /// The device for --gpu [default: the first idle one]
    #[arg(long, value_name = "ID", requires = "gpu")]
    device: Option<String>,

    /// The queue for --gpu
    #[arg(short, long, value_name = "QUEUE", requires = "gpu")]
    queue: Option<String>,

    /// Be one of the jobs of --gpu
    #[arg(long, hide = true)]
    ballast: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    if args.ballast {
        return trial::be_ballast();
    }
    // SAFETY: nothing before this point starts a thread.
    unsafe { crate::context::leave_cap() };
    let mut report = Report::default();
    let daemon = daemon::check(context, &mut report);
    let system = System::from_env();
    let found = discover(&system);
    gpus::check(&system, &found, daemon.as_ref(), &mut report);
    if let Some(daemon) = &daemon {
        guards::check(&system, &found, &daemon.guards, &mut report);
    }
    if args.gpu && daemon.is_some() {
        trial::run(&args, context, &found, &mut report);
    }
    context.show(&report, || report.text())?;
    Ok(ExitCode::from(u8::from(!report.ok)))
}
