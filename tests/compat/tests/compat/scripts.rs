//! A script that was written against the release sees the same exit statuses and the same JSON.
//! The oracle is the release itself.

use aliquot_system_tests::Rig;
use serde_json::Value;

use crate::{TWO_TEAMS, old};

/// Each line is run with `--json`, in a new home, where lease ids count from 1.
const SCRIPT: &str = "\
    config check aliquot.toml
    config apply aliquot.toml
    config show
    acquire --gpu 2/3 --ttl 1h --label first
    acquire --gpu 1/2 --detach --priority 3
    acquire --gpu 1/2 --no-wait
    acquire --gpu 2
    acquire --gpu 1.5
    acquire --queue nowhere
    why 2
    status
    renew 1 --ttl 2h
    release 1
    why 1
    release 99
    entitle vision --limit 75%
    config diff aliquot.toml
    drain gpu0
    status --all
    resume gpu0
    release 2
    run --gpu 1/4 --gpu-mem 1GiB -- printenv ALIQUOT_GPU ALIQUOT_LEASE CUDA_VISIBLE_DEVICES
    run --gpu 1/4 -- false
    run --gpu 1/4 -- no-such-program
    board info
    spark discover";

/// Keys whose values differ from run to run, or are words for people. Only their types must stay.
fn varies(key: &str) -> bool {
    let names = [
        "key", "reason", "message", "hint", "link", "flash", "pid", "protocol", "version",
    ];
    // The release did not count a new arbiter's first start.
    names.contains(&key) || key.ends_with("_ms") || key == "boot_count"
}

/// Collects what `old` has and `new` lacks. New keys are allowed.
fn compare(path: &str, old: &Value, new: &Value, is_loose: bool, breaks: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            for (key, old) in old {
                let is_loose = is_loose || varies(key);
                compare(&format!("{path}.{key}"), old, &new[key], is_loose, breaks);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (at, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&format!("{path}[{at}]"), old, new, is_loose, breaks);
            }
        }
        (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) if is_loose => {
        }
        _ if old == new => {}
        _ => breaks.push(format!("{path}: was {old}, is {new}")),
    }
}

/// For each line, its exit status and what it printed.
fn transcript(command: &Rig, daemon: &Rig) -> Vec<Value> {
    daemon.write("aliquot.toml", TWO_TEAMS);
    daemon.run("events").ok();
    let run = |line: &str| {
        let outcome = command.run(&format!("--json {line}"));
        let output: Value = serde_json::from_str(&outcome.stdout).unwrap_or(outcome.stdout.into());
        serde_json::json!({"status": outcome.status, "output": output})
    };
    SCRIPT.lines().map(run).collect()
}

fn assert_as_released(command: impl FnOnce(&Rig) -> Rig) {
    let (released, new) = (old(&Rig::new()), Rig::new());
    let (was, is) = (
        transcript(&released, &released),
        transcript(&command(&new), &new),
    );
    let statuses: Vec<_> = was.iter().map(|line| line["status"].as_i64()).collect();
    assert!(
        [0, 1, 2, 65, 75, 127]
            .iter()
            .all(|&it| statuses.contains(&Some(it)))
    );
    let mut breaks = Vec::new();
    for ((line, was), is) in SCRIPT.lines().zip(&was).zip(&is) {
        compare(&format!("`{}` ", line.trim()), was, is, false, &mut breaks);
    }
    assert!(breaks.is_empty(), "{}", breaks.join("\n"));
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_released_command_gets_the_same_from_the_new_daemon() {
    assert_as_released(old);
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_new_command_gives_all_that_the_released_one_did() {
    assert_as_released(Rig::clone);
}
