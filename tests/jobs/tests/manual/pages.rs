//! The commands and links in the README and the manual.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use aliquot_system_tests::{Outcome, Rig, TWO_GPUS, binary};

use crate::markdown::blocks;
use crate::{files, misspelling, root};

/// Commands that need hardware or a terminal, or never end. They have tests of their own.
const NOT_RUN: [&str; 5] = [
    " board ",
    " top",
    "aliquot serve",
    " doctor",
    "events --follow",
];

fn pages() -> Vec<PathBuf> {
    let mut pages = files("docs");
    pages.retain(|page| page.extension().is_some_and(|kind| kind == "md"));
    pages.push(root().join("README.md"));
    pages
}

/// Follows a page as a reader would, in one shell: saves each TOML block that starts with its file
/// name, and runs each command that uses Aliquot. The box has two declared GPUs, and `python` is a
/// stand-in that insists on having a slice.
fn follow(page: &str) -> Outcome {
    let rig = Rig::with_config(TWO_GPUS);
    symlink(root().join("examples"), rig.path().join("examples")).unwrap();
    let bin = rig.path().join("bin");
    fs::create_dir(&bin).unwrap();
    symlink(binary(), bin.join("aliquot")).unwrap();
    let mut script = String::from(
        "set -ex; printf '#!/bin/sh\\ntest -n \"$ALIQUOT_GPU\"\\n' >bin/python; chmod +x bin/python\n",
    );
    for block in blocks(&root().join(page)) {
        let name = block
            .text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("# "));
        if let Some(name) =
            name.filter(|name| block.language == "toml" && !name.contains([' ', '/']))
        {
            rig.write(name, &block.text);
        }
        for line in block.commands() {
            let line = line.replace("cargo run --", "aliquot");
            let code = line.split(" #").next().unwrap_or_default();
            let ours = ["aliquot ", "sed "]
                .iter()
                .any(|start| code.starts_with(start));
            if (ours || code.contains("=$(aliquot "))
                && !NOT_RUN.iter().any(|word| code.contains(word))
            {
                script += &format!("{line}\n");
            }
        }
    }
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell
        .args(["-c", &script])
        .current_dir(rig.path())
        .env("PATH", path);
    shell
        .env("ALIQUOT_HOME", rig.home().path())
        .env("ALIQUOT_BOARD", "builtin");
    let outcome = Outcome::of(&mut shell);
    for lease in rig.status().leases {
        rig.run(&format!("release {}", lease.lease));
    }
    outcome.ok()
}

#[test]
fn the_readmes_commands_work() {
    follow("README.md")
        .says("+ aliquot demo")
        .says("+ aliquot run");
}

#[test]
fn the_first_hour_goes_as_it_says() {
    follow("docs/first-hour.md")
        .prints("gpu0\n1/3\n")
        .prints("preempt");
}

#[test]
fn the_pages_on_jobs_and_commands_work() {
    follow("docs/jobs.md").says("ended with status 0");
    follow("docs/accounts.md").prints("user,gpu_hours,");
    follow("docs/commands.md").says("+ aliquot run");
}

#[test]
fn the_recipes_for_submitted_jobs_work() {
    follow("docs/submit.md")
        .says("is done: 12 done")
        .says("j4 is done")
        .says("+ aliquot logs j5 --follow")
        .says("cancelled j6");
}

#[test]
fn every_command_on_every_page_is_spelt_right() {
    let rig = Rig::new();
    let blocks = pages().into_iter().flat_map(|page| blocks(&page));
    let lines: Vec<_> = blocks.flat_map(|block| block.commands()).collect();
    let wrong: Vec<_> = lines
        .iter()
        .filter_map(|line| misspelling(&rig, line))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_command_is_on_the_page_of_commands() {
    let page = fs::read_to_string(root().join("docs/commands.md")).unwrap();
    let help = Rig::new().run("--help").ok().stdout;
    let list = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let names = list
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|&name| !["", "help"].contains(&name)) {
        assert!(page.contains(&format!("`{name}")), "`{name}` is missing");
    }
}

#[test]
fn every_link_leads_to_a_file() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let prose = text.split("\n```").step_by(2);
        let links = prose.flat_map(|prose| prose.split("](").skip(1));
        let targets = links.filter_map(|link| link.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            if !page.parent().unwrap().join(target).exists() {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_replay_on_the_page_about_simulating_is_what_the_command_prints() {
    let shown = blocks(&root().join("docs/simulate.md"));
    let shown = shown.iter().find(|it| it.language == "text").unwrap();
    let configurations =
        "--config examples/two-teams.toml --config examples/two-teams-preempt.toml";
    let mut replay = Rig::new().command(&format!("simulate examples/day.csv {configurations}"));
    Outcome::of(replay.current_dir(root())).prints(&shown.text);
}
