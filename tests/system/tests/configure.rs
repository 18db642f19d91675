//! `aliquot config` and `aliquot simulate`, through the real command.

use aliquot_system_tests::api::{Client, Difference, LeaseState};
use aliquot_system_tests::{ONE_GPU, Rig, TWO_GPUS};
use serde_json::{Value, json};

fn two_teams(vision: &str) -> String {
    format!("{TWO_GPUS}[[queue]]\nname = 'vision'\n{vision}\n[[queue]]\nname = 'batch'\n")
}

fn utf16_with_crlf(text: &str) -> Vec<u8> {
    let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn check_resolves_a_total_and_starts_no_daemon() {
    let rig = Rig::new();
    rig.write(
        "box.toml",
        utf16_with_crlf(&two_teams("capacity = '8.5%'\nlimit = '80%'")),
    );
    let checked: Value = rig
        .run("config check box.toml --total gpu=8,mem=8192MiB,cpu=8 --json")
        .json();
    assert_eq!(checked["queues"][0]["name"], "root");
    assert_eq!(
        checked["queues"][1]["guarantee"],
        json!({ "gpu": "17/25", "gpu_mem_mib": 0, "cpu_milli": 680, "mem_mib": 696 })
    );
    assert_eq!(checked["queues"][1]["limit"]["gpu"], "32/5");
    assert_eq!(checked["warnings"], json!([]));
    assert!(Client::connect(&rig.home()).is_err());
}

#[test]
fn a_tree_that_asks_for_too_much_is_applied_with_a_warning() {
    let rig = Rig::new();
    rig.apply(&two_teams("limit = { gpu = 3 }"))
        .ok()
        .says("queue vision: its limit is above its parent's");
    assert!(rig.status().warnings[0].contains("gpu from 3 to 2"));
}

#[test]
fn a_bad_file_points_at_its_line_and_changes_nothing() {
    let rig = Rig::with_config(ONE_GPU);
    let before = rig.run("config show").ok().stdout;
    rig.apply(&two_teams("capcity = '5%'"))
        .fails(2, "aliquot.toml, line 9")
        .says("did you mean \"capacity\"?");
    rig.run("config apply missing.toml")
        .fails(2, "missing.toml: no such file");
    assert_eq!(rig.run("config show").ok().stdout, before);
}

#[test]
fn what_is_in_use_cannot_be_removed_or_shrunk() {
    let rig = Rig::with_config(&two_teams(""));
    let lease = rig.acquire("--queue vision --gpu 1/2 --device gpu0").lease;
    let named = format!("lease {lease}");
    rig.apply(&two_teams("").replace("gpu0", "gpu9"))
        .fails(2, &named);
    rig.apply(&two_teams("").replace("24GiB", "20GiB"))
        .fails(2, &named);
    rig.apply(&two_teams("").replace("vision", "audio"))
        .fails(2, &named);
    rig.apply(
        &two_teams("")
            .replace("batch", "audio")
            .replace("gpu1", "gpu9"),
    )
    .ok();
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
}

#[test]
fn diff_shows_the_bounds_and_the_leases_over_them_and_applies_nothing() {
    let rig = Rig::with_config(&two_teams(""));
    let [_older, newer] = [(); 2].map(|()| rig.acquire("--queue vision --gpu 1").lease);
    rig.write("new.toml", two_teams("capacity = '25%'\nlimit = '50%'"));
    rig.run("config diff new.toml")
        .ok()
        .prints("1 -> 1/2")
        .prints("2 -> 1")
        .prints("+ queue vision: limit");
    let difference: Difference = rig.run("config diff new.toml --json").json();
    assert_eq!(
        (difference.leases_over, difference.refusal),
        (vec![newer], None)
    );
    rig.write("new.toml", TWO_GPUS);
    rig.run("config diff new.toml")
        .ok()
        .prints("would be refused");
    rig.run("config diff aliquot.toml")
        .ok()
        .prints("nothing would change");
}

#[test]
fn show_has_the_entitlements_and_apply_accepts_it() {
    let rig = Rig::with_config(&format!("{}[[queue]]\nname = '*'\n", two_teams("")));
    rig.run("entitle vision --capacity 30% --limit 60%").ok();
    rig.run("entitle guest --limit 50%").ok();
    let bounds = || {
        rig.status()
            .queues
            .into_iter()
            .map(|it| (it.name, it.guarantee, it.limit))
            .collect::<Vec<_>>()
    };
    let (before, shown) = (
        bounds(),
        rig.run("config show")
            .ok()
            .prints("capacity = \"30%\"")
            .prints("guest")
            .stdout,
    );
    rig.apply(&shown).ok();
    rig.kill_daemon();
    assert_eq!(
        (bounds(), rig.run("config show").ok().stdout),
        (before, shown.clone())
    );
    rig.apply(&shown).ok().prints("already in force");
}

#[test]
fn import_prints_toml_and_lists_what_it_drops() {
    let rig = Rig::new();
    let xml = "<?xml version='1.0' encoding='UTF-16'?>\n<allocations>\n<queue name='etl'><maxAMShare>1</maxAMShare></queue>\n</allocations>";
    rig.write("fair.xml", utf16_with_crlf(xml));
    let imported = rig
        .run("config import fair.xml")
        .ok()
        .says("line 3: dropped root.etl maxAMShare");
    assert_eq!(imported.stdout, "[[queue]]\nname = \"etl\"\n");
}

#[test]
fn config_check_rounds_an_unwieldy_share_only_for_people() {
    let rig = Rig::new();
    rig.write("box.toml", "[[queue]]\nname = 'a'\nlimit = '19.9998%'");
    let table = rig.run("config check box.toml --total gpu=8").ok().stdout;
    assert!(table.contains(" 1.6 ") && !table.contains('/'), "{table}");
    let exact: Value = rig.run("config check box.toml --total gpu=8 --json").json();
    assert!(
        exact["queues"][1]["limit"]["gpu"]
            .as_str()
            .unwrap()
            .contains('/')
    );
}

#[test]
fn simulate_compares_configurations_and_writes_a_page() {
    let rig = Rig::new();
    rig.write("one.toml", ONE_GPU);
    rig.write("two.toml", TWO_GPUS);
    rig.write(
        "jobs.csv",
        utf16_with_crlf("submit;duration;gpu\n0;60;0,5\n0;60;1\n"),
    );
    let results: Value = rig
        .run("simulate jobs.csv --config one.toml --config two.toml --report out.html --json")
        .json();
    let runs = results["runs"].as_array().unwrap().iter();
    let figures: Vec<_> = runs
        .map(|run| {
            json!([
                run["jobs"],
                run["finished"],
                run["gpu_utilisation"],
                run["span_s"]
            ])
        })
        .collect();
    assert_eq!(
        figures,
        [json!([2, 2, 0.75, 120.0]), json!([2, 2, 0.75, 60.0])]
    );
    assert!(
        std::fs::read_to_string(rig.path().join("out.html"))
            .unwrap()
            .contains("<svg")
    );
    rig.run("simulate jobs.csv --config one.toml --report jobs.csv")
        .fails(2, "would overwrite jobs.csv");
}

#[test]
fn simulate_asks_what_a_strange_column_is() {
    let rig = Rig::new();
    rig.write("two.toml", TWO_GPUS);
    rig.write("jobs.csv", "submit,duration,cards\n0,60,2\n0,60,2\n");
    rig.run("simulate jobs.csv --config two.toml")
        .fails(2, "gpu=cards");
    let results: Value = rig
        .run("simulate jobs.csv --config two.toml --column gpu=cards --json")
        .json();
    assert_eq!(results["runs"][0]["span_s"], 120.0);
}

#[test]
fn simulate_replays_the_boxs_own_history() {
    let rig = Rig::with_config(&two_teams(""));
    rig.run("run --queue vision --gpu 1/3 -- true").ok();
    rig.run("run --queue batch --gpu 2 -- true").ok();
    rig.until("both leases have ended", |status| status.leases.is_empty());
    for format in ["json", "csv"] {
        rig.write(
            "history",
            rig.run(&format!("events --{format}")).ok().stdout,
        );
        let results: Value = rig
            .run("simulate history --config aliquot.toml --json")
            .json();
        assert_eq!(results["runs"][0]["finished"], 2);
        assert_eq!(results["runs"][0]["queues"][1]["name"], "batch");
    }
}
