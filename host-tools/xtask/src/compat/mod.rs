//! Holding this checkout to what the last release promised.

mod api;
mod release;

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::shell::{Run, cargo};
use crate::{firmware, install};
pub use release::Release;

const BUILD: &str = "target/compat";

/// Both parts run, so that one pass shows all that is broken.
pub fn run(arguments: &[String]) -> Result<()> {
    let parts: Vec<_> = arguments.iter().map(String::as_str).collect();
    let results = match parts[..] {
        [] => vec![api::check(), test(&[])],
        ["api"] => vec![api::check()],
        ["test", ref filter @ ..] => vec![test(filter)],
        _ => bail!("the parts of `compat` are `api` and `test [NAME]`"),
    };
    let failures = results.into_iter().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n       "));
    Ok(())
}

/// Runs the release's programs beside this checkout's.
fn test(filter: &[&str]) -> Result<()> {
    install::qemu()?;
    let release = Release::fetch()?;
    let (programs, image) = (release.build_programs()?, release.build_firmware()?);
    firmware::build(firmware::Set::Release)?;
    // With the whole workspace's features, this reuses what `cargo xtask test` has built.
    cargo("build --locked --workspace --bin aliquot --test compat").run()?;
    let mut tests = cargo("test --locked --workspace --test compat -- --include-ignored");
    tests.env("ALIQUOT_RELEASED_BIN_DIR", programs);
    tests.env("ALIQUOT_RELEASED_FIRMWARE", image);
    tests.args(filter).run()
}

/// Leaves a file alone if it is up to date, so that Cargo does not build it again.
fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).ok().as_deref() != Some(contents.as_ref()) {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, contents)?;
    }
    Ok(())
}
