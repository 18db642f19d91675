//! Java code that is built against Spark's jars.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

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

/// Compiles the benchmark of Spark's own allocator, and gives the class path that runs it.
pub fn allocator_class_path() -> Result<OsString> {
    let home = programs::spark()?;
    let classes = compile(&home, "AllocatorBenchmark")?;
    Ok(std::env::join_paths([classes, home.join("jars/*")])?)
}
