//! One queue: amounts, placement, the waiting line and deadlines.

use crate::story::*;

fn one_queue(devices: usize) -> Story {
    Story::new(devices, [plain(A)])
}

fn sized(sizes: &[u32]) -> Config {
    let mut config = config(sizes.len(), [plain(A)]);
    config
        .devices
        .iter_mut()
        .zip(sizes)
        .for_each(|(device, size)| device.gpu_mem = *size);
    config
}

fn memory(gpu_mem: u32) -> Request {
    Request {
        gpu_mem,
        ..ask(A, "0")
    }
}

#[test]
fn a_half_a_third_and_a_sixth_fill_a_device() {
    let mut story = one_queue(1);
    let slices = ["1/2", "1/3", "1/6"].map(|gpu| story.starts(ask(A, gpu)));
    let figures = story.ledger.device_figures(device(0)).unwrap();
    assert_eq!((figures.gpu_free, figures.gpu_mem_free), (Amount::ZERO, 0));
    let least = story.waits(ask(A, "1/6000"));
    story.release(slices[2]);
    assert!(story.runs(least));
}

#[test]
fn the_amount_that_is_left_out_is_the_same_share() {
    let mut story = one_queue(4);
    for (request, gpu, gpu_mem) in [
        (ask(A, "1/7"), "1/7", 3428),
        (memory(6000), "1/4", 6000),
        (ask(A, "0"), "1", MEM),
        (
            Request {
                gpu_mem: 100,
                ..ask(A, "1/2")
            },
            "1/2",
            100,
        ),
    ] {
        let id = story.starts(request);
        let need = story.ledger.need(id).unwrap();
        assert_eq!((need.gpu, need.gpu_mem), (units(gpu), gpu_mem));
    }
}

#[test]
fn each_placement_chooses_its_own_device() {
    for (placement, expected) in [
        (Placement::First, 0),
        (Placement::Pack, 1),
        (Placement::Spread, 2),
    ] {
        let mut config = config(3, [plain(A)]);
        config.settings.placement = placement;
        let mut story = Story::with(&config);
        story.starts(on(0, ask(A, "1/4")));
        story.starts(on(1, ask(A, "1/2")));
        let id = story.starts(ask(A, "1/4"));
        assert_eq!(story.devices(id), [expected], "{placement:?}");
    }
}

#[test]
fn ties_go_to_the_listed_order_and_not_to_the_handle() {
    let mut config = config(3, [plain(A)]);
    config.devices.reverse();
    let mut story = Story::with(&config);
    let id = story.starts(ask(A, "2"));
    assert_eq!(story.devices(id), [1, 2]);
}

#[test]
fn several_slices_lie_on_different_devices_all_or_nothing() {
    let mut story = one_queue(2);
    let whole = story.starts(ask(A, "1"));
    let pair = story.waits(Request {
        count: 2,
        ..ask(A, "1/4")
    });
    assert_eq!(story.figures(A).allocated.gpu, units("1"));
    story.release(whole);
    assert_eq!(story.devices(pair), [0, 1]);
}

#[test]
fn nonsense_and_the_impossible_are_refused_at_once() {
    let mut config = sized(&[8000, 16_000]);
    config.settings.cpu = Some(4000);
    let story = Story::with(&config);
    for (request, invalid) in [
        (ask(A, "1.5"), Invalid::SpansDevices),
        (
            Request {
                count: 0,
                ..ask(A, "1")
            },
            Invalid::NoSlices,
        ),
        (
            Request {
                gpu: Amount(1),
                ..ask(A, "1")
            },
            Invalid::TooSmall,
        ),
        (service(timed(5, ask(A, "1"))), Invalid::TimedService),
    ] {
        assert_eq!(story.refuses(request), Refusal::Invalid(invalid));
    }
    for (request, never) in [
        (
            ask(A, "3"),
            Never::Devices {
                wanted: 3,
                usable: 2,
            },
        ),
        (
            Request {
                count: 200,
                ..ask(A, "2")
            },
            Never::Devices {
                wanted: 400,
                usable: 2,
            },
        ),
        (
            on(1, ask(A, "2")),
            Never::Devices {
                wanted: 2,
                usable: 1,
            },
        ),
        (memory(16_001), Never::GpuMem { largest: 16_000 }),
        (
            Request {
                count: 2,
                ..memory(9000)
            },
            Never::GpuMem { largest: 8000 },
        ),
        (
            Request {
                cpu: 4001,
                ..ask(A, "1")
            },
            Never::Host {
                resource: Resource::Cpu,
                need: 4001,
                total: 4000,
            },
        ),
    ] {
        assert_eq!(story.refuses(request), Refusal::Never(never));
    }
    assert_eq!(story.refuses(ask(B, "1")), Refusal::UnknownQueue);
    assert_eq!(story.refuses(ask(ROOT, "1")), Refusal::NotALeaf);
}

