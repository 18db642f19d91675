//! Guarantees, limits, sharing between queues and users, entitlements and queues made on demand.

use crate::story::*;

fn resolved(
    config: &Config,
    total: Resources,
) -> ([Bounds; QueueId::COUNT], Vec<(QueueId, WarningKind)>) {
    let mut warnings = Vec::new();
    let bounds = resolve(config, PartitionId::DEFAULT, total, |it| {
        warnings.push((it.queue, it.kind))
    });
    (bounds, warnings)
}

fn gpus(text: &str) -> Resources {
    Resources {
        gpu: units(text),
        ..Resources::ZERO
    }
}

/// Fills the box from lines that never run dry, and counts the eighths that each of them got.
fn contest(config: &Config, requests: &[Request]) -> Vec<usize> {
    let mut story = Story::with(config);
    story.ledger.set_granting(false);
    let line = |request: &Request| {
        (0..8 * config.devices.len())
            .map(|_| story.submit(*request))
            .collect()
    };
    let lines: Vec<Vec<_>> = requests.iter().map(line).collect();
    story.ledger.set_granting(true);
    story.settle();
    lines
        .iter()
        .map(|line| line.iter().filter(|&&id| story.runs(id)).count())
        .collect()
}

#[test]
fn absolutes_come_first_then_percentages_then_weights() {
    let queues = [
        leaf(A, "1w", "100%"),
        leaf(B, "50%", "100%"),
        leaf(C, "2", "100%"),
        leaf(D, "2w", "100%"),
    ];
    let (bounds, warnings) = resolved(&config(0, queues), gpus("8"));
    assert_eq!(
        [A, B, C, D].map(|it| bounds[it.index()].guarantee.gpu),
        ["1", "3", "2", "2"].map(units)
    );
    assert_eq!(warnings, []);
}

#[test]
fn a_tree_that_asks_for_too_much_is_clamped_with_warnings() {
    use WarningKind::*;
    for (queues, guarantees, warning) in [
        (
            [leaf(A, "6", "100%"), leaf(B, "2", "100%")],
            ["3", "1"],
            (ROOT, ChildrenScaledDown),
        ),
        (
            [leaf(A, "75%", "100%"), leaf(B, "75%", "100%")],
            ["3", "1"],
            (B, Oversubscribed),
        ),
        (
            [leaf(A, "75%", "1"), leaf(B, "1w", "100%")],
            ["1", "3"],
            (A, GuaranteeAboveLimit),
        ),
        (
            [leaf(A, "1w", "9"), leaf(B, "1w", "100%")],
            ["2", "2"],
            (A, LimitAboveParent),
        ),
        (
            [leaf(A, "100%", "100%"), leaf(B, "1w", "100%")],
            ["4", "0"],
            (B, NoGuarantee),
        ),
    ] {
        let (bounds, warnings) = resolved(&config(0, queues), gpus("4"));
        assert_eq!(
            [A, B].map(|it| bounds[it.index()].guarantee.gpu),
            guarantees.map(units)
        );
        assert_eq!(warnings, [warning]);
    }
}

#[test]
fn an_idle_queue_has_its_guarantee_available() {
    let mut config = config(1, [leaf(A, "8.5%", "80%"), leaf(B, "91.5%", "100%")]);
    config.settings.mem = Some(8192);
    let mut story = Story::with(&config);
    assert_eq!(story.figures(A).available.mem, 696);
    story.starts(Request {
        mem: 1024,
        ..ask(A, "1/20")
    });
    assert_eq!(
        (
            story.figures(A).available.mem,
            story.figures(ROOT).available.mem
        ),
        (0, 7168)
    );
}

#[test]
fn a_limit_of_zero_means_nothing() {
    let story = Story::new(1, [leaf(A, "1w", "0%"), leaf(B, "1w", "0.000001%")]);
    for queue in [A, B] {
        let never = Never::QueueLimit {
            queue,
            resource: Resource::Gpu,
            need: Amount::MIN.0,
            limit: 0,
        };
        assert_eq!(story.refuses(ask(queue, "1/6000")), Refusal::Never(never));
    }
}

#[test]
fn idle_capacity_is_lent_up_to_the_limit_of_every_queue_above() {
    let mut story = Story::new(
        4,
        [
            parent(leaf(A, "25%", "3/2")),
            under(A, plain(B)),
            under(A, plain(C)),
        ],
    );
    story.starts(ask(B, "1"));
    story.starts(ask(C, "1/2"));
    let id = story.waits(ask(C, "1/4"));
    let limit = units("3/2");
    assert_eq!(
        story.reason(id),
        Reason::QueueLimit {
            queue: A,
            resource: Resource::Gpu,
            used: limit,
            limit
        }
    );
    let (above, top) = (story.figures(A), story.figures(ROOT));
    assert_eq!(
        (above.running, above.waiting, above.pending.gpu),
        (2, 1, units("1/4").into())
    );
    assert_eq!(
        (top.allocated, top.pending),
        (above.allocated, above.pending)
    );
}

