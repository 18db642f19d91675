//! `aliquot fence`: the service that does for the system daemon what takes rights over the kernel.
//!
//! systemd starts one for each connection, which only root can make. It obeys each line, and ends with
//! the connection.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use aliquot_fence::{Fence, Order};
use aliquot_gpu::System;

use crate::Failure;

pub fn main() -> Result<ExitCode, Failure> {
    let mut fence = None;
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?).map_err(Failure::usage)? {
            Order::Raise(passes) => {
                Fence::enforce(fence.take(), &passes).map(|it| fence = Some(it))
            }
            Order::Lift => Fence::lift(),
            Order::Limit(cgroup, devices) => limit(&cgroup, &devices),
        };
        let answer = serde_json::json!(answer.map_err(|error| error.to_string()));
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn limit(cgroup: &Path, devices: &[(String, u32)]) -> io::Result<()> {
    // From Linux 6.14 the driver leaves this to a controller, which must be handed down. Before, there is none.
    let _ = std::fs::write(cgroup.with_file_name("cgroup.subtree_control"), "+dmem");
    aliquot_gpu::limit_cgroup(&System::from_env(), cgroup, devices).map_err(io::Error::other)
}
