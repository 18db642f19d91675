//! The core inside other firmware: two camera pipelines share one accelerator.
//!
//! `Firmware` uses nothing from `std`, and shows the whole calling order: decide, store, apply,
//! step. Only `main`, which plays the hardware, prints. Run it with
//! `cargo run -p aliquot-core --example embed`.

use aliquot_core::{
    Amount, Cause, Change, Config, Device, DeviceId, Instant, LeaseId, Ledger, Queue, QueueId,
    Refusal, Request, Step, UserId,
};

const FRONT: QueueId = QueueId::new(1).unwrap();
const REAR: QueueId = QueueId::new(2).unwrap();
const ACCELERATOR: DeviceId = DeviceId::new(0).unwrap();

/// A ledger, and somewhere to keep its changes. Applying those again after a reset restores it.
struct Firmware<'a, S> {
    ledger: &'a mut Ledger,
    store: S,
}

impl<S: FnMut(&Change)> Firmware<'_, S> {
    fn submit(&mut self, request: &Request, now: Instant) -> Result<LeaseId, Refusal> {
        let id = self.ledger.next_lease_id();
        self.commit(self.ledger.submit(request, now)?, now)?;
        Ok(id)
    }

    fn release(&mut self, lease: LeaseId, now: Instant) -> Result<(), Refusal> {
        self.commit(self.ledger.release(lease, Cause::Released)?, now)
    }

    fn commit(&mut self, change: Change, now: Instant) -> Result<(), Refusal> {
        (self.store)(&change);
        self.ledger.apply(&change)?;
        self.settle(now)
    }

    /// Also call this when the clock reaches `ledger.next_deadline()`.
    fn settle(&mut self, now: Instant) -> Result<(), Refusal> {
        loop {
            match self.ledger.step(now) {
                Step::Idle => return Ok(()),
                // Each step is short: this is where to feed a watchdog or serve a port.
                Step::Busy => {}
                Step::Change(change) => {
                    (self.store)(&change);
                    self.ledger.apply(&change)?;
                }
            }
        }
    }
}

fn main() -> Result<(), Refusal> {
    let mut config = Config::default();
    config.devices.extend([Device::new(ACCELERATOR, 6144)]);
    config.queues.extend([FRONT, REAR].map(|id| Queue {
        preemptible: true,
        ..Queue::new(id, QueueId::ROOT)
    }));

    // On a microcontroller this is a static, for instance in a `static_cell::ConstStaticCell`.
    let mut ledger = Ledger::new();
    ledger
        .set_config(&config)
        .expect("the configuration is valid");
    let mut firmware = Firmware {
        ledger: &mut ledger,
        store: describe,
    };
    firmware.settle(Instant(0))?;

    let third = |queue| Request::new(UserId(0), queue, Amount(Amount::ONE.0 / 3));
    firmware.submit(&third(FRONT), Instant(10))?;
    firmware.submit(&third(FRONT), Instant(20))?;
    let borrowed = firmware.submit(&third(FRONT), Instant(30))?;
    // The rear camera is guaranteed half, so the front one's newest lease is told to stop.
    firmware.submit(&third(REAR), Instant(40))?;
    firmware.release(borrowed, Instant(50))
}

fn describe(change: &Change) {
    match change {
        Change::Admitted(lease) => println!(
            "lease {} for {}: {:?}",
            lease.id, lease.request.gpu, lease.state
        ),
        Change::Preempted { lease, by, .. } => println!("lease {lease} must stop for lease {by}"),
        Change::Ended { lease, cause } => println!("lease {lease} ended: {cause:?}"),
        Change::Granted { lease, .. } => println!("lease {lease} granted"),
        other => println!("{other:?}"),
    }
}
