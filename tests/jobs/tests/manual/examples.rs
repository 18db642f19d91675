//! Every file in `examples/` gets the check for its kind. A file of a new kind fails until it has one.

use std::fs;
use std::path::Path;
use std::process::Command;

use aliquot_system_tests::{Outcome, Rig, TWO_GPUS};
use serde_json::Value;

use crate::{files, misspelling, root};

#[test]
fn every_example_is_sound() {
    let rig = Rig::new();
    for file in files("examples") {
        match file.extension().and_then(|kind| kind.to_str()) {
            Some("toml") => configuration(&rig, &file),
            Some("csv" | "jsonl") => trace(&rig, &file),
            Some("xml") => {
                drop(Outcome::of(rig.command("config import").arg(&file)).prints("[[queue]]"))
            }
            Some("sh") => program(&rig, &file, &["bash", "-n"]),
            Some("py") => program(&rig, &file, &["python3", "-m", "ast"]),
            Some("yml") => alerts(&file),
            Some("md") => {}
            _ => panic!("there is no check for {}", file.display()),
        }
    }
}

fn configuration(rig: &Rig, file: &Path) {
    let report: Value = Outcome::of(rig.command("config check --json").arg(file)).json();
    assert_eq!(report["queues"][0]["name"], "root", "{}", file.display());
}

/// Some configuration among the examples must see every job of a trace through.
fn trace(rig: &Rig, file: &Path) {
    let mut configurations = files("examples");
    configurations.retain(|other| other.extension().is_some_and(|kind| kind == "toml"));
    configurations.push(rig.write("plain.toml", TWO_GPUS));
    let finishes = configurations.iter().any(|configuration| {
        let mut simulate = rig.command("simulate --json --config");
        let outcome = Outcome::of(simulate.arg(configuration).arg(file));
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
        let run = &report["runs"][0];
        run["jobs"].as_u64() > Some(0) && run["finished"] == run["jobs"]
    });
    assert!(
        finishes,
        "no example configuration runs all of {}",
        file.display()
    );
}

/// Running these needs a GPU or a container engine. Here they must parse, as must the `aliquot`
/// commands in them and in their comments.
fn program(rig: &Rig, file: &Path, parser: &[&str]) {
    Outcome::of(Command::new(parser[0]).args(&parser[1..]).arg(file)).ok();
    let text = fs::read_to_string(file).unwrap().replace("\\\n", " ");
    for line in text.lines() {
        assert_eq!(misspelling(rig, line.trim_start_matches('#')), None);
    }
}

/// `cargo xtask engines` gives the rules to promtool, which cannot know which metrics exist.
fn alerts(file: &Path) {
    let documented = fs::read_to_string(root().join("docs/prometheus.md")).unwrap();
    let text = fs::read_to_string(file).unwrap();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let metrics: Vec<_> = words
        .filter_map(|word| word.strip_prefix("aliquot_"))
        .collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        let family = metric
            .trim_end_matches("_bucket")
            .trim_end_matches("_total");
        assert!(
            documented.contains(family),
            "aliquot_{metric} is not documented"
        );
    }
}
