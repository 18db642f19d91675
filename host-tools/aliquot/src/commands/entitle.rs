//! `aliquot entitle`

use std::process::ExitCode;

use aliquot_client::Entitle;

use crate::{Context, Failure, output};

/// Change one queue's capacity or limit, until the next `config apply`
///
/// Both change or neither does, and running leases are untouched. It is refused if the queue and its
/// siblings would have more than 100% of their parent. `config show` includes the change.
#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("change").required(true).multiple(true),
    after_help = "\
Examples:
  aliquot entitle vision --capacity 30% --limit 60%
  aliquot entitle users.ana --limit '{ gpu = \"3/2\" }'"
)]
pub struct Args {
    /// The queue. One that a template would make on demand is made now, and stays
    queue: String,

    /// Its guarantee, as in the configuration: 30%, 3w or a table
    #[arg(
        long,
        group = "change",
        value_name = "SHARE",
        allow_hyphen_values = true
    )]
    capacity: Option<String>,

    /// Its ceiling, as in the configuration: 60% or a table
    #[arg(
        long,
        group = "change",
        value_name = "SHARE",
        allow_hyphen_values = true
    )]
    limit: Option<String>,

    /// Change its share of this partition [default: the devices with no label]
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let Args {
        queue,
        capacity,
        limit,
        partition,
    } = args;
    let request = Entitle {
        queue: queue.clone(),
        capacity,
        limit,
        partition,
    };
    let applied = context.connect()?.call_again(request)?;
    applied.warnings.iter().for_each(output::warning);
    context.show(&applied, || match applied.changed {
        true => format!("{queue} has its new entitlement"),
        false => format!("{queue} already has this entitlement; nothing changed"),
    })?;
    Ok(ExitCode::SUCCESS)
}
