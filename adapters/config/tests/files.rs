//! Whole files: what they mean, how they print, and what is said of bad ones.

use aliquot_config::{Bound, Overuse, Settings, parse_gpu, parse_total};
use aliquot_core::{Amount, Quota, Resource, Share};

const EVERY_KEY: &str = include_str!("fixtures/every-key.toml");
const NO_GROUPS: &[&str] = &[];

fn tidied(text: &str) -> String {
    Settings::parse(text).unwrap().to_toml()
}

#[test]
fn every_key_prints_as_it_was_written() {
    assert_eq!(tidied(EVERY_KEY), EVERY_KEY);
}

#[test]
fn an_empty_file_has_the_default_queue() {
    assert_eq!(tidied(""), "[[queue]]\nname = \"default\"\n");
}

#[test]
fn the_history_keys_are_not_printed_at_their_defaults() {
    let stated = "history-age = '400d'\nhistory-size = '256MiB'";
    assert_eq!(tidied(stated), tidied(""));
}

#[test]
fn letter_case_spaces_quotes_and_order_make_no_difference() {
    let loose = "Placement = ' First '\n[HOST]\ncpu = '16'\n[[queue]]\nname = 'root.a.b'\ncapacity = { GPU = 0.25 }\n[[queue]]\nname = ' a '";
    let tidy = "placement = 'first'\nhost.cpu = 16\n[[queue]]\nname = 'a'\n[[queue]]\nname = 'a.b'\ncapacity.gpu = '1/4'";
    assert_eq!(tidied(loose), tidied(tidy));
}

#[test]
fn a_count_declares_numbered_devices() {
    let settings = Settings::parse("[[device]]\nid = 'gpu{n}'\ncount = 3\ngpu-mem = '8G'").unwrap();
    let ids: Vec<&str> = settings
        .devices
        .iter()
        .map(|device| device.id.as_str())
        .collect();
    assert_eq!(ids, ["gpu0", "gpu1", "gpu2"]);
}

#[test]
fn each_fault_has_its_line_and_its_fix() {
    let queue = |rest: &str| format!("[[queue]]\nname = 'a'\n{rest}");
    let sensor = |rest: &str| {
        format!("[[device]]\nid = 'gpu0'\n[[sensor]]\nkind = 'lm75'\naddress = 0x48\n{rest}")
    };
    let numbered = |table: &str, key: &str| {
        (0..65)
            .map(|n| format!("[[{table}]]\n{key} = 'n{n}'\n"))
            .collect::<String>()
    };
    let cases = [
        (
            "\nplacment = 'pack'".into(),
            2,
            "did you mean \"placement\"?",
        ),
        (
            "placement = 'best'".into(),
            1,
            "choose from pack, first, spread",
        ),
        (
            "[host]\nmem = 64GiB".into(),
            2,
            "needs quotes: mem = \"64GiB\"",
        ),
        (
            "[host]\nmem = 65536".into(),
            2,
            "ambiguous (for example 8GiB",
        ),
        (
            "[host]\nplacement = 'pack'".into(),
            2,
            "at the top of the file",
        ),
        ("placement = “pack”".into(), 1, "curly"),
        ("placement\u{A0}= 'pack'".into(), 1, "no-break space"),
        ("<?xml version='1.0'?>".into(), 1, "config import"),
        ("mps = true\nMPS = false".into(), 2, "twice"),
        ("mps = true\nmps = false".into(), 2, "duplicate"),
        ("half-life = '2000d'".into(), 1, "from 1s to 365d"),
        ("history-age = '0d'".into(), 1, "more than zero"),
        ("history-size = 0".into(), 1, "the smallest is 1MiB"),
        ("history-size = '512KiB'".into(), 1, "the smallest is 1MiB"),
        ("[queue]\nname = 'a'".into(), 1, "[[queue]]"),
        ("\n[[queue]]\nlimit = '5%'".into(), 2, "has no name"),
        (queue("capcity = '5%'"), 3, "did you mean \"capacity\"?"),
        (queue("capacity = '2'"), 3, "amounts go in a table"),
        (queue("capacity = 50"), 3, "\"50%\""),
        (queue("capacity = '-5%'"), 3, "negative"),
        (queue("limit = '3w'"), 3, "cannot be a weight"),
        (queue("limit = { gpus = 1 }"), 3, "did you mean \"gpu\"?"),
        (queue("limit = { gpu = '1/0' }"), 3, "divides by zero"),
        (queue("max-running = -1"), 3, "out of range"),
        (queue("users = 'ann, bob'"), 3, "its own quotes"),
        (queue("partitions = ['fast']"), 3, "no partition \"fast\""),
        (queue("idle-time = '1m'"), 3, "only a template"),
        (queue("[[queue]]\nname = 'a'"), 4, "the first is on line 2"),
        (queue("[[queue]]\nname = 'b.c'"), 4, "has no parent \"b\""),
        (
            queue("[[queue]]\nname = 'a.b.c.d.e.f.g'"),
            4,
            "the limit is 6",
        ),
        ("[[queue]]\nname = 'root'".into(), 2, "top of the tree"),
        (
            "default-queue = 'defualt'".into(),
            1,
            "did you mean \"default\"?",
        ),
        ("default-queue = 'users.{user}'".into(), 1, "\"users.*\""),
        (numbered("queue", "name"), 129, "the limit is 64"),
        (numbered("device", "id"), 129, "the limit is 64"),
        (
            "[[device]]\nid = 'a'\n[[device]]\nid = 'a'".into(),
            4,
            "twice",
        ),
        (
            "[[device]]\nid = 'a'\ngpu-mem = '0GiB'".into(),
            3,
            "from 1MiB",
        ),
        (
            "[[device]]\nid = 'a'\nenv = { 'A=B' = 'x' }".into(),
            3,
            "variable name",
        ),
        (
            "[[partition]]\nname = 'fast'\n[[device]]\nid = 'a'\npartition = 'fats'".into(),
            5,
            "did you mean \"fast\"?",
        ),
        (sensor("devices = ['gpu1']"), 6, "did you mean \"gpu0\"?"),
        (sensor("pause = 80"), 6, "(for example 80C)"),
        (sensor("pause = '300W'"), 6, "needs the unit C"),
        (sensor("pause = '90C'\nbrake = '80C'"), 7, "below pause"),
        (sensor("shed = '90C'\nbrake = '80C'"), 7, "below shed"),
        (sensor("shunt = '2mOhm'"), 6, "has no shunt"),
    ];
    for (text, line, fix) in cases {
        let error = Settings::parse(&text).expect_err(&text);
        assert!(error.message.contains(fix), "{error}");
        assert_eq!(error.line, Some(line), "{error}");
    }
}

