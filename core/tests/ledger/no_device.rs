//! Requests for no device.

use crate::story::*;

fn cores(queue: QueueId, cores: u32) -> Request {
    Request {
        count: 0,
        cpu: 1000 * cores,
        ..ask(queue, "0")
    }
}

fn with_cores(queues: impl IntoIterator<Item = Queue>) -> Story {
    let mut config = config(2, queues);
    config.settings.cpu = Some(8000);
    Story::with(&config)
}

#[test]
fn it_starts_while_every_device_is_taken_drained_or_waited_for() {
    let mut story = with_cores([leaf(A, "1", "1")]);
    story.starts(ask(A, "1"));
    story.waits(ask(A, "1"));
    story.drain(1, true);
    let lease = story.starts(cores(A, 2));
    assert!(story.devices(lease).is_empty());
    let allocated = story.figures(A).allocated;
    assert_eq!((allocated.gpu, allocated.cpu), (units("1"), 2000));
}

#[test]
fn it_waits_for_the_host_and_smaller_ones_do_not_starve_it() {
    let mut story = with_cores([plain(A)]);
    assert!(matches!(
        story.refuses(cores(A, 9)),
        Refusal::Never(Never::Host { .. })
    ));
    let small: [_; 3] = story.start_many(cores(A, 2));
    let large = story.waits(cores(A, 8));
    assert!(matches!(story.reason(large), Reason::Host { .. }));
    let later = story.waits(cores(A, 1));
    assert_eq!(story.reason(later), Reason::Behind { lease: large });
    story.starts(ask(A, "1"));
    small.into_iter().for_each(|lease| story.release(lease));
    assert!(story.runs(large));
}

#[test]
fn it_is_held_to_its_queues_limit() {
    let mut story = with_cores([leaf(A, "25%", "25%")]);
    story.starts(cores(A, 2));
    let second = story.waits(cores(A, 1));
    let reason = story.reason(second);
    assert!(matches!(
        reason,
        Reason::QueueLimit {
            resource: Resource::Cpu,
            ..
        }
    ));
}

#[test]
fn it_preempts_nobody_and_keeps_its_queue_in_the_configuration() {
    let mut story = with_cores([plain(A), preemptible(plain(B))]);
    story.starts(Request {
        cpu: 8000,
        ..ask(B, "2")
    });
    story.waits(cores(A, 1));
    assert_eq!(story.victims(), []);

    let mut story = with_cores([plain(A), plain(B)]);
    story.starts(cores(B, 0));
    assert_eq!(
        story.configure(&config(2, [plain(A)])),
        Err(ConfigError::QueueInUse(B))
    );
}
