//! Replacing the configuration under load, and changes from another history.

use crate::story::*;

#[test]
fn what_a_lease_stands_on_cannot_be_taken_away() {
    let before = config(2, [plain(A), plain(B)]);
    let mut story = Story::with(&before);
    story.starts(on(0, ask(A, "1")));
    story.waits(on(0, ask(B, "1")));
    let edits: [(fn(&mut Config), _); 6] = [
        (
            |it| it.devices.retain(|device| device.id.index() != 0),
            ConfigError::DeviceInUse(device(0)),
        ),
        (
            |it| it.devices[0].gpu_mem -= 1,
            ConfigError::DeviceInUse(device(0)),
        ),
        (
            |it| it.devices[0].identity = 99,
            ConfigError::DeviceInUse(device(0)),
        ),
        (|it| it.queues.truncate(1), ConfigError::QueueInUse(B)),
        (
            |it| it.queues[0].kind = QueueKind::Parent,
            ConfigError::QueueInUse(A),
        ),
        (|it| it.queues[0].identity = 99, ConfigError::QueueInUse(A)),
    ];
    for (edit, error) in edits {
        let mut after = before.clone();
        edit(&mut after);
        assert_eq!(story.configure(&after), Err(error));
        assert_eq!(story.ledger.config(), &before);
    }
}

#[test]
fn a_configuration_that_is_no_tree_is_refused() {
    let chain = (1..=7).map(|at| {
        under(
            QueueId::new(at - 1).unwrap(),
            parent(plain(QueueId::new(at).unwrap())),
        )
    });
    for (config, error) in [
        (config(1, [plain(A), plain(A)]), ConfigError::BadQueue(A)),
        (
            config(1, [under(B, plain(A)), parent(plain(B))]),
            ConfigError::BadQueue(A),
        ),
        (
            config(1, [plain(A), under(A, plain(B))]),
            ConfigError::BadQueue(B),
        ),
        (config(1, [leaf(A, "1w", "1w")]), ConfigError::BadQueue(A)),
        (config(1, chain), ConfigError::TooMany(Limit::Levels)),
    ] {
        assert_eq!(config.validate(), Err(error));
    }
}

#[test]
fn a_new_device_serves_those_who_wait() {
    let mut story = Story::new(1, [plain(A)]);
    story.starts(ask(A, "1"));
    let id = story.waits(ask(A, "1"));
    story.configure(&config(2, [plain(A)])).unwrap();
    assert!(story.runs(id));
}

#[test]
fn a_share_of_a_device_grows_with_it() {
    let mut config = config(1, [plain(A)]);
    let mut story = Story::with(&config);
    let id = story.starts(ask(A, "1/2"));
    config.devices[0].gpu_mem *= 2;
    story.configure(&config).unwrap();
    assert_eq!(story.ledger.need(id).unwrap().gpu_mem, MEM);
}

#[test]
fn a_change_may_come_before_the_first_step_after_devices_have_grown() {
    let mut config = config(2, [plain(A)]);
    let mut story = Story::with(&config);
    let pair = story.starts(Request {
        count: 2,
        ..ask(A, "1/2")
    });
    let single = story.starts(ask(A, "1/4"));
    config
        .devices
        .iter_mut()
        .for_each(|device| device.gpu_mem *= 2);
    story.ledger.set_config(&config).unwrap();
    story.release(pair);
    assert_eq!(story.ledger.need(single).unwrap().gpu_mem, MEM / 2);
    assert_eq!(story.figures(A).allocated.gpu_mem, MEM / 2);
}

#[test]
fn a_lower_limit_spares_running_leases_and_ends_waiting_ones_that_can_never_start() {
    let mut story = Story::new(1, [plain(A)]);
    let running = story.starts(ask(A, "1"));
    let [large, small] = ["3/4", "1/4"].map(|gpu| story.waits(ask(A, gpu)));
    story.configure(&config(1, [leaf(A, "1w", "50%")])).unwrap();
    assert!(story.runs(running));
    assert_eq!(
        (story.cause(large), story.cause(small)),
        (Some(Cause::Impossible), None)
    );
}

#[test]
fn a_device_inherits_nothing_from_the_last_one_with_its_handle() {
    let mut config = config(1, [plain(A)]);
    let mut story = Story::with(&config);
    story.drain(0, true);
    let [pinned, any] = [on(0, ask(A, "1/4")), ask(A, "1/4")].map(|request| story.waits(request));
    config.devices[0].identity = 99;
    story.configure(&config).unwrap();
    assert_eq!(story.cause(pinned), Some(Cause::Impossible));
    assert!(story.runs(any));
}

#[test]
fn a_configuration_is_rebuilt_from_its_items() {
    let mut whole = config(3, [parent(plain(A)), under(A, plain(B))]);
    whole
        .partitions
        .push(Partition {
            id: LABEL,
            identity: 1,
            exclusive: true,
        })
        .unwrap();
    let mut rebuilt = Config::new();
    whole.items().for_each(|item| rebuilt.push(item).unwrap());
    assert_eq!(rebuilt, whole);
}

#[test]
fn a_change_that_would_grant_twice_is_refused() {
    let mut story = Story::new(1, [plain(A)]);
    let running = story.starts(ask(A, "3/4"));
    let waiting = story.waits(ask(A, "1/2"));
    let lease = *story.ledger.lease(running).unwrap();
    let grant = |lease, devices| Change::Granted {
        lease,
        devices,
        guest: false,
        since: story.now,
        deadline: Instant::NEVER,
    };
    for change in [
        Change::Admitted(lease),
        Change::Admitted(Lease {
            id: LeaseId(9),
            ..lease
        }),
        grant(running, lease.devices),
        grant(waiting, lease.devices),
        grant(waiting, DeviceSet::EMPTY),
    ] {
        assert_eq!(
            story.ledger.apply(&change),
            Err(Refusal::Conflict),
            "{change:?}"
        );
        story.ledger.check().unwrap();
    }
}
