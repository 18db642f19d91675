//! What a lease takes, and what a set of leases adds up to.

use super::layout::Layout;
use super::sign::Sign;
use super::slice::Slice;
use super::table::Entry;
use crate::amount::Amount;
use crate::ids::{DeviceId, DeviceSet, QueueId};
use crate::lease::Request;
use crate::resources::Resources;

/// A request, with the power that it states. Zero states none.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub request: &'a Request,
    pub stated_mw: u32,
}

/// What a lease takes, or would take, on a chosen set of devices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Footprint<'a> {
    pub request: &'a Request,
    pub devices: DeviceSet,
    /// The sum of its slices, and what it asks of the host.
    pub need: Resources,
    /// What it counts for against the power budget.
    pub power_mw: u32,
}

impl<'a> Footprint<'a> {
    /// That of a lease that holds its slices. Of one that waits, it is the least, on no device.
    pub const fn held(entry: &'a Entry) -> Self {
        Self {
            request: &entry.lease.request,
            devices: entry.lease.devices,
            need: entry.need(),
            power_mw: entry.power_mw,
        }
    }

    pub fn new(layout: &Layout, ask: Ask<'a>, devices: DeviceSet) -> Self {
        let slices = devices
            .iter()
            .map(|device| layout.slice_on(ask.request, device));
        let sum = slices.fold(Slice::ZERO, Slice::plus);
        Self {
            request: ask.request,
            devices,
            need: sum.with_host_part(ask.request),
            power_mw: layout.power(ask, devices, sum),
        }
    }

    /// Calls `visit` with its slice of each of its devices that is in `among`.
    pub fn each_slice(
        &self,
        layout: &Layout,
        among: DeviceSet,
        mut visit: impl FnMut(DeviceId, Slice),
    ) {
        let devices = self.devices & among;
        match (self.request.count, devices.first()) {
            (_, None) => {}
            (1, Some(only)) => visit(only, Slice::sum_in(self.need)),
            _ => (devices.iter()).for_each(|id| visit(id, layout.slice_on(self.request, id))),
        }
    }

    /// What it takes of the host: its power too, and its `gpu-mem` on devices that share the host's.
    pub fn on_host(&self, layout: &Layout) -> Resources {
        let mut host = Resources {
            gpu: self.power_mw,
            gpu_mem: 0,
            ..self.need
        };
        let shared = self.devices & layout.shared_memory;
        if shared == self.devices && !shared.is_empty() {
            host.mem = host.mem.saturating_add(self.need.gpu_mem);
        } else if !shared.is_empty() {
            self.each_slice(layout, shared, |_, slice| {
                host.mem = host.mem.saturating_add(slice.gpu_mem)
            });
        }
        host
    }
}

/// The sum of some footprints in one partition: those that are held, those that are reserved, or
/// those that a preemption would free.
#[derive(Clone, PartialEq, Eq)]
pub struct Load {
    pub devices: [Slice; DeviceId::COUNT],
    /// The devices of which it has any `gpu`, and those of which it has all.
    pub touched: DeviceSet,
    pub filled: DeviceSet,
    /// A parent's sum includes its children's.
    pub queues: [Resources; QueueId::COUNT],
    pub host: Resources,
}

/// The load of no lease at all.
pub static NO_LOAD: Load = Load::new();

impl Load {
    pub const fn new() -> Self {
        Self {
            devices: [Slice::ZERO; DeviceId::COUNT],
            touched: DeviceSet::EMPTY,
            filled: DeviceSet::EMPTY,
            queues: [Resources::ZERO; QueueId::COUNT],
            host: Resources::ZERO,
        }
    }

    /// A footprint has `gpu` or part of the host, unless it has nothing at all.
    pub fn is_empty(&self) -> bool {
        self.queues[QueueId::ROOT.index()].gpu == 0 && self.host == Resources::ZERO
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.clone_from(&NO_LOAD);
        }
    }

    pub fn add(&mut self, layout: &Layout, footprint: &Footprint) {
        self.count(layout, footprint, Sign::In);
    }

    pub fn remove(&mut self, layout: &Layout, footprint: &Footprint) {
        self.count(layout, footprint, Sign::Out);
    }

    pub fn count(&mut self, layout: &Layout, footprint: &Footprint, sign: Sign) {
        self.count_visiting(layout, footprint, sign, |_| {}, |_| {});
    }

    /// The same, for a caller that has sums of its own on those devices and queues.
    #[inline]
    pub fn count_visiting(
        &mut self,
        layout: &Layout,
        footprint: &Footprint,
        sign: Sign,
        mut on_device: impl FnMut(DeviceId),
        mut on_queue: impl FnMut(QueueId),
    ) {
        let change = sign.apply_to_all(Resources::ZERO, footprint.need);
        let mut mem = change.mem;
        footprint.each_slice(layout, footprint.devices, |device, slice| {
            self.count_on(device, slice, sign);
            on_device(device);
            if layout.shared_memory.contains(device) {
                mem = sign.apply(mem, slice.gpu_mem);
            }
        });
        for queue in layout.path(footprint.request.queue) {
            let sum = &mut self.queues[queue.index()];
            *sum = Sign::In.apply_to_all(*sum, change);
            on_queue(queue);
        }
        let host = &mut self.host;
        host.gpu = sign.apply(host.gpu, footprint.power_mw);
        (host.cpu, host.mem) = (
            host.cpu.wrapping_add(change.cpu),
            host.mem.wrapping_add(mem),
        );
    }

    /// Completes a load of which only the devices and the leaves have been counted, but for its power.
    pub fn add_up_leaves(&mut self, layout: &Layout) {
        for queue in layout.config.queues.iter().rev() {
            let (own, parent) = (
                self.queues[queue.id.index()],
                &mut self.queues[queue.parent.index()],
            );
            *parent = Sign::In.apply_to_all(*parent, own);
        }
        let Resources { cpu, mem, .. } = self.queues[QueueId::ROOT.index()];
        let shared = (self.touched & layout.shared_memory)
            .iter()
            .map(|device| self.devices[device.index()].gpu_mem);
        self.host = Resources {
            cpu,
            mem: shared.fold(mem, u32::wrapping_add),
            ..Resources::ZERO
        };
    }

    /// The part of [`Load::count`] that is on one device.
    pub fn count_on(&mut self, device: DeviceId, slice: Slice, sign: Sign) {
        let sum = &mut self.devices[device.index()];
        sum.gpu = sign.apply(sum.gpu, slice.gpu);
        sum.gpu_mem = sign.apply(sum.gpu_mem, slice.gpu_mem);
        self.touched.set(device, sum.gpu != 0);
        self.filled.set(device, sum.gpu >= Amount::ONE.0);
    }
}
