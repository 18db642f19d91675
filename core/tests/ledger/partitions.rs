//! Labelled devices: access, exclusivity and lending.

use crate::story::*;

/// Device 0 has no label, and device 1 has one.
fn labelled(exclusive: bool, queues: impl IntoIterator<Item = Queue>) -> Config {
    let mut config = config(2, queues);
    config
        .partitions
        .push(Partition {
            id: LABEL,
            identity: 1,
            exclusive,
        })
        .unwrap();
    config.devices[1].partition = LABEL;
    config
}

fn named(request: Request) -> Request {
    Request {
        partition: LABEL,
        ..request
    }
}

fn barred(mut queue: Queue) -> Queue {
    queue.access[LABEL.index()] = false;
    queue
}

#[test]
fn an_exclusive_partition_serves_only_those_who_name_it_and_may() {
    let mut story = Story::with(&labelled(true, [plain(A), barred(plain(B))]));
    story.starts(ask(A, "1"));
    story.waits(ask(A, "1/4"));
    assert_eq!(
        story.refuses(named(ask(B, "1"))),
        Refusal::Never(Never::NoAccess)
    );
    assert_eq!(
        story.refuses(on(1, ask(A, "1"))),
        Refusal::Never(Never::Devices {
            wanted: 1,
            usable: 0
        })
    );
    let id = story.starts(named(ask(A, "1")));
    assert_eq!(story.devices(id), [1]);
    let guarantee = |queue| {
        story
            .ledger
            .queue_figures(queue, LABEL)
            .unwrap()
            .guarantee
            .gpu
    };
    assert_eq!([A, B].map(guarantee), ["1", "0"].map(units));
}

#[test]
fn idle_room_is_lent_only_when_the_default_partition_has_none() {
    let mut story = Story::with(&labelled(false, [barred(plain(A))]));
    let [home, away] = story.start_many(ask(A, "3/4"));
    assert_eq!(
        (story.devices(home), story.devices(away)),
        (vec![0], vec![1])
    );
    let next = story.waits(ask(A, "1/2"));
    story.release(away);
    assert_eq!(story.devices(next), [1]);
}

#[test]
fn room_that_is_reserved_is_not_idle() {
    let mut story = Story::with(&labelled(false, [plain(A), plain(B)]));
    story.starts(ask(B, "1"));
    story.starts(named(ask(A, "1/2")));
    story.waits(named(ask(A, "1")));
    story.waits(ask(B, "1/4"));
}

#[test]
fn a_borrower_is_the_first_to_be_preempted() {
    let mut story = Story::with(&labelled(false, [plain(A), preemptible(plain(B))]));
    story.starts(ask(B, "1"));
    let borrower = story.starts(Request {
        priority: 9,
        ..ask(B, "1/4")
    });
    story.start_many::<3>(named(ask(B, "1/4")));
    story.waits(named(ask(A, "1/4")));
    assert_eq!(story.victims(), [borrower]);
}

#[test]
fn a_limit_holds_for_what_is_borrowed() {
    let story = Story::with(&labelled(false, [leaf(A, "0%", "0%")]));
    assert!(matches!(
        story.refuses(ask(A, "1/4")),
        Refusal::Never(Never::QueueLimit { .. })
    ));
}

#[test]
fn a_request_that_can_only_borrow_is_not_starved_by_other_borrowers() {
    let mut story = Story::with(&labelled(false, [plain(A)]));
    story.starts(ask(A, "1"));
    let small = story.starts(ask(A, "1/4"));
    let big = story.waits(on(1, ask(A, "1")));
    story.waits(ask(A, "1/4"));
    story.release(small);
    assert!(story.runs(big));
}
