//! `aliquot manual`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use serde_json::json;

use crate::cli::Cli;
use crate::{Context, Failure};

/// Write the man pages into a folder
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  aliquot manual ~/.local/share/man/man1")]
pub struct Args {
    /// Where to put aliquot.1 and a page for each command; made if it is missing
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let shown = folder.display().to_string();
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .map_err(|error| Failure::usage(format!("cannot write man pages in {shown}: {error}")))?;
    context.show(&json!({ "folder": shown }), || {
        format!("Wrote the man pages in {shown}")
    })?;
    Ok(ExitCode::SUCCESS)
}
