//! Scheduler files from public projects, through the real command.

use std::path::PathBuf;

use aliquot_system_tests::{Rig, skip};
use serde_json::Value;

#[test]
fn all_13_import_and_pass_config_check() {
    let Some(reference) = std::env::var_os("ALIQUOT_REFERENCE_DIR").map(PathBuf::from) else {
        return skip("ALIQUOT_REFERENCE_DIR is not set");
    };
    let entries = reference
        .join("yarn/configs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = entries
        .filter(|path| path.extension().is_some_and(|it| it == "xml"))
        .collect();
    assert_eq!(files.len(), 13);
    let rig = Rig::new();
    for file in files {
        rig.write("yarn.xml", std::fs::read(&file).unwrap());
        let imported: Value = rig.run("config import yarn.xml --json").json();
        rig.write("ours.toml", imported["text"].as_str().unwrap());
        rig.run("config check ours.toml").ok();
        let checked: Value = rig
            .run("config check ours.toml --total gpu=8,mem=512GiB,cpu=64 --json")
            .json();
        assert!(
            checked["queues"].as_array().unwrap().len() > 1,
            "{}",
            file.display()
        );
    }
}
