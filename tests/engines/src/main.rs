//! What `cargo xtask engines` runs.

use std::thread::{self, ScopedJoinHandle};

use aliquot_engines::{cargo, driver, programs, run, spark};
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
    thread::scope(|scope| {
        let start = |&engine| {
            scope.spawn(move || match engine {
                "spark" => programs::spark(),
                "kubernetes" => programs::kubernetes().and(programs::container_runtime()),
                _ => programs::promtool(),
            })
        };
        let installs: Vec<_> = engines.iter().map(start).collect();
        installs
            .into_iter()
            .try_for_each(|install| join(install).map(drop))
    })
}

fn build(engines: &[&str]) -> Result<()> {
    // With the whole workspace's features, this reuses what `cargo xtask test` has built.
    let mut build = cargo();
    build.args(["build", "--workspace", "--bin", "aliquot"]);
    run(build.args(engines.iter().flat_map(|engine| test_target(engine))))?;
    if engines.contains(&"kubernetes") {
        driver::program()?;
        run(&mut driver::cargo("test"))?;
    }
    Ok(())
}

fn test(engines: &[&str]) -> Result<()> {
    thread::scope(|scope| {
        let installed = scope.spawn(|| install(engines));
        build(engines).and(join(installed))
    })?;
    let mut failed = Vec::new();
    for &engine in engines {
        let mut test = cargo();
        test.args(["test", "--workspace"]).args(test_target(engine));
        if engine == "prometheus" {
            test.env("PROMTOOL", programs::promtool()?);
        }
        if run(test.args(["--", "--include-ignored", "--nocapture"])).is_err() {
            failed.push(engine);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn test_target(engine: &str) -> [&str; 2] {
    match engine {
        "prometheus" => ["--test", "promtool"],
        _ => ["--test", engine],
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("an install panicked")
}
