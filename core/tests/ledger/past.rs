//! The section "Past use" of docs/queues.md.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::story::*;

const HOUR_S: u32 = 3600;
const DAY_S: u32 = 24 * HOUR_S;

fn remembering(devices: usize, queues: impl IntoIterator<Item = Queue>) -> Story {
    Story::new(devices, queues).with_half_life(secs(7 * DAY_S))
}

/// How many devices `user` has held on average.
fn average(story: &mut Story, user: u32) -> f64 {
    story.ledger.set_time(story.now);
    let own = story.past().into_iter().find_map(|past| match past {
        Past::User { user: id, average } if id == UserId(user) => Some(average.0),
        _ => None,
    });
    f64::from(own.unwrap_or(0)) / f64::from(Amount::ONE.0)
}

fn hold_for(story: &mut Story, request: Request, seconds: u32) {
    let lease = story.starts(request);
    story.pass(seconds);
    story.release(lease);
}

/// Ends the oldest running lease `count` times, each after `seconds`, and gives their requests.
fn turns(story: &mut Story, count: usize, seconds: u32) -> Vec<Request> {
    let turn = |_| {
        story.pass(seconds);
        let running = story.ledger.leases().filter(|it| !it.state.is_waiting());
        let lease = *running.min_by_key(|lease| lease.serial).unwrap();
        story.release(lease.id);
        lease.request
    };
    (0..count).map(turn).collect()
}

fn order_of_two_teams(mut story: Story, seconds: u32) -> String {
    for queue in [[A; 8], [B; 8]].concat() {
        story.submit(ask(queue, "1"));
    }
    let letter = |request: Request| if request.queue == A { 'a' } else { 'b' };
    turns(&mut story, 8, seconds)
        .into_iter()
        .map(letter)
        .collect()
}

#[test]
fn equal_teams_take_turns_however_short_their_jobs() {
    for seconds in [0, 1, 60, DAY_S] {
        let story = remembering(1, [plain(A), plain(B)]);
        assert_eq!(order_of_two_teams(story, seconds), "abababab");
    }
}

#[test]
fn without_a_half_life_or_under_fifo_the_oldest_request_goes_first() {
    let story = Story::new(1, [plain(A), plain(B)]);
    assert_eq!(order_of_two_teams(story, 60), "aaaaaaaa");
    let mut fifo = config(1, [plain(A), plain(B)]);
    fifo.settings.policy = Policy::Fifo;
    let story = Story::with(&fifo).with_half_life(secs(DAY_S));
    assert_eq!(order_of_two_teams(story, 60), "aaaaaaaa");
}

#[test]
fn turns_follow_the_guarantees_under_every_policy_but_fifo() {
    for policy in [Policy::Drf, Policy::Fair, Policy::Capacity] {
        let mut config = config(1, [leaf(A, "75%", "100%"), leaf(B, "25%", "100%")]);
        config.settings.policy = policy;
        let story = Story::with(&config).with_half_life(secs(7 * DAY_S));
        let order = order_of_two_teams(story, HOUR_S);
        assert_eq!(order.matches('a').count(), 6, "{policy:?}: {order}");
    }
}

#[test]
fn the_sixth_user_of_four_devices_runs_in_the_second_round() {
    let mut story = remembering(4, [plain(A)]);
    for user in (1..=6).flat_map(|user| [user; 6]) {
        story.submit(by(user, ask(A, "1")));
    }
    let order = turns(&mut story, 9, 60);
    assert!(order.iter().any(|it| it.user == UserId(6)), "{order:?}");
}

#[test]
fn six_users_with_unlike_jobs_each_get_an_equal_part_of_thirty_days() {
    const LENGTHS_S: [u32; 6] = [120, 900, HOUR_S, 4 * HOUR_S, 10 * HOUR_S, DAY_S];
    for seed in 0..3 {
        let (mut story, mut random) = (remembering(4, [plain(A)]), Rng::with_seed(seed));
        let (mut ends, mut held_ms) = (BTreeMap::new(), [0; 6]);
        let last = story.now.after(secs(30 * DAY_S));
        for user in (0..6).flat_map(|user| [user; 5]) {
            story.submit(by(user, ask(A, "1")));
        }
        while story.now < last {
            for lease in story.ledger.leases().filter(|it| !it.state.is_waiting()) {
                let user = lease.request.user.0;
                ends.entry(lease.id).or_insert_with(|| {
                    let usual = LENGTHS_S[user as usize];
                    let end = story.now.after(secs(random.u32(usual / 2..=usual * 3 / 2)));
                    held_ms[user as usize] += end.min(last).0 - story.now.0;
                    (end, user)
                });
            }
            let (&lease, &(end, user)) = ends.iter().min_by_key(|it| it.1).unwrap();
            story.now = end;
            ends.remove(&lease);
            story.release(lease);
            story.submit(by(user, ask(A, "1")));
        }
        let equal_ms = f64::from(30 * DAY_S) * 1000.0 * 4.0 / 6.0;
        let parts = held_ms.map(|ms| ms as f64 / equal_ms);
        println!("{parts:.3?}");
        assert!(parts.iter().all(|it| (it - 1.0).abs() < 0.05), "{parts:?}");
    }
}

