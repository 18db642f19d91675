//! The real programs that the adapters are tested against, and how to get them.
//!
//! `cargo xtask engines` runs this package's binary, which installs the programs and then runs the
//! tests. Those tests are marked `#[ignore]`, so that a plain test run needs neither Java nor root.

pub mod driver;
pub mod programs;
pub mod spark;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A path in the checkout.
pub fn checkout(relative: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("tests/engines is two folders deep")
        .join(relative)
}

/// This process's `PATH`, with `folders` before it.
pub fn path_after(folders: impl IntoIterator<Item = PathBuf>) -> OsString {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let all = folders.into_iter().chain(std::env::split_paths(&inherited));
    std::env::join_paths(all).expect("no folder has a colon in its name")
}

/// Cargo's output folder.
pub fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| checkout("target"), PathBuf::from)
}

/// `cargo`, at the top of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(checkout(""));
    cargo
}

/// Runs a command with its output shown, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Runs a command and returns its standard output. A failure carries its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| cannot_start(command))?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn cannot_start(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot start `{program}`; install it and put it on PATH")
}
