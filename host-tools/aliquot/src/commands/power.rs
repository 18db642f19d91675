//! `aliquot power`

use std::process::ExitCode;

use aliquot_client::{Applied, Code, Error};
use aliquot_view::{Overview, power_in_words};
use serde_json::json;

use crate::context::require;
use crate::{Context, Failure};

/// Show the power budget, or change it
///
/// A budget that is set here lasts until it is reset, across reboots and new configurations. While
/// it is low, requests that fit only the configured one wait.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot power
  aliquot power 45W       On battery
  aliquot power --reset   On mains again")]
pub struct Args {
    /// The new budget, such as 450W
    #[arg(value_name = "WATTS", allow_hyphen_values = true)]
    budget: Option<String>,

    /// Go back to the configuration's budget
    #[arg(long, conflicts_with = "budget")]
    reset: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    if args.budget.as_deref() == Some("reset") {
        return Err(Error::new(Code::Invalid, "\"reset\" is no budget; use --reset").into());
    }
    let mut client = context.connect()?;
    client.again(|it| require(it, "power", "for a power budget"))?;
    if args.reset || args.budget.is_some() {
        let request = json!({"op": "set_budget", "budget": args.budget});
        let _: Applied = client.again(|it| it.call_untyped(&request, false))?;
    }
    let power = client.again(Overview::fetch)?.power;
    if args.budget.is_some()
        && power
            .as_ref()
            .is_some_and(|it| it.budget_mw > it.configured_mw)
    {
        crate::output::warning(
            "that is more than the configured budget, and so may overload the supply",
        );
    }
    context.show(&json!({ "power": power }), || match &power {
        Some(power) => power_in_words(power),
        None => "there is no power budget; [power] in the configuration sets one".into(),
    })?;
    Ok(ExitCode::SUCCESS)
}
