//! The section "Shedding" of docs/board.md, as far as it is the ledger's.

use crate::story::*;

const CAMERA: QueueId = A;
const BACKGROUND: QueueId = B;
const OTHERS: QueueId = C;

impl Story {
    fn with_critical(mut self, queue: QueueId) -> Self {
        let mut options = self.ledger.options();
        options.critical[queue.index()] = true;
        self.ledger.set_options(options);
        self.settle();
        self
    }

    fn restrain(&mut self, spared: &[usize], held_back: &[usize]) {
        self.ledger.set_restraint(set(spared), set(held_back));
        self.settle();
    }

    fn shed(&mut self, devices: &[usize]) -> Option<LeaseId> {
        let change = self.ledger.shed(set(devices), self.now)?;
        self.commit(change);
        let Change::Preempted { lease, .. } = change else {
            panic!("{change:?}");
        };
        Some(lease)
    }
}

fn set(devices: &[usize]) -> DeviceSet {
    devices.iter().map(|&it| device(it)).collect()
}

fn edge_box(devices: usize) -> Story {
    let queues = [plain(CAMERA), preemptible(plain(BACKGROUND)), plain(OTHERS)];
    Story::new(devices, queues).with_critical(CAMERA)
}

fn unavailable(index: usize) -> Reason {
    Reason::Unavailable {
        device: device(index),
        ready: 0,
    }
}

#[test]
fn the_lowest_priority_goes_first_and_then_the_newest() {
    let mut story = edge_box(1);
    let [old, urgent, new, idle] = [0, 5, 0, -5].map(|priority| {
        story.starts(Request {
            priority,
            ..ask(BACKGROUND, "1/4")
        })
    });
    let order = [(); 5].map(|()| story.shed(&[0]));
    assert_eq!(
        order,
        [Some(idle), Some(new), Some(old), Some(urgent), None]
    );
    assert_eq!(
        story.victims().len(),
        4,
        "each holds its slice until it has gone"
    );
}

#[test]
fn only_preemptible_work_on_the_devices_is_shed_and_never_critical_work() {
    let queues = [
        preemptible(plain(CAMERA)),
        preemptible(plain(BACKGROUND)),
        plain(OTHERS),
    ];
    let mut story = Story::new(2, queues).with_critical(CAMERA);
    story.starts(on(0, ask(CAMERA, "1/4")));
    story.starts(on(0, ask(OTHERS, "1/4")));
    story.starts(on(1, ask(BACKGROUND, "1/4")));
    assert_eq!(story.shed(&[0]), None);
    let both = story.starts(Request {
        count: 2,
        ..ask(BACKGROUND, "1/4")
    });
    assert_eq!(story.ledger.gpu_held(set(&[0])), units("3/4"));
    assert_eq!(story.shed(&[0]), Some(both));
}

#[test]
fn a_lease_that_only_its_deadline_holds_ends_after_the_grace() {
    let mut story = edge_box(1);
    let lease = story.starts(Request {
        hold: Hold::Deadline(secs(3_600)),
        ..ask(BACKGROUND, "1")
    });
    story.shed(&[0]);
    let grace_s = story.ledger.config().settings.grace.millis().unwrap() / 1000;
    story.pass(grace_s as u32 - 1);
    assert_eq!(story.state(lease), State::Preempting);
    story.pass(2);
    assert_eq!(story.cause(lease), Some(Cause::Preempted));
}

#[test]
fn only_a_critical_queue_starts_on_a_paused_device_and_only_if_that_is_spared() {
    let mut story = edge_box(1);
    story.report(0, Health::Paused, 0);
    let [other, background, camera] =
        [OTHERS, BACKGROUND, CAMERA].map(|queue| story.waits(ask(queue, "1/3")));
    story.restrain(&[0], &[]);
    assert!(story.runs(camera), "those before it have reserved nothing");
    assert_eq!(
        [other, background].map(|it| story.reason(it)),
        [unavailable(0); 2]
    );
    story.drain(0, true);
    story.waits(ask(CAMERA, "1/8"));
}

#[test]
fn a_critical_queue_preempts_for_its_guarantee_during_a_pause() {
    let queues = [leaf(CAMERA, "50%", "100%"), preemptible(plain(BACKGROUND))];
    let mut story = Story::new(1, queues).with_critical(CAMERA);
    let retrain = story.starts(ask(BACKGROUND, "1"));
    story.report(0, Health::Paused, 0);
    story.restrain(&[0], &[]);
    let camera = story.waits(ask(CAMERA, "1/2"));
    assert_eq!(story.victims(), [retrain]);
    story.release(retrain);
    assert!(story.runs(camera));
}

#[test]
fn work_that_is_held_back_goes_elsewhere_or_waits_and_keeps_nothing_from_others() {
    let mut story = edge_box(2);
    story.restrain(&[], &[0]);
    let elsewhere = story.starts(ask(BACKGROUND, "1"));
    assert_eq!(story.devices(elsewhere), [1]);
    let held = story.waits(on(0, ask(BACKGROUND, "1")));
    assert_eq!(story.reason(held), unavailable(0));
    let other = story.starts(ask(OTHERS, "1"));
    story.release(other);
    story.restrain(&[], &[]);
    assert!(story.runs(held));
}

#[test]
fn a_queue_that_is_made_on_demand_is_as_critical_as_its_template() {
    let template = Queue {
        kind: QueueKind::Template,
        ..under(A, plain(B))
    };
    let mut story = Story::new(1, [parent(plain(A)), template]).with_critical(B);
    story.report(0, Health::Paused, 0);
    story.restrain(&[0], &[]);
    let change = story.ledger.add_queue(A, 77).unwrap();
    story.commit(change);
    let Change::QueueAdded { queue, .. } = change else {
        panic!("{change:?}");
    };
    story.starts(ask(queue, "1"));
}
