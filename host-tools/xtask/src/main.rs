//! `cargo xtask`: everything that takes more than one `cargo` command.

mod bench;
mod compat;
mod elf;
mod firmware;
mod install;
mod lint;
mod machine;
mod qemu;
mod shell;
mod target;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::shell::{Run, cargo};

const USAGE: &str = "\
Usage: cargo xtask TASK [ARGUMENTS]

  test [ARGS]     install what is missing, build the firmware and run the tests;
                  ARGS go to `cargo test`, as in `cargo xtask test --test pico`
  firmware        build the images into target/firmware and check their budgets
  qemu [--pty] [--sensors] [--blank]
                  boot an emulated board and print the ALIQUOT_BOARD that reaches it
  demo [ARGS]     run `aliquot demo` on an emulated board
  lint            check the formatting and run every linter
  bench [PART]... measure, beside the peers; the parts are core, start, firmware, link,
                  daemon, backlog, usage, caps and decisions
  compat [PART]   hold this checkout to the last release; the parts are api and test
  engines [ARGS]  test against real Spark, Kubernetes, Optuna, promtool and NVIDIA's libraries
  machine [--deb FILE] [ARGS]
                  test the package in a Debian guest, with systemd, reboots and USB;
                  ARGS go to the tests, as in `cargo xtask machine reboot`
  dist [ARGS]     build and check the packages";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (task, rest) = match arguments.split_first() {
        Some((task, rest)) => (task.as_str(), rest),
        None => ("help", &[][..]),
    };
    match run(task, rest) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: &str, arguments: &[String]) -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    match (task, arguments) {
        ("test", _) => test(arguments),
        ("firmware", []) => firmware::build(firmware::Set::Release),
        ("qemu", _) => qemu::serve(arguments),
        ("demo", _) => qemu::demo(arguments),
        ("lint", []) => lint::all(),
        ("bench", _) => bench::run(arguments),
        ("compat", _) => compat::run(arguments),
        ("engines", _) => delegate("aliquot-engines", arguments),
        ("machine", _) => machine::run(arguments),
        ("dist", _) => delegate("aliquot-dist", arguments),
        ("help" | "--help" | "-h", _) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("`{task} {}` is not a task\n\n{USAGE}", arguments.join(" ")),
    }
}

fn test(arguments: &[String]) -> Result<()> {
    install::qemu()?;
    install::pico_emulator()?;
    firmware::build(firmware::Set::WithTestImages)?;
    // With `--tests`, the command is built with the same features as the tests, and so only once.
    cargo("build --locked --workspace --bins --tests").run()?;
    let mut tests = cargo("test --locked --workspace --no-fail-fast");
    tests.args(arguments).run()?;
    if arguments.is_empty() {
        firmware::cargo_in_workspace("test --lib --package aliquot-runtime").run()?;
    }
    Ok(())
}

/// Runs a tool that has a crate of its own and needs the images.
fn delegate(package: &str, arguments: &[String]) -> Result<()> {
    install::qemu()?;
    firmware::build(firmware::Set::Release)?;
    let mut tool = cargo("run --locked --quiet --package");
    tool.args([package, "--"]).args(arguments).run()
}
