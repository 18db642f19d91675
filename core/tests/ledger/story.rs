//! A box and a few short words, so that a scenario fits on a screen.

pub use aliquot_core::*;

/// The memory of a device, in MiB.
pub const MEM: u32 = 24_000;
pub const ROOT: QueueId = QueueId::ROOT;
pub const A: QueueId = QueueId::new(1).unwrap();
pub const B: QueueId = QueueId::new(2).unwrap();
pub const C: QueueId = QueueId::new(3).unwrap();
pub const D: QueueId = QueueId::new(4).unwrap();
pub const LABEL: PartitionId = PartitionId::new(1).unwrap();

pub fn device(index: usize) -> DeviceId {
    DeviceId::new(index).unwrap()
}

pub fn units(text: &str) -> u32 {
    text.parse::<Amount>().unwrap().0
}

pub fn secs(seconds: u32) -> Span {
    Span::from_secs(seconds)
}

/// `30%` or `2w` of everything, or else an amount of `gpu` with `rest` for the other resources.
pub fn shares(text: &str, mut rest: Shares) -> Shares {
    match text.as_bytes().last() {
        Some(b'%') => Shares::splat(Share::Percent(text.parse().unwrap())),
        Some(b'w') => Shares::splat(Share::Weight(text.parse().unwrap())),
        _ => {
            rest.set(Resource::Gpu, Share::Absolute(units(text)));
            rest
        }
    }
}

pub fn quota(capacity: &str, limit: &str) -> Quota {
    Quota {
        capacity: shares(capacity, Shares::EQUAL),
        limit: shares(limit, Shares::ALL),
    }
}

pub fn leaf(id: QueueId, capacity: &str, limit: &str) -> Queue {
    Queue {
        quotas: [quota(capacity, limit); PartitionId::COUNT],
        ..Queue::new(id, ROOT)
    }
}

pub fn plain(id: QueueId) -> Queue {
    Queue::new(id, ROOT)
}

pub fn preemptible(queue: Queue) -> Queue {
    Queue {
        preemptible: true,
        ..queue
    }
}

pub fn parent(queue: Queue) -> Queue {
    Queue {
        kind: QueueKind::Parent,
        ..queue
    }
}

pub fn under(parent: QueueId, queue: Queue) -> Queue {
    Queue { parent, ..queue }
}

pub fn config(devices: usize, queues: impl IntoIterator<Item = Queue>) -> Config {
    let mut config = Config::default();
    config
        .devices
        .extend((0..devices).map(|index| Device::new(device(index), MEM)));
    config.queues.extend(queues);
    config
}

pub fn ask(queue: QueueId, gpu: &str) -> Request {
    Request::new(UserId(1), queue, gpu.parse().unwrap())
}

pub fn by(user: u32, request: Request) -> Request {
    Request {
        user: UserId(user),
        ..request
    }
}

pub fn on(index: usize, request: Request) -> Request {
    Request {
        excluded: !DeviceSet::of(device(index)),
        ..request
    }
}

pub fn timed(seconds: u32, request: Request) -> Request {
    Request {
        time: secs(seconds),
        ..request
    }
}

pub fn service(request: Request) -> Request {
    Request {
        service: true,
        ..request
    }
}

pub struct Story {
    pub ledger: Box<Ledger>,
    pub now: Instant,
    pub changes: Vec<Change>,
    /// The power that the next request states.
    pub stated_mw: u32,
}

impl Story {
    pub fn new(devices: usize, queues: impl IntoIterator<Item = Queue>) -> Self {
        Self::with(&config(devices, queues))
    }

    pub fn with(config: &Config) -> Self {
        let mut story = Self {
            ledger: Box::default(),
            now: Instant(1),
            changes: Vec::new(),
            stated_mw: 0,
        };
        story.configure(config).unwrap();
        story
    }

    pub fn with_half_life(mut self, half_life: Span) -> Self {
        let mut options = self.ledger.options();
        options.half_life = half_life;
        self.ledger.set_options(options);
        self
    }

    /// Gives the box a budget, and its devices these watts in turn.
    pub fn with_power(mut self, budget_w: u32, device_w: &[u32]) -> Self {
        let mut options = self.ledger.options();
        options.power_budget_mw = Some(budget_w * 1000);
        options.device_power_mw = std::array::from_fn(|at| device_w[at % device_w.len()] * 1000);
        self.ledger.set_options(options);
        self.settle();
        self
    }

    pub fn stating(&mut self, watts: u32) -> &mut Self {
        self.stated_mw = watts * 1000;
        self
    }

    pub fn past(&self) -> Vec<Past> {
        let next = |&(_, cursor): &(Past, usize)| self.ledger.past(cursor);
        let pieces = std::iter::successors(self.ledger.past(0), next);
        pieces.map(|(past, _)| past).collect()
    }