#[test]
fn a_smaller_device_is_taken_when_the_preferred_one_would_pass_a_limit() {
    let mut config = config(2, [plain(A)]);
    config.settings.placement = Placement::First;
    config.devices[1].gpu_mem = 8000;
    config.queues[0].quotas[0]
        .limit
        .set(Resource::GpuMem, Share::Absolute(10_000));
    let mut story = Story::with(&config);
    let id = story.starts(ask(A, "1"));
    assert_eq!(story.devices(id), [1]);
}

#[test]
fn a_drain_lowers_limits_but_makes_no_request_impossible() {
    let mut story = Story::new(2, [leaf(A, "1w", "50%"), plain(B)]);
    story.drain(1, true);
    assert_eq!(story.figures(A).limit.gpu, units("1/2"));
    assert_eq!(story.ledger.drain(device(1), true), Ok(None));
    let id = story.waits(ask(A, "1"));
    story.drain(1, false);
    assert!(story.runs(id));
}

#[test]
fn leases_on_a_drained_device_count_against_an_absolute_limit() {
    let mut story = Story::new(3, [leaf(A, "1w", "2")]);
    story.starts(on(0, ask(A, "1")));
    story.drain(0, true);
    story.starts(ask(A, "1"));
    story.waits(ask(A, "1"));
}

#[test]
fn spare_capacity_goes_by_weight_which_follows_the_guarantee() {
    for policy in [Policy::Drf, Policy::Fair, Policy::Capacity] {
        let mut config = config(2, [leaf(A, "10%", "100%"), leaf(B, "30%", "100%")]);
        config.settings.policy = policy;
        assert_eq!(
            contest(&config, &[ask(A, "1/8"), ask(B, "1/8")]),
            [4, 12],
            "{policy:?}"
        );
    }
    let weighed = |id, weight: &str| Queue {
        weight: weight.parse().ok(),
        ..leaf(id, "10%", "100%")
    };
    let config = config(2, [weighed(A, "3"), weighed(B, "1")]);
    assert_eq!(contest(&config, &[ask(A, "1/8"), ask(B, "1/8")]), [12, 4]);
}

#[test]
fn fifo_serves_guarantees_and_then_the_oldest() {
    let mut config = config(2, [leaf(A, "25%", "100%"), leaf(B, "25%", "100%")]);
    config.settings.policy = Policy::Fifo;
    assert_eq!(contest(&config, &[ask(A, "1/8"), ask(B, "1/8")]), [12, 4]);
}

#[test]
fn users_share_a_leaf_by_its_policy() {
    let requests = [
        by(1, ask(A, "1/8")),
        by(
            2,
            Request {
                cpu: 3000,
                ..ask(A, "1/8")
            },
        ),
    ];
    for (policy, expected) in [
        (Policy::Drf, [12, 4]),
        (Policy::Fair, [8, 8]),
        (Policy::Fifo, [16, 0]),
    ] {
        let mut config = config(2, [Queue { policy, ..plain(A) }]);
        // Three cores weigh as much as three eighths of a device.
        config.settings.cpu = Some(if policy == Policy::Drf {
            16_000
        } else {
            64_000
        });
        assert_eq!(contest(&config, &requests), expected, "{policy:?}");
    }
}

#[test]
fn fair_shares_are_among_the_queues_that_have_leases() {
    let mut story = Story::new(
        3,
        [
            leaf(A, "1w", "100%"),
            leaf(B, "2w", "100%"),
            leaf(C, "4w", "100%"),
        ],
    );
    story.starts(ask(A, "1/4"));
    story.starts(ask(B, "1/4"));
    assert_eq!(
        [A, B, C].map(|queue| story.figures(queue).fair_share.gpu),
        ["1", "2", "0"].map(units)
    );
}

