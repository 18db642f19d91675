//! What a link's owner stores, against what the first release wrote.

use aliquot_core::{Hold, Instant, Lease, LeaseId, Span, State};
use aliquot_link::{Host, HostBoot, Link, Memory, StoredLease};
use serde_json::{Value, from_str, from_value, to_value};

const LEASE: &str = include_str!("fixtures/lease-v1.json");
const MEMORY: &str = include_str!("fixtures/memory-v1.json");

#[test]
fn a_lease_of_version_1_is_read_and_written_the_same() {
    let lease = Lease::from(from_str::<StoredLease>(LEASE).unwrap());
    assert_eq!((lease.id, lease.state), (LeaseId(2), State::Granted));
    assert_eq!(lease.request.gpu, "1/3".parse().unwrap());
    let ten_years = Span::from_secs(3_650 * 86_400);
    assert_eq!(lease.request.hold, Hold::Deadline(ten_years));
    assert_eq!(lease.since, Instant(7_250_112));
    let written = to_value(StoredLease::from(lease)).unwrap();
    assert_eq!(written, from_str::<Value>(LEASE).unwrap());
}

#[test]
fn a_field_of_a_later_release_is_passed_over() {
    let mut later: Value = from_str(LEASE).unwrap();
    later["later"] = 1.into();
    later["request"]["later"] = 2.into();
    let lease: StoredLease = from_value(later).unwrap();
    assert_eq!(lease, from_str(LEASE).unwrap());
}

#[test]
fn a_memory_of_version_1_is_read_and_written_the_same() {
    let memory: Memory = from_str(MEMORY).unwrap();
    let (boot, seed) = (HostBoot::default(), 0);
    let link = Link::new(Host { boot, seed }, memory, []);
    assert_eq!(link.ledger_origin(), Some(12_651_234_469_391_299_570));
    let config = link.ledger().config();
    assert_eq!((config.devices.len(), config.queues.len()), (2, 4));
    let written = to_value(link.memory()).unwrap();
    assert_eq!(written, from_str::<Value>(MEMORY).unwrap());
}
