//! Changing a lease in place.

use crate::story::*;

fn to(priority: Option<i16>, time: Option<Span>, queue: Option<QueueId>) -> Update {
    let mut update = Update::default();
    (update.priority, update.time, update.queue) = (priority, time, queue);
    update
}

fn time(seconds: u32) -> Update {
    to(None, Some(secs(seconds)), None)
}

fn queue(queue: QueueId) -> Update {
    to(None, None, Some(queue))
}

#[test]
fn a_priority_moves_a_request_in_its_line_and_back_to_where_its_age_puts_it() {
    for (priorities, first) in [(&[1][..], 1), (&[1, 0], 0), (&[-1], 0)] {
        let mut story = Story::new(1, [plain(A)]);
        let blocker = story.starts(ask(A, "1"));
        let line = [(); 3].map(|()| story.waits(ask(A, "1")));
        for &priority in priorities {
            story
                .update(line[1], to(Some(priority), None, None))
                .unwrap();
        }
        story.release(blocker);
        assert!(story.runs(line[first]));
    }
}

#[test]
fn a_request_keeps_its_age_in_another_queue() {
    let mut story = Story::new(1, [plain(A), plain(B)]);
    let blocker = story.starts(ask(A, "1"));
    let older = story.waits(ask(A, "1"));
    let before = *story.ledger.lease(older).unwrap();
    story.pass(60);
    story.waits(ask(B, "1"));
    story.update(older, queue(B)).unwrap();
    assert_eq!(story.ledger.lease(older).unwrap().since, before.since);
    assert_eq!((story.figures(A).waiting, story.figures(B).waiting), (0, 2));
    story.release(blocker);
    assert!(story.runs(older));
}

#[test]
fn a_request_that_leaves_a_limit_behind_starts() {
    let mut story = Story::new(2, [leaf(A, "50%", "50%"), plain(B)]);
    let [_, second] = [(); 2].map(|()| story.submit(ask(A, "1")));
    story.update(second, queue(B)).unwrap();
    assert!(story.runs(second));
}

#[test]
fn a_new_time_counts_from_the_grant() {
    let mut story = Story::new(1, [plain(A)]);
    let lease = story.starts(timed(100, ask(A, "1")));
    story.pass(90);
    assert_eq!(story.update(lease, time(90)), Err(Refusal::Conflict));
    story.update(lease, time(200)).unwrap();
    story.pass(109);
    assert!(story.runs(lease));
    story.pass(1);
    assert_eq!(story.state(lease), State::Overtime);
    assert_eq!(story.update(lease, time(900)), Err(Refusal::NotRenewable));
}

#[test]
fn a_longer_time_does_not_renew_a_lease() {
    let mut story = Story::new(1, [plain(A)]);
    let hold = Hold::Deadline(secs(50));
    let lease = story.starts(timed(
        100,
        Request {
            hold,
            ..ask(A, "1")
        },
    ));
    story.pass(40);
    story.update(lease, time(900)).unwrap();
    story.pass(10);
    assert_eq!(story.cause(lease), Some(Cause::Expired));
}

#[test]
fn the_rules_of_the_queue_hold() {
    let short = Queue {
        max_time: secs(600),
        ..plain(A)
    };
    let queues = [short, leaf(B, "25%", "25%"), plain(C), parent(plain(D))];
    let mut story = Story::new(4, queues);
    let (one, two) = (story.starts(ask(A, "1")), story.starts(ask(C, "2")));
    story.starts(ask(B, "1/2"));
    let too_long = Refusal::Never(Never::MaxTime(secs(600)));
    assert_eq!(story.update(one, time(601)), Err(too_long));
    assert_eq!(story.update(one, queue(D)), Err(Refusal::NotALeaf));
    let never = story.update(two, queue(B));
    assert!(matches!(
        never,
        Err(Refusal::Never(Never::QueueLimit { .. }))
    ));
    let full = story.update(one, queue(B));
    assert!(matches!(
        full,
        Err(Refusal::NoRoom(Reason::QueueLimit { .. }))
    ));

    // A queue's `max-time` comes with the queue, and goes with it.
    story.update(one, queue(C)).unwrap();
    story.update(two, queue(A)).unwrap();
    assert_eq!(story.figures(A).allocated.gpu, units("2"));
    story.pass(600);
    assert_eq!(
        [one, two].map(|it| story.state(it)),
        [State::Granted, State::Overtime]
    );
}

#[test]
fn a_running_lease_moves_under_a_parent_that_is_at_its_limit() {
    let queues = [
        parent(leaf(A, "50%", "50%")),
        under(A, plain(B)),
        under(A, plain(C)),
    ];
    let mut story = Story::new(2, queues);
    let lease = story.starts(ask(B, "1"));
    story.update(lease, queue(C)).unwrap();
    assert_eq!(story.figures(C).running, 1);
}

#[test]
fn a_new_priority_changes_who_is_preempted() {
    let mut story = Story::new(2, [plain(A), preemptible(plain(B))]);
    let [older, newer] = story.start_many(ask(B, "1"));
    story.update(newer, to(Some(1), None, None)).unwrap();
    story.waits(ask(A, "1"));
    assert_eq!(story.victims(), [older]);
}

#[test]
fn a_guest_in_reserved_room_cannot_stay_longer() {
    let mut story = Story::new(1, [plain(A)]);
    story.starts(timed(1000, ask(A, "1/2")));
    let lease = story.waits(ask(A, "1"));
    let guest = story.starts(timed(500, ask(A, "1/2")));
    let behind = Refusal::NoRoom(Reason::Behind { lease });
    assert_eq!(story.update(guest, time(5000)), Err(behind));
    story.update(guest, time(400)).unwrap();
}

#[test]
fn a_stored_update_may_change_nothing_else() {
    let mut story = Story::new(2, [plain(A)]);
    let id = story.starts(ask(A, "1/2"));
    let mut forged = *story.ledger.lease(id).unwrap();
    forged.request.gpu = Amount::ONE;
    assert_eq!(story.ledger.apply_update(&forged), Err(Refusal::Conflict));
}
