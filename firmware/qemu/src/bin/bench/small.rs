//! One grant with nothing waiting, and how its cost grows.

use aliquot_core::{
    Cause, Config, DeviceSet, Instant, Ledger, PartitionId, Request, State, Step, resolve,
};
use aliquot_wire::Edit;

use crate::count::{count, row};
use crate::host::Host;
use crate::tree::{self, Shape};

const NOW: Instant = Instant(86_400_000);

pub fn core(ledger: &mut Ledger, config: &mut Config) {
    let mut grant = |devices: usize, queues: usize, leases: usize| {
        tree::plain(config, devices, queues);
        ledger.clear();
        ledger.set_config(config).unwrap();
        settle(ledger);
        // Half of the box is in use, however many leases hold it.
        let parts = (2 * leases).div_ceil(devices).max(2) as u32;
        for index in 0..leases {
            admit(ledger, &tree::request(index % 8, 1 + index % queues, parts));
        }
        let request = tree::request(0, 1, 4);
        count(|| admit(ledger, &request)).1
    };
    row(grant(8, 8, 16), format_args!("grant in the core"));
    for devices in [1, 8, 64] {
        row(
            grant(devices, 8, 5),
            format_args!("growth: {devices} devices"),
        );
    }
    for queues in [1, 8, 64] {
        row(grant(8, queues, 5), format_args!("growth: {queues} queues"));
    }
    for leases in [5, 50, 500] {
        row(grant(8, 8, leases), format_args!("growth: {leases} leases"));
    }
    for shape in [Shape::Flat, Shape::Deep] {
        tree::full(config, shape);
        let total = config.total(PartitionId::DEFAULT, DeviceSet::EMPTY);
        let (_, instructions) = count(|| resolve(config, PartitionId::DEFAULT, total, drop));
        row(
            instructions,
            format_args!("resolve: 64 queues, {}", shape.name()),
        );
    }
}

/// Decides, applies and settles, as the arbiter does.
fn admit(ledger: &mut Ledger, request: &Request) {
    let change = ledger.submit(request, NOW).unwrap();
    assert!(matches!(change, aliquot_core::Change::Admitted(it) if it.state == State::Granted));
    ledger.apply(&change).unwrap();
    settle(ledger);
}

fn settle(ledger: &mut Ledger) {
    while ledger.step(NOW) != Step::Idle {}
}

/// The same grant through the whole arbiter. Now and then one also begins a sector of the journal.
pub fn request(host: &mut Host, config: &mut Config) {
    const ROUNDS: usize = 201;
    tree::plain(config, 8, 8);
    host.format(config, 0);
    for index in 0..16 {
        host.edit(Edit::Submit(tree::request(index % 8, 1 + index % 8, 4)));
    }
    let (mut grants, mut releases) = ([0; ROUNDS], [0; ROUNDS]);
    for (grant, release) in grants.iter_mut().zip(&mut releases) {
        let (lease, cause) = (host.ledger().next_lease_id(), Cause::Released);
        *grant = host.edit(Edit::Submit(tree::request(0, 1, 4)));
        assert!(host.ledger().lease(lease).unwrap().state == State::Granted);
        *release = host.edit(Edit::Release { lease, cause });
    }
    grants.sort_unstable();
    releases.sort_unstable();
    row(grants[ROUNDS / 2], format_args!("frame to frame: a grant"));
    row(
        releases[ROUNDS / 2],
        format_args!("frame to frame: a release"),
    );
    row(
        grants[ROUNDS - 1],
        format_args!("slowest of {ROUNDS} grants, frame to frame"),
    );
}