    pub fn configure(&mut self, config: &Config) -> Result<(), ConfigError> {
        let result = self.ledger.set_config(config);
        self.settle();
        result
    }

    /// Steps until the ledger is idle, and shows it each change before that is applied.
    pub fn settle_watching(&mut self, mut watch: impl FnMut(&Ledger, &Change)) {
        for _ in 0..1_000_000 {
            match self.ledger.step(self.now) {
                Step::Idle => return self.ledger.check().unwrap(),
                Step::Busy => {}
                Step::Change(change) => {
                    watch(&self.ledger, &change);
                    self.apply(change);
                }
            }
        }
        panic!("the ledger does not settle");
    }

    pub fn settle(&mut self) {
        self.settle_watching(|_, _| {});
    }

    pub fn apply(&mut self, change: Change) {
        self.ledger.set_time(self.now);
        (self.ledger.apply_with_power(&change, self.stated_mw)).unwrap();
        self.ledger.check().unwrap();
        self.changes.push(change);
    }

    pub fn commit(&mut self, change: Change) {
        self.apply(change);
        self.settle();
    }

    pub fn decide(&self, request: Request) -> Result<Change, Refusal> {
        (self.ledger).submit_with_power(&request, self.stated_mw, self.now)
    }

    pub fn submit(&mut self, request: Request) -> LeaseId {
        let id = self.ledger.next_lease_id();
        self.commit(self.decide(request).unwrap());
        self.stated_mw = 0;
        id
    }

    #[track_caller]
    pub fn starts(&mut self, request: Request) -> LeaseId {
        let id = self.submit(request);
        assert_eq!(self.state(id), State::Granted, "{:?}", self.ledger.why(id));
        id
    }

    #[track_caller]
    pub fn waits(&mut self, request: Request) -> LeaseId {
        let id = self.submit(request);
        assert!(self.state(id).is_waiting());
        id
    }

    #[track_caller]
    pub fn start_many<const N: usize>(&mut self, request: Request) -> [LeaseId; N] {
        [(); N].map(|()| self.starts(request))
    }

    #[track_caller]
    pub fn refuses(&self, request: Request) -> Refusal {
        self.decide(request).unwrap_err()
    }

    pub fn release(&mut self, id: LeaseId) {
        self.commit(self.ledger.release(id, Cause::Released).unwrap());
    }

    pub fn update(&mut self, id: LeaseId, update: Update) -> Result<(), Refusal> {
        let lease = self.ledger.update(id, &update, self.now)?;
        self.ledger.apply_update(&lease).unwrap();
        self.settle();
        Ok(())
    }

    pub fn drain(&mut self, index: usize, drained: bool) {
        self.commit(self.ledger.drain(device(index), drained).unwrap().unwrap());
    }

    pub fn report(&mut self, index: usize, health: Health, foreign_mem: u32) {
        self.ledger.set_condition(
            device(index),
            Condition {
                health,
                foreign_mem,
            },
        );
        self.settle();
    }

    pub fn pass(&mut self, seconds: u32) {
        self.now = self.now.after(secs(seconds));
        self.settle();
    }

    #[track_caller]
    pub fn state(&self, id: LeaseId) -> State {
        self.ledger.lease(id).expect("the lease has ended").state
    }

    pub fn runs(&self, id: LeaseId) -> bool {
        self.state(id) == State::Granted
    }

    pub fn devices(&self, id: LeaseId) -> Vec<usize> {
        self.ledger
            .lease(id)
            .unwrap()
            .devices
            .iter()
            .map(DeviceId::index)
            .collect()
    }

    pub fn reserved(&self, id: LeaseId) -> Vec<usize> {
        self.ledger
            .why(id)
            .unwrap()
            .reserved
            .iter()
            .map(DeviceId::index)
            .collect()
    }

    pub fn reason(&self, id: LeaseId) -> Reason {
        self.ledger.why(id).unwrap().reason
    }

    pub fn cause(&self, id: LeaseId) -> Option<Cause> {
        self.changes.iter().find_map(|change| match *change {
            Change::Ended { lease, cause } if lease == id => Some(cause),
            _ => None,
        })
    }

    /// The leases that are being preempted, by id.
    pub fn victims(&self) -> Vec<LeaseId> {
        let victims = self
            .ledger
            .leases()
            .filter(|lease| lease.state == State::Preempting);
        let mut ids: Vec<_> = victims.map(|lease| lease.id).collect();
        ids.sort();
        ids
    }

    pub fn figures(&self, queue: QueueId) -> QueueFigures {
        self.ledger
            .queue_figures(queue, PartitionId::DEFAULT)
            .unwrap()
    }
}
