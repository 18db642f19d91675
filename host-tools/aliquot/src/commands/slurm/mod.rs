//! `aliquot slurm`, and Slurm's commands as fronts to submitted jobs.
//!
//! Each front is a link to this program, which tells them apart by the name that it was called by.
//! They keep to Slurm's flags, output and exit statuses, and so share none with the other commands.

mod columns;
mod fields;
mod flags;
mod install;
mod job;
mod plan;
mod query;
mod sacct;
mod sbatch;
mod scancel;
mod scontrol;
mod script;
mod shape;
mod sinfo;
mod site;
mod squeue;
mod srun;
mod step;
mod tasks;
mod turns;
mod units;
mod variables;

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ValueHint};

use crate::session::Session;
use crate::{Context, Failure, output};

/// The release of Slurm that the fronts are compared with.
const SLURM_VERSION: &str = "22.05.8";

/// A front is given the words after its name, and gives its exit status.
type Front = fn(Vec<OsString>) -> Result<u8, Failure>;

const FRONTS: [(&str, Front); 8] = [
    ("sacct", sacct::run),
    ("sacctmgr", sacct::manager),
    ("sbatch", sbatch::run),
    ("scancel", scancel::run),
    ("scontrol", scontrol::run),
    ("sinfo", sinfo::run),
    ("squeue", squeue::run),
    ("srun", srun::run),
];

/// Use Slurm's commands, and the tools that are built on them
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot slurm install ~/slurm-bin
  export PATH=~/slurm-bin:$PATH
  sbatch --gres=gpu:1 --time=90 train.sh")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Put sbatch, srun, squeue, sacct, scancel, sinfo, scontrol and sacctmgr in a folder
    Install {
        /// It is made if need be. Add it to PATH where you want them
        #[arg(value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
    /// Be the job of the `srun` that listens on this socket
    #[command(hide = true)]
    StandIn { socket: PathBuf },
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    match args.command {
        Command::Install { folder } => install::run(&folder, context),
        Command::StandIn { socket } => srun::stand_in(&socket),
    }
}

/// Acts as the front whose name this program was called by, if it was.
pub fn by_link() -> Option<ExitCode> {
    let (name, front) = called_as()?;
    let status = front(env::args_os().skip(1).collect()).unwrap_or_else(|failure| {
        let lines = [failure.message()].into_iter().chain(failure.advice());
        for line in lines.filter(|it| !it.is_empty()) {
            output::plain(&format!("{name}: error"), line);
        }
        match failure.status() {
            status @ (0 | flags::BAD_FLAG) => status,
            _ => 1,
        }
    });
    Some(status.into())
}

fn called_as() -> Option<(&'static str, Front)> {
    let program = env::args_os().next()?;
    let name = Path::new(&program).file_name()?;
    FRONTS.into_iter().find(|it| it.0 == name)
}

fn own_name() -> &'static str {
    called_as().map_or("aliquot", |it| it.0)
}

fn note(message: impl Display) {
    output::plain(own_name(), message);
}

fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

fn connect() -> Result<Session, Failure> {
    let board = env::var("ALIQUOT_BOARD").ok();
    Session::open(&Context { json: false, board })
}

/// Reads flags as `getopt_long` does: they may be shortened, and the last of a kind counts. A fault
/// has the exit `status`.
fn parse<T: clap::Args + clap::FromArgMatches>(
    words: &[OsString],
    status: u8,
) -> Result<T, Failure> {
    let help = Arg::new("help")
        .long("help")
        .alias("usage")
        .help("Print help");
    let version = Arg::new("version")
        .short('V')
        .long("version")
        .help("Print the version");
    let command = T::augment_args(clap::Command::new(own_name()))
        .no_binary_name(true)
        .infer_long_args(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .version(SLURM_VERSION)
        .max_term_width(100)
        .args([
            help.action(ArgAction::HelpLong),
            version.action(ArgAction::Version),
        ]);
    let found = command.try_get_matches_from(words);
    let error = match found.and_then(|it| T::from_arg_matches(&it)) {
        Ok(flags) => return Ok(flags),
        Err(error) => error,
    };
    let text = error.render().to_string();
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::DisplayHelp, _) => output::bytes(text.as_bytes())?,
        (ErrorKind::DisplayVersion, _) => output::line(format_args!("slurm {SLURM_VERSION}"))?,
        (ErrorKind::UnknownArgument, Some(flag)) => {
            let hint = flags::instead_of(&flag.to_string()).map(String::from);
            let hint = hint.unwrap_or_else(|| format!("`{} --help` lists what is", own_name()));
            return Err(
                Failure::new(status, format_args!("{flag} is not supported by Aliquot")).hint(hint),
            );
        }
        _ => {
            let cause = text.split("\n\n").next().unwrap_or_default();
            return Err(Failure::new(status, cause.trim_start_matches("error: ")));
        }
    }
    Err(Failure::new(0, ""))
}
