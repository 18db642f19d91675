//! Java code that is built against Spark's jars.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{checkout, output, programs, target_dir};

/// Compiles one Java file of this package against Spark, and returns the folder of its classes.
pub fn compile(spark_home: &Path, class: &str) -> Result<PathBuf> {
    let classes = target_dir().join("engines").join(class);
    output(
        Command::new("javac")
            .args([
                "-Xlint:all,-path,-classfile",
                "-Werror",
                "-proc:none",
                "-cp",
            ])
            .arg(spark_home.join("jars/*"))
            .arg("-d")
            .arg(&classes)
            .arg(checkout(&format!("tests/engines/spark/{class}.java"))),
    )?;
    Ok(classes)
}

/// The median time, in nanoseconds, that Spark's own allocator takes to assign, acquire and release
/// a quarter of a GPU on eight addresses of which four are full.
pub fn allocator_median_ns() -> Result<u64> {
    let home = programs::spark()?;
    let classes = compile(&home, "AllocatorBenchmark")?;
    let class_path = std::env::join_paths([classes, home.join("jars/*")])?;
    let printed = output(
        Command::new("java")
            .arg("-cp")
            .arg(class_path)
            .arg("AllocatorBenchmark"),
    )?;
    let median = printed.trim().parse();
    median.with_context(|| format!("the benchmark printed {printed:?}, not a number"))
}
