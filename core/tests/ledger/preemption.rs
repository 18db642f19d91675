//! Who loses a slice to restore a guarantee, and who does not.

use crate::story::*;

/// A and B are guaranteed half each, and B can be preempted.
fn halves(devices: usize) -> Story {
    Story::new(devices, [plain(A), preemptible(plain(B))])
}

#[test]
fn only_the_queue_above_its_guarantee_loses_and_only_what_is_needed() {
    let queues = [
        leaf(A, "50%", "100%"),
        preemptible(leaf(B, "25%", "100%")),
        leaf(C, "25%", "100%"),
    ];
    let mut story = Story::new(1, queues);
    let borrowed = story.start_many::<4>(ask(B, "1/8"));
    story.start_many::<4>(ask(C, "1/8"));
    let too_big = story.waits(ask(A, "1/2"));
    assert_eq!(
        story.victims(),
        [],
        "A would not fit even if B lost all of its excess"
    );
    story.release(too_big);

    let owed = story.waits(ask(A, "1/8"));
    assert_eq!(
        (story.victims(), story.reason(owed)),
        (vec![borrowed[3]], Reason::Preemption)
    );
    story.pass(1000);
    assert!(
        !story.runs(owed),
        "the slice moves only when its holder is gone"
    );
    story.release(borrowed[3]);
    assert!(story.runs(owed));
    assert_eq!(story.cause(borrowed[3]), Some(Cause::Preempted));
}

#[test]
fn the_lowest_priority_goes_first_and_then_the_newest() {
    let mut story = halves(1);
    let [_, low, _, newest] = [0, -1, 0, 0].map(|priority| {
        story.starts(Request {
            priority,
            ..ask(B, "1/4")
        })
    });
    story.waits(ask(A, "1/4"));
    assert_eq!(story.victims(), [low]);
    story.waits(ask(A, "1/4"));
    assert_eq!(story.victims(), [low, newest]);
    story.waits(ask(A, "1/4"));
    assert_eq!(
        story.victims(),
        [low, newest],
        "a third quarter is above the guarantee"
    );
}

#[test]
fn a_victim_that_can_be_spared_is() {
    let mut story = halves(1);
    let [_, large, _] = ["3/8", "1/2", "1/8"].map(|gpu| story.starts(ask(B, gpu)));
    story.waits(ask(A, "1/2"));
    assert_eq!(story.victims(), [large]);
}

#[test]
fn victims_are_taken_from_one_device_where_that_is_what_helps() {
    let mut story = halves(2);
    let quarters = [0, 1, 0, 1, 0, 1, 1, 0].map(|index| story.starts(on(index, ask(B, "1/4"))));
    story.waits(ask(A, "1"));
    assert_eq!(story.victims(), [1, 3, 5, 6].map(|at| quarters[at]));
}

#[test]
fn a_request_for_several_devices_clears_them_all() {
    let mut story = halves(4);
    let wholes = story.start_many::<4>(ask(B, "1"));
    let pair = story.waits(ask(A, "2"));
    assert_eq!(story.victims(), wholes[2..]);
    story.release(wholes[3]);
    story.waits(ask(B, "1"));
    story.release(wholes[2]);
    assert!(story.runs(pair));
}

#[test]
fn a_requeued_victim_does_not_get_the_room_back() {
    let mut story = Story::new(
        4,
        [leaf(A, "7w", "100%"), preemptible(leaf(B, "1w", "100%"))],
    );
    story.start_many::<3>(ask(A, "1"));
    let victim = story.starts(ask(B, "1"));
    let owed = story.waits(ask(A, "1/2"));
    // With nothing left running, B is first in order.
    let requeued = story.waits(ask(B, "1"));
    story.release(victim);
    assert!(story.runs(owed) && !story.runs(requeued));
    assert_eq!(story.victims(), []);
}

#[test]
fn nobody_is_preempted_for_a_request_that_will_not_wait() {
    let mut story = halves(1);
    story.starts(ask(B, "1"));
    story.waits(ask(B, "1"));
    let hurried = story.submit(Request {
        wait: Span::ZERO,
        ..ask(A, "1/4")
    });
    assert_eq!(
        (story.victims(), story.cause(hurried)),
        (vec![], Some(Cause::NoRoom))
    );
}

#[test]
fn a_sibling_gives_way_under_a_shared_limit() {
    let queues = [
        parent(leaf(A, "1", "1")),
        under(A, plain(B)),
        under(A, preemptible(plain(C))),
    ];
    let mut story = Story::new(4, queues);
    let borrowed = story.start_many::<2>(ask(C, "1/2"));
    let owed = story.waits(ask(B, "1/2"));
    assert_eq!(story.victims(), [borrowed[1]]);
    story.release(borrowed[1]);
    assert!(story.runs(owed));
}

#[test]
fn a_branch_within_its_guarantee_loses_nothing_to_another() {
    let queues = [
        parent(plain(A)),
        under(A, preemptible(leaf(B, "10%", "100%"))),
        plain(C),
        plain(D),
    ];
    let mut story = Story::new(3, queues);
    story.starts(ask(B, "1"));
    story.start_many::<2>(ask(D, "1"));
    story.waits(ask(C, "1"));
    assert_eq!(story.victims(), []);
}

#[test]
fn a_queue_that_hogs_the_host_gives_way() {
    let mut config = config(2, [plain(A), preemptible(plain(B))]);
    config.settings.cpu = Some(4000);
    let mut story = Story::with(&config);
    let hog = story.starts(Request {
        cpu: 4000,
        ..ask(B, "1/8")
    });
    story.starts(ask(B, "1/8"));
    story.waits(Request {
        cpu: 1000,
        ..ask(A, "1/2")
    });
    assert_eq!(story.victims(), [hog]);
}

#[test]
fn a_victim_with_no_process_ends_after_the_grace_time() {
    let mut story = halves(1);
    let victim = story.starts(Request {
        hold: Hold::Deadline(secs(3600)),
        ..ask(B, "1")
    });
    let owed = story.waits(ask(A, "1/2"));
    assert_eq!(
        story.ledger.renew(victim, secs(60), story.now),
        Err(Refusal::NotRenewable)
    );
    story.pass(9);
    assert!(!story.runs(owed));
    story.pass(1);
    assert_eq!(story.cause(victim), Some(Cause::Preempted));
    assert!(story.runs(owed));
}

#[test]
fn a_guarantee_does_not_wait_for_a_request_that_can_only_reserve() {
    let mut story = Story::new(1, [plain(A), preemptible(plain(B)), plain(C)]);
    let borrowed = story.start_many::<4>(ask(B, "1/4"));
    let whole = story.waits(ask(C, "1"));
    assert_eq!(story.reserved(whole), [0]);
    let owed = story.waits(ask(A, "1/4"));
    assert_eq!(story.victims(), [borrowed[3]]);
    story.release(borrowed[3]);
    assert!(story.runs(owed));
    assert_eq!(story.reserved(whole), [0]);
}