#[test]
fn a_host_total_binds_only_if_it_is_given() {
    let mut config = config(1, [plain(A)]);
    config.settings.cpu = Some(4000);
    let mut story = Story::with(&config);
    let hungry = Request {
        cpu: 3000,
        mem: 1_000_000,
        ..ask(A, "1/4")
    };
    story.starts(hungry);
    let second = story.waits(hungry);
    assert_eq!(
        story.reason(second),
        Reason::Host {
            resource: Resource::Cpu,
            free: 1000,
            need: 3000
        }
    );
}

#[test]
fn one_users_requests_go_by_priority_then_arrival() {
    let mut story = one_queue(1);
    let mut running = story.starts(ask(A, "1"));
    let [first, low, urgent, second] = [0, -1, 5, 0].map(|priority| {
        story.waits(Request {
            priority,
            ..ask(A, "1")
        })
    });
    assert_eq!(story.ledger.why(second).unwrap().ahead, 2);
    for next in [urgent, first, second, low] {
        story.release(running);
        assert!(story.runs(next));
        running = next;
    }
}

#[test]
fn the_reason_names_the_largest_gap() {
    let mut story = one_queue(2);
    story.starts(on(0, ask(A, "4/5")));
    story.starts(on(1, ask(A, "3/5")));
    let (free, need) = (units("2/5"), units("1/2"));
    let gap = Reason::Gap {
        device: device(1),
        resource: Resource::Gpu,
        free,
        need,
        fitting: 0,
    };
    assert_eq!(
        story.refuses(Request {
            wait: Span::ZERO,
            ..ask(A, "1/2")
        }),
        Refusal::NoRoom(gap)
    );
    let half = story.waits(ask(A, "1/2"));
    assert_eq!(story.reason(half), gap);
}

#[test]
fn a_request_that_will_not_wait_still_gets_its_turn_among_others() {
    let mut story = one_queue(2);
    story.start_many::<3>(ask(A, "1/2"));
    story.waits(on(0, ask(A, "1")));
    let hurried = Request {
        wait: Span::ZERO,
        ..ask(A, "1/2")
    };
    story.starts(hurried);
    let late = story.submit(hurried);
    assert_eq!(story.cause(late), Some(Cause::NoRoom));
}

#[test]
fn a_wait_runs_out() {
    let mut story = one_queue(1);
    story.starts(ask(A, "1"));
    let id = story.waits(Request {
        wait: secs(10),
        ..ask(A, "1")
    });
    assert_eq!(story.ledger.next_deadline(), story.now.after(secs(10)));
    story.pass(9);
    assert_eq!(story.cause(id), None);
    story.pass(1);
    assert_eq!(story.cause(id), Some(Cause::NoRoom));
}

#[test]
fn a_hold_counts_from_the_grant_and_is_renewed_up_to_the_time() {
    let mut story = one_queue(1);
    let blocker = story.starts(ask(A, "1"));
    let held = Request {
        hold: Hold::Deadline(secs(10)),
        ..ask(A, "1/2")
    };
    let [lapsing, renewed] = [held, timed(30, held)].map(|request| story.waits(request));
    story.pass(100);
    story.release(blocker);
    story.pass(9);
    story.commit(story.ledger.renew(renewed, secs(60), story.now).unwrap());
    story.pass(1);
    assert_eq!(
        (story.cause(lapsing), story.cause(renewed)),
        (Some(Cause::Expired), None)
    );
    story.pass(20);
    assert_eq!(story.cause(renewed), Some(Cause::OutOfTime));
}

#[test]
fn a_job_past_its_time_keeps_its_slice_until_it_is_gone() {
    let mut story = one_queue(1);
    let job = story.starts(timed(5, ask(A, "1")));
    let next = story.waits(ask(A, "1"));
    assert_eq!(
        story.ledger.renew(job, secs(9), story.now),
        Err(Refusal::NotRenewable)
    );
    story.pass(1_000_000);
    assert_eq!(
        (story.state(job), story.state(next)),
        (State::Overtime, State::Waiting)
    );
    story.release(job);
    assert_eq!(story.cause(job), Some(Cause::OutOfTime));
    assert!(story.runs(next));
}

