//! Each feature of the scheduler, on the microcontroller.

use aliquot_core::{
    Amount, Cause, DeviceSet, Lease, Never, Partition, PartitionId, Policy, Queue, QueueId,
    QueueKind, Quota, Reason, Refusal, Request, Share, Shares, State, UserId,
};
use aliquot_faults::{configuration, device, queue, request};
use aliquot_link::{Answer, Edit, Failure, Rejection};

use crate::twins::{Decision, Twins};

const PLAIN: PartitionId = PartitionId::DEFAULT;

fn percent(text: &str) -> Shares {
    Shares::splat(Share::Percent(text.parse().unwrap()))
}

fn amount(text: &str) -> u32 {
    text.parse::<Amount>().unwrap().0
}

fn refusal(answer: Result<Answer, Failure>) -> Refusal {
    match answer {
        Err(Failure::Rejected(Rejection::Refused(refusal))) => refusal,
        other => panic!("a refusal was expected, and the answer is {other:?}"),
    }
}

fn reason(twins: &mut Twins, lease: Lease) -> Reason {
    twins.survey().waiting[&lease.id].reason
}

#[test]
fn capacities_resolve_limits_hold_and_a_drain_resolves_them_again() {
    let mut rules = configuration(4, 4);
    let queues = &mut rules.config.queues;
    queues[0].quotas[0]
        .capacity
        .set(aliquot_core::Resource::Gpu, Share::Absolute(amount("1")));
    queues[1].quotas[0] = Quota {
        capacity: percent("50%"),
        limit: percent("50%"),
    };
    queues[3].quotas[0] = Quota {
        capacity: percent("0%"),
        limit: percent("0%"),
    };
    let mut twins = Twins::new(rules);
    let guarantees = |twins: &mut Twins| {
        let survey = twins.survey();
        [1, 2, 3].map(|at| survey.queues[&(queue(at), PLAIN)].guarantee.gpu)
    };
    assert_eq!(
        guarantees(&mut twins),
        [amount("1"), amount("3") / 2, amount("3") / 2]
    );

    let never = refusal(twins.call(Edit::Submit(request(4, "1/8"))));
    assert!(matches!(never, Refusal::Never(Never::QueueLimit { .. })));
    twins.submit(request(2, "2"));
    let over = twins.submit(request(2, "1/4"));
    assert!(matches!(
        reason(&mut twins, over),
        Reason::QueueLimit { .. }
    ));
    assert_eq!(twins.submit(request(3, "1")).state, State::Granted);
    let root = twins.survey().queues[&(QueueId::ROOT, PLAIN)];
    assert_eq!(
        (root.allocated.gpu, root.pending.gpu),
        (amount("3"), amount("1/4").into())
    );
    assert_eq!(
        twins.survey().queues[&(queue(2), PLAIN)].fair_share.gpu,
        amount("2")
    );

    let (device, drained) = (device(3), true);
    twins.call(Edit::Drain { device, drained }).unwrap();
    assert_eq!(guarantees(&mut twins), [amount("1"); 3]);
}

#[test]
fn each_policy_orders_users_and_their_caps_hold() {
    let mut twins = Twins::new(configuration(1, 1));
    for policy in [Policy::Drf, Policy::Fair, Policy::Capacity, Policy::Fifo] {
        let mut rules = configuration(1, 1);
        rules.config.queues[0].policy = policy;
        twins.call(rules).unwrap();
        let by = |user| Request {
            user: UserId(user),
            ..request(1, "1/2")
        };
        let leases = [1, 1, 1, 2].map(|user| twins.submit(by(user)));
        twins.release(leases[0].id);
        let next = if policy == Policy::Fifo { 2 } else { 3 };
        assert_eq!(twins.now(leases[next]).state, State::Granted, "{policy:?}");
        leases[1..].iter().for_each(|lease| twins.release(lease.id));
    }

    let mut rules = configuration(1, 2);
    rules.config.queues[0].max_running = Some(1);
    rules.config.queues[1].user_limit = percent("25%");
    twins.call(rules).unwrap();
    let [_, second] = [(); 2].map(|()| twins.submit(request(1, "1/4")));
    assert_eq!(reason(&mut twins, second), Reason::MaxRunning { limit: 1 });
    let [_, second] = [(); 2].map(|()| twins.submit(request(2, "1/4")));
    assert!(matches!(
        reason(&mut twins, second),
        Reason::UserLimit { .. }
    ));
}

#[test]
fn queues_are_made_on_demand_and_entitled() {
    let mut rules = configuration(2, 1);
    rules.config.queues[0].kind = QueueKind::Parent;
    let template = Queue {
        kind: QueueKind::Template,
        ..Queue::new(queue(2), queue(1))
    };
    rules.config.queues.push(template).unwrap();
    let mut twins = Twins::new(rules);
    let [ann, bob] = [10, 11].map(|identity| {
        match twins.call(Edit::AddQueue {
            parent: queue(1),
            identity,
        }) {
            Ok(Answer::Queue(queue)) => queue,
            other => panic!("{other:?}"),
        }
    });
    let running = twins.submit(request(ann.index(), "2"));
    let entitle = |queue, capacity| {
        let quota = Quota {
            capacity: percent(capacity),
            limit: percent("75%"),
        };
        Edit::Entitle {
            queue,
            partition: PLAIN,
            quota,
        }
    };
    twins.call(entitle(ann, "75%")).unwrap();
    let too_much = refusal(twins.call(entitle(bob, "30%")));
    assert!(matches!(too_much, Refusal::Oversubscribed { .. }));
    assert_eq!(
        twins.survey().queues[&(ann, PLAIN)].guarantee.gpu,
        amount("3") / 2
    );
    assert_eq!(twins.now(running).state, State::Granted);
}

