//! Trying an installed command as its user would.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const CONFIG: &str = "[[device]]\nid = \"gpu0\"\ngpu-mem = \"24GiB\"\n";

/// One file of each kind that a package promises, under its prefix.
const PARTS: [&str; 21] = [
    "bin/aliquot",
    "lib/systemd/system/aliquot.service",
    "lib/systemd/system/aliquot-fence.socket",
    "lib/systemd/system/aliquot-fence@.service",
    "lib/systemd/system/aliquot-jobs.service",
    "lib/systemd/system/aliquot-nvidia.service",
    "lib/systemd/system/aliquot-launcher.socket",
    "lib/systemd/system/aliquot-launcher@.service",
    "lib/systemd/system-sleep/aliquot",
    "lib/udev/rules.d/70-aliquot.rules",
    "share/aliquot/firmware/aliquot-pico.uf2",
    "share/aliquot/firmware/aliquot-pico.elf",
    "share/aliquot/python/pyproject.toml",
    "share/aliquot/python/aliquot/__init__.py",
    "share/bash-completion/completions/aliquot",
    "share/fish/vendor_completions.d/aliquot.fish",
    "share/zsh/vendor-completions/_aliquot",
    "share/man/man1/aliquot.1.gz",
    "share/man/man1/aliquot-run.1.gz",
    "share/doc/aliquot/README.md",
    "share/doc/aliquot/LICENSE-MIT",
];

/// Runs a job through `program`, in an empty folder and with next to no environment.
pub fn run_a_job(sh: &Shell, program: &Path, origin: &str) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let _inside = sh.push_dir(folder.path());
    sh.write_file("aliquot.toml", CONFIG)?;
    let aliquot = |arguments: &[&str]| {
        cmd!(sh, "{program} {arguments...}")
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("ALIQUOT_HOME", folder.path().join("home"))
            .env("ALIQUOT_BOARD", "builtin")
            .read()
    };
    let job = "echo $ALIQUOT_GPU of $CUDA_VISIBLE_DEVICES";
    let said = aliquot(&["config", "apply", "aliquot.toml"])
        .and_then(|_| aliquot(&["run", "--gpu", "1/3", "--", "sh", "-c", job]));
    aliquot(&["stop"])?;
    let said = said?;
    ensure!(said == "1/3 of gpu0", "the job from {origin} said {said:?}");
    println!("ok: the command from {origin} runs a job");
    Ok(())
}

/// Runs a call through the Python package under `prefix`, with the command that lies beside it.
pub fn run_a_call(sh: &Shell, prefix: &Path, kind: &str) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let _inside = sh.push_dir(folder.path());
    sh.write_file("aliquot.toml", CONFIG)?;
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(prefix.join("bin")).chain(std::env::split_paths(&inherited));
    let _variables = [
        sh.push_env("PATH", std::env::join_paths(folders)?),
        sh.push_env("PYTHONPATH", prefix.join("share/aliquot/python")),
        sh.push_env("ALIQUOT_HOME", folder.path().join("home")),
        sh.push_env("ALIQUOT_BOARD", "builtin"),
    ];
    let program = prefix.join("bin/aliquot");
    let call = "import aliquot, os; \
                print(aliquot.Executor(gpu='1/3').submit(os.getenv, 'ALIQUOT_GPU').result())";
    let said = (cmd!(sh, "{program} config apply aliquot.toml").read())
        .and_then(|_| cmd!(sh, "python3 -c {call}").read());
    cmd!(sh, "{program} stop").read()?;
    let said = said?;
    ensure!(said == "1/3", "the call from {kind} said {said:?}");
    println!("ok: the Python package from {kind} runs a call");
    Ok(())
}

pub fn has_every_part(prefix: &Path, kind: &str) -> Result<()> {
    for part in PARTS {
        let size = prefix.join(part).metadata().map_or(0, |file| file.len());
        ensure!(size > 0, "{kind} lacks {part}");
    }
    Ok(())
}
