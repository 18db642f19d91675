//! The section "Power" of docs/queues.md.

use crate::story::*;

/// Four cards of 300 W on a supply of 700 W.
fn four_cards(queues: impl IntoIterator<Item = Queue>) -> Story {
    Story::new(4, queues).with_power(700, &[300])
}

fn lacks(free_w: u32, need_w: u32) -> Reason {
    Reason::Host {
        resource: Resource::POWER,
        free: free_w * 1000,
        need: need_w * 1000,
    }
}

fn too_much(need_w: u32, budget_w: u32) -> Refusal {
    Refusal::Never(Never::Host {
        resource: Resource::POWER,
        need: need_w * 1000,
        total: budget_w * 1000,
    })
}

impl Story {
    /// The watts that are claimed, and those that are measured beyond that.
    fn watts(&self) -> (u32, u32) {
        let power = self.ledger.power().unwrap();
        (power.claimed_mw / 1000, power.unclaimed_mw / 1000)
    }

    fn set_budget(&mut self, watts: Option<u32>) {
        self.ledger.set_budget(watts.map(|it| it * 1000));
        self.settle();
    }

    fn measure(&mut self, meters: &[(&[usize], u32)]) {
        let meter = |&(devices, watts): &(&[usize], u32)| {
            (devices.iter().map(|&it| device(it)).collect(), watts * 1000)
        };
        assert!(
            (self.ledger).set_measured(&mut Vec::from_iter(meters.iter().map(meter)), self.now)
        );
        self.settle();
    }
}

#[test]
fn four_cards_share_a_supply_that_carries_two_and_a_third() {
    let mut story = four_cards([plain(A)]);
    let [first, _] = story.start_many(ask(A, "1"));
    let third = story.starts(ask(A, "1/3"));
    assert_eq!(story.ledger.power_of(third), 100_000);
    let waiting = story.waits(ask(A, "1"));
    assert_eq!(
        (story.reason(waiting), story.watts()),
        (lacks(0, 300), (700, 0))
    );
    story.release(third);
    assert_eq!(story.reason(waiting), lacks(100, 300));
    story.release(first);
    assert!(story.runs(waiting));
    assert_eq!(story.refuses(ask(A, "3")), too_much(900, 700));
}

#[test]
fn slices_that_fill_a_device_fit_a_budget_of_just_that_device() {
    for (watts, slices) in [
        (300, 3),
        (300, 7),
        (15, 11),
        (1, 97),
        (3_000, 13),
        (450, 300),
    ] {
        let mut story = Story::new(1, [plain(A)]).with_power(watts, &[watts]);
        (0..slices).for_each(|_| _ = story.starts(ask(A, &format!("1/{slices}"))));
        let short_mw = watts * 1000 - story.ledger.power().unwrap().claimed_mw;
        assert!(short_mw < slices, "{slices} slices of {watts} W");
    }
}

#[test]
fn stated_power_counts_in_place_of_the_share() {
    let mut story = four_cards([plain(A)]);
    story.stating(600).starts(ask(A, "3"));
    let greedy = story.stating(101).waits(ask(A, "1/8"));
    assert_eq!(story.reason(greedy), lacks(100, 101));
    story.release(greedy);
    let no_device = Request {
        count: 0,
        ..ask(A, "0")
    };
    story.stating(60).starts(no_device);
    assert_eq!(story.watts(), (660, 0));
    assert_eq!(
        story.stating(701).refuses(ask(A, "1/8")),
        too_much(701, 700)
    );
}

#[test]
fn a_request_that_states_less_is_not_taken_for_the_one_before_it() {
    let mut config = config(4, [plain(A)]);
    config.settings.reservations = false;
    let mut story = Story::with(&config).with_power(700, &[300]);
    story.start_many::<2>(ask(A, "1"));
    story.waits(ask(A, "1"));
    story.stating(100).starts(ask(A, "1"));
}

#[test]
fn a_slice_goes_to_a_device_that_draws_less_if_only_that_fits() {
    let mut story = Story::new(3, [plain(A)]).with_power(400, &[300, 300, 70]);
    let [first, second] = story.start_many(ask(A, "1"));
    assert_eq!([story.devices(first), story.devices(second)], [[0], [2]]);
}

#[test]
fn a_request_that_waits_for_watts_is_not_starved_by_small_ones() {
    let mut story = four_cards([plain(A)]);
    let small = story.start_many::<7>(ask(A, "1/3"));
    let large = story.waits(ask(A, "1"));
    story.release(small[0]);
    let late = story.waits(by(2, ask(A, "1/3")));
    assert_eq!(story.reason(late), Reason::Behind { lease: large });
    small[1..3].iter().for_each(|&it| story.release(it));
    assert!(story.runs(large) && !story.runs(late));
}

