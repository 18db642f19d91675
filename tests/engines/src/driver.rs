//! The Kubernetes driver, which is a workspace of its own.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{checkout, run, target_dir};

/// `cargo VERB` on the driver. It shares the main output folder, and so some dependencies.
pub fn cargo(verb: &str) -> Command {
    let mut cargo = crate::cargo();
    cargo.arg(verb).arg("--target-dir").arg(target_dir());
    cargo
        .arg("--manifest-path")
        .arg(checkout("adapters/kubernetes/Cargo.toml"));
    cargo
}

/// The driver's program, built if need be.
pub fn program() -> Result<PathBuf> {
    run(cargo("build").arg("--quiet"))?;
    Ok(target_dir().join("debug/aliquot-dra"))
}
