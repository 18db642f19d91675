//! Slurm's commands, beside real Slurm's and under the tools that use them. The scripts are in
//! `tests/engines/slurm`.

use std::env::join_paths;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use aliquot_engines::{checkout, output, path_after, programs, run};
use aliquot_system_tests::binary;

/// Puts `aliquot` and its fronts in `folder`, and gives a `PATH` that starts there.
fn install(folder: &Path) -> OsString {
    output(
        Command::new(binary())
            .args(["slurm", "install"])
            .arg(folder),
    )
    .unwrap();
    symlink(binary(), folder.join("aliquot")).unwrap();
    path_after([folder.to_owned()])
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn output_and_exit_statuses_are_those_of_real_slurm() {
    let (folder, scripts) = (
        tempfile::tempdir().unwrap(),
        checkout("tests/engines/slurm"),
    );
    let ours = folder.path().join("ours");
    // The box gets the same name, and whatever is left running ends with the shell.
    let line = r#"hostname localhost && aliquot config apply box.toml && ./cases.sh "$0""#;
    let mut aliquot = Command::new("unshare");
    aliquot.args([
        "--uts",
        "--pid",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        line,
    ]);
    aliquot
        .arg(&ours)
        .current_dir(&scripts)
        .env("PATH", install(&folder.path().join("bin")));
    aliquot
        .env("ALIQUOT_HOME", folder.path().join("home"))
        .env("ALIQUOT_BOARD", "builtin");
    output(&mut aliquot).unwrap();

    let cases = fs::read_to_string(scripts.join("cases.sh")).unwrap();
    let cases = cases.lines().filter_map(|it| it.strip_suffix("() {"));
    let mut unlike = Vec::from_iter(cases.filter(|it| it.starts_with("case_")));
    assert!(!unlike.is_empty());
    let read = |side: &Path, name: String| fs::read_to_string(side.join(name)).unwrap();
    // Aliquot runs each case once. Slurm gets more tries, since its accounts can lag behind its jobs.
    for attempt in 1..=3 {
        let [real, servers] =
            ["real", "servers"].map(|it| folder.path().join(format!("{it}{attempt}")));
        let mut slurm = Command::new(scripts.join("real.sh"));
        slurm
            .arg(programs::slurm().unwrap())
            .arg(servers)
            .env("ONLY", unlike.join("|"));
        run(slurm.arg(scripts.join("cases.sh")).arg(&real)).unwrap();
        unlike.retain(|case| {
            let [theirs, own] = [&real, &ours].map(|side| read(side, format!("{case}.txt")));
            let is_unlike = own != theirs || own.is_empty() || own.contains("never: ");
            if is_unlike {
                let errors = read(&ours, format!("{case}/errors"));
                eprintln!("{case}\n--- Slurm\n{theirs}--- Aliquot\n{own}--- its errors\n{errors}");
            }
            is_unlike
        });
        if unlike.is_empty() {
            return;
        }
    }
    panic!("these differ from Slurm: {unlike:?}");
}

fn tool(tests: &str) {
    let (folder, scripts) = (
        tempfile::tempdir().unwrap(),
        checkout("tests/engines/slurm"),
    );
    let packages = programs::slurm_tools().unwrap();
    let mut python = Command::new("python3");
    python.args([
        "-m",
        "unittest",
        "--verbose",
        &format!("test_tools.{tests}"),
    ]);
    python
        .env("PATH", install(folder.path()))
        .env("XDG_CACHE_HOME", folder.path());
    // Every job starts a Python, which should not compile these packages again.
    python.env("PYTHONPYCACHEPREFIX", packages.join("compiled"));
    let packages = [packages, scripts, checkout("tests/engines/python")];
    run(python.env("PYTHONPATH", join_paths(packages).unwrap())).unwrap();
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn submitit() {
    tool("Submitit");
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn hydra() {
    tool("Hydra");
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn snakemake() {
    tool("Snakemake");
}

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn dask_jobqueue() {
    tool("Dask");
}
