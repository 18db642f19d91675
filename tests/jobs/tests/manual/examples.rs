//! Every file in `examples/` gets the check for its kind. A file of a new kind fails until it has one.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use aliquot_system_tests::api::{Client, Hello};
use aliquot_system_tests::{Outcome, Rig, TWO_GPUS, eventually};
use serde_json::Value;

use crate::{files, misspelling};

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

/// Running these needs a GPU. Here they must parse, as must the `aliquot`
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
    let served = served_metrics();
    let text = fs::read_to_string(file).unwrap();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let metrics: Vec<_> = words.filter(|word| word.starts_with("aliquot_")).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        let family = metric
            .trim_end_matches("_bucket")
            .trim_end_matches("_total");
        assert!(served.contains(family), "{metric} is not served");
    }
}

/// The metrics of a box with a sensor, since a family with no members may be left out.
fn served_metrics() -> String {
    let rig = Rig::new();
    let mut serve = rig.command("serve --metrics 127.0.0.1:0");
    let mut daemon = serve.stderr(Stdio::null()).spawn().unwrap();
    let mut client = eventually("the daemon listens", || Client::connect(&rig.home()).ok());
    let sensor = "[[sensor]]\nkind = \"gpu-temperature\"\npause = \"85C\"\n";
    rig.apply(&format!("{TWO_GPUS}{sensor}")).ok();

    let address = client.call(Hello {}).unwrap().metrics.unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    stream.write_all(request).unwrap();
    let page = io::read_to_string(stream).unwrap();
    rig.run("stop").ok();
    daemon.wait().unwrap();
    page
}
