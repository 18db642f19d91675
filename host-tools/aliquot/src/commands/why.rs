//! `aliquot why`

use std::process::ExitCode;

use aliquot_client::{LeaseId, LeaseState, Why};

use crate::{Context, Failure};

/// Say why a lease waits, or why it ended
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The lease
    lease: LeaseId,
}

pub fn run(Args { lease }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let why = context.connect()?.call_again(Why { lease })?;
    context.show(&why, || {
        let verb = match why.state {
            Some(LeaseState::Waiting) => "waits",
            Some(LeaseState::Granted) => "is granted",
            Some(LeaseState::Preempting) => "is ending",
            None => "ended",
        };
        let details: String = why
            .details
            .iter()
            .map(|detail| format!("\n  {detail}"))
            .collect();
        format!("lease {lease} {verb}: {}{details}", why.reason)
    })?;
    Ok(ExitCode::SUCCESS)
}
