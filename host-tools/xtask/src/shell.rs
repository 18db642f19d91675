//! Running other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the repository, which is also the working directory of every task.
pub fn root() -> &'static Path {
    let mut above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    above.nth(2).expect("xtask is two levels down")
}

/// Where downloads are kept between checkouts.
pub fn cache() -> Result<PathBuf> {
    let base = (env::var_os("XDG_CACHE_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("aliquot"))
}

/// A command from words that are separated by spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    // These describe xtask's own package. Build scripts that watch them would run again whenever
    // plain `cargo` and `cargo xtask` take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

pub fn cargo(line: &str) -> Command {
    command(&format!("cargo {line}"))
}

/// Whether `program` is on the `PATH`.
pub fn exists(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

pub trait Run {
    /// Runs it to a successful end.
    fn run(&mut self) -> Result<()>;
    /// The same, and gives its standard output without the last line end.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit());
        finish(self).map(drop)
    }

    fn read(&mut self) -> Result<String> {
        self.stdout(Stdio::piped());
        finish(self)
    }
}

fn finish(command: &mut Command) -> Result<String> {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    let child = command.spawn();
    let output = (child.and_then(|child| child.wait_with_output()))
        .with_context(|| format!("cannot start `{line}`"))?;
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
