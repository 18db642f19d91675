//! Small jobs cannot starve a large one, and keeping room for it wastes little.

use crate::story::*;

#[test]
fn a_big_job_starts_once_the_jobs_on_its_reserved_device_end() {
    for queue in [A, B] {
        let mut story = Story::new(2, [plain(A), plain(B)]);
        let mut quarters = Vec::from(story.start_many::<8>(ask(A, "1/4")));
        let big = story.waits(ask(queue, "1"));
        let reserved = story.reserved(big);
        assert_eq!(story.figures(ROOT).reserved.gpu, units("1"));
        while !story.runs(big) {
            assert_eq!(story.reserved(big), reserved);
            assert!(quarters.len() < 20, "the big job starves");
            // The devices take turns to lose a job, so neither would ever be empty by luck.
            let on = |id: &LeaseId| {
                story.ledger.lease(*id).is_some() && story.devices(*id) == [quarters.len() % 2]
            };
            let oldest = quarters.iter().copied().find(on).unwrap();
            quarters.push(story.submit(ask(A, "1/4")));
            story.release(oldest);
        }
        assert_eq!(story.devices(big), reserved);
    }
}

/// How many quarters of user 2 start on device 1 before a later whole request of user 1 does, while
/// `holder` has device 0 for good.
fn quarters_that_overtake(holder: Request, quarter: Request) -> usize {
    let mut story = Story::new(2, [plain(A)]);
    story.starts(holder);
    let mut line = Vec::from(story.start_many::<4>(by(2, quarter)));
    let whole = story.waits(by(1, ask(A, "1")));
    for ended in 0..100 {
        story.pass(1);
        line.push(story.submit(by(2, quarter)));
        story.release(line[ended]);
        if story.runs(whole) {
            return ended - 3;
        }
    }
    panic!("it starves");
}

#[test]
fn one_device_is_gathered_where_jobs_end_and_held_against_a_user_who_ranks_first() {
    let (whole, quarter) = (ask(A, "1"), ask(A, "1/4"));
    for user in [1, 3] {
        for (holder, quarter) in [
            (timed(30 * 86_400, whole), timed(600, quarter)),
            (timed(30 * 86_400, whole), quarter),
            (whole, timed(600, quarter)),
        ] {
            assert_eq!(quarters_that_overtake(by(user, holder), quarter), 0);
        }
        // With no time given, it has to learn which device's jobs end.
        let overtook = quarters_that_overtake(by(user, whole), quarter);
        assert!((16..=64).contains(&overtook), "{overtook}");
    }
}

#[test]
fn one_device_is_held_even_behind_an_older_request_of_the_same_user() {
    let mut story = Story::new(2, [plain(A)]);
    story.starts(by(1, service(ask(A, "1"))));
    let running = story.starts(by(2, ask(A, "1/2")));
    let [_, whole] = ["2", "1"].map(|gpu| story.waits(by(1, ask(A, gpu))));
    story.waits(by(2, ask(A, "1/2")));
    story.release(running);
    assert!(story.runs(whole));
}

#[test]
fn a_long_job_that_leaves_enough_room_does_not_count_against_its_device() {
    let mut story = Story::new(2, [plain(A)]);
    story.starts(on(0, timed(5 * 86_400, ask(A, "1"))));
    story.starts(on(1, timed(30 * 86_400, ask(A, "1/4"))));
    story.start_many::<3>(on(1, timed(600, ask(A, "1/4"))));
    let half = story.waits(ask(A, "1/2"));
    assert_eq!(story.reserved(half), [1]);
}

#[test]
fn a_request_as_large_from_a_user_who_ranks_first_still_goes_first() {
    let mut story = Story::new(2, [plain(A)]);
    let [first, _] = story.start_many(by(1, ask(A, "1")));
    story.waits(by(1, ask(A, "1")));
    let newcomer = story.waits(by(2, ask(A, "1")));
    story.release(first);
    assert!(story.runs(newcomer));
}