#[test]
fn a_preemptible_job_uses_reserved_watts_until_it_is_all_that_is_in_the_way() {
    let mut story = four_cards([leaf(A, "100%", "100%"), preemptible(leaf(B, "0%", "100%"))]);
    let [first, _] = story.start_many(ask(A, "1"));
    // It would pass its queue's guarantee, and so preempts only for what it has reserved.
    let large = story.stating(400).waits(ask(A, "2"));
    let guest = story.starts(ask(B, "1/3"));
    assert!(story.ledger.lease(guest).unwrap().guest);
    story.release(first);
    assert_eq!(story.victims(), [guest]);
    story.release(guest);
    assert!(story.runs(large));
}

#[test]
fn guarantees_are_of_what_the_supply_carries_and_are_restored_by_preemption() {
    let mut story = four_cards([plain(A), preemptible(plain(B))]);
    assert_eq!(story.figures(A).guarantee.gpu, units("7/6"));
    assert_eq!(story.figures(A).limit.gpu, units("4"));
    let [_, newer] = story.start_many(ask(B, "1"));
    let owed = story.waits(ask(A, "1"));
    assert_eq!(story.victims(), [newer]);
    story.release(newer);
    assert!(story.runs(owed));
    story.waits(ask(A, "1"));
    assert_eq!(story.victims(), []);

    [2, 3].into_iter().for_each(|it| story.drain(it, true));
    assert_eq!(story.figures(A).guarantee.gpu, units("1"));
}

#[test]
fn a_lowered_budget_makes_requests_wait_and_refuses_none() {
    let mut story = four_cards([plain(A)]);
    let running = story.starts(ask(A, "1"));
    story.set_budget(Some(200));
    let waiting = story.waits(ask(A, "1"));
    assert_eq!(story.reason(waiting), lacks(0, 300));
    story.release(running);
    // It could not start whoever ended, so it holds up nobody.
    story.starts(ask(A, "1/2"));
    story.set_budget(None);
    assert!(story.runs(waiting));
}

#[test]
fn a_raised_budget_admits_more_for_as_long_as_it_lasts() {
    let mut story = four_cards([plain(A)]);
    story.set_budget(Some(900));
    let [running, waiting] = [story.starts(ask(A, "3")), story.waits(ask(A, "3"))];
    story.set_budget(None);
    assert!(story.runs(running));
    assert_eq!(story.cause(waiting), Some(Cause::Impossible));
}

#[test]
fn a_budget_that_comes_or_changes_counts_the_leases_that_run_already() {
    let mut story = Story::new(4, [plain(A)]);
    story.starts(ask(A, "2"));
    story.stating(40).starts(ask(A, "1"));
    assert_eq!(story.ledger.power(), None);
    let mut story = story.with_power(700, &[300]);
    assert_eq!(story.watts(), (640, 0));
    let waiting = story.waits(ask(A, "1"));
    story.set_budget(Some(650));
    let mut story = story.with_power(700, &[200]);
    assert!(story.runs(waiting));
    assert_eq!(story.ledger.power().unwrap().budget_mw, 650_000);

    story.ledger.set_options(Options::default());
    story.settle();
    let story = story.with_power(700, &[200]);
    assert_eq!(story.ledger.power().unwrap().budget_mw, 700_000);
}

#[test]
fn a_measurement_above_the_claims_on_its_devices_wins() {
    let mut story = four_cards([plain(A)]);
    story.stating(50).starts(on(0, ask(A, "1")));
    story.starts(on(1, ask(A, "1")));
    story.pass(10);
    story.measure(&[(&[0], 250), (&[1], 20)]);
    assert_eq!(story.watts(), (350, 200));
    let waiting = story.waits(ask(A, "1"));
    assert_eq!(story.reason(waiting), lacks(150, 300));

    // The supply's meter sees that too, and it is not counted twice.
    story.measure(&[(&[0, 1, 2, 3], 550), (&[0], 250)]);
    assert_eq!(story.watts(), (350, 200));
    story.measure(&[(&[0, 1, 2, 3], 600), (&[0], 250)]);
    assert_eq!(story.watts(), (350, 250));
    story.measure(&[(&[0], 100)]);
    assert!(story.runs(waiting));
}

#[test]
fn a_claim_that_is_not_drawn_yet_does_not_hide_what_was_measured() {
    let mut story = four_cards([plain(A)]);
    let all: &[usize] = &[0, 1, 2, 3];
    story.measure(&[(all, 500)]);
    story.start_many::<2>(ask(A, "1/3"));
    let waiting = story.waits(ask(A, "1/3"));
    story.pass(9);
    story.measure(&[(all, 500)]);
    assert!(!story.runs(waiting));
    story.pass(1);
    story.measure(&[(all, 500)]);
    assert!(story.runs(waiting));
}

#[test]
fn a_reading_may_lag_three_seconds_behind_the_end_of_a_lease() {
    let mut story = Story::new(1, [plain(A)]).with_power(300, &[300]);
    let first = story.starts(ask(A, "1"));
    story.measure(&[(&[0], 300)]);
    story.release(first);
    story.pass(2);
    story.measure(&[(&[0], 300)]);
    assert_eq!(story.watts(), (0, 0));
    story.pass(1);
    story.measure(&[(&[0], 300)]);
    assert_eq!(story.watts(), (0, 300));
}
