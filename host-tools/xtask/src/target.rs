//! Getting a `core` library for the boards' processor.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::install::announce;
use crate::shell::{self, Run, command, exists};

pub const TRIPLE: &str = "thumbv6m-none-eabi";
const SOURCE_IN_PREFIX: &str = "lib/rustlib/src/rust/library";

/// Makes `cargo` build for the boards, with rustup's `core` or, failing that, one from source.
///
/// `ALIQUOT_BUILD_CORE=1` takes the second way even where the first is open.
pub fn select(cargo: &mut Command) -> Result<()> {
    cargo.args(["--target", TRIPLE]);
    if std::env::var_os("ALIQUOT_BUILD_CORE").is_none() && (is_installed()? || add_by_rustup()?) {
        return Ok(());
    }
    // Building `core` is unstable, and the variable that says where its source is belongs to
    // cargo's own tests. Both stay in this one fallback, which leaves the toolchain as it is.
    cargo
        .arg("-Zbuild-std=core")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source()?);
    Ok(())
}

fn is_installed() -> Result<bool> {
    let mut rustc = command("rustc --print target-libdir --target");
    Ok(Path::new(&rustc.arg(TRIPLE).read()?).exists())
}

/// Once the fallback has been set up, rustup is not tried again at every build.
fn add_by_rustup() -> Result<bool> {
    if !exists("rustup") || downloaded_prefix()?.join(SOURCE_IN_PREFIX).exists() {
        return Ok(false);
    }
    eprintln!("xtask: installing the Rust target with `rustup target add {TRIPLE}`");
    let added = command("rustup target add").arg(TRIPLE).run().is_ok();
    Ok(added && is_installed()?)
}

fn rust_version() -> Result<String> {
    let line = command("rustc --version").read()?;
    Ok(line.split(' ').nth(1).unwrap_or_default().to_owned())
}

fn downloaded_prefix() -> Result<PathBuf> {
    Ok(shell::cache()?.join(format!("rust-src-{}", rust_version()?)))
}

/// The source of the standard library: the toolchain's own, or the same version from conda-forge.
fn source() -> Result<PathBuf> {
    let own = Path::new(&command("rustc --print sysroot").read()?).join(SOURCE_IN_PREFIX);
    if own.exists() {
        return Ok(own);
    }
    let prefix = downloaded_prefix()?;
    if !prefix.join(SOURCE_IN_PREFIX).exists() {
        ensure!(
            exists("micromamba"),
            "Rust has no {TRIPLE} target here; run `rustup target add {TRIPLE}`, or install your \
             distribution's rust-src package, or install micromamba so that it can be fetched"
        );
        announce("Rust's library source from conda-forge", prefix.display());
        command("micromamba create --yes --quiet --channel conda-forge --no-deps --prefix")
            .arg(&prefix)
            .arg(format!("rust-src={}", rust_version()?))
            .run()?;
    }
    Ok(prefix.join(SOURCE_IN_PREFIX))
}