#[test]
fn an_overdue_request_goes_before_a_queue_that_always_ranks_first() {
    // C takes what nobody uses, so B's jobs always have the right to preempt.
    let queues = [plain(A), plain(B), preemptible(leaf(C, "0%", "100%"))];
    let mut story = Story::new(6, queues);
    story.start_many::<2>(service(ask(A, "1")));
    story.start_many::<3>(ask(B, "1"));
    story.starts(ask(C, "1"));
    let excluded = ![2, 3].map(device).into_iter().collect::<DeviceSet>();
    let pair = Request {
        excluded,
        ..ask(A, "2")
    };
    let (wide, arrived) = (story.waits(pair), story.now);
    while !story.runs(wide) {
        // Every ten minutes, each job gives way to a new one, and the oldest does so first.
        let jobs = story.ledger.leases().filter(|it| !it.request.service);
        let mut jobs: Vec<_> = jobs.filter(|it| it.id != wide).copied().collect();
        jobs.sort_by_key(|job| job.id);
        story.pass(600);
        for job in jobs {
            story.submit(job.request);
            story.release(job.id);
        }
        assert!(story.now <= arrived.after(secs(3600 + 12 * 600)));
    }
    assert!(story.now > arrived.after(secs(3600)));
}

#[test]
fn others_go_on_using_the_rest() {
    let mut story = Story::new(2, [plain(A)]);
    story.starts(on(0, ask(A, "1/2")));
    story.starts(on(1, ask(A, "1/2")));
    let [big, second_big] = [(); 2].map(|()| story.waits(ask(A, "1")));
    assert_eq!(
        (story.reserved(big), story.reserved(second_big)),
        (vec![1], vec![])
    );
    let small = story.starts(ask(A, "1/2"));
    assert_eq!(story.devices(small), [0]);
    let kept_out = story.waits(ask(A, "1/2"));
    assert_eq!(story.reason(kept_out), Reason::Behind { lease: big });
    assert_eq!(
        story.ledger.device_figures(device(1)).unwrap().reserved_for,
        Some(big)
    );
}

#[test]
fn without_reservations_whatever_fits_starts() {
    let mut config = config(1, [plain(A)]);
    config.settings.reservations = false;
    let mut story = Story::with(&config);
    story.starts(ask(A, "1/2"));
    story.waits(ask(A, "1"));
    story.starts(ask(A, "1/2"));
}

#[test]
fn room_that_opens_elsewhere_is_taken_even_exactly_at_the_limit() {
    let mut story = Story::new(3, [leaf(A, "1w", "2"), plain(B)]);
    story.starts(on(0, ask(A, "1")));
    let elsewhere = story.starts(on(1, ask(B, "1")));
    story.starts(on(2, ask(B, "1/2")));
    let big = story.waits(ask(A, "1"));
    let figures = story.figures(A);
    assert_eq!(
        (
            story.reserved(big),
            figures.allocated.gpu + figures.reserved.gpu
        ),
        (vec![2], figures.limit.gpu)
    );
    story.release(elsewhere);
    assert_eq!(story.devices(big), [1]);
    assert_eq!(
        story.ledger.device_figures(device(2)).unwrap().reserved_for,
        None
    );
}

#[test]
fn later_jobs_leave_a_reservation_its_headroom() {
    let mut story = Story::new(2, [leaf(A, "1w", "1"), plain(B)]);
    story.starts(on(0, ask(B, "1/2")));
    story.starts(on(1, ask(B, "1/2")));
    let big = story.waits(ask(A, "1"));
    let small = story.waits(ask(A, "1/4"));
    assert_eq!(story.reason(small), Reason::Behind { lease: big });
}

#[test]
fn a_request_at_its_queues_limit_holds_its_place_and_no_device() {
    let mut story = Story::new(2, [leaf(A, "1w", "1"), plain(B)]);
    let first = story.starts(ask(A, "1/2"));
    let big = story.waits(ask(A, "1"));
    let small = story.waits(by(1, ask(A, "1/4")));
    assert_eq!(
        (story.reserved(big), story.reason(small)),
        (vec![], Reason::Behind { lease: big })
    );
    let other = story.starts(ask(B, "1"));
    story.release(first);
    assert!(story.runs(big) && story.runs(other) && !story.runs(small));
}

#[test]
fn a_queue_that_comes_to_be_first_takes_the_reservation_over() {
    let mut story = Story::new(1, [plain(A), plain(B)]);
    let running = story.starts(ask(A, "1/2"));
    let early = story.waits(ask(A, "1"));
    assert_eq!(story.reserved(early), [0]);
    let deserving = story.waits(ask(B, "3/4"));
    assert_eq!(
        (story.reserved(early), story.reserved(deserving)),
        (vec![], vec![0])
    );
    assert_eq!(story.figures(A).allocated.gpu, units("1/2"));
    story.release(running);
    assert_eq!(
        story
            .ledger
            .leases()
            .filter(|lease| lease.state == State::Granted)
            .count(),
        1
    );
}

