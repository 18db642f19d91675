//! The command line. A command's help is the doc comment on its own `Args`.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Styles};
use clap::{Args, CommandFactory, FromArgMatches, Parser};

use crate::commands::*;
use crate::{Context, Failure};

const STYLES: Styles = Styles::styled()
    .header(AnsiColor::Green.on_default().bold())
    .usage(AnsiColor::Green.on_default().bold())
    .literal(AnsiColor::Cyan.on_default().bold())
    .placeholder(AnsiColor::Cyan.on_default());

const AFTER_HELP: &str = "\
Examples:
  aliquot demo                              See it work, with no GPU
  aliquot run --gpu 1/3 -- python infer.py  Run on a third of a GPU
  aliquot status                            See who has what

Exit status:
  0 done, 2 bad usage or input, 65 can never be granted, 69 arbiter unreachable,
  75 no room now, 77 not permitted. `run` and `wait` pass on the job's status.";

/// Share the GPUs of one box among teams and jobs, in exact fractions
#[derive(Debug, clap::Parser)]
#[command(name = "aliquot", version, styles = STYLES, max_term_width = 100, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub context: Context,
}

impl Cli {
    /// Reads the command line, or exits with help or a usage error.
    ///
    /// Every job's start waits for this, so as little as possible is built at first: for `run` no
    /// other command, and otherwise only the named command's flags. Help and errors need them all.
    pub fn read() -> Self {
        Self::read_run(std::env::args_os())
            .or_else(|| Self::try_parse().ok())
            .unwrap_or_else(|| {
                let mut whole = Self::command();
                whole.build();
                Self::from_arg_matches(&whole.get_matches()).unwrap_or_else(|error| error.exit())
            })
    }

    /// A valid command line that starts with `run`.
    fn read_run(words: impl Iterator<Item = OsString>) -> Option<Self> {
        let mut words = words.skip(1).peekable();
        words.peek().filter(|&word| word == "run")?;
        let alone = clap::Command::new("run");
        let mut alone = Context::augment_args(run::Args::augment_args(alone));
        let mut found = alone.try_get_matches_from_mut(words).ok()?;
        let cli = Self {
            command: Command::Run(run::Args::from_arg_matches_mut(&mut found).ok()?),
            context: Context::from_arg_matches_mut(&mut found).ok()?,
        };
        // Freed, they would leave holes all over the heap, and the keeper would copy a page for
        // each one that it filled after the fork.
        std::mem::forget((alone, found));
        Some(cli)
    }
}

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "there is only one")]
pub enum Command {
    Run(run::Args),
    Submit(submit::Args),
    Jobs(jobs::Args),
    Logs(logs::Args),
    Wait(wait::Args),
    Cancel(control::Cancel),
    Hold(control::Hold),
    Unhold(control::Unhold),
    Rerun(control::Rerun),
    Update(update::Args),
    Acquire(acquire::Args),
    Release(release::Args),
    Renew(renew::Args),
    Adopt(adopt::Args),
    Container(container::Args),
    Why(why::Args),
    Status(status::Args),
    Top(top::Args),
    Events(events::Args),
    Usage(usage::Args),
    Init(init::Args),
    Config(config::Args),
    Entitle(entitle::Args),
    Drain(drain::Args),
    Resume(resume::Args),
    Power(power::Args),
    Simulate(simulate::Args),
    Board(board::Args),
    Slurm(slurm::Args),
    Spark(spark::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
    Serve(serve::Args),
    Stop(stop::Args),
    Completions(completions::Args),
    Manual(manual::Args),
}

impl Command {
    /// Carries the command out.
    pub fn run(self, context: &Context) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => run::run(args, context),
            Self::Submit(args) => submit::run(args, context),
            Self::Jobs(args) => jobs::run(args, context),
            Self::Logs(args) => logs::run(args, context),
            Self::Cancel(args) => args.run(context),
            Self::Hold(args) => args.run(context),
            Self::Unhold(args) => args.run(context),
            Self::Rerun(args) => args.run(context),
            Self::Update(args) => update::run(args, context),
            Self::Wait(args) => wait::run(args, context),
            Self::Acquire(args) => acquire::run(args, context),
            Self::Release(args) => release::run(args, context),
            Self::Renew(args) => renew::run(args, context),
            Self::Adopt(args) => adopt::run(args, context),
            Self::Container(args) => container::run(args, context),
            Self::Why(args) => why::run(args, context),
            Self::Status(args) => status::run(args, context),
            Self::Top(args) => top::run(args, context),
            Self::Events(args) => events::run(args, context),
            Self::Usage(args) => usage::run(args, context),
            Self::Init(args) => init::run(args, context),
            Self::Config(args) => config::run(args, context),
            Self::Entitle(args) => entitle::run(args, context),
            Self::Drain(args) => drain::run(args, context),
            Self::Resume(args) => resume::run(args, context),
            Self::Power(args) => power::run(args, context),
            Self::Simulate(args) => simulate::run(args, context),
            Self::Board(args) => board::run(args, context),
            Self::Slurm(args) => slurm::run(args, context),
            Self::Spark(args) => spark::run(args, context),
            Self::Doctor(args) => doctor::run(args, context),
            Self::Demo(args) => demo::run(args, context),
            Self::Serve(args) => serve::run(args, context),
            Self::Stop(args) => stop::run(args, context),
            Self::Completions(args) => completions::run(args, context),
            Self::Manual(args) => manual::run(args, context),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_every_command_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn run_alone_is_read_as_it_is_among_the_others() {
        for line in [
            "true",
            "--gpu 1/4 -- true",
            "--json -q vision -g1/3 --board builtin printf --json",
            "-d --log out --priority -1 --time=1h -- -x",
            "",
            "--help",
            "--version",
            "--log out true",
            "--time 1h --service true",
            "--gpus 1 true",
        ] {
            let words = || {
                ["aliquot", "run"]
                    .into_iter()
                    .chain(line.split_whitespace())
                    .map(OsString::from)
            };
            let (alone, among) = (Cli::read_run(words()), Cli::try_parse_from(words()).ok());
            assert_eq!(format!("{alone:?}"), format!("{among:?}"), "{line}");
        }
    }
}