#[test]
fn an_error_shows_the_file_and_the_line() {
    let error = Settings::parse("\nmps = 'yes'")
        .unwrap_err()
        .in_file("box.toml");
    assert_eq!(
        error.to_string(),
        "box.toml, line 2: mps cannot be \"yes\"; choose from true, false\n    2 | mps = 'yes'"
    );
}

#[test]
fn rules_pass_down_the_tree() {
    let settings = Settings::parse(EVERY_KEY).unwrap();
    let rules = settings.rules("research.batch");
    assert_eq!(
        (rules.preemptible, rules.overuse, rules.max_running),
        (Some(true), Some(Overuse::End), Some(4))
    );
    assert!(settings.may_submit("research.batch", "bob", &["staff", "ml"]));
    assert!(!settings.may_submit("research.batch", "ml", &["staff"]));
}

#[test]
fn each_user_has_a_queue_that_others_cannot_use() {
    for text in [
        EVERY_KEY,
        "default-queue = '{user}'\n[[queue]]\nname = '*'\nusers = ['{user}']",
    ] {
        let settings = Settings::parse(text).unwrap();
        for user in ["ann.lee", "root"] {
            let queue = settings.default_queue_for(user).unwrap();
            assert!(settings.template_for(&queue).is_some(), "{queue}");
            assert!(settings.may_submit(&queue, user, NO_GROUPS));
            assert!(!settings.may_submit(&queue, "bob", NO_GROUPS));
        }
    }
}

#[test]
fn with_several_queues_and_no_default_a_request_must_choose() {
    let default_of = |text| Settings::parse(text).unwrap().default_queue_for("ann");
    assert_eq!(default_of("queue = [{ name = 'a' }]").as_deref(), Some("a"));
    assert_eq!(
        default_of("queue = [{ name = 'a' }, { name = 'default' }]").as_deref(),
        Some("default")
    );
    assert_eq!(default_of("queue = [{ name = 'a' }, { name = 'b' }]"), None);
}

#[test]
fn an_entitlement_changes_one_partition_of_one_queue() {
    let mut settings = Settings::parse(EVERY_KEY).unwrap();
    let quota = Quota {
        capacity: Bound::Capacity.parse("30%").unwrap(),
        limit: Bound::Limit.parse("gpu=1/2").unwrap(),
    };
    settings.entitle("users.ann", "default", quota);
    let shown = Settings::parse(&settings.to_toml()).unwrap();
    let queue = shown.queue("users.ann").unwrap();
    assert_eq!(
        (queue.quota, queue.quota_in("fast")),
        (quota, Quota::DEFAULT)
    );
    assert_eq!(
        queue.quota.limit.get(Resource::Gpu),
        Share::Absolute(Amount::ONE.0 / 2)
    );
}

#[test]
fn a_request_above_one_device_must_be_whole() {
    assert_eq!(parse_gpu("2"), Ok(Amount(2 * Amount::ONE.0)));
    assert!(
        parse_gpu("1.5")
            .unwrap_err()
            .to_string()
            .contains("--gpu 3/4 --count 2")
    );
    assert!(
        parse_gpu("1/6001")
            .unwrap_err()
            .to_string()
            .contains("1/6000")
    );
    assert!(parse_gpu("0").is_err());
}

#[test]
fn totals_name_each_resource_once() {
    let total = parse_total("gpu=8, MEM=8192MiB,cpu=8").unwrap();
    assert_eq!(total.to_array(), [8 * Amount::ONE.0, 0, 8000, 8192]);
    for text in ["", "8", "gpu=1,gpu=2", "gpus=1", "mem=8192"] {
        assert!(parse_total(text).is_err(), "{text}");
    }
}

#[test]
fn changes_name_each_table_and_key() {
    let old = Settings::parse("queue = [{ name = 'a', limit = '50%' }, { name = 'b' }]").unwrap();
    let new =
        Settings::parse("mps = true\nqueue = [{ name = 'a', limit = '60%' }, { name = 'c' }]")
            .unwrap();
    assert_eq!(
        old.changes(&new),
        [
            "- queue b",
            "+ mps = true",
            "- queue a: limit = \"50%\"",
            "+ queue a: limit = \"60%\"",
            "+ queue c"
        ]
    );
    assert!(old.changes(&old).is_empty());
}
