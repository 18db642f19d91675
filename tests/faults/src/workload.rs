//! What users and administrators ask for.

use aliquot_core::{
    Amount, Cause, Condition, Config, Health, Hold, LeaseId, PartitionId, Percent, Placement,
    Policy, Queue, QueueKind, Quota, Request, Share, Shares, Span, UserId, limits,
};
use aliquot_link::{Command, Configuration, Edit};
use aliquot_sensors::{Reading, Sensor, Source};
use fastrand::Rng;

use crate::world::World;
use crate::{configuration, device, queue};

pub const DEVICES: usize = 4;
pub const ENTITLED: usize = 1;
pub const PREEMPTIBLE: usize = 2;
const PARENT: usize = 3;
const TEMPLATE: usize = 4;
/// Jobs end more often as their number nears this, so that some wait and snapshots stay small.
const CROWD: usize = 40;
/// A configuration's version is written into its grace time, above this.
const LEAST_GRACE_MS: u64 = 100;

/// The configuration of this version. Every part of it depends on the version.
pub fn rules(version: u64) -> Configuration {
    let mut rng = Rng::with_seed(version);
    let mut rules = configuration(DEVICES, PARENT);
    let config = &mut rules.config;
    config.settings.grace = Span::from_millis(LEAST_GRACE_MS + version);
    config.settings.placement =
        [Placement::Pack, Placement::First, Placement::Spread][rng.usize(..3)];
    config.settings.policy = [Policy::Drf, Policy::Fair, Policy::Fifo][rng.usize(..3)];
    config.queues[PREEMPTIBLE - 1].preemptible = true;
    config.queues[PREEMPTIBLE - 1].max_running = Some(rng.u16(2..20));
    config.queues[PARENT - 1].kind = QueueKind::Parent;
    let template = Queue {
        kind: QueueKind::Template,
        idle_time: Span::from_secs(2),
        ..Queue::new(queue(TEMPLATE), queue(PARENT))
    };
    config.queues.push(template).expect("room for a queue");
    if rng.bool() {
        rules.sensors.push(Sensor {
            pause: Some(Reading::from_millis(80_000)),
            brake: Some(Reading::from_millis(90_000)),
            hold_down_ms: 500,
            ..Sensor::new(Source::Lm75 { address: 0x48 }, rng.u64(1..4))
        });
    }
    rules.blob = (0..rng.usize(..3_000)).map(|_| rng.u8(..)).collect();
    rules
}

pub fn version_of(config: &Config) -> Option<u64> {
    let grace_ms = config.settings.grace.millis()?;
    (!config.devices.is_empty()).then(|| grace_ms - LEAST_GRACE_MS)
}

impl World {
    /// Asks for one thing.
    pub(crate) fn operate(&mut self) {
        self.totals.operations += 1;
        let operation = self.totals.operations;
        let roll = self.rng.u32(..1_000);
        let command = match roll {
            _ if self.rig.link.ledger().config().devices.is_empty() => self.configure(operation),
            0..12 if !self.keeps_configuration => self.configure(operation),
            12..22 => self.entitle(operation),
            22..37 => self.drain(operation),
            37..47 => Command::Edit(Edit::AddQueue {
                parent: queue(PARENT),
                identity: self.rng.u32(..3),
            }),
            47..52 => Command::Survey,
            52..62 => return self.report_a_device(),
            62..72 => return self.withdraw(),
            72..150 => match self.some_job() {
                Some(lease) => self.extend(lease),
                None => self.submit(operation),
            },
            _ => match self.some_job() {
                Some(lease) if self.rng.usize(..CROWD) < self.model.jobs.len() => {
                    return self.end_job(lease);
                }
                _ => self.submit(operation),
            },
        };
        self.ask(operation, command);
    }

    fn some_job(&mut self) -> Option<LeaseId> {
        let live = self.model.jobs.values().filter(|job| !job.is_dead);
        let live: Vec<_> = live.map(|job| job.lease.id).collect();
        self.rng.choice(live)
    }

