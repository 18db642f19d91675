//! `aliquot completions`

use std::process::ExitCode;

use clap::CommandFactory;
use serde_json::json;

use crate::cli::Cli;
use crate::{Context, Failure};

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot completions bash > ~/.local/share/bash-completion/completions/aliquot
  aliquot completions fish > ~/.config/fish/completions/aliquot.fish")]
pub struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "aliquot", &mut script);
    let script = String::from_utf8_lossy(&script);
    context.show(&json!({ "script": script }), || script.to_string())?;
    Ok(ExitCode::SUCCESS)
}
