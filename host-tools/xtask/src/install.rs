//! Installing what a task needs and the machine lacks. Each step says what it will do first.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{self, Run, command, exists};

/// The harness around rp2040js, which is also all of the JavaScript.
pub const PICO_EMULATOR: &str = "tests/emulators/pico";
const PYTHON_LINTERS: &str = "host-tools/xtask/linters.txt";
const HYPERQUEUE: &str = "hyperqueue==0.27.0";
const SLURM_PACKAGES: &str =
    "slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15 liblua5.1-0";
/// It must read the JSON of the toolchain's rustdoc. This one reads that of Rust 1.95.
const SEMVER_CHECKS: &str = "cargo-semver-checks@0.51.0";

pub fn qemu() -> Result<()> {
    program("qemu-system-arm", "qemu-system-arm")
}

pub fn pico_emulator() -> Result<()> {
    node_packages("rp2040js", "npm ci --no-audit --no-fund --omit=dev")
}

pub fn javascript_linters() -> Result<()> {
    node_packages("eslint", "npm ci --no-audit --no-fund")
}

/// Gives the folder that holds `ruff`, `mypy` and `shellcheck`.
pub fn python_linters() -> Result<PathBuf> {
    let environment = shell::cache()?.join("linters");
    let (bin, record) = (environment.join("bin"), environment.join("installed.txt"));
    let wanted = std::fs::read(PYTHON_LINTERS)?;
    if std::fs::read(&record).ok().as_ref() != Some(&wanted) {
        announce("the linters from PyPI", environment.display());
        command("python3 -m venv").arg(&environment).run()?;
        let mut pip = std::process::Command::new(bin.join("pip"));
        pip.args(["install", "--quiet", "--disable-pip-version-check"]);
        pip.args(["--requirement", PYTHON_LINTERS]).run()?;
        std::fs::write(record, wanted)?;
    }
    Ok(bin)
}

/// Gives a Python that has HyperQueue.
pub fn hyperqueue() -> Result<PathBuf> {
    let environment = shell::cache()?.join(HYPERQUEUE.replace("==", "-"));
    let python = environment.join("bin/python");
    if !python.exists() {
        announce(&format!("{HYPERQUEUE} from PyPI"), environment.display());
        command("python3 -m venv").arg(&environment).run()?;
    }
    let mut pip = std::process::Command::new(&python);
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        HYPERQUEUE,
    ])
    .run()?;
    Ok(python)
}

/// Gives a folder with Debian's Slurm. It is only unpacked, since installing it would start services.
pub fn slurm() -> Result<PathBuf> {
    let folder = shell::cache()?.join("slurm");
    let record = folder.join("installed.txt");
    if std::fs::read_to_string(&record).ok().as_deref() != Some(SLURM_PACKAGES) {
        announce("Slurm from Debian", folder.display());
        std::fs::create_dir_all(&folder)?;
        command(&format!("apt-get download -qq {SLURM_PACKAGES}"))
            .current_dir(&folder)
            .run()?;
        let unpack =
            "for deb in *.deb; do dpkg-deb --extract \"$deb\" . && rm \"$deb\" || exit; done";
        command("sh -c").arg(unpack).current_dir(&folder).run()?;
        std::fs::write(record, SLURM_PACKAGES)?;
    }
    Ok(folder)
}

/// Gives the path of `cargo-semver-checks`. No registry has a build of it.
pub fn semver_checks() -> Result<PathBuf> {
    let root = shell::cache()?.join(SEMVER_CHECKS.replace('@', "-"));
    let program = root.join("bin/cargo-semver-checks");
    if !program.exists() {
        announce(SEMVER_CHECKS, root.display());
        // Optimising its 400 crates would take longer than all the checks that it will ever run.
        let mut install = shell::cargo("install --locked --debug --config profile.dev.debug=false");
        install.args(["--config", "profile.dev.package.\"*\".opt-level=0"]);
        install.args(["--config", "profile.dev.package.\"*\".debug=false"]);
        install.arg("--root").arg(&root).arg(SEMVER_CHECKS).run()?;
    }
    Ok(program)
}

fn node_packages(marker: &str, install: &str) -> Result<()> {
    let modules = Path::new(PICO_EMULATOR).join("node_modules");
    if modules.join(marker).exists() {
        return Ok(());
    }
    program("npm", "npm")?;
    announce(&format!("{marker} from npm"), modules.display());
    command(install).current_dir(PICO_EMULATOR).run()
}

/// Installs the system's `package` if `name` is not on the `PATH`.
pub fn program(name: &str, package: &str) -> Result<()> {
    if exists(name) {
        return Ok(());
    }
    let by_hand = || format!("{name} is missing; install the package {package} and try again");
    system_package(package).with_context(by_hand)?;
    ensure!(exists(name), by_hand());
    Ok(())
}

/// At a terminal, the package manager shows what it would change and asks.
fn system_package(package: &str) -> Result<()> {
    let sudo = sudo()?;
    let yes = if stdin().is_terminal() { "" } else { " -y" };
    let install = if exists("apt-get") {
        format!("{sudo}apt-get install{yes} --no-install-recommends {package}")
    } else if exists("dnf") {
        format!("{sudo}dnf install{yes} {package}")
    } else {
        bail!("neither apt-get nor dnf is here");
    };
    eprintln!("xtask: installing {package} with `{install}`");
    if exists("apt-get") {
        // One broken source fails the update, and the package may still be there to be had.
        let _ = command(&format!("{sudo}apt-get update -qq")).run();
    }
    command(&install).run()
}

/// What goes before a command that needs root.
pub fn sudo() -> Result<&'static str> {
    let is_root = command("id -u").read()? == "0";
    Ok(if is_root { "" } else { "sudo " })
}

pub fn announce(what: &str, place: impl std::fmt::Display) {
    eprintln!("xtask: installing {what} into {place}");
}
