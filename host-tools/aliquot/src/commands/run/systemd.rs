//! The keeper under systemd: getting into the delegated cgroups, and noticing a shutdown.

use std::process::Command;

use aliquot_client::{Client, Code, Error, Home, HomeKind, Launch, LeaseId};
use aliquot_job::Placed;
use aliquot_logic::keeper::{Company, Place};
use serde_json::json;

/// Has the system daemon move this process. `None` under any other daemon.
///
/// It takes a connection of its own, so that it can wait for a daemon that is restarting and leave
/// the lease's connection as it is.
pub fn place(home: &Home, lease: LeaseId, with: Company) -> Option<Result<Placed, Error>> {
    if home.kind() != HomeKind::System {
        return None;
    }
    let mut request = json!(Place { lease, with });
    request["op"] = "place".into();
    let ask = || {
        Client::connect_or_start(home, &Launch::this_program(None))?.call_untyped(&request, false)
    };
    Some(ask().or_else(|error| match error.code {
        Code::Disconnected => ask(),
        _ => Err(error),
    }))
}

/// Whether systemd is shutting the host down. Its SIGTERM is the same as for stopping one unit.
pub fn is_shutting_down() -> bool {
    let state = Command::new("systemctl").arg("is-system-running").output();
    state.is_ok_and(|state| state.stdout == b"stopping\n")
}
