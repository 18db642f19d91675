//! The benchmarks. Each part prints its own rows, and measures its peer in the same run.

use std::path::Path;
use std::process::Command;

use aliquot_emulators::instructions;
use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo, command};
use crate::{firmware, install};

const TRACE: &str = "alibaba/openb_pod_list_default.csv";

struct Part {
    name: &'static str,
    title: &'static str,
    run: fn() -> Result<()>,
}

const PARTS: [Part; 9] = [
    Part {
        name: "core",
        title: "The core on the host, beside Spark's allocator",
        run: core,
    },
    Part {
        name: "start",
        title: "Starting a job, beside task-spooler",
        run: start,
    },
    Part {
        name: "firmware",
        title: "Firmware: image sizes, and instructions counted by QEMU",
        run: firmware,
    },
    Part {
        name: "link",
        title: "The link: round trips and bytes",
        run: link,
    },
    Part {
        name: "daemon",
        title: "The daemon with 500 clients, and idle",
        run: daemon,
    },
    Part {
        name: "backlog",
        title: "Submitted jobs, beside HyperQueue and Slurm",
        run: backlog,
    },
    Part {
        name: "usage",
        title: "The accounts of a million jobs",
        run: usage,
    },
    Part {
        name: "caps",
        title: "What a cap costs, on the stand-in driver",
        run: caps,
    },
    Part {
        name: "decisions",
        title: "The quality of decisions, on the Alibaba trace",
        run: decisions,
    },
];

/// Runs the named parts, or all. One that cannot run does not keep the others from it.
pub fn run(names: &[String]) -> Result<()> {
    let known = PARTS.map(|part| part.name);
    for name in names {
        ensure!(
            known.contains(&name.as_str()),
            "`{name}` is not a part; there are {}",
            known.join(", ")
        );
    }
    let mut failed = Vec::new();
    for Part { name, title, run } in PARTS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            println!("\n## {title}\n");
            if let Err(error) = run() {
                eprintln!("error: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these parts did not run: {}",
        failed.join(", ")
    );
    Ok(())
}

/// Every figure is of code that is built as the packages are.
fn dist(action: &str, target: &str) -> Command {
    cargo(&format!(
        "{action} --locked --quiet --profile dist {target}"
    ))
}

fn build_the_command() -> Result<()> {
    dist("build", "--package aliquot").run()
}

fn core() -> Result<()> {
    let mut spark = cargo("run --locked --quiet --package aliquot-engines -- spark-allocator");
    let ours = "bench --locked --quiet --profile dist --package aliquot-core --bench grant";
    cargo(&format!("{ours} --no-run")).run()?;
    // Both on one core: on a shared machine, two cores can differ by half.
    let mut pinned = command(&format!(
        "taskset --cpu-list {} cargo {ours}",
        first_core()?
    ));
    pinned.env("SPARK_CLASS_PATH", spark.read()?).run()
}

/// The first core that this process may run on.
fn first_core() -> Result<u32> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let first = list.and_then(|list| list.trim().split([',', '-']).next()?.parse().ok());
    first.context("/proc/self/status lists no core")
}

fn start() -> Result<()> {
    install::program("tsp", "task-spooler")?;
    build_the_command()?;
    dist("run", "--package aliquot-job-tests --bin bench-start").run()
}

fn firmware() -> Result<()> {
    install::qemu()?;
    firmware::build(firmware::Set::WithTestImages)?;
    println!("{:48} {:>10} {:>10}", "", "count", "budget");
    for row in instructions::measure() {
        let budget = match row.budget() {
            Some(budget) if row.count > budget => format!(" {budget:>10}  over"),
            Some(budget) => format!(" {budget:>10}"),
            None => String::new(),
        };
        println!("{:48} {:>10}{budget}", row.name, row.count);
    }
    Ok(())
}

fn link() -> Result<()> {
    dist("run", "--package aliquot-faults --bin costs").run()
}

fn daemon() -> Result<()> {
    build_the_command()?;
    dist(
        "run",
        "--package aliquot-system-tests --example daemon_bench",
    )
    .run()
}

fn backlog() -> Result<()> {
    let (python, slurm) = (install::hyperqueue()?, install::slurm()?);
    install::program("ip", "iproute2")?;
    build_the_command()?;
    let mut bench = command("unshare --net --uts");
    bench.arg(python).arg("tests/system/bench/backlog.py");
    // Cargo sets it, and it would send every program's loader through a dozen folders.
    bench.env_remove("LD_LIBRARY_PATH");
    let ran = bench.arg("target/dist/aliquot").arg(slurm).run();
    ran.context("this part needs root")
}

fn caps() -> Result<()> {
    build_the_command()?;
    dist("run", "--package aliquot-gpu-tests --example caps_bench").run()
}

fn usage() -> Result<()> {
    build_the_command()?;
    dist(
        "run",
        "--package aliquot-system-tests --example usage_bench",
    )
    .run()
}

fn decisions() -> Result<()> {
    let reference = std::env::var_os("ALIQUOT_REFERENCE_DIR")
        .with_context(|| format!("set ALIQUOT_REFERENCE_DIR to a folder that holds {TRACE}"))?;
    let mut example = dist("run", "--package aliquot-simulate");
    example.args(["--example", "decisions", "--"]);
    example.arg(Path::new(&reference).join(TRACE)).run()
}