#[test]
fn two_requests_for_the_whole_box_do_not_deadlock() {
    let mut story = Story::new(2, [plain(A), plain(B), plain(C)]);
    let running = story.start_many::<2>(ask(C, "1"));
    let [first, second] = [A, B].map(|queue| story.waits(ask(queue, "2")));
    running.into_iter().for_each(|id| story.release(id));
    story.release(first);
    assert!(story.runs(second));
}

#[test]
fn a_request_that_services_shut_out_holds_up_nobody() {
    let by_limit = Story::new(2, [leaf(A, "1w", "1")]);
    let by_user_limit = Story::new(
        2,
        [Queue {
            user_limit: shares("1", Shares::ALL),
            ..plain(A)
        }],
    );
    for mut story in [Story::new(1, [plain(A)]), by_limit, by_user_limit] {
        let forever = story.starts(service(ask(A, "1/4")));
        let poison = story.waits(ask(A, "1"));
        assert!(story.reserved(poison).is_empty());
        let small = story.starts(ask(A, "1/4"));
        story.release(small);
        story.release(forever);
        assert!(story.runs(poison));
    }
}

#[test]
fn a_request_for_a_drained_device_holds_up_nobody() {
    let mut story = Story::new(2, [plain(A)]);
    story.drain(0, true);
    story.waits(on(0, ask(A, "1")));
    story.waits(ask(A, "2"));
    story.starts(ask(A, "1"));
}

#[test]
fn a_drain_clears_the_reservation_from_every_figure() {
    let mut story = Story::new(1, [plain(A)]);
    let running = story.starts(ask(A, "3/4"));
    let big = story.waits(ask(A, "1/2"));
    story.drain(0, true);
    assert_eq!(
        (story.figures(A).reserved, story.figures(ROOT).reserved),
        (Resources::ZERO, Resources::ZERO)
    );
    assert_eq!(
        story.ledger.device_figures(device(0)).unwrap().reserved_for,
        None
    );
    story.release(running);
    assert!(!story.runs(big));
    story.drain(0, false);
    assert!(story.runs(big));
}

#[test]
fn a_short_job_uses_reserved_room_only_if_it_cannot_delay_the_start() {
    let mut story = Story::new(1, [plain(A)]);
    story.starts(timed(100, ask(A, "1/4")));
    story.starts(timed(500, ask(A, "1/4")));
    story.waits(ask(A, "3/4"));
    story.pass(40);
    story.waits(ask(A, "1/4"));
    story.waits(timed(61, ask(A, "1/4")));
    story.starts(timed(60, ask(A, "1/4")));
}

#[test]
fn a_job_with_no_time_may_end_at_once_so_nobody_slips_in_behind_it() {
    let mut story = Story::new(1, [plain(A)]);
    story.starts(ask(A, "1/2"));
    story.waits(ask(A, "1"));
    story.waits(timed(1, ask(A, "1/4")));
}

#[test]
fn a_preemptible_job_uses_reserved_room_until_it_is_needed() {
    let mut story = Story::new(
        1,
        [
            leaf(A, "10%", "100%"),
            plain(B),
            preemptible(leaf(C, "0%", "100%")),
        ],
    );
    let blocker = story.starts(ask(B, "1/2"));
    let big = story.waits(ask(A, "1"));
    let guest = story.starts(ask(C, "1/4"));
    assert_eq!(story.victims(), []);
    story.release(blocker);
    assert_eq!(story.victims(), [guest]);
    story.waits(ask(C, "1/4"));
    story.release(guest);
    assert!(story.runs(big));
}

#[test]
fn host_resources_are_reserved_too() {
    let mut config = config(2, [plain(A)]);
    config.settings.cpu = Some(4000);
    let mut story = Story::with(&config);
    let cores = |cores: u32| Request {
        cpu: cores * 1000,
        ..ask(A, "1/8")
    };
    let first = story.starts(cores(1));
    let big = story.waits(cores(4));
    story.waits(cores(1));
    story.starts(cores(0));
    story.release(first);
    assert!(story.runs(big));
}
