//! The power budget through the real command, on the built-in arbiter.

use std::fs::{self, File};

use aliquot_system_tests::api::{EventKind, LeaseState};
use aliquot_system_tests::{ONE_GPU, Raw, Rig, eventually};
use serde_json::{Value, json};

const FOUR_CARDS: &str = r#"
[power]
budget = "700W"

[[device]]
id = "gpu{n}"
count = 4
gpu-mem = "24GiB"
power = "300W"
"#;

fn power(rig: &Rig) -> Value {
    rig.run("status --json").json::<Value>()["power"].take()
}

#[test]
fn a_request_waits_for_watts_and_is_told_the_numbers() {
    let rig = Rig::with_config(FOUR_CARDS);
    let (first, second) = (rig.acquire("--gpu 1"), rig.acquire("--gpu 1 --power 250W"));
    let lack = "it needs 300W, and 150W of the 700W power budget is free";
    rig.run("run --no-wait -- true").fails(75, lack);
    let waiting = rig.job("--gpu 1").waiting();
    let why = rig.run(&format!("why {}", waiting.lease)).ok();
    why.prints(lack).prints("550W is claimed by leases 1");
    let why = rig.run(&format!("why {}", second.lease)).ok();
    why.prints("it counts for 250W of the 700W power budget");
    (rig.run("status").ok()).prints("power: 550W of 700W claimed, 150W free");
    let figures = json!({
        "budget_mw": 700_000, "configured_mw": 700_000, "claimed_mw": 550_000, "unclaimed_mw": 0,
        "free_mw": 150_000, "leases": {"1": 300_000, "2": 250_000},
    });
    assert_eq!(power(&rig), figures);

    rig.run(&format!("release {}", first.lease)).ok();
    assert!(waiting.granted().finish().success());
}

#[test]
fn bad_or_impossible_power_is_refused_with_the_fix() {
    let rig = Rig::with_config(FOUR_CARDS);
    for command in ["run", "submit"] {
        let ask = |flags| rig.run(&format!("{command} {flags} -- true"));
        ask("--gpu 3").fails(65, "it counts for 900W, and the power budget is 700W");
        ask("--power 701W").fails(65, "it counts for 701W");
        ask("--power 40").fails(2, "it needs the unit W");
        ask("--power 0W").fails(2, "more than zero");
        ask("--power 9kW").fails(2, "the limit is 8000W");
    }
    rig.run("power lots").fails(2, "300W");
    let unrated = format!("[power]\nbudget = \"700W\"\n{ONE_GPU}");
    rig.apply(&unrated).fails(2, "what gpu0 draws is not known");

    rig.apply(ONE_GPU).ok();
    rig.run("power 100W")
        .fails(2, "there is no power budget to change");
    rig.run("run --power 40W -- true").ok();
    assert_eq!(power(&rig), Value::Null);
}

#[test]
fn a_lowered_budget_lasts_until_it_is_reset() {
    let rig = Rig::with_config(FOUR_CARDS);
    rig.acquire("--gpu 1 --power 40W");
    rig.run("power 200W")
        .ok()
        .prints("the configured budget is 700W");
    let waiting = rig.acquire("--gpu 1");
    let why = rig.run(&format!("why {}", waiting.lease)).ok();
    why.prints("160W of the 200W")
        .prints("aliquot power --reset");

    rig.apply(&format!("placement = \"spread\"\n{FOUR_CARDS}"))
        .ok();
    rig.run("config show").ok().prints("budget = \"700W\"");
    // With its flash gone, the ledger is written again from the daemon's own copy.
    rig.kill_daemon();
    std::fs::write(
        rig.home().path().join("state/ledger.flash"),
        vec![7; 1 << 20],
    )
    .unwrap();
    rig.until("the arbiter to be back", |status| status.arbiter.connected);
    assert_eq!(power(&rig)["free_mw"], 160_000);
    assert_eq!(rig.state(waiting.lease), Some(LeaseState::Waiting));

    rig.run("power --reset").ok().prints("340W of 700W claimed");
    let changes = rig
        .events()
        .into_iter()
        .filter(|it| it.kind == EventKind::Config);
    let changes = Vec::from_iter(changes.map(|it| it.message)).join("\n");
    assert!(
        changes.contains("set the power budget to 200W"),
        "{changes}"
    );
    assert!(
        changes.contains("reset the power budget to 700W"),
        "{changes}"
    );
}

#[test]
fn stated_power_follows_a_job_into_the_backlog_and_back_in_line() {
    let queues = "[[queue]]\nname = \"urgent\"\n[[queue]]\nname = \"users\"\npreemptible = true\n\
                  [[queue]]\nname = \"users.*\"\n";
    let rig = Rig::with_config(&format!("{FOUR_CARDS}{queues}"));
    let job = rig
        .job("--queue users.ana --gpu 2 --power 650W --requeue")
        .granted();
    assert_eq!(power(&rig)["claimed_mw"], 650_000);
    let urgent = rig.acquire("--queue urgent --gpu 1");
    rig.until_state(urgent.lease, Some(LeaseState::Granted));
    rig.until("the job to be back in line", |status| {
        let reason = status.leases.iter().find_map(|it| it.reason.as_deref());
        reason.is_some_and(|it| it.contains("it needs 650W"))
    });
    drop(job);
    rig.run(&format!("release {}", urgent.lease)).ok();

    rig.run("submit --queue urgent --gpu 3 --power 30W -- sleep 600")
        .ok();
    eventually("the submitted job to count", || {
        let leases = power(&rig)["leases"].take();
        leases
            .as_object()?
            .values()
            .any(|it| it == 30_000)
            .then_some(())
    });
    rig.run("cancel --all").ok();
}

#[test]
fn the_socket_takes_power_and_a_budget() {
    let rig = Rig::with_config(FOUR_CARDS);
    let mut raw = Raw::new(&rig);
    let reply = raw.ask(r#"{"op":"acquire","gpu":"4","power":"0.5kW"}"#);
    assert_eq!(reply["ok"]["state"], "granted");
    let reply = raw.ask(r#"{"op":"acquire","power":"1W","watts":1}"#);
    assert_eq!(reply["error"]["code"], "invalid");
    for changed in [true, false] {
        let reply = raw.ask(r#"{"op":"set_budget","budget":"600W"}"#);
        assert_eq!(reply["ok"]["changed"], changed);
    }
    assert_eq!(power(&rig)["free_mw"], 100_000);
}

#[test]
fn the_history_keeps_stated_power_for_a_replay() {
    let rig = Rig::with_config(FOUR_CARDS);
    let followed = rig.path().join("followed");
    let mut follow = rig.command("events --json --follow");
    let mut follow = follow
        .stdout(File::create(&followed).unwrap())
        .spawn()
        .unwrap();
    let until_followed = |text| {
        eventually(text, || {
            fs::read_to_string(&followed)
                .unwrap()
                .contains(text)
                .then_some(())
        });
    };
    until_followed("applied");
    rig.run("run --gpu 3 --power 40W -- sleep 0.1").ok();
    rig.run("run --gpu 1/10 -- true").ok();
    until_followed("lease 2 ");
    follow.kill().unwrap();
    follow.wait().unwrap();
    until_followed(r#""stated_power_mw":40000"#);

    rig.run("stop").ok();
    rig.write("box.toml", FOUR_CARDS);
    for format in ["json", "csv"] {
        rig.write(
            "history",
            rig.run(&format!("events --{format}")).ok().stdout,
        );
        let replay: Value = rig.run("simulate history --config box.toml --json").json();
        assert_eq!(replay["runs"][0]["finished"], 2, "{replay}");
    }
}
