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
fn a_request_above_the_guarantee_does_not_stop_smaller_ones_from_preempting() {
    for (big_queue, limit) in [(C, "100%"), (D, "100%"), (C, "5"), (D, "5")] {
        let queues = [
            parent(leaf(A, "50%", limit)),
            under(A, plain(C)),
            under(A, plain(D)),
            preemptible(plain(B)),
        ];
        let mut story = Story::new(8, queues);
        story.starts(ask(C, "1"));
        let borrowed = story.start_many::<7>(ask(B, "1"));
        story.waits(ask(big_queue, "5"));
        let small = story.waits(ask(C, "1"));
        assert_eq!(story.victims(), [borrowed[6]]);
        story.release(borrowed[6]);
        assert!(story.runs(small));
    }
}

#[test]
fn a_request_that_could_preempt_takes_idle_reserved_room_instead() {
    let mut story = halves(8);
    story.start_many::<6>(ask(B, "1"));
    story.waits(ask(A, "5"));
    story.starts(ask(A, "1"));
    assert_eq!(story.victims(), []);
}

/// Cards of these sizes, in GiB.
fn unlike(sizes: &[u32], queues: impl IntoIterator<Item = Queue>) -> Story {
    let mut config = config(sizes.len(), queues);
    for (device, size) in config.devices.iter_mut().zip(sizes) {
        device.gpu_mem = size * 1024;
    }
    Story::with(&config)
}

#[test]
fn a_request_is_judged_by_the_card_that_it_would_get() {
    let queues = [plain(A), preemptible(plain(B)), preemptible(plain(C))];
    let mut story = unlike(&[24, 24, 80], queues);
    story.start_many::<2>(ask(A, "1"));
    story.starts(ask(B, "1"));
    story.waits(ask(C, "1"));
    assert_eq!(story.victims(), [], "C would be as far over as B is");
}

#[test]
fn the_victim_is_on_the_card_that_the_limit_allows() {
    for order in [[0, 1], [1, 0]] {
        let mut story = unlike(&[48, 24], [leaf(A, "50%", "50%"), preemptible(plain(B))]);
        let borrowed = order.map(|index| story.starts(on(index, ask(B, "1"))));
        story.waits(ask(A, "1"));
        assert_eq!(story.victims(), [borrowed[usize::from(order[1] == 1)]]);
    }
}

#[test]
fn a_small_victim_that_would_use_up_the_excess_is_passed_over() {
    let queues = [leaf(A, "1/2", "100%"), preemptible(leaf(B, "1/2", "100%"))];
    let mut story = Story::new(1, queues.into_iter().chain([leaf(C, "0%", "100%")]));
    story.starts(ask(C, "3/8"));
    let [large, _] = ["1/2", "1/8"].map(|gpu| story.starts(ask(B, gpu)));
    story.waits(ask(A, "1/2"));
    assert_eq!(story.victims(), [large]);
}

#[test]
fn the_one_victim_is_found_after_more_dead_ends_than_a_search_allows() {
    // B is 0.3 over. No slivers of that much clear half of a card, but the one half does.
    let queues = [leaf(A, "1/2", "100%"), preemptible(leaf(B, "1.1", "100%"))];
    let mut story = Story::new(2, queues.into_iter().chain([leaf(C, "0%", "100%")]));
    let half = story.starts(on(1, ask(B, "1/2")));
    story.starts(on(1, ask(C, "1/2")));
    story.starts(on(0, ask(C, "0.1")));
    for thousandths in 33..=57 {
        if thousandths % 5 != 0 {
            story.starts(on(0, ask(B, &format!("{thousandths}/1000"))));
        }
    }
    assert_eq!(story.figures(B).allocated.gpu, units("1.4"));
    story.waits(ask(A, "1/2"));
    assert_eq!(story.victims(), [half]);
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
