//! What `cargo xtask engines` runs.

use std::process::Command;

use aliquot_engines::{checkout, programs, run, spark};
use anyhow::{Result, bail, ensure};

const USAGE: &str = "\
usage: cargo xtask engines [spark] [kubernetes] [prometheus]   install and test (default: all)
       cargo xtask engines install                             only install the programs
       cargo xtask engines spark-allocator                     print Spark's median in ns";

const ENGINES: [&str; 3] = ["prometheus", "spark", "kubernetes"];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [] => test(&ENGINES),
        ["install"] => install(&ENGINES),
        ["spark-allocator"] => {
            println!("{}", spark::allocator_median_ns()?);
            Ok(())
        }
        _ if arguments.iter().all(|name| ENGINES.contains(name)) => test(&arguments),
        _ => bail!("unknown arguments\n{USAGE}"),
    }
}

/// Downloads wait for the network, so they run side by side.
fn install(engines: &[&str]) -> Result<()> {
    std::thread::scope(|scope| {
        let installs: Vec<_> = engines
            .iter()
            .map(|&engine| {
                scope.spawn(move || match engine {
                    "spark" => programs::spark(),
                    "kubernetes" => programs::kubernetes().and(programs::container_runtime()),
                    _ => programs::promtool(),
                })
            })
            .collect();
        installs
            .into_iter()
            .try_for_each(|install| install.join().expect("an install panicked").map(drop))
    })
}

fn test(engines: &[&str]) -> Result<()> {
    install(engines)?;
    run(cargo().args(["build", "--package", "aliquot"]))?;
    let mut failed = Vec::new();
    for &engine in engines {
        let mut test = cargo();
        match engine {
            "prometheus" => test
                .args([
                    "test",
                    "--package",
                    "aliquot-gpu-tests",
                    "--test",
                    "promtool",
                ])
                .env("PROMTOOL", programs::promtool()?),
            _ => test.args(["test", "--package", "aliquot-engines", "--test", engine]),
        };
        if run(test.args(["--", "--include-ignored", "--nocapture"])).is_err() {
            failed.push(engine);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(checkout(""));
    cargo
}
