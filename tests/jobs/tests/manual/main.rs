//! The README, the manual and the examples agree with the real command.

mod examples;
mod markdown;
mod pages;

use std::path::{Path, PathBuf};

use aliquot_system_tests::{Outcome, Rig};

fn root() -> &'static Path {
    let mut above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    above.nth(2).expect("this crate is two levels down")
}

/// Every file under `folder` of the repository.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(root().join(folder)).unwrap() {
        match entry.unwrap().path() {
            path if path.ends_with("__pycache__") => {}
            path if path.is_dir() => found.extend(files(path)),
            path => found.push(path),
        }
    }
    found.sort();
    found
}

/// Has the real parser read the `aliquot` command in a line of shell, if it has one, without
/// carrying it out. Gives the parser's complaint.
fn misspelling(rig: &Rig, line: &str) -> Option<String> {
    let starts = ["sudo ", "exec ", "$(", "| ", "&& "];
    let (before, after) = line.split_once("aliquot ")?;
    if !(before.trim().is_empty() || starts.iter().any(|start| before.ends_with(start))) {
        return None;
    }
    let is_about_jobs = ["--after", "logs ", "cancel "]
        .iter()
        .any(|it| after.contains(it));
    let words = shlex::split(after).unwrap_or_default();
    let words = words
        .iter()
        .map(|word| match word.trim_end_matches([')', ';']) {
            word if word.starts_with('$') && is_about_jobs => "j1",
            // A number will do for a variable, whether that holds a lease, a name or an amount.
            word if word.starts_with('$') => "1",
            word => word,
        });
    let is_own = |word: &&str| {
        !(*word == "--" || word.starts_with(['|', '&', '<', '>']) || word.starts_with("2>"))
    };
    // A nested command ends the part that can be checked.
    let nested = after
        .split_once("$(")
        .map(|(head, _)| head.split_whitespace().count() + 1);
    let words = words.take_while(is_own).take(nested.unwrap_or(usize::MAX));
    let outcome = Outcome::of(rig.command("").args(words).arg("--help"));
    (outcome.status != Some(0)).then(|| format!("{line}\n{}", outcome.stderr))
}

#[test]
fn a_misspelt_command_would_be_caught() {
    let rig = Rig::new();
    assert_eq!(
        misspelling(&rig, "x=$(aliquot run --gpu 1/2 -- ls --all) # note"),
        None
    );
    assert!(misspelling(&rig, "x=$(aliquot run --gpus 1/2 -- ls)").is_some());
    assert!(misspelling(&rig, "sudo aliquot config aply box.toml").is_some());
    assert!(!rig.home().path().exists());
}
