//! The options that every command takes.

use serde::Serialize;

use crate::{Failure, output};

/// The global options, and what follows from them.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// The arbiter: auto, builtin, a serial device, or unix:PATH
    #[arg(long, global = true, env = "ALIQUOT_BOARD", value_name = "BOARD")]
    pub board: Option<String>,
}

impl Context {
    /// Prints a result: `value` with `--json`, and otherwise the line or lines from `text`.
    pub fn show(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        if self.json {
            output::json(value)
        } else {
            output::line(text().trim_end_matches('\n'))
        }
    }
}
