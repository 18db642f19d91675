//! What `cargo xtask engines` runs.

use std::thread::{self, ScopedJoinHandle};

use aliquot_engines::{cargo, driver, programs, run, spark};
use anyhow::{Result, bail, ensure};

const USAGE: &str = "\
usage: cargo xtask engines [ENGINE]...        install and test (default: all)
       cargo xtask engines install            only install the programs
       cargo xtask engines spark-allocator    print its benchmark's class path

The engines are containers, cuda, kubernetes, prometheus, python, slurm and spark.";

const ENGINES: [&str; 7] = [
    "cuda",
    "prometheus",
    "python",
    "slurm",
    "spark",
    "kubernetes",
    "containers",
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [] => test(&ENGINES),
        ["install"] => install(&ENGINES),
        ["spark-allocator"] => {
            println!("{}", spark::allocator_class_path()?.display());
            Ok(())
        }
        _ if arguments.iter().all(|name| ENGINES.contains(name)) => test(&arguments),
        _ => bail!("unknown arguments\n{USAGE}"),
    }
}

fn install(engines: &[&str]) -> Result<()> {
    side_by_side(engines, |engine| {
        match engine {
            "containers" => {
                (programs::podman().and(programs::docker())).and(programs::container_runtime())
            }
            "cuda" => {
                (programs::cuda_packages().and(programs::cuda_driver())).and(programs::jemalloc())
            }
            "python" => programs::python_packages(),
            "slurm" => programs::slurm().and(programs::slurm_tools()),
            "spark" => programs::spark(),
            "kubernetes" => programs::kubernetes().and(programs::container_runtime()),
            _ => programs::promtool(),
        }
        .map(drop)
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
    side_by_side(engines, |engine| {
        let mut test = cargo();
        test.args(["test", "--workspace"]).args(test_target(engine));
        if engine == "prometheus" {
            test.env("PROMTOOL", programs::promtool()?);
        }
        run(test.args(["--", "--include-ignored", "--nocapture"]))
    })
}

/// Downloads and tests both spend much of their time waiting, so all engines go at once.
fn side_by_side(engines: &[&str], step: impl Fn(&str) -> Result<()> + Sync) -> Result<()> {
    let step = &step;
    let failures: Vec<_> = thread::scope(|scope| {
        let start = |&engine| (engine, scope.spawn(move || step(engine)));
        let threads: Vec<_> = engines.iter().map(start).collect();
        let results = threads
            .into_iter()
            .map(|(engine, thread)| (engine, join(thread)));
        results
            .filter_map(|(engine, result)| Some(format!("{engine}: {:#}", result.err()?)))
            .collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn test_target(engine: &str) -> [&str; 2] {
    match engine {
        "prometheus" => ["--test", "promtool"],
        _ => ["--test", engine],
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("the thread does not panic")
}
