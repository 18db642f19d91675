//! The benchmarks.

use anyhow::Result;

use crate::firmware;

pub fn run(_arguments: &[String]) -> Result<()> {
    firmware::build(firmware::Set::WithTestImages)
}
