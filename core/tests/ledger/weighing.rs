//! A request for several devices makes others wait only while that is likely to cost little.

use crate::story::*;

const HOUR: u32 = 3600;

/// Two devices: `job` has run on one for `age` seconds when a request for both arrives.
fn behind(job: Request, age: u32) -> (Story, LeaseId) {
    let mut story = Story::new(2, [plain(A)]);
    story.starts(job);
    story.pass(age);
    let pair = story.waits(ask(A, "2"));
    (story, pair)
}

#[test]
fn a_reservation_lapses_by_the_clock_when_the_job_in_its_way_grows_old() {
    let (mut story, pair) = behind(ask(A, "1"), 0);
    let small = story.waits(ask(A, "1/2"));
    // The job's age passes an hour plus a twentieth of the wait after 20/19 of an hour.
    let due = story.ledger.next_deadline();
    assert_eq!(due.0 / 1000, u64::from(HOUR * 20 / 19));
    story.now = Instant(due.0 - 1);
    story.settle();
    assert_eq!(story.reason(small), Reason::Behind { lease: pair });
    story.pass(1);
    assert!(story.runs(small) && story.reserved(pair).is_empty());
    assert_eq!(story.ledger.next_deadline(), Instant::NEVER);
}

#[test]
fn a_strict_reservation_holds_behind_any_job() {
    let (mut story, pair) = behind(ask(A, "1"), 1000 * HOUR);
    assert!(story.reserved(pair).is_empty());
    let mut options = Options::default();
    options.strict_reservations = true;
    story.ledger.set_options(options);
    story.settle();
    assert_eq!(story.reserved(pair), [0, 1]);
    story.waits(ask(A, "1/2"));
}

#[test]
fn the_longer_it_has_waited_the_older_the_jobs_that_it_reserves_behind() {
    for (waited, reserves) in [(30, false), (50, true)] {
        let mut story = Story::new(2, [plain(A)]);
        let first = story.starts(ask(A, "1"));
        let pair = story.waits(ask(A, "2"));
        story.pass((waited - 3) * HOUR);
        story.starts(ask(A, "1"));
        story.pass(3 * HOUR);
        story.release(first);
        assert_eq!(story.reserved(pair).len(), 2 * usize::from(reserves));
    }
}

#[test]
fn a_job_that_gives_a_time_is_judged_by_its_end_and_not_by_its_age() {
    let reserves = |hours, age| {
        let (story, pair) = behind(timed(hours * HOUR, ask(A, "1")), age * HOUR);
        !story.reserved(pair).is_empty()
    };
    assert!(reserves(100, 97) && !reserves(100, 95) && !reserves(100, 0));
}

#[test]
fn a_queues_max_time_says_little_about_a_jobs_end() {
    let max_time = secs(100 * HOUR);
    let mut story = Story::new(
        2,
        [Queue {
            max_time,
            ..plain(A)
        }],
    );
    story.starts(ask(A, "1"));
    let pair = story.waits(ask(A, "2"));
    assert_eq!(story.reserved(pair), [0, 1]);
}

#[test]
fn it_gathers_the_devices_whose_jobs_are_young() {
    let mut story = Story::new(3, [plain(A)]);
    story.starts(on(0, ask(A, "1/8")));
    story.pass(2 * HOUR);
    story.start_many::<2>(ask(A, "1"));
    let [all, pair] = ["3", "2"].map(|gpu| story.waits(ask(A, gpu)));
    assert_eq!(
        (story.reserved(all), story.reserved(pair)),
        (vec![], vec![1, 2])
    );
}

#[test]
fn an_old_job_that_has_the_host_or_the_limit_counts_as_in_the_way() {
    let cores = |request| Request {
        cpu: 3000,
        ..request
    };
    for (limit, cpu) in [("100%", Some(4000)), ("2", None)] {
        let mut config = config(4, [leaf(A, "1w", limit)]);
        config.settings.cpu = cpu;
        let mut story = Story::with(&config);
        story.starts(cores(ask(A, "1")));
        story.waits(cores(ask(A, "2")));
        let [_, _, third] = [(); 3].map(|()| {
            story.submit(Request {
                cpu: 1,
                ..ask(A, "1/4")
            })
        });
        assert!(!story.runs(third));
        story.pass(2 * HOUR);
        assert!(story.runs(third));
    }
}

#[test]
fn after_an_hour_it_goes_before_its_own_users_requests_of_the_same_priority() {
    for (hours, user, priority, goes_first) in [
        (2, 1, 0, true),
        (0, 1, 0, false),
        (2, 2, 0, false),
        (2, 1, 1, false),
    ] {
        let mut story = Story::new(2, [plain(A)]);
        let running = story.starts(by(3, ask(A, "2")));
        let single = story.waits(Request {
            priority,
            ..by(user, ask(A, "1"))
        });
        let pair = story.waits(by(1, ask(A, "2")));
        story.pass(hours * HOUR);
        story.release(running);
        assert_eq!(
            (story.runs(pair), story.runs(single)),
            (goes_first, !goes_first)
        );
    }
}
