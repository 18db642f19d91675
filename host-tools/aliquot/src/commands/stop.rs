//! `aliquot stop`

use std::process::ExitCode;

use aliquot_client::{Client, Code, Stop};

use crate::{Context, Failure};

/// Stop the daemon. Jobs go on and keep their leases
///
/// The next command starts it again, and waiting requests keep their places.
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let stopped = match Client::connect(&context.home()?) {
        Ok(client) => stop(client).map(|()| true)?,
        Err(error) if error.code == Code::Unreachable => false,
        Err(error) => return Err(error.into()),
    };
    context.show(&serde_json::json!({ "stopped": stopped }), || {
        if stopped {
            "the daemon has stopped"
        } else {
            "no daemon was running"
        }
        .to_owned()
    })?;
    Ok(ExitCode::SUCCESS)
}

fn stop(mut client: Client) -> Result<(), Failure> {
    match client.call(Stop {}) {
        Err(error) if error.code != Code::Disconnected => return Err(error.into()),
        _ => {}
    }
    // The connection closes once the daemon has let go of its home and its board.
    while client.next_notice(None).is_ok() {}
    Ok(())
}