#[test]
fn a_user_at_a_cap_holds_up_nobody_else() {
    let user_limit = shares("25%", Shares::ALL);
    let mut story = Story::new(
        4,
        [Queue {
            user_limit,
            max_running: Some(2),
            ..plain(A)
        }],
    );
    let (resource, limit) = (Resource::Gpu, units("1"));
    assert_eq!(
        story.refuses(ask(A, "2")),
        Refusal::Never(Never::UserLimit {
            resource,
            need: units("2"),
            limit
        })
    );
    let first = story.starts(by(1, ask(A, "3/4")));
    let over = story.waits(by(1, ask(A, "1/2")));
    assert_eq!(
        story.reason(over),
        Reason::UserLimit {
            resource,
            used: units("3/4"),
            limit
        }
    );
    let behind = story.waits(by(1, ask(A, "1/4")));
    assert_eq!(story.reason(behind), Reason::Behind { lease: over });

    story.start_many::<2>(by(2, ask(A, "1/8")));
    let third = story.waits(by(2, ask(A, "1/8")));
    assert_eq!(story.reason(third), Reason::MaxRunning { limit: 2 });
    story.release(first);
    assert!(story.runs(over) && story.runs(behind));
}

#[test]
fn max_time_is_the_default_time_and_the_most() {
    let mut story = Story::new(
        1,
        [Queue {
            max_time: secs(60),
            ..plain(A)
        }],
    );
    for request in [timed(61, ask(A, "1")), service(ask(A, "1"))] {
        assert_eq!(
            story.refuses(request),
            Refusal::Never(Never::MaxTime(secs(60)))
        );
    }
    let id = story.starts(ask(A, "1"));
    story.pass(60);
    assert_eq!(story.state(id), State::Overtime);
}

#[test]
fn an_entitlement_is_all_or_nothing_and_leaves_leases_alone() {
    let mut story = Story::new(2, [leaf(A, "50%", "100%"), leaf(B, "50%", "100%")]);
    let running = story.starts(ask(A, "2"));
    let entitle = |story: &Story, capacity, limit| {
        story
            .ledger
            .entitle(A, PartitionId::DEFAULT, quota(capacity, limit))
    };
    let sum = "100.1".parse::<Percent>().unwrap().0.into();
    assert_eq!(
        entitle(&story, "50.1%", "60%"),
        Err(Refusal::Oversubscribed {
            resource: Resource::Gpu,
            sum
        })
    );
    let sum = "150".parse::<Percent>().unwrap().0.into();
    assert_eq!(
        entitle(&story, "3", "60%"),
        Err(Refusal::Oversubscribed {
            resource: Resource::Gpu,
            sum
        })
    );
    assert_eq!(
        entitle(&story, "30%", "1w"),
        Err(Refusal::Invalid(Invalid::WeightAsLimit))
    );

    story.commit(entitle(&story, "30%", "60%").unwrap().unwrap());
    assert_eq!(
        (story.figures(A).guarantee.gpu, story.figures(A).limit.gpu),
        (units("3/5"), units("6/5"))
    );
    assert!(story.runs(running));
    assert_eq!(entitle(&story, "30%", "60%"), Ok(None));
}

fn with_template() -> Story {
    let template = Queue {
        kind: QueueKind::Template,
        idle_time: secs(60),
        ..under(A, leaf(B, "1w", "50%"))
    };
    Story::new(2, [parent(plain(A)), template])
}

#[test]
fn a_queue_is_made_from_the_template_and_goes_when_idle() {
    let mut story = with_template();
    assert_eq!(story.refuses(ask(B, "1")), Refusal::NotALeaf);
    assert_eq!(story.ledger.add_queue(ROOT, 7), Err(Refusal::NoTemplate));
    story.commit(story.ledger.add_queue(A, 7).unwrap());
    assert_eq!(story.ledger.add_queue(A, 7), Err(Refusal::Conflict));
    assert_eq!(story.figures(C).limit.gpu, units("1"));

    story.pass(59);
    let id = story.starts(ask(C, "1"));
    story.pass(1000);
    story.release(id);
    story.pass(59);
    assert!(story.ledger.config().queue(C).is_some());
    story.pass(1);
    assert!(story.ledger.config().queue(C).is_none());
}

#[test]
fn an_entitled_queue_stays_when_idle() {
    let mut story = with_template();
    story.commit(story.ledger.add_queue(A, 7).unwrap());
    story.commit(
        story
            .ledger
            .entitle(C, PartitionId::DEFAULT, quota("30%", "60%"))
            .unwrap()
            .unwrap(),
    );
    story.pass(1_000_000);
    assert_eq!(story.figures(C).guarantee.gpu, units("3/5"));
}

#[test]
fn queues_are_made_until_the_table_is_full() {
    let mut story = with_template();
    for identity in 2..limits::QUEUES as u32 {
        story.apply(story.ledger.add_queue(A, identity).unwrap());
    }
    assert_eq!(
        story.ledger.add_queue(A, 100),
        Err(Refusal::Full(Limit::Queues))
    );
}
