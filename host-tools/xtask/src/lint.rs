//! Every formatter and linter. All of them run, so that one pass shows all that is wrong.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo, command};
use crate::{firmware, install};

/// The workspaces that build for the host.
const HOST_WORKSPACES: [&str; 3] = [".", "adapters/kubernetes", "tests/fuzz"];
const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn all() -> Result<()> {
    let mut failures = Vec::new();
    for mut linter in rust()?.into_iter().chain(scripts()?) {
        failures.extend(linter.run().err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n       "));
    Ok(())
}

fn with<S: AsRef<std::ffi::OsStr>>(
    mut command: Command,
    more: impl IntoIterator<Item = S>,
) -> Command {
    command.args(more);
    command
}

fn rust() -> Result<Vec<Command>> {
    let mut linters = vec![
        // They belong to no crate. Clippy reads them through the build script that compiles them.
        with(
            command("rustfmt --check --edition 2024"),
            files(Path::new("adapters/caps/shims"), "rs")?,
        ),
        cargo("fmt --all --check --manifest-path firmware/Cargo.toml"),
        with(
            firmware::cross_cargo("clippy --release --workspace")?,
            DENY_WARNINGS,
        ),
    ];
    for folder in HOST_WORKSPACES {
        let manifest = format!("--manifest-path {folder}/Cargo.toml");
        linters.push(cargo(&format!("fmt --all --check {manifest}")));
        let clippy =
            format!("clippy --locked --workspace --all-targets --target-dir target {manifest}");
        linters.push(with(cargo(&clippy), DENY_WARNINGS));
    }
    Ok(linters)
}

fn scripts() -> Result<Vec<Command>> {
    install::javascript_linters()?;
    let bin = install::python_linters()?;
    let tool = |name: &str, options: &[&str]| with(Command::new(bin.join(name)), options);
    let python = files(Path::new("."), "py")?;
    let mut shell = files(Path::new("."), "sh")?;
    shell.extend([".ci/run", "tests/fuzz/run", "packaging/sleep/aliquot"].map(Into::into));
    let mypy = [
        "--strict",
        "--ignore-missing-imports",
        "--cache-dir=target/mypy",
    ];
    Ok(vec![
        with(
            tool("ruff", &["check", "--no-cache", "--line-length=100"]),
            &python,
        ),
        with(
            tool(
                "ruff",
                &["format", "--no-cache", "--line-length=100", "--check"],
            ),
            &python,
        ),
        with(tool("mypy", &mypy), &python),
        with(tool("shellcheck", &[]), &shell),
        with(
            command("npm run --silent lint --prefix"),
            [install::PICO_EMULATOR],
        ),
    ])
}

/// The project's own files with this extension.
fn files(folder: &Path, extension: &str) -> Result<Vec<std::path::PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let name = name.to_string_lossy();
        if name.starts_with('.') || name == "target" || name == "node_modules" {
            continue;
        }
        if path.is_dir() {
            found.extend(files(&path, extension)?);
        } else if path.extension().is_some_and(|found| found == extension) {
            found.push(path);
        }
    }
    Ok(found)
}
