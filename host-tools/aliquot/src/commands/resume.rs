//! `aliquot resume`

use std::process::ExitCode;

use aliquot_client::Resume;

use crate::{Context, Failure};

/// Let a drained device take work again
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The device's id, as `status` lists it
    device: String,
}

pub fn run(Args { device }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let applied = context.connect()?.call_again(Resume {
        device: device.clone(),
    })?;
    context.show(&applied, || match applied.changed {
        true => format!("{device} is no longer drained"),
        false => format!("{device} was not drained; nothing changed"),
    })?;
    Ok(ExitCode::SUCCESS)
}
