//! The devices that take the work of some queues and not of others, while the box is too hot.

use super::Books;
use crate::config::QueueKind;
use crate::ids::{DeviceSet, QueueId, QueueSet};

#[derive(Clone, Copy)]
pub struct Restraint {
    /// A pause of these does not stop critical queues.
    pub spared: DeviceSet,
    /// These take no work that could be shed.
    pub held_back: DeviceSet,
    critical: QueueSet,
    /// `spared`, if there is a critical queue.
    open: DeviceSet,
    /// Some device may be closed to some queue.
    is_on: bool,
}

impl Restraint {
    pub const NONE: Self = Self {
        spared: DeviceSet::EMPTY,
        held_back: DeviceSet::EMPTY,
        critical: QueueSet::EMPTY,
        open: DeviceSet::EMPTY,
        is_on: false,
    };

    pub fn set(&mut self, spared: DeviceSet, held_back: DeviceSet) {
        (self.spared, self.held_back) = (spared, held_back);
        self.open = match self.critical == QueueSet::EMPTY {
            true => DeviceSet::EMPTY,
            false => spared,
        };
        self.is_on = !(self.open | held_back).is_empty();
    }
}

impl Books {
    /// Call after any change to the queues or the options.
    pub fn find_critical(&mut self) {
        let queues = &self.layout.config.queues;
        let (mut critical, mut makers) = (QueueSet::EMPTY, QueueSet::EMPTY);
        // Of a parent's templates, the first counts.
        for queue in queues.iter().rev() {
            let is_critical = self.options.critical[queue.id.index()];
            match queue.kind {
                QueueKind::Template => makers.set(queue.parent, is_critical),
                QueueKind::Leaf => critical.set(queue.id, is_critical),
                QueueKind::Parent | QueueKind::OnDemand => {}
            }
        }
        if makers != QueueSet::EMPTY {
            for queue in queues.iter().filter(|it| it.kind == QueueKind::OnDemand) {
                critical.set(queue.id, makers.contains(queue.parent));
            }
        }
        let restraint = &mut self.restraint;
        restraint.critical = critical;
        restraint.set(restraint.spared, restraint.held_back);
    }

    /// The paused devices that take no work at all.
    #[inline]
    pub fn stopped(&self) -> DeviceSet {
        self.paused - self.restraint.open
    }

    pub fn may_be_shed(&self, leaf: QueueId) -> bool {
        self.layout.node(leaf).is_preemptible && !self.restraint.critical.contains(leaf)
    }

    /// The devices that may take the work of others, and take none of `leaf`.
    #[inline]
    pub fn barred(&self, leaf: QueueId) -> DeviceSet {
        match self.restraint.is_on {
            true => self.barred_under_restraint(leaf),
            false => DeviceSet::EMPTY,
        }
    }

    #[inline(never)]
    fn barred_under_restraint(&self, leaf: QueueId) -> DeviceSet {
        if self.restraint.critical.contains(leaf) {
            DeviceSet::EMPTY
        } else if self.may_be_shed(leaf) {
            self.paused | self.restraint.held_back
        } else {
            self.paused
        }
    }
}
