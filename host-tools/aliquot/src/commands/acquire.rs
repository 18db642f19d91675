//! `aliquot acquire`

use std::process::ExitCode;
use std::time::Instant;

use aliquot_client::{Acquire, Client, Code, Error, Hold, Lease, LeaseState, Notice};
use aliquot_logic::asked::Newer;
use aliquot_logic::gpu_use::GpuUse;

use crate::outage::{self, Patience};
use crate::request::RequestArgs;
use crate::session::Session;
use crate::{Context, Failure, output};

/// Take a slice that outlives this command, and print its lease
///
/// The lease lasts until it is released or its time to live runs out. Its id goes to standard
/// output; with --json, so do its devices and the variables that a job needs.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lease=$(aliquot acquire --gpu 1/2 --ttl 8h)
  aliquot renew $lease
  aliquot release $lease
  aliquot acquire --gpu-mem 10GiB --pid 4242")]
pub struct Args {
    /// How long the lease lasts after its grant, unless it is renewed [default: 1h]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    ttl: Option<String>,

    /// Take in this process and its descendants, on the card that they are on; the lease lasts until
    /// they exit, and ending it ends them
    #[arg(long, conflicts_with = "ttl")]
    pid: Option<u32>,

    /// Return at once, even if the lease is still waiting
    #[arg(long)]
    detach: bool,

    #[command(flatten)]
    request: RequestArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let request = Acquire {
        hold: args.pid.map_or(Hold::Deadline, |_| Hold::Processes),
        pid: args.pid,
        ttl: args.ttl,
        block: !args.detach,
        ..args.request.to_acquire()
    };
    let newer = Newer {
        sole: args.pid.is_some(),
        ..args.request.newer()
    };
    let patience = Patience {
        is_detached: args.detach,
        is_quiet: false,
    };
    let Granted { lease, gpu_use } = outage::ride_out(
        &mut Session::open(context)?,
        &request,
        &patience,
        |client, request| acquire(client, request, &newer),
        |until| {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
            Ok(())
        },
    )?;
    if !context.json {
        output::note(summary(&lease));
    }
    let mut shown = serde_json::json!(lease);
    gpu_use.spell_out(&mut shown);
    context.show(&shown, || lease.lease.to_string())?;
    Ok(ExitCode::SUCCESS)
}

#[derive(serde::Deserialize)]
struct Granted {
    #[serde(flatten)]
    lease: Lease,
    #[serde(flatten)]
    gpu_use: GpuUse,
}

/// The request's key finds the same lease again after a restart of the daemon.
fn acquire(client: &mut Client, request: &Acquire, newer: &Newer) -> Result<Granted, Error> {
    let mut has_waited = false;
    loop {
        let mut watch = |notice| {
            if let Notice::Waiting(lease) = notice
                && !std::mem::replace(&mut has_waited, true)
            {
                output::note(summary(&lease));
            }
        };
        match client.acquire_untyped(request, newer, Some(&mut watch)) {
            Err(error) if error.code == Code::Disconnected && has_waited => client.reconnect()?,
            Err(error) if error.code == Code::Disconnected => {
                return client.again(|client| client.acquire_untyped(request, newer, None));
            }
            reply => return reply,
        }
    }
}

/// Where a lease stands, in one line.
pub fn summary(lease: &Lease) -> String {
    let id = lease.lease;
    if lease.state != LeaseState::Granted {
        let verb = if lease.state == LeaseState::Waiting {
            "waits"
        } else {
            "is ending"
        };
        return format!(
            "lease {id} {verb}: {}",
            lease.reason.as_deref().unwrap_or("no room yet")
        );
    }
    let left = lease.remaining_ms.map(|millis| {
        let seconds = std::time::Duration::from_secs(millis.div_ceil(1000));
        format!(" for {}", aliquot_config::format_duration(seconds))
    });
    let holding = holding(lease, " and of ");
    format!("lease {id} has {holding}{}", left.unwrap_or_default())
}

/// "1/3 of GPU-1a2b", with `and` between devices.
pub fn holding(lease: &Lease, and: &str) -> String {
    match lease.devices.is_empty() {
        true => "no GPU".into(),
        false => format!("{} of {}", lease.gpu, lease.devices.join(and)),
    }
}
