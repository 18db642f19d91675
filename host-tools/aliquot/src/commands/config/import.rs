//! `aliquot config import`

use std::path::PathBuf;

use aliquot_config::text;
use serde_json::json;

use crate::{Context, Failure, output};

/// Print a YARN scheduler file as TOML, and list what is dropped or changed on standard error
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A capacity-scheduler.xml or a fair-scheduler.xml, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let file = args.file.display();
    let xml = text::read(&args.file, aliquot_yarn::MAX_FILE_MIB)
        .map_err(|error| Failure::usage(format!("{file}: {error}")))?;
    let import =
        aliquot_yarn::import(&xml).map_err(|error| Failure::usage(format!("{file}, {error}")))?;
    let notes: Vec<String> = import.notes.iter().map(ToString::to_string).collect();
    notes.iter().for_each(output::warning);
    let toml = import.settings.to_toml();
    context.show(&json!({ "text": toml, "warnings": notes }), || toml.clone())
}