#[test]
fn a_lease_that_adopts_a_process_no_longer_expires() {
    let mut story = one_queue(1);
    let id = story.starts(Request {
        hold: Hold::Deadline(secs(10)),
        ..ask(A, "1")
    });
    story.commit(story.ledger.rebind(id, Hold::Processes, story.now).unwrap());
    story.pass(60);
    assert!(story.runs(id));
}

#[test]
fn a_repeated_release_touches_no_other_lease() {
    let mut story = one_queue(1);
    let old = story.starts(ask(A, "1"));
    let release = story.ledger.release(old, Cause::Released).unwrap();
    story.commit(release);
    // The next lease has the old one's slot, and this id shares its bucket.
    story.commit(Change::IdsUsed {
        through: LeaseId(old.0 + limits::LEASES as u64 - 1),
    });
    let new = story.starts(ask(A, "1"));
    assert_eq!(story.ledger.apply(&release), Err(Refusal::UnknownLease));
    assert_eq!(
        story.ledger.renew(old, secs(1), story.now),
        Err(Refusal::UnknownLease)
    );
    assert!(story.runs(new));
}

#[test]
fn a_full_table_is_a_refusal_that_names_it() {
    let mut story = one_queue(1);
    let admit = |story: &mut Story, user: usize| {
        let change = story
            .ledger
            .submit(&by(user as u32, ask(A, "1/6000")), story.now)?;
        story.ledger.apply(&change)
    };
    (0..limits::USERS).for_each(|user| admit(&mut story, user).unwrap());
    assert_eq!(
        admit(&mut story, limits::USERS),
        Err(Refusal::Full(Limit::Users))
    );
    (limits::USERS..limits::LEASES).for_each(|_| admit(&mut story, 1).unwrap());
    assert_eq!(admit(&mut story, 1), Err(Refusal::Full(Limit::Leases)));
    story.release(LeaseId(1));
    assert_eq!(admit(&mut story, limits::USERS), Ok(()));
}

#[test]
fn nothing_is_granted_while_grants_are_stopped() {
    let mut story = one_queue(1);
    let running = story.starts(ask(A, "1/2"));
    story.ledger.set_granting(false);
    let id = story.waits(ask(A, "1/2"));
    assert_eq!(story.reason(id), Reason::Stopped);
    story.ledger.set_granting(true);
    story.settle();
    assert!(story.runs(running) && story.runs(id));
}

#[test]
fn an_unwell_device_keeps_its_work_and_takes_no_more() {
    for (health, total) in [(Health::Paused, "1"), (Health::Lost, "0")] {
        let mut story = one_queue(1);
        let running = story.starts(ask(A, "1/2"));
        story.report(0, health, 0);
        let id = story.waits(ask(A, "1/2"));
        assert_eq!(
            story.reason(id),
            Reason::Unavailable {
                device: device(0),
                ready: 0
            }
        );
        assert_eq!(story.figures(A).limit.gpu, units(total));
        story.report(0, Health::Ready, 0);
        assert!(story.runs(running) && story.runs(id));
    }
}

#[test]
fn a_strangers_memory_cannot_be_granted() {
    let mut story = one_queue(1);
    story.report(0, Health::Ready, MEM / 2);
    let big = story.waits(ask(A, "3/4"));
    let (resource, free, need) = (Resource::GpuMem, MEM / 2, MEM / 4 * 3);
    assert_eq!(
        story.reason(big),
        Reason::Gap {
            device: device(0),
            resource,
            free,
            need,
            fitting: 0
        }
    );
    story.starts(ask(A, "1/4"));
    story.report(0, Health::Ready, 0);
    assert!(story.runs(big));
}

#[test]
fn a_whole_only_device_is_never_split() {
    let mut config = sized(&[10_000]);
    config.devices[0].whole_only = true;
    let mut story = Story::with(&config);
    assert_eq!(
        story.refuses(ask(A, "1/2")),
        Refusal::Never(Never::WholeOnly)
    );
    let id = story.starts(memory(1000));
    assert_eq!(
        story.ledger.need(id).map(|need| (need.gpu, need.gpu_mem)),
        Some((units("1"), 10_000))
    );
}

#[test]
fn shared_memory_is_one_pool_with_the_hosts() {
    let mut config = sized(&[8000]);
    (config.devices[0].shared_memory, config.settings.mem) = (true, Some(8000));
    let mut story = Story::with(&config);
    story.starts(Request {
        mem: 3000,
        ..ask(A, "1/2")
    });
    let id = story.waits(ask(A, "1/4"));
    assert_eq!(
        story.reason(id),
        Reason::Host {
            resource: Resource::Mem,
            free: 1000,
            need: 2000
        }
    );
}
