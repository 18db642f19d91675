//! `aliquot renew`

use std::process::ExitCode;

use aliquot_client::{LeaseId, Renew};

use super::acquire::summary;
use crate::{Context, Failure};

/// Give a lease from `acquire` a new time to live, counted from now
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The lease
    lease: LeaseId,

    /// The new time to live, such as 2h [default: the one it has]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    ttl: Option<String>,
}

pub fn run(Args { lease, ttl }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let lease = context.connect()?.call_again(Renew { lease, ttl })?;
    context.show(&lease, || summary(&lease))?;
    Ok(ExitCode::SUCCESS)
}
