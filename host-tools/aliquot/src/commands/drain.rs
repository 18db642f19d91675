//! `aliquot drain`

use std::process::ExitCode;

use aliquot_client::Drain;

use crate::{Context, Failure, output};

/// Give a device no new work, and let its leases finish
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The device's id, as `status` lists it
    device: String,
}

pub fn run(Args { device }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let applied = context.connect()?.call_again(Drain {
        device: device.clone(),
    })?;
    applied.warnings.iter().for_each(output::note);
    let already = if applied.changed { "" } else { " already" };
    context.show(&applied, || {
        format!("{device}{already} takes no new work; `aliquot resume {device}` undoes that")
    })?;
    Ok(ExitCode::SUCCESS)
}