    fn submit(&mut self, operation: u64) -> Command {
        let config = self.rig.link.ledger().config();
        let leaves = config.queues.iter().filter(|it| it.is_leaf());
        let (leaves, rng) = (leaves.map(|it| it.id).collect::<Vec<_>>(), &mut self.rng);
        let gpu = Amount(Amount::ONE.0 / [1, 2, 3, 4, 7, 8][rng.usize(..6)]);
        let leaf = rng.choice(leaves).expect("a leaf");
        let mut request = Request::new(UserId(1000 + rng.u32(..4)), leaf, gpu);
        // The host's memory is not counted, so it can carry a mark.
        request.mem = (operation % u64::from(limits::HOST_AMOUNT)) as u32;
        request.count = if rng.u8(..8) == 0 { 2 } else { 1 };
        request.priority = rng.i16(-1..2);
        let span = Span::from_millis(rng.u64(1..20_000));
        match rng.u8(..12) {
            0 | 1 => request.hold = Hold::Deadline(span),
            2 => request.hold = Hold::Connection,
            3 => request.time = span,
            4 => request.wait = span,
            5 => request.wait = Span::ZERO,
            _ => {}
        }
        Edit::Submit(request).into()
    }

    fn extend(&mut self, lease: LeaseId) -> Command {
        match self.model.jobs[&lease].lease.request.hold {
            Hold::Deadline(ttl) if self.rng.u8(..4) > 0 => Edit::Renew { lease, ttl }.into(),
            Hold::Deadline(_) => {
                let hold = Hold::Processes;
                Edit::Rebind { lease, hold }.into()
            }
            _ => Command::Why(lease),
        }
    }

    /// A job's processes are gone.
    pub(crate) fn end_job(&mut self, lease: LeaseId) {
        if let Some(job) = self.model.jobs.get_mut(&lease) {
            job.is_dead = true;
            let cause = Cause::HolderGone;
            self.ask(u64::MAX, Edit::Release { lease, cause }.into());
        }
    }

    fn configure(&mut self, operation: u64) -> Command {
        self.model.version.write(operation, Some(operation));
        self.model.quota.write(operation, None);
        rules(operation).into()
    }

    fn entitle(&mut self, operation: u64) -> Command {
        let share = Percent(Percent::ALL.0 / 100 * self.rng.u32(1..90));
        let quota = Quota {
            capacity: Shares::splat(Share::Percent(share)),
            ..Quota::DEFAULT
        };
        self.model.quota.write(operation, Some(quota));
        Command::Edit(Edit::Entitle {
            queue: queue(ENTITLED),
            partition: PartitionId::DEFAULT,
            quota,
        })
    }

    fn drain(&mut self, operation: u64) -> Command {
        let (index, drained) = (self.rng.usize(..DEVICES), self.rng.u8(..4) == 0);
        self.model.drained[index].write(operation, drained);
        let device = device(index);
        Edit::Drain { device, drained }.into()
    }

    fn report_a_device(&mut self) {
        let health = [Health::Paused, Health::Lost].get(self.rng.usize(..8));
        let condition = Condition {
            health: health.copied().unwrap_or_default(),
            foreign_mem: 0,
        };
        (self.rig.link).set_condition(device(self.rng.usize(..DEVICES)), condition);
        self.rig.board.pins().celsius = [Some(85), Some(95), None]
            .get(self.rng.usize(..8))
            .map_or(Some(30), |&celsius| celsius);
    }

    /// A client gives up before its answer has come.
    fn withdraw(&mut self) {
        let mut asked = self.asked.iter();
        let submit = asked.find(|(_, it)| matches!(it.command, Command::Edit(Edit::Submit(_))));
        if let Some((&ticket, _)) = submit {
            assert!(
                self.rig.link.cancel(ticket),
                "a request can always be withdrawn"
            );
            self.asked.remove(&ticket);
        }
    }
}
