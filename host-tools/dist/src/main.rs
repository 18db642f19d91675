//! `cargo xtask dist`: the packages, and a check of every way to install Aliquot.

mod crates;
mod packages;
mod trial;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const AARCH64: &str = "aarch64-unknown-linux-gnu";

const USAGE: &str = "\
Usage: cargo xtask dist [check | deb SOURCE PROGRAM FILE]

  (nothing)  make the archive and the .deb in target/dist
  check      install from git, from the packaged crates, from the archive and from the .deb,
             and run a job with each; it builds without optimisation, to be quick
  deb        make the .deb FILE from the folder SOURCE and a PROGRAM that is built already";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[String]) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(checkout()?);
    match arguments {
        [] => release(&sh),
        [task] if task == "check" => check(&sh),
        [task, source, program, deb] if task == "deb" => {
            let (program, deb) = (sh.current_dir().join(program), sh.current_dir().join(deb));
            sh.change_dir(source);
            packages::build_deb(&sh, &program, &deb)
        }
        _ => bail!("{USAGE}"),
    }
}

fn checkout() -> std::io::Result<PathBuf> {
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).canonicalize()
}

fn release(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked --profile dist --package aliquot").run()?;
    let out = crates::Workspace::read(sh)?.target.join("dist");
    let made = packages::build(sh, &out.join("aliquot"), &out)?;
    for file in made.files() {
        println!("{}", file.display());
    }
    Ok(())
}

fn check(sh: &Shell) -> Result<()> {
    let workspace = crates::Workspace::read(sh)?;
    workspace.check_metadata()?;
    let away = sh.create_temp_dir()?;
    let away = away.path();

    let from_git = workspace.install_from_git(sh, &away.join("git"))?;
    trial::run_a_job(sh, &from_git, "cargo install --git")?;
    let from_crates = workspace.install_from_crates(sh, &away.join("crates"))?;
    trial::run_a_job(sh, &from_crates, "the packaged crates")?;

    let made = packages::build(sh, &from_git, &away.join("dist"))?;
    for (kind, prefix) in made.unpack(sh, &away.join("unpacked"))? {
        trial::has_every_part(&prefix, kind)?;
        trial::run_a_job(sh, &prefix.join("bin/aliquot"), kind)?;
        trial::run_a_call(sh, &prefix, kind)?;
    }
    check_aarch64(sh)
}

/// Jetsons are aarch64. Checking needs the target's standard library, and a linker for the caps.
fn check_aarch64(sh: &Shell) -> Result<()> {
    let library = cmd!(sh, "rustc --print target-libdir --target {AARCH64}").read()?;
    if !sh.path_exists(&library) {
        let add = cmd!(sh, "rustup target add {AARCH64}");
        if add.ignore_stderr().run().is_err() {
            println!("NOT CHECKED: rustup cannot get {AARCH64} here");
            return Ok(());
        }
    }
    cmd!(
        sh,
        "cargo check --locked --package aliquot --target {AARCH64}"
    )
    // Otherwise SQLite would be compiled, which needs a C compiler for that target.
    .env("LIBSQLITE3_SYS_USE_PKG_CONFIG", "1")
    .env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    )
    .run()?;
    println!("ok: the command passes `cargo check` for {AARCH64}");
    Ok(())
}
