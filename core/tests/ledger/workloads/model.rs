//! The rules, stated over the list of leases with no cached sum and by brute force.

use crate::story::*;

#[derive(Clone)]
pub struct Model<'a> {
    pub ledger: &'a Ledger,
    pub config: &'a Config,
    /// Each lease that holds slices, with its partition and all that it holds.
    pub holders: Vec<(&'a Lease, PartitionId, Resources)>,
}

pub fn sum(parts: impl Iterator<Item = Resources>) -> Resources {
    parts.fold(Resources::ZERO, Resources::plus)
}

pub fn subsets<T: Copy>(all: &[T]) -> impl Iterator<Item = Vec<T>> {
    let subset = |bits: u32| {
        let members = (0..all.len()).filter(|at| bits >> at & 1 == 1);
        members.map(|at| all[at]).collect()
    };
    (0..1 << all.len()).map(subset)
}

/// Under a budget, every third lease states its power.
pub fn stated_mw(ledger: &Ledger, lease: LeaseId) -> u32 {
    let states = ledger.power().is_some() && lease.0.is_multiple_of(3);
    u32::from(states) * (10_000 + lease.0 as u32 * 37_123 % 250_000)
}

/// While some queues are critical, these devices are spared and these are held back.
pub fn restraint(ledger: &Ledger) -> (DeviceSet, DeviceSet) {
    let is_on = ledger.options().critical.contains(&true);
    let those = |test: fn(usize) -> bool| {
        DeviceId::all()
            .filter(|it| is_on && test(it.index()))
            .collect()
    };
    (those(|at| at % 4 != 3), those(|at| at % 3 == 1))
}

/// The box in a few lines, for the message of a test that fails.
impl std::fmt::Display for Model<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{:?}\n{:?}", self.config.settings, self.config.devices)?;
        for Queue { id, parent, .. } in &self.config.queues {
            for partition in self.config.partition_ids() {
                let figures = self.ledger.queue_figures(*id, partition);
                let figures = figures.map(|it| [it.guarantee, it.limit].map(Resources::to_array));
                writeln!(f, "{id:?} in {parent:?}, {partition:?}: {figures:?}")?;
            }
        }
        for lease in self.ledger.leases() {
            let (request, need) = (&lease.request, self.ledger.need(lease.id));
            let (id, state, need) = (lease.id, lease.state, need.map(Resources::to_array));
            let names = (request.user, request.queue, request.partition);
            let (power_mw, why) = (self.ledger.power_of(id), self.ledger.why(id));
            writeln!(
                f,
                "{id} {state:?} {names:?} {:?} {need:?} {power_mw} mW {why:?}",
                lease.devices
            )?;
        }
        writeln!(f, "{:?}", self.ledger.power())
    }
}

impl<'a> Model<'a> {
    pub fn of(ledger: &'a Ledger) -> Self {
        let mut model = Self {
            ledger,
            config: ledger.config(),
            holders: Vec::new(),
        };
        for lease in ledger.leases().filter(|lease| !lease.state.is_waiting()) {
            model.holders.push((
                lease,
                model.partition(lease.devices),
                model.need(lease, lease.devices),
            ));
        }
        model
    }

    pub fn partition(&self, devices: DeviceSet) -> PartitionId {
        let first = devices.iter().next();
        first.map_or(PartitionId::DEFAULT, |id| {
            self.config.device(id).unwrap().partition
        })
    }

    pub fn need(&self, lease: &Lease, devices: DeviceSet) -> Resources {
        let slices = sum(devices
            .iter()
            .map(|device| self.ledger.slice(lease, device)));
        Resources {
            cpu: lease.request.cpu,
            mem: lease.request.mem,
            ..slices
        }
    }

    fn on_host(&self, lease: &Lease, devices: DeviceSet) -> Resources {
        let shared = devices
            .iter()
            .filter(|&id| self.config.device(id).unwrap().shared_memory)
            .collect();
        let need = self.need(lease, shared);
        Resources {
            cpu: need.cpu,
            mem: need.mem + need.gpu_mem,
            ..Resources::ZERO
        }
    }