#[test]
fn a_reservation_keeps_small_jobs_from_starving_a_large_one() {
    let mut twins = Twins::new(configuration(2, 1));
    let mut quarters: Vec<_> = (0..8).map(|_| twins.submit(request(1, "1/4"))).collect();
    let whole = twins.submit(request(1, "1"));
    let reserved = twins.survey().waiting[&whole.id].reserved;
    assert_eq!(reserved.len(), 1);
    quarters.retain(|quarter| quarter.devices == reserved);
    for quarter in quarters {
        assert!(twins.submit(request(1, "1/4")).state.is_waiting());
        twins.release(quarter.id);
    }
    assert_eq!(twins.now(whole).devices, reserved);
}

#[test]
fn a_reservation_of_several_devices_lapses_with_the_hosts_clock_unless_it_is_strict() {
    for is_strict in [false, true] {
        let mut rules = configuration(2, 1);
        rules.options.strict_reservations = is_strict;
        let mut twins = Twins::new(rules);
        let [_, _, small] = ["1", "2", "1/2"].map(|gpu| twins.submit(request(1, gpu)));
        assert!(small.state.is_waiting());
        twins.skip_hours(2);
        assert_eq!(twins.now(small).state.is_waiting(), is_strict);
    }
}

#[test]
fn a_guarantee_is_restored_behind_a_request_that_is_too_large_for_it() {
    let mut rules = configuration(4, 2);
    rules.config.queues[1].preemptible = true;
    let mut twins = Twins::new(rules);
    let borrowers = [(); 4].map(|()| twins.submit(request(2, "1")));
    let [_, small] = ["3", "1"].map(|gpu| twins.submit(request(1, gpu)));
    assert_eq!(twins.now(borrowers[3]).state, State::Preempting);
    twins.release(borrowers[3].id);
    assert_eq!(twins.now(small).state, State::Granted);
}

#[test]
fn an_exclusive_partition_lends_nothing_and_another_lends_its_idle_room() {
    let mut rules = configuration(3, 1);
    let [lending, exclusive] = [1, 2].map(|index| {
        let (id, identity) = (PartitionId::new(index).unwrap(), index as u32);
        let partition = Partition {
            id,
            identity,
            exclusive: index == 2,
        };
        rules.config.partitions.push(partition).unwrap();
        rules.config.devices[index].partition = id;
        id
    });
    let mut twins = Twins::new(rules);
    let placed = [(); 3].map(|()| twins.submit(request(1, "1")).devices);
    assert_eq!(
        placed,
        [
            DeviceSet::of(device(0)),
            DeviceSet::of(device(1)),
            DeviceSet::EMPTY
        ]
    );
    let named = |partition| Request {
        partition,
        ..request(1, "1")
    };
    assert_eq!(
        twins.submit(named(exclusive)).devices,
        DeviceSet::of(device(2))
    );
    assert!(twins.submit(named(lending)).state.is_waiting());
}

#[test]
fn preemption_takes_only_the_newest_borrower_and_waits_until_it_is_gone() {
    let mut rules = configuration(2, 2);
    rules.config.queues[1].preemptible = true;
    let mut twins = Twins::new(rules);
    let borrowers = [(); 4].map(|()| twins.submit(request(2, "1/2")));
    let owner = twins.submit(request(1, "1/2"));
    let states = borrowers.map(|lease| twins.now(lease).state);
    assert_eq!(
        states,
        [
            State::Granted,
            State::Granted,
            State::Granted,
            State::Preempting
        ]
    );
    assert_eq!(reason(&mut twins, owner), Reason::Preemption);

    twins.release(borrowers[3].id);
    assert_eq!(
        twins.decisions[0],
        Decision::Ended(borrowers[3].id, Some(Cause::Preempted))
    );
    assert_eq!(twins.now(owner).devices, borrowers[3].devices);
}

#[test]
fn past_use_decides_whose_turn_it_is() {
    let mut rules = configuration(1, 2);
    rules.options.half_life = aliquot_core::Span::from_secs(7 * 86_400);
    let mut twins = Twins::new(rules);
    let mut leases = Vec::from([1, 1, 1, 1, 2, 2, 2, 2].map(|at| twins.submit(request(at, "1"))));
    let mut order = Vec::new();
    // A job of the first queue takes five hours, and one of the second takes two.
    for _ in 0..6 {
        let running = leases
            .iter()
            .position(|&it| !twins.now(it).state.is_waiting());
        let lease = leases.remove(running.unwrap());
        order.push(lease.request.queue.index());
        twins.skip_hours(if lease.request.queue == queue(1) {
            5
        } else {
            2
        });
        twins.release(lease.id);
    }
    assert_eq!(order, [1, 2, 2, 2, 1, 2]);
}

#[test]
fn a_lease_is_updated_in_place_and_one_for_no_device_starts_on_a_full_box() {
    let mut twins = Twins::new(configuration(1, 2));
    let [running, _, later] = [(); 3].map(|()| twins.submit(request(1, "1")));
    let none = twins.submit(Request {
        count: 0,
        ..request(1, "0")
    });
    assert_eq!(
        (none.state, none.devices),
        (State::Granted, DeviceSet::EMPTY)
    );
    for (lease, priority, queue) in [
        (later.id, Some(1), None),
        (running.id, None, Some(queue(2))),
    ] {
        let time = None;
        twins
            .call(Edit::Update {
                lease,
                priority,
                time,
                queue,
            })
            .unwrap();
    }
    assert_eq!(twins.survey().queues[&(queue(2), PLAIN)].running, 1);
    twins.release(running.id);
    assert_eq!(twins.now(later).state, State::Granted);
}
