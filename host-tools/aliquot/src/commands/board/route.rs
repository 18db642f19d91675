//! The way to a board that may or may not be in use.

use aliquot_board::{Address, OpenError};
use aliquot_client::{Client, GetBoardInfo, Hello, Request};
use serde_json::Value;

use crate::{Context, Failure};

/// Who holds the board's port.
pub enum Route {
    Daemon(Box<Client>),
    Direct(Address),
}

/// No daemon is started: one on a new home would settle on an arbiter.
pub fn route(context: &Context, is_in_bootloader: bool) -> Result<Route, Failure> {
    let given = context.board.as_deref().unwrap_or("auto").parse();
    let address = match given.map_err(Failure::usage)? {
        Address::Builtin => Address::Auto,
        address => address,
    };
    if let Ok(mut client) = Client::connect(&context.home()?) {
        let hello: Value = client.call_untyped(&Request::from(Hello {}), false)?;
        // A daemon that has fallen back holds its board's port, or takes it as soon as it is there.
        let absent = hello["stands_in_for"].as_str();
        let used = absent.or(hello["board"].as_str()).unwrap_or_default();
        let is_meant =
            used != "builtin" && (address == Address::Auto || used == address.to_string());
        // If the daemon's board is up, the one in its bootloader is another.
        let may_be_another = is_in_bootloader && absent.is_none();
        if is_meant && !(may_be_another && client.call(GetBoardInfo {})?.arbiter.connected) {
            return Ok(Route::Daemon(Box::new(client)));
        }
    }
    Ok(Route::Direct(address))
}

pub fn open_failure(error: &OpenError) -> Failure {
    match error {
        OpenError::NotPermitted(_) => Failure::not_permitted(error),
        OpenError::Busy(_) | OpenError::Other(..) => Failure::unreachable(error),
        _ => Failure::usage(error),
    }
}
