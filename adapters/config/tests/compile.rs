//! Handles, discovery, and the blob.

use aliquot_config::{BlobError, Catalog, Compiled, Found, Settings, compile};
use aliquot_core::{QueueId, QueueKind, Span};

const EVERY_KEY: &str = include_str!("fixtures/every-key.toml");

fn card(id: &str) -> Found {
    Found {
        id: id.into(),
        gpu_mem_mib: 23_000,
        ..Found::default()
    }
}

fn compiled(text: &str, found: &[Found], previous: Option<&Compiled>) -> Compiled {
    compile(
        &Settings::parse(text).unwrap(),
        found,
        previous.map(|it| &it.catalog),
        &[],
    )
    .unwrap()
}

#[test]
fn each_kind_of_reservations_is_compiled_and_printed_again() {
    for (text, expected) in [
        ("", (true, false)),
        ("reservations = true", (true, false)),
        ("reservations = false", (false, false)),
        ("reservations = 'Strict'", (true, true)),
    ] {
        let printed = Settings::parse(text).unwrap().to_toml();
        let Compiled {
            config, options, ..
        } = compiled(&printed, &[], None);
        let found = (config.settings.reservations, options.strict_reservations);
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn the_numbers_follow_the_file() {
    let Compiled {
        config,
        sensors,
        catalog,
        ..
    } = compiled(EVERY_KEY, &[card("GPU-1a2b3c4d")], None);
    let queue = |name| config.queue(catalog.queue_id(name).unwrap()).unwrap();
    let fast = catalog.partition_id("fast").unwrap();
    assert_eq!(
        config
            .devices
            .iter()
            .map(|it| it.gpu_mem)
            .collect::<Vec<_>>(),
        [23_000, 1536]
    );
    assert_eq!(config.devices[1].partition, fast);
    assert_eq!(
        ["research", "research.batch", "users.*"].map(|name| queue(name).kind),
        [QueueKind::Parent, QueueKind::Leaf, QueueKind::Template]
    );
    assert!(queue("research.batch").preemptible);
    assert_eq!(
        queue("research.batch").max_time,
        Span::from_secs(2 * 86_400)
    );
    assert!(queue("research.batch").access[fast.index()] && !queue("users.*").access[fast.index()]);
    assert_eq!(
        sensors.iter().map(|it| it.devices).collect::<Vec<_>>(),
        [0b01, 0b11, 0b11, 0b01, 0b10]
    );
    assert_eq!(
        catalog.device_id("GPU-1a2b3c4d"),
        catalog.device_id("GPU-1a2b")
    );
}

#[test]
fn a_name_keeps_its_handle_and_a_new_one_avoids_old_handles() {
    let old = compiled(
        "queue = [{ name = 'a' }, { name = 'b' }]",
        &[card("x"), card("y")],
        None,
    );
    let new = compiled(
        "queue = [{ name = 'c' }, { name = 'b' }]",
        &[card("y"), card("z")],
        Some(&old),
    );
    assert_eq!(new.catalog.queue_id("b"), old.catalog.queue_id("b"));
    assert_eq!(new.catalog.device_id("y"), old.catalog.device_id("y"));
    assert_eq!(
        old.catalog.queue_name(new.catalog.queue_id("c").unwrap()),
        None
    );
    assert_eq!(
        old.catalog.device_name(new.catalog.device_id("z").unwrap()),
        None
    );
}

#[test]
fn full_tables_can_be_replaced_by_other_full_tables() {
    let full = |letter: &str| {
        let entry = |n| {
            format!(
                "[[queue]]\nname = '{0}{n:02}'\n[[device]]\nid = '{0}{n:02}'\ngpu-mem = '8G'\n",
                letter.repeat(126)
            )
        };
        (0..64).map(entry).collect::<String>()
    };
    let new = compiled(&full("b"), &[], Some(&compiled(&full("a"), &[], None)));
    assert_eq!(
        (new.config.queues.len(), new.config.devices.len()),
        (64, 64)
    );
}

#[test]
fn a_queue_made_on_demand_lasts_as_long_as_its_template() {
    let ann = QueueId::new(1).unwrap();
    let queue_under = |text| {
        let compiled =
            compile(&Settings::parse(text).unwrap(), &[], None, &[(ann, "ann")]).unwrap();
        compiled
            .config
            .queue(ann)
            .map(|queue| (queue.kind, queue.max_running))
    };
    assert_eq!(
        queue_under("queue = [{ name = '*', max-running = 2 }]"),
        Some((QueueKind::OnDemand, Some(2)))
    );
    assert_eq!(
        queue_under("queue = [{ name = 'b' }, { name = 'ann' }]"),
        Some((QueueKind::Leaf, None))
    );
    assert_eq!(queue_under("queue = [{ name = 'b' }]"), None);
}

#[test]
fn a_budget_goes_by_declared_power_or_else_the_limit_that_was_found() {
    let found = [("GPU-aaaa", 300_000), ("GPU-bbbb", 450_000)].map(|(id, limit)| Found {
        power_limit_mw: Some(limit),
        ..card(id)
    });
    let devices = "[[device]]\nid = 'GPU-aaaa'\npower = '250W'\n[[device]]\nid = 'GPU-bbbb'\n";
    let with = compiled(
        &format!("[power]\nbudget = '0.7kW'\n{devices}"),
        &found,
        None,
    );
    assert_eq!(with.options.power_budget_mw, Some(700_000));
    assert_eq!(with.options.device_power_mw[..3], [250_000, 450_000, 0]);
    assert_eq!(with.resolve(&[]).queues[0].guarantee.gpu, 2 * 36_036_000);
    let stored = Catalog::from_blob(&with.catalog.to_blob()).unwrap();
    assert_eq!(stored.options(), with.options);

    let small = compiled("[power]\nbudget = '375W'", &found, None);
    let resolved = small.resolve(&[]);
    assert_eq!(resolved.queues[0].guarantee.gpu, 36_036_000);
    assert!(resolved.warnings[0].contains("GPU-bbbb draws more than the power budget"));

    let without = compiled(devices, &found, None);
    assert_eq!(without.options.device_power_mw, [0; 64]);
    let text = without.catalog.settings().changes(with.catalog.settings());
    assert_eq!(text, ["+ power", "+ power: budget = \"700W\""]);
}

#[test]
fn critical_is_inherited_and_a_shed_with_nothing_to_end_is_warned_of() {
    let text = "queue = [{ name = 'a', critical = true, preemptible = true }, { name = 'a.x' }, \
                { name = 'a.y', critical = false }]\n\
                sensor = [{ kind = 'gpu-power', shed = '60W' }]";
    let with = compiled(text, &[card("GPU-aaaa")], None);
    let is_critical = |name| with.options.critical[with.catalog.queue_id(name).unwrap().index()];
    assert_eq!(["a.x", "a.y"].map(is_critical), [true, false]);
    assert_eq!(with.sensors[0].shed.map(|it| it.to_millis()), Some(60_000));
    assert_eq!(with.resolve(&[]).warnings, [""; 0]);
    let stored = Catalog::from_blob(&with.catalog.to_blob()).unwrap();
    assert_eq!(stored.options(), with.options);

    let all_critical = compiled(
        &text.replace("= false", "= true"),
        &[card("GPU-aaaa")],
        None,
    );
    assert!(all_critical.resolve(&[]).warnings[0].contains("nothing that it could end"));
}

#[test]
fn shared_memory_is_one_pool_with_the_hosts() {
    let config = compiled(
        "",
        &[Found {
            shared_memory: true,
            ..card("orin")
        }],
        None,
    )
    .config;
    assert_eq!(config.settings.mem, Some(23_000));
}

#[test]
fn a_declared_device_that_is_out_of_sight_keeps_its_size() {
    let text = "device = [{ id = 'GPU-1a2b' }]";
    let seen = compiled(text, &[card("GPU-1a2b3c")], None);
    assert_eq!(compiled(text, &[], Some(&seen)).config, seen.config);
}

#[test]
fn one_card_cannot_be_declared_under_two_ids() {
    let settings =
        Settings::parse("device = [{ id = 'GPU-1a2b' }, { id = 'GPU-1a2b3c' }]").unwrap();
    let error = compile(&settings, &[card("GPU-1a2b3c")], None, &[]).unwrap_err();
    assert!(error.message.contains("same device"), "{error}");
}

#[test]
fn the_blob_gives_back_the_whole_configuration() {
    for text in [EVERY_KEY, ""] {
        let first = compiled(text, &[card("GPU-1a2b3c4d")], None);
        let again = Catalog::from_blob(&first.catalog.to_blob())
            .unwrap()
            .compiled()
            .unwrap();
        assert_eq!((again.config, again.sensors), (first.config, first.sensors));
    }
}

#[test]
fn version_1_of_the_blob_is_pinned() {
    const BLOB: &[u8] = b"\x01\x2f[[partition]]\nname = \"p\"\n\n[[queue]]\nname = \"q\"\n\x01\x00\x01\x01x\xd8\xb3\x01\x00\x00\x01\x01\x01\x01";
    let catalog = compiled(
        "partition = [{ name = 'p' }]\nqueue = [{ name = 'q' }]",
        &[card("x")],
        None,
    )
    .catalog;
    assert_eq!(catalog.to_blob(), BLOB);
    assert_eq!(Catalog::from_blob(BLOB).unwrap().to_blob(), BLOB);
    assert!(matches!(
        Catalog::from_blob(b"\x02"),
        Err(BlobError::TooNew(_))
    ));
    for end in 0..BLOB.len() {
        assert_eq!(
            Catalog::from_blob(&BLOB[..end]).unwrap_err(),
            BlobError::Damaged
        );
    }
}

#[test]
fn requiring_caps_that_are_off_is_a_warning() {
    let text = "queue = [{ name = 'a' }, { name = 'b', require-caps = true }]";
    let warnings = |text: &str| compiled(text, &[], None).resolve(&[]).warnings;
    assert_eq!(
        warnings(text),
        ["caps are off, so require-caps has no effect in b; `caps = true` turns them on"]
    );
    assert_eq!(warnings(&format!("caps = true\n{text}")), [""; 0]);
}

#[test]
fn a_tree_that_asks_for_too_much_is_clamped_with_warnings() {
    let text = "device = [{ id = 'x', gpu-mem = '10GiB' }]
        queue = [{ name = 'a', capacity = '70%' }, { name = 'b', capacity = '50%', limit = { gpu = 2, cpu = 4 } }]";
    let resolved = compiled(text, &[], None).resolve(&[]);
    assert_eq!(
        resolved
            .queues
            .iter()
            .map(|it| it.guarantee.gpu_mem)
            .collect::<Vec<_>>(),
        [10_240, 7168, 3072]
    );
    assert_eq!(
        resolved.warnings,
        [
            "queue b: its limit is above its parent's, and is lowered: gpu from 2 to 1",
            "queue b: with its siblings it passes 100%, and its guarantee is lowered: gpu from 1/2 to 3/10, gpu-mem from 5GiB to 3GiB",
            "cpu is not counted, since [host] has no cpu, so its amounts have no effect in b",
        ]
    );
}