    /// Its share of its devices' power, unless it states its own.
    fn power_mw(&self, lease: &Lease, devices: DeviceSet) -> u64 {
        let share = |device: DeviceId| {
            let all_mw = u64::from(self.ledger.options().device_power_mw[device.index()]);
            all_mw * u64::from(self.ledger.slice(lease, device).gpu) / u64::from(Amount::ONE.0)
        };
        match stated_mw(self.ledger, lease.id) {
            0 => devices.iter().map(share).sum(),
            stated_mw => stated_mw.into(),
        }
    }

    fn claimed_mw(&self) -> u64 {
        (self
            .holders
            .iter()
            .map(|it| self.power_mw(it.0, it.0.devices)))
        .sum()
    }

    pub fn branch(&self, queue: QueueId) -> impl Iterator<Item = &'a Queue> {
        std::iter::successors(self.config.queue(queue), |queue| {
            self.config.queue(queue.parent)
        })
    }

    pub fn is_within(&self, lease: &Lease, top: QueueId) -> bool {
        top == ROOT
            || self
                .branch(lease.request.queue)
                .any(|queue| queue.id == top)
    }

    pub fn used(&self, queue: QueueId, partition: PartitionId) -> Resources {
        let own = self
            .holders
            .iter()
            .filter(|it| it.1 == partition && self.is_within(it.0, queue));
        sum(own.map(|it| it.2))
    }

    pub fn figures(&self, queue: QueueId, partition: PartitionId) -> QueueFigures {
        (self.ledger.queue_figures_unshared(queue, partition)).unwrap()
    }

    fn is_critical(&self, lease: &Lease) -> bool {
        let leaf = self.config.queue(lease.request.queue).unwrap();
        let mut siblings = self
            .config
            .queues
            .iter()
            .filter(|it| it.parent == leaf.parent);
        let rules = match leaf.kind {
            QueueKind::OnDemand => siblings.find(|it| it.kind == QueueKind::Template),
            _ => Some(leaf),
        };
        rules.is_some_and(|it| self.ledger.options().critical[it.id.index()])
    }

    fn may_be_shed(&self, lease: &Lease) -> bool {
        self.config.queue(lease.request.queue).unwrap().preemptible && !self.is_critical(lease)
    }

    fn has_room(&self, lease: &Lease, id: DeviceId) -> bool {
        let figures = self.ledger.device_figures(id).unwrap();
        let here = self.holders.iter().filter(|it| it.0.devices.contains(id));
        let (used, slice) = (
            sum(here.map(|it| self.ledger.slice(it.0, id))),
            self.ledger.slice(lease, id),
        );
        let size = self.config.device(id).unwrap().gpu_mem;
        let free_mem = size.saturating_sub(used.gpu_mem + figures.condition.foreign_mem);
        let (spared, held_back) = restraint(self.ledger);
        let takes_work = !figures.drained
            && match figures.condition.health {
                Health::Ready => !(held_back.contains(id) && self.may_be_shed(lease)),
                Health::Paused => spared.contains(id) && self.is_critical(lease),
                Health::Lost => false,
            };
        takes_work
            && !lease.request.excluded.contains(id)
            && slice.gpu > 0
            && used.gpu + slice.gpu <= Amount::ONE.0
            && slice.gpu_mem <= free_mem
    }

    /// `None` for what the box does not count.
    fn totals(&self) -> Resources<Option<u32>> {
        Resources {
            cpu: self.config.settings.cpu,
            mem: self.config.settings.mem,
            ..Resources::splat(Some(u32::MAX))
        }
    }

    fn passes(&self, used: Resources, need: Resources, it: Resource, most: u32) -> bool {
        self.totals()[it].is_some() && need[it] > 0 && used[it] + need[it] > most
    }

    /// The rule that granting `lease` on `devices` would break.
    pub fn objection(&self, lease: &Lease, devices: DeviceSet) -> Option<&'static str> {
        let (request, partition, need) = (
            &lease.request,
            self.partition(devices),
            self.need(lease, devices),
        );
        let lends = self
            .config
            .partition(partition)
            .is_some_and(|label| !label.exclusive);
        if partition != request.partition && !(lends && request.partition == PartitionId::DEFAULT) {
            return Some("partition");
        }
        if !devices
            .iter()
            .all(|id| self.has_room(lease, id) && self.partition(DeviceSet::of(id)) == partition)
        {
            return Some("device");
        }
        let passes = |used, need, resource, most| self.passes(used, need, resource, most);
        let host = sum(self
            .holders
            .iter()
            .map(|it| self.on_host(it.0, it.0.devices)));
        if Resource::ALL.iter().any(|&it| {
            let most = self.totals()[it].unwrap_or(0);
            passes(host, self.on_host(lease, devices), it, most)
        }) {
            return Some("host");
        }
        if let Some(power) = self.ledger.power()
            && let need_mw @ 1.. = self.power_mw(lease, devices)
            && self.claimed_mw() + u64::from(power.unclaimed_mw) + need_mw
                > u64::from(power.budget_mw)
        {
            return Some("power");
        }
        for queue in self.branch(request.queue) {
            let (limit, used) = (
                self.figures(queue.id, partition).limit,
                self.used(queue.id, partition),
            );
            let above = self.figures(queue.parent, partition).limit;
            // A limit that repeats the parent's is the parent's, and in the end the devices'.
            let binding = |it: Resource| match queue.quotas[partition.index()].limit.get(it) {
                _ if limit[it] < above[it] => limit[it],
                Share::Absolute(amount) => amount,
                _ => u32::MAX,
            };
            if Resource::ALL
                .iter()
                .any(|&it| passes(used, need, it, binding(it)))
            {
                return Some("queue limit");
            }
        }
        self.user_cap(lease, devices)
    }

    /// The cap of its user that granting `lease` on `devices` would pass.
    pub fn user_cap(&self, lease: &Lease, devices: DeviceSet) -> Option<&'static str> {
        let (request, need) = (&lease.request, self.need(lease, devices));
        let limits = |queue| {
            self.config
                .partition_ids()
                .map(move |partition| self.figures(queue, partition).limit)
        };
        let leaf = self.config.queue(request.queue).unwrap();
        let own = self
            .holders
            .iter()
            .filter(|it| (it.0.request.user, it.0.request.queue) == (request.user, leaf.id));
        let cap = |it: Resource| match (it, leaf.user_limit.get(it)) {
            (_, Share::Absolute(amount)) => amount,
            (_, Share::Percent(Percent::ALL) | Share::Weight(_)) => u32::MAX,
            (Resource::Gpu | Resource::GpuMem, Share::Percent(part)) => {
                part.of(sum(limits(leaf.id))[it])
            }
            (_, Share::Percent(part)) => {
                part.of(limits(leaf.id).map(|limit| limit[it]).max().unwrap())
            }
        };
        if Resource::ALL
            .iter()
            .any(|&it| self.passes(sum(own.clone().map(|it| it.2)), need, it, cap(it)))
        {
            return Some("user limit");
        }
        leaf.max_running
            .filter(|&most| own.count() >= usize::from(most))
            .map(|_| "max running")
    }

    /// Every set of devices of the right number, in one partition, that `lease` could ever have.
    pub fn placements(&self, lease: &Lease) -> Vec<DeviceSet> {
        let ids = self.config.devices.iter().map(|it| it.id);
        let ids: Vec<_> = ids
            .filter(|&id| self.ledger.slice(lease, id).gpu > 0)
            .collect();
        let sets = subsets(&ids).filter(|set| set.len() == usize::from(lease.request.count));
        sets.map(DeviceSet::from_iter).collect()
    }

    pub fn could_start(&self, lease: &Lease) -> bool {
        let mut placements = self.placements(lease).into_iter();
        placements.any(|devices| self.objection(lease, devices).is_none())
    }

    /// Checks a change that the ledger has decided on and not yet applied.
    pub fn check_decision(&self, change: &Change) {
        let lease = |id| self.ledger.lease(id).unwrap();
        match *change {
            Change::Admitted(new) if new.state == State::Granted => {
                assert_eq!(self.objection(&new, new.devices), None, "{new:?}");
            }
            Change::Granted {
                lease: id, devices, ..
            } => assert_eq!(self.objection(lease(id), devices), None, "{id}"),
            Change::Preempted { lease: id, by, .. } if id == by => {
                assert!(self.may_be_shed(lease(id)))
            }
            Change::Preempted {
                lease: victim, by, ..
            } => self.check_victim(lease(victim), lease(by)),
            _ => {}
        }
    }

    fn check_victim(&self, victim: &Lease, wanting: &Lease) {
        let (queue, partition) = (victim.request.queue, self.partition(victim.devices));
        assert!(self.config.queue(queue).unwrap().preemptible);
        assert!(wanting.request.partition == partition && wanting.request.wait != Span::ZERO);
        let is_over = !self
            .used(queue, partition)
            .fits_in(self.figures(queue, partition).guarantee);
        let own = self.figures(wanting.request.queue, partition);
        let is_owed =
            own.allocated.gpu + self.ledger.need(wanting.id).unwrap().gpu <= own.guarantee.gpu;
        assert!(victim.guest || is_owed && (is_over || victim.request.partition != partition));
    }

    pub fn check_settled(&self) {
        if let Some(power) = self.ledger.power() {
            // A slice may be rounded up by a milliwatt.
            let slices: u64 = self
                .holders
                .iter()
                .map(|it| u64::from(it.0.request.count))
                .sum();
            assert!(self.claimed_mw().abs_diff(power.claimed_mw.into()) <= slices);
        }
        for partition in self.config.partition_ids() {
            let queues = self
                .config
                .queues
                .iter()
                .filter(|queue| queue.kind != QueueKind::Template);
            queues
                .map(|queue| queue.id)
                .chain([ROOT])
                .for_each(|queue| self.check_figures(queue, partition));
        }
        for lease in self
            .ledger
            .leases()
            .filter(|lease| lease.state.is_waiting())
        {
            let reason = self.ledger.why(lease.id).unwrap().reason;
            assert_ne!(reason, Reason::Stopped, "{lease:?}");
            if self.could_start(lease) {
                self.check_kept_waiting(lease, reason);
            }
        }
    }

    /// A request that could start waits only for room or a place that is kept for another.
    fn check_kept_waiting(&self, lease: &Lease, reason: Reason) {
        let others = self
            .ledger
            .leases()
            .filter(|other| other.id != lease.id && other.state.is_waiting());
        let mut reservers = others.filter(|other| {
            let why = self.ledger.why(other.id).unwrap();
            let holds_a_place = matches!(
                why.reason,
                Reason::QueueLimit { .. } | Reason::UserLimit { .. }
            );
            let may_reserve = self.config.settings.reservations
                && (holds_a_place || !why.reserved.is_empty() || other.request.count == 0);
            other.state == State::Claiming || may_reserve
        });
        assert!(
            reservers.next().is_some(),
            "{lease:?} could start, but waits: {reason:?}\n{self}"
        );
    }

    fn check_figures(&self, queue: QueueId, partition: PartitionId) {
        let figures_of = |queue| self.ledger.queue_figures(queue, partition).unwrap();
        let figures = figures_of(queue);
        let waiting = self.ledger.leases().filter(|lease| {
            lease.state.is_waiting()
                && lease.request.partition == partition
                && self.is_within(lease, queue)
        });
        let pending = sum(waiting
            .clone()
            .map(|lease| self.ledger.need(lease.id).unwrap()));
        assert_eq!(figures.allocated, self.used(queue, partition));
        assert_eq!(
            (figures.pending, usize::from(figures.waiting)),
            (pending.map(u64::from), waiting.count())
        );
        assert_eq!(
            figures.available,
            figures.guarantee.minus(figures.allocated)
        );
        let children: Vec<_> = self
            .config
            .children(queue)
            .map(|child| figures_of(child.id))
            .collect();
        if !children.is_empty() {
            assert_eq!(
                figures.reserved,
                sum(children.iter().map(|child| child.reserved))
            );
            assert!(sum(children.iter().map(|child| child.fair_share)).fits_in(figures.fair_share));
        }
    }
}
