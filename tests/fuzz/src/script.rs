//! Well-formed messages to start from.

use std::sync::LazyLock;

use aliquot_config::{Compiled, Settings, compile};
use aliquot_core::{
    self as ledger, Amount, Cause, Condition, DeviceId, Health, Hold, LeaseId, PartitionId, Quota,
    Span, UserId,
};
use aliquot_sensors::Reading;
use aliquot_wire::{Edit, HostBoot, List, Part, Purpose, Request, Revision};
use serde::Serialize;

/// The configuration that the targets start from.
pub const CONFIGURATION: &str = include_str!("box.toml");

static BOX: LazyLock<Compiled> = LazyLock::new(|| {
    let settings = Settings::parse(CONFIGURATION).unwrap();
    compile(&settings, &[], None, &[]).unwrap()
});

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap()
}

/// The requests that send the configuration, from `Begin` to `Commit`.
pub fn upload(purpose: Purpose) -> Vec<Vec<u8>> {
    let parts = (BOX.config.items().map(Part::Config))
        .chain(BOX.sensors.iter().copied().map(Part::Sensor))
        .chain([Part::Blob(b"names")])
        .map(|part| encode(&Request::Parts(List::new(&encode(&part)))));
    let begin = encode(&Request::Begin(purpose));
    [begin]
        .into_iter()
        .chain(parts)
        .chain([encode(&Request::Commit)])
        .collect()
}

/// At least one request of every kind.
pub fn requests() -> &'static [Vec<u8>] {
    static ALL: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let edits = submissions().into_iter().chain(other_edits());
        let edits = edits.map(|edit| encode(&Request::Edit(edit)));
        edits
            .chain(others())
            .chain(upload(Purpose::Configure(Revision(2))))
            .collect()
    });
    &ALL
}

/// Enough to fill the box, so that some wait, reserve and preempt.
pub(crate) fn submissions() -> Vec<Edit> {
    let mut all = Vec::new();
    for (user, name) in (0..).zip(["research.batch", "research.dev", "vision"]) {
        let queue = BOX.catalog.queue_id(name).unwrap();
        let third = ledger::Request::new(UserId(user), queue, Amount(Amount::ONE.0 / 3));
        all.extend([
            ledger::Request {
                gpu: Amount::ONE,
                ..third
            },
            ledger::Request {
                count: 2,
                time: Span::from_secs(60),
                cpu: 2_000,
                ..third
            },
            ledger::Request {
                hold: Hold::Deadline(Span::from_secs(30)),
                gpu_mem: 900,
                ..third
            },
            ledger::Request {
                wait: Span::ZERO,
                service: true,
                priority: 1,
                ..third
            },
        ]);
    }
    all.into_iter().map(Edit::Submit).collect()
}

fn other_edits() -> Vec<Edit> {
    let queue = |name| BOX.catalog.queue_id(name).unwrap();
    let mut all = vec![
        Edit::AddQueue {
            parent: queue("users"),
            identity: 7,
        },
        Edit::Entitle {
            queue: queue("vision"),
            partition: PartitionId::DEFAULT,
            quota: Quota::DEFAULT,
        },
    ];
    for lease in (1..16).map(LeaseId) {
        all.push(Edit::Release {
            lease,
            cause: Cause::Released,
        });
    }
    for lease in [1, 3].map(LeaseId) {
        all.push(Edit::Renew {
            lease,
            ttl: Span::from_secs(5),
        });
        all.push(Edit::Rebind {
            lease,
            hold: Hold::Connection,
        });
    }
    for device in DeviceId::all().take(3) {
        all.extend([true, false].map(|drained| Edit::Drain { device, drained }));
    }
    all
}

fn others() -> Vec<Vec<u8>> {
    let device = DeviceId::new(0).unwrap();
    let lost = encode(&(
        device,
        Condition {
            health: Health::Lost,
            foreign_mem: 100,
        },
    ));
    let well = encode(&(device, Condition::default()));
    let hot = encode(&(0_u8, Some(Reading::from_millis(95_000))));
    let cool = encode(&(0_u8, Some(Reading::from_millis(40_000))));
    let requests = [
        Request::Open {
            silence: Span::from_secs(3),
        },
        Request::Join(HostBoot {
            id: [9; 16],
            unix_ms: 1,
        }),
        Request::Start,
        Request::Read { config: true },
        Request::More,
        Request::Conditions(List::new(&lost)),
        Request::Conditions(List::new(&well)),
        Request::Readings(List::new(&hot)),
        Request::Readings(List::new(&cool)),
        Request::Why(LeaseId(9)),
        Request::Figures { from: 0 },
        Request::Info,
        Request::History { from: 0 },
        Request::Dump { offset: 0 },
        Request::Bootloader,
    ];
    requests.iter().map(encode).collect()
}
