//! The options that every command takes.

use aliquot_client::{Client, Code, Error, Home, Launch};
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
    /// Connects to the daemon, and starts it if need be.
    pub fn connect(&self) -> Result<Client, Failure> {
        connect_to(&self.home()?, &self.launch())
    }

    /// The folder that holds the daemon's socket and state.
    pub fn home(&self) -> Result<Home, Failure> {
        Ok(Home::find()?)
    }

    /// How to start the daemon.
    pub fn launch(&self) -> Launch {
        Launch::this_program(self.board.clone())
    }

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

/// Connects to the daemon of `home`, starts it if need be, and passes on what it has to remark.
pub fn connect_to(home: &Home, launch: &Launch) -> Result<Client, Failure> {
    let mut client = Client::connect_or_start(home, launch)?;
    if let Some(remark) = client.take_remark() {
        output::note(remark);
    }
    Ok(client)
}

/// Fails unless the daemon lists `capability`. `purpose` follows "too old" in the complaint.
pub fn require(client: &mut Client, capability: &str, purpose: &str) -> Result<(), Error> {
    if (client.capabilities()?.capabilities).contains(&capability.into()) {
        return Ok(());
    }
    let message = format!(
        "the daemon that runs is too old {purpose}; restart it with `aliquot stop`, which ends no job"
    );
    Err(Error::new(Code::Version, message))
}

/// Has this process, and those that it starts, see the real cards though it runs inside a capped job.
///
/// # Safety
/// The process must have only one thread.
pub unsafe fn leave_cap() {
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::remove_var(aliquot_caps::VARIABLE) };
}
