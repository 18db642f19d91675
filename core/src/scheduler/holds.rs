//! How the requests that have had their turn hold up later ones, other than by reserving room.

use crate::books::Books;
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::ids::{DeviceSet, PartitionId, QueueId, QueueSet};
use crate::lease::Request;

#[derive(Clone)]
pub struct Holds {
    partition: PartitionId,
    /// For each leaf, the devices that an earlier request of it is waiting for. Later ones use
    /// what is left there, but reserve none of them.
    contested: [DeviceSet; QueueId::COUNT],
    /// The leaves in which a request for no device is waiting for the host.
    host_contested: QueueSet,
    /// For each leaf, the fewest devices that a request of it has found too costly to gather, or
    /// zero. A later one for as many does not weigh them again.
    declined: [u8; QueueId::COUNT],
    /// For each queue, the request that is next there and waits for its limit.
    held: [[Option<Slot>; QueueId::COUNT]; PartitionId::COUNT],
    /// The queues that have such a request in this partition, and all under them.
    stopped_queues: QueueSet,
    /// The accounts whose next request waits for the user's caps.
    stopped_accounts: SlotSet,
}

impl Holds {
    pub const fn new() -> Self {
        Self {
            partition: PartitionId::DEFAULT,
            contested: [DeviceSet::EMPTY; QueueId::COUNT],
            host_contested: QueueSet::EMPTY,
            declined: [0; QueueId::COUNT],
            held: [[None; QueueId::COUNT]; PartitionId::COUNT],
            stopped_queues: QueueSet::EMPTY,
            stopped_accounts: SlotSet::EMPTY,
        }
    }

    pub fn begin_partition(&mut self, partition: PartitionId) {
        (self.partition, self.stopped_queues) = (partition, QueueSet::EMPTY);
        self.contested.fill(DeviceSet::EMPTY);
        self.host_contested = QueueSet::EMPTY;
        self.held[partition.index()].fill(None);
    }

    pub fn begin_walk(&mut self) {
        self.stopped_accounts = SlotSet::EMPTY;
        self.declined.fill(0);
    }

    /// Holds up the rest of the line of `account`.
    pub fn stop_account(&mut self, account: Slot) {
        self.stopped_accounts.set(account, true);
    }

    /// Holds up the rest of `queue`, where the request in `slot` is next.
    pub fn stop_queue(&mut self, books: &Books, queue: QueueId, slot: Slot) {
        self.held[self.partition.index()][queue.index()].get_or_insert(slot);
        self.stopped_queues.set(queue, true);
        if !books.layout.node(queue).is_leaf {
            let queues = books.layout.config.queues.iter();
            for below in queues.filter(|it| books.layout.is_within(it.id, queue)) {
                self.stopped_queues.set(below.id, true);
            }
        }
    }

    /// The request that holds up `queue` in `partition`.
    pub fn holder(&self, queue: QueueId, partition: PartitionId) -> Option<Slot> {
        self.held[partition.index()][queue.index()]
    }

    /// Whether an earlier request holds its place before this one, which may then only preempt.
    /// A request for no device neither holds a place nor waits behind one.
    pub fn is_held_up(&self, entry: &Entry) -> bool {
        let request = &entry.lease.request;
        request.count > 0
            && (self.stopped_accounts.contains(entry.account)
                || self.stopped_queues.contains(request.queue))
    }

    pub fn decline(&mut self, request: &Request) {
        self.declined[request.queue.index()] = request.count;
    }

    pub fn has_declined(&self, request: &Request) -> bool {
        (1..=request.count).contains(&self.declined[request.queue.index()])
    }

    pub fn contest(&mut self, request: &Request, devices: DeviceSet) {
        let contested = &mut self.contested[request.queue.index()];
        *contested = *contested | devices;
        if request.count == 0 {
            self.host_contested.set(request.queue, true);
        }
    }

    /// Whether `request` is the first of its leaf to wait for one of `devices`, or for the host alone.
    pub fn is_first(&self, request: &Request, devices: DeviceSet) -> bool {
        match request.count {
            0 => !self.host_contested.contains(request.queue),
            _ => !self.uncontested(request, devices).is_empty(),
        }
    }

    /// Those of `devices` that `request` would take and that no earlier request of its leaf waits for.
    pub fn uncontested(&self, request: &Request, devices: DeviceSet) -> DeviceSet {
        devices - request.excluded - self.contested[request.queue.index()]
    }
}
