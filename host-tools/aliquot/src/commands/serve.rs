//! `aliquot serve`

use std::io::Write;
use std::process::ExitCode;

use aliquot_daemon::{Options, Server};

use crate::{Context, Failure, output};

/// Run the daemon in the foreground
///
/// Other commands start it on demand, so this is for service managers and for --metrics. SIGTERM,
/// Ctrl-C and `aliquot stop` stop it, and none of them ends a lease.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9835
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,

    /// Report on standard output to the command that started this one, then close it
    #[arg(long, hide = true)]
    background: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    // SAFETY: nothing before this point starts a thread.
    unsafe { crate::context::leave_cap() };
    let home = context.home()?;
    let options = Options {
        home: home.clone(),
        board: context.board.clone(),
        metrics: args.metrics,
    };
    let started = Server::start(options);
    if args.background {
        // A rival that got there first serves the caller just as well.
        if let Err(error) = &started
            && error.code != aliquot_client::Code::Conflict
        {
            let _ = output::json(error);
        }
        let _ = std::io::stdout().flush();
        rustix::stdio::dup2_stdout(std::io::stderr()).map_err(Failure::other)?;
    }
    let server = started?;
    output::note(format_args!("listening on {}", home.socket().display()));
    server.run()?;
    Ok(ExitCode::SUCCESS)
}
