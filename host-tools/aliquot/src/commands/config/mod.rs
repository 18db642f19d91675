//! `aliquot config`

mod accounts;
mod check;
mod diff;
mod import;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use aliquot_client::{ConfigApply, ConfigShow};
use aliquot_config::{Compiled, Found, Settings, compile};
use aliquot_gpu::System;

use crate::{Context, Failure, output};

/// Check, compare, apply, show or import a configuration
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot config check box.toml --total gpu=8
  aliquot config diff box.toml && aliquot config apply box.toml
  aliquot config show > box.toml
  aliquot config import capacity-scheduler.xml > box.toml")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    Check(check::Args),
    /// Show what applying a file would change, and which leases would be over a limit
    Diff(File),
    /// Replace the running configuration, all or nothing; running jobs go on
    Apply(File),
    /// Print the running configuration, as `config apply` accepts it
    Show,
    Import(import::Args),
}

#[derive(Debug, clap::Args)]
struct File {
    /// The configuration, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    match args.action {
        Action::Check(args) => check::run(&args, context),
        Action::Diff(File { file }) => diff::run(&file, context),
        Action::Apply(File { file }) => apply(&file, context),
        Action::Show => show(context),
        Action::Import(args) => import::run(&args, context),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn apply(path: &Path, context: &Context) -> Result<(), Failure> {
    let (Loaded { text, settings, .. }, file) = (Loaded::read(path)?, path.display().to_string());
    let mut applied = context.connect()?.call_again(ConfigApply {
        text,
        file: Some(file.clone()),
    })?;
    applied.warnings.extend(accounts::unknown(&settings));
    applied.warnings.iter().for_each(output::warning);
    context.show(&applied, || match applied.changed {
        true => format!("applied {file}"),
        false => format!("{file} is already in force"),
    })
}

fn show(context: &Context) -> Result<(), Failure> {
    let shown = context.connect()?.call_again(ConfigShow {})?;
    context.show(&shown, || shown.text.clone())
}

/// A configuration file that has been read and parsed.
pub struct Loaded<'a> {
    path: &'a Path,
    text: String,
    pub settings: Settings,
}

impl<'a> Loaded<'a> {
    pub fn read(path: &'a Path) -> Result<Self, Failure> {
        let (settings, text) = Settings::load(path).map_err(Failure::usage)?;
        Ok(Self {
            path,
            text,
            settings,
        })
    }

    /// Compiles it for the GPUs of this box. It only looks at them, and needs no daemon.
    pub fn compile_here(&self) -> Result<Compiled, Failure> {
        let found = aliquot_gpu::discover(&System::from_env());
        self.compile(&self.settings, &found.shareable(self.settings.reserve_mib))
    }

    /// Compiles it for `devices`, in place of its own devices, their sensors and this box's GPUs.
    pub fn compile_for(
        &self,
        devices: &[Found],
        host: aliquot_config::Host,
    ) -> Result<Compiled, Failure> {
        self.compile(
            &Settings {
                host,
                devices: Vec::new(),
                sensors: Vec::new(),
                ..self.settings.clone()
            },
            devices,
        )
    }

    fn compile(&self, settings: &Settings, found: &[Found]) -> Result<Compiled, Failure> {
        compile(settings, found, None, &[])
            .map_err(|error| Failure::usage(error.quoting(&self.text).in_file(self.path.display())))
    }
}