#[test]
fn an_average_is_the_integral_of_what_was_held() {
    for (seed, half_life_s) in [1, 90, HOUR_S, 7 * DAY_S, 365 * DAY_S]
        .into_iter()
        .enumerate()
    {
        let mut story = Story::new(8, [plain(A)]).with_half_life(secs(half_life_s));
        let (mut random, mut expected, mut held) = (Rng::with_seed(seed as u64), 0.0, Vec::new());
        for _ in 0..200 {
            if held.len() < 8 && random.bool() {
                held.push(story.starts(ask(A, "3/4")));
            } else if let Some(lease) = held.pop() {
                story.release(lease);
            }
            let seconds = 1 + random.u32(..half_life_s * 3) / (1 << random.u32(..12));
            story.pass(seconds);
            let left = 0.5_f64.powf(f64::from(seconds) / f64::from(half_life_s));
            expected = expected * left + 0.75 * held.len() as f64 * (1.0 - left);
            let found = average(&mut story, 1);
            // The rate of the longest half-life has only seven bits.
            assert!((found - expected).abs() < 0.02, "{found}, not {expected}");
        }
    }
}

#[test]
fn a_running_lease_counts() {
    let mut story = remembering(3, [plain(A)]);
    story.starts(by(1, ask(A, "1")));
    story.pass(HOUR_S);
    let [_, third] = [2, 3].map(|user| story.starts(by(user, ask(A, "1"))));
    let [_, lighter] = [1, 2].map(|user| story.waits(by(user, ask(A, "1"))));
    story.pass(60);
    story.release(third);
    assert!(story.runs(lighter));
}

#[test]
fn spare_capacity_goes_to_who_has_had_less_but_everyone_gets_a_first_job() {
    let mut story = remembering(8, [plain(A)]);
    hold_for(&mut story, by(1, ask(A, "8")), 7 * DAY_S);
    let blocker = story.starts(by(3, ask(A, "8")));
    let leases = [1, 2].map(|user| [(); 8].map(|()| story.waits(by(user, ask(A, "1")))));
    story.release(blocker);
    // The first has held 4 on average: 2 + 4 is the other's 6.
    let running = leases.map(|own| own.iter().filter(|&&it| story.runs(it)).count());
    assert_eq!(running, [2, 6]);
}

#[test]
fn past_use_never_outweighs_a_guarantee() {
    let mut story = remembering(4, [leaf(A, "50%", "100%"), preemptible(plain(B))]);
    hold_for(&mut story, ask(A, "4"), 30 * DAY_S);
    let blocker = story.starts(ask(A, "4"));
    let leases = [B, A].map(|queue| [(); 4].map(|()| story.waits(ask(queue, "1"))));
    story.release(blocker);
    let running = leases.map(|own| own.iter().filter(|&&it| story.runs(it)).count());
    assert_eq!(running, [2, 2]);
}

#[test]
fn a_queue_that_is_made_on_demand_again_has_its_past() {
    let template = Queue {
        kind: QueueKind::Template,
        ..under(A, plain(B))
    };
    let mut story = remembering(1, [parent(plain(A)), template]);
    let make = |story: &mut Story, identity| {
        let change = story.ledger.add_queue(A, identity).unwrap();
        story.commit(change);
        story.ledger.config().queues.last().unwrap().id
    };
    let heavy = make(&mut story, 100);
    hold_for(&mut story, ask(heavy, "1"), HOUR_S);
    story.pass(HOUR_S);
    assert!(story.ledger.config().queue(heavy).is_none());

    let [other, light, heavy] = [102, 101, 100].map(|identity| make(&mut story, identity));
    let blocker = story.starts(ask(other, "1"));
    let [_, light] = [heavy, light].map(|queue| story.waits(ask(queue, "1")));
    story.release(blocker);
    assert!(story.runs(light));
}

#[test]
fn a_crowd_of_newcomers_does_not_clear_a_heavy_user() {
    let mut story = remembering(1, [plain(A)]);
    hold_for(&mut story, by(0, ask(A, "1")), DAY_S);
    for user in 1..=3 * limits::REMEMBERED as u32 {
        hold_for(&mut story, by(user, ask(A, "1")), 1);
    }
    assert!(average(&mut story, 0) > 0.09);
}

#[test]
fn it_is_carried_over_and_stands_still_while_the_host_is_off() {
    let mut story = remembering(1, [plain(A)]);
    hold_for(&mut story, ask(A, "1"), 7 * DAY_S);
    let mut copy = remembering(1, [plain(A)]);
    story
        .past()
        .into_iter()
        .for_each(|it| copy.ledger.restore_past(it));
    assert!((average(&mut copy, 1) - 0.5).abs() < 0.001);
    copy.pass(7 * DAY_S);
    assert!((average(&mut copy, 1) - 0.25).abs() < 0.001);
    assert_eq!(copy.with_half_life(Span::ZERO).past(), []);
}
