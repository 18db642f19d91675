//! The longest steps, and the longest boot, with every table full.

use core::fmt::Display;

use aliquot_arbiter::Start;
use aliquot_core::{
    Cause, Config, DeviceId, Lease, LeaseId, PartitionId, QueueId, Quota, Span, State, limits,
};
use aliquot_wire::{Edit, MAX_BLOB, Purpose, Reply, Request, Revision};

use crate::count::{count, row};
use crate::host::Host;
use crate::tree::{self, Shape};

/// In both shapes, the queues from this number on are leaves.
pub const FIRST_LEAF: usize = limits::LEVELS;
const LEAVES: usize = limits::QUEUES + 1 - FIRST_LEAF;
/// So many leaves borrow the whole box at first. The others then come for their guarantees.
const BORROWERS: usize = 16;
const ROUNDS: usize = 48;

pub fn steps(host: &mut Host, config: &mut Config, shape: Shape) {
    tree::full(config, shape);
    host.format(config, MAX_BLOB);
    let mut slowest = 0;
    let mut phase = |name: &str, work: &mut dyn FnMut(&mut Host)| {
        host.slowest_answer = 0;
        measure(host, name, shape.name(), work);
        slowest = host.slowest_answer.max(slowest);
    };
    phase("filling the tables", &mut fill);
    let mut preempted = 0;
    phase("preempting", &mut |host| preempted = reclaim(host));
    phase("releasing and granting", &mut churn);
    row(slowest, format_args!("slowest answer, {}", shape.name()));
    let mut phase = |name: &str, work: &mut dyn FnMut(&mut Host)| {
        measure(host, name, shape.name(), work);
    };
    phase("reading figures and events", &mut read);
    phase("draining and entitling", &mut administer);
    phase("applying a configuration", &mut |host| {
        host.upload(Purpose::Configure(Revision(2)), config, MAX_BLOB);
    });
    describe(host, shape.name(), preempted);
}

/// Gives the row for the longest step of `work`, which is one phase of `workload`.
pub fn measure(
    host: &mut Host,
    phase: &str,
    workload: impl Display,
    work: &mut dyn FnMut(&mut Host),
) {
    host.longest_step = 0;
    work(host);
    row(host.longest_step, format_args!("step: {phase}, {workload}"));
}

/// Gives the rows that show that `workload` did what it is meant to.
pub fn describe(host: &Host, workload: impl Display, preempted: u32) {
    let waiting = host.ledger().leases().filter(|it| it.state.is_waiting());
    row(
        waiting.count() as u32,
        format_args!("check: leases waiting, {workload}"),
    );
    row(
        preempted,
        format_args!("check: leases preempted, {workload}"),
    );
}

/// A quarter, with some of the host, in a borrowing queue.
fn filler(index: usize) -> Edit {
    let mut request = tree::request(index, FIRST_LEAF + index % BORROWERS, 4);
    (request.cpu, request.mem, request.priority) = (500, 1024, (index % 3) as i16);
    if index.is_multiple_of(2) {
        request.time = Span::from_secs(3600 + index as u32);
    }
    Edit::Submit(request)
}

/// The first half fill every device, and the second half wait.
fn fill(host: &mut Host) {
    while host.ledger().leases().count() < limits::LEASES {
        host.edit(filler(host.ledger().next_lease_id().0 as usize));
    }
}

fn find(host: &Host, skip: usize, test: impl Fn(&Lease) -> bool) -> Option<LeaseId> {
    let mut found = host.ledger().leases().filter(|lease| test(lease));
    found.nth(skip).map(|lease| lease.id)
}

pub fn release(host: &mut Host, lease: LeaseId) {
    let cause = Cause::Released;
    host.edit(Edit::Release { lease, cause });
}

/// Idle queues ask for thirds, halves, whole devices and gangs. Returns how many leases lose.
fn reclaim(host: &mut Host) -> u32 {
    let mut preempted = 0;
    for round in 0..ROUNDS {
        release(
            host,
            find(host, 0, |lease| lease.state == State::Waiting).unwrap(),
        );
        let queue = FIRST_LEAF + BORROWERS + round % (LEAVES - BORROWERS);
        let (parts, count) = [(3, 1), (2, 1), (1, 1), (4, 3), (1, 4), (16, 8)][round % 6];
        let mut request = tree::request(round, queue, parts);
        request.count = count;
        host.edit(Edit::Submit(request));
        while let Some(victim) = find(host, 0, |lease| lease.state.is_ending()) {
            release(host, victim);
            preempted += 1;
        }
        fill(host);
    }
    preempted
}

fn churn(host: &mut Host) {
    for round in 0..ROUNDS {
        release(
            host,
            find(host, 3 * round, |lease| !lease.state.is_waiting()).unwrap(),
        );
        fill(host);
    }
}

pub fn read(host: &mut Host) {
    let mut page = Some(0);
    while let Some(from) = page {
        host.call(&Request::Figures { from }, |reply| match reply {
            Reply::Figures { next, .. } => page = next,
            _ => panic!(),
        });
    }
    let lease = find(host, 100, |lease| lease.state.is_waiting()).unwrap();
    host.ask(&Request::Why(lease));
    host.ask(&Request::History { from: 0 });
    host.ask(&Request::Dump { offset: 0 });
    host.ask(&Request::Info);
}

fn administer(host: &mut Host) {
    let device = DeviceId::new(0).unwrap();
    for drained in [true, false] {
        host.edit(Edit::Drain { device, drained });
    }
    host.edit(Edit::Entitle {
        queue: QueueId::new(limits::QUEUES).unwrap(),
        partition: PartitionId::DEFAULT,
        quota: Quota::DEFAULT,
    });
}

/// The journal is longest just before a snapshot replaces it. One cycle shows when that is.
pub fn boot(mut host: Host, start: Start) {
    // While a host is joining, nothing is scheduled, so the journal fills quickly.
    host.join();
    let mut grow = |most: u32| {
        let mut rounds = 0;
        while rounds < most {
            let before = host.flash_usage();
            let lease = find(&host, 0, |lease| lease.state == State::Waiting).unwrap();
            release(&mut host, lease);
            fill(&mut host);
            if host.flash_usage().sectors_opened > before.sectors_opened + 2 {
                break;
            }
            rounds += 1;
        }
        rounds
    };
    grow(u32::MAX);
    let rounds = grow(u32::MAX) - 2;
    assert!(grow(rounds) == rounds);
    row(
        2 * rounds,
        format_args!("check: changes after the last snapshot"),
    );

    let (tables, flash, board) = host.arbiter.into_parts();
    let (host, instructions) = count(|| {
        let mut host = Host::boot(tables, flash, board, start);
        host.join();
        host.ask(&Request::Start);
        host
    });
    assert!(host.ledger().leases().count() == limits::LEASES);
    row(instructions, format_args!("boot to ready"));
}
