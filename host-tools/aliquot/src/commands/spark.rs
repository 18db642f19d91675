//! `aliquot spark`

use std::process::ExitCode;

use aliquot_client::{DeviceState, GetStatus};
use serde::Serialize;

use crate::{Context, Failure, output};

/// Share GPUs with Apache Spark
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  aliquot spark discover")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print this box's devices as the JSON of a Spark resource discovery script
    Discover,
}

/// Spark's `ResourceInformation`.
#[derive(Serialize)]
struct Resource {
    name: &'static str,
    addresses: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let Command::Discover = args.command;
    let devices = context.connect()?.call_again(GetStatus {})?.devices;
    if devices.is_empty() {
        return Err(Failure::usage("this box has no device to offer Spark")
            .hint("declare devices in a configuration; `aliquot init` writes one to start from"));
    }
    // Spark asks once in a worker's life, so a device that is resting now is listed too. The plugin
    // only ever takes slices of devices that are ready.
    for device in devices
        .iter()
        .filter(|device| device.state != DeviceState::Ready)
    {
        output::warning(format_args!(
            "device {} takes no new work at present",
            device.id
        ));
    }
    output::json(&Resource {
        name: "gpu",
        addresses: devices.into_iter().map(|device| device.id).collect(),
    })?;
    Ok(ExitCode::SUCCESS)
}
