//! `aliquot board watchdog`

use aliquot_client::Done;
use aliquot_view::{Overview, watchdog_in_words};
use serde_json::json;

use crate::context::require;
use crate::{Context, Failure};

/// Show whether the board would restart a silent host, or turn that off for a while
///
/// Turn it off before you pull the board's cable, suspend the host or stop the daemon in a debugger.
/// It stays off until you turn it on, or the daemon starts again.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Arm or disarm it
    #[arg(value_parser = ["on", "off"])]
    state: Option<String>,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let mut client = context.connect()?;
    client.again(|it| require(it, "watchdog", "for a watchdog"))?;
    if let Some(state) = &args.state {
        let request = json!({"op": "set_watchdog", "armed": state == "on"});
        let _: Done = client.again(|it| it.call_untyped(&request, false))?;
    }
    let overview = client.again(Overview::fetch)?;
    if let Some(problem) = overview.status.arbiter.problem {
        return Err(Failure::unreachable(problem));
    }
    let watchdog = overview.watchdog;
    context.show(&json!({ "watchdog": watchdog }), || match &watchdog {
        Some(watchdog) => watchdog_in_words(watchdog),
        None => {
            "there is no watchdog; it takes a board, and [watchdog] in the configuration".into()
        }
    })
}
