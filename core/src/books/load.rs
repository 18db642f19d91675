//! Slices of devices, and what a set of leases adds up to.

use super::layout::Layout;
use super::table::Entry;
use crate::amount::Amount;
use crate::config::Device;
use crate::ids::{DeviceId, DeviceSet, QueueId};
use crate::lease::Request;
use crate::resources::Resources;

/// The two resources that belong to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub gpu: u32,
    pub gpu_mem: u32,
}

impl Slice {
    pub const ZERO: Self = Self { gpu: 0, gpu_mem: 0 };

    pub const fn whole(device: &Device) -> Self {
        Self {
            gpu: Amount::ONE.0,
            gpu_mem: device.gpu_mem,
        }
    }

    /// What `request` takes of `device`. `None` if it would not fit even were the device idle.
    ///
    /// Stored leases hold their request and not this result, so the rule is part of their format.
    #[inline]
    pub fn of(request: &Request, device: &Device) -> Option<Self> {
        let (gpu, gpu_mem, one) = (request.gpu.0, request.gpu_mem, Amount::ONE.0);
        match (gpu, gpu_mem) {
            _ if gpu > one || gpu_mem > device.gpu_mem => None,
            _ if device.whole_only => (gpu == 0 || gpu == one).then(|| Self::whole(device)),
            (_, 0) if gpu == 0 || gpu == one => Some(Self::whole(device)),
            (_, 0) => Some(Self {
                gpu,
                gpu_mem: request.gpu.of(device.gpu_mem),
            }),
            (0, _) => {
                let share = u64::from(gpu_mem) * u64::from(one) / u64::from(device.gpu_mem);
                Some(Self {
                    gpu: share as u32,
                    gpu_mem,
                })
            }
            (_, _) => Some(Self { gpu, gpu_mem }),
        }
    }

    pub const fn fits_in(self, room: Self) -> bool {
        self.gpu <= room.gpu && self.gpu_mem <= room.gpu_mem
    }

    pub const fn plus(self, other: Self) -> Self {
        Self {
            gpu: self.gpu.saturating_add(other.gpu),
            gpu_mem: self.gpu_mem.saturating_add(other.gpu_mem),
        }
    }

    pub const fn minus(self, other: Self) -> Self {
        Self {
            gpu: self.gpu.saturating_sub(other.gpu),
            gpu_mem: self.gpu_mem.saturating_sub(other.gpu_mem),
        }
    }

    /// A number that orders slices by `gpu`, then by `gpu-mem`.
    pub const fn size(self) -> u64 {
        (self.gpu as u64) << 32 | self.gpu_mem as u64
    }

    /// As a vector with no host resources.
    pub const fn resources(self) -> Resources {
        Resources {
            gpu: self.gpu,
            gpu_mem: self.gpu_mem,
            cpu: 0,
            mem: 0,
        }
    }
}

/// Gives one request's [`Slice`] of device after device. A division costs a Cortex-M0 some 600
/// instructions, so a run of like devices shares one.
pub struct Slicer<'a> {
    request: &'a Request,
    last: Option<(u32, bool, Option<Slice>)>,
}

impl<'a> Slicer<'a> {
    pub const fn new(request: &'a Request) -> Self {
        Self {
            request,
            last: None,
        }
    }

    #[inline]
    pub fn of(&mut self, device: &Device) -> Option<Slice> {
        match self.last {
            Some((size, whole_only, slice))
                if (size, whole_only) == (device.gpu_mem, device.whole_only) =>
            {
                slice
            }
            _ => {
                let slice = Slice::of(self.request, device);
                self.last = Some((device.gpu_mem, device.whole_only, slice));
                slice
            }
        }
    }
}

/// What a lease takes, or would take, on a chosen set of devices.
#[derive(Clone, Copy)]
pub struct Footprint<'a> {
    pub request: &'a Request,
    pub devices: DeviceSet,
    /// The sum of its slices, and what it asks of the host.
    pub need: Resources,
}

impl<'a> Footprint<'a> {
    /// That of a lease that holds its slices.
    pub const fn held(entry: &'a Entry) -> Self {
        Self {
            request: &entry.lease.request,
            devices: entry.lease.devices,
            need: entry.need,
        }
    }

    pub fn new(layout: &Layout, request: &'a Request, devices: DeviceSet) -> Self {
        let mut slicer = Slicer::new(request);
        let slices = devices
            .iter()
            .filter_map(|device| slicer.of(layout.device(device)?));
        Self::of_sum(request, devices, slices.fold(Slice::ZERO, Slice::plus))
    }

    pub const fn of_sum(request: &'a Request, devices: DeviceSet, sum: Slice) -> Self {
        let need = Resources {
            cpu: request.cpu,
            mem: request.mem,
            ..sum.resources()
        };
        Self {
            request,
            devices,
            need,
        }
    }

    /// Calls `visit` with its slice of each of its devices that is in `among`.
    #[inline(always)]
    pub fn each_slice(
        &self,
        layout: &Layout,
        among: DeviceSet,
        mut visit: impl FnMut(DeviceId, Slice),
    ) {
        for id in (self.devices & among).iter() {
            let only = Slice {
                gpu: self.need.gpu,
                gpu_mem: self.need.gpu_mem,
            };
            visit(
                id,
                if self.request.count == 1 {
                    only
                } else {
                    self.slice_of(layout, id)
                },
            );
        }
    }

    #[inline(never)]
    fn slice_of(&self, layout: &Layout, device: DeviceId) -> Slice {
        layout
            .device(device)
            .and_then(|device| Slice::of(self.request, device))
            .unwrap_or(Slice::ZERO)
    }

    /// What it takes of the host, which includes its `gpu-mem` on devices that share the host's.
    #[inline(always)]
    pub fn on_host(&self, layout: &Layout) -> Resources {
        let mut host = Resources {
            cpu: self.need.cpu,
            mem: self.need.mem,
            ..Resources::ZERO
        };
        self.each_slice(layout, layout.shared_memory, |_, slice| {
            host.mem = host.mem.saturating_add(slice.gpu_mem)
        });
        host
    }
}

/// The sum of some footprints in one partition: those that are held, those that are reserved, or
/// those that a preemption would free.
#[derive(Clone, PartialEq, Eq)]
pub struct Load {
    pub devices: [Slice; DeviceId::COUNT],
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
            queues: [Resources::ZERO; QueueId::COUNT],
            host: Resources::ZERO,
        }
    }

    /// Empties it, which is free if it is empty: every footprint has some `gpu`.
    pub fn clear(&mut self) {
        if self.queues[QueueId::ROOT.index()].gpu != 0 || self.host != Resources::ZERO {
            self.clone_from(&NO_LOAD);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, layout: &Layout, footprint: &Footprint) {
        self.combine(layout, footprint, u32::wrapping_add);
    }

    #[inline(always)]
    pub fn remove(&mut self, layout: &Layout, footprint: &Footprint) {
        self.combine(layout, footprint, u32::wrapping_sub);
    }

    /// The limits keep every sum within a `u32`, so wrapping is exact, and cheaper than a check.
    #[inline(always)]
    fn combine(
        &mut self,
        layout: &Layout,
        footprint: &Footprint,
        op: impl Fn(u32, u32) -> u32 + Copy,
    ) {
        footprint.each_slice(layout, footprint.devices, |device, slice| {
            let sum = &mut self.devices[device.index()];
            *sum = Slice {
                gpu: op(sum.gpu, slice.gpu),
                gpu_mem: op(sum.gpu_mem, slice.gpu_mem),
            };
        });
        for queue in layout.path(footprint.request.queue) {
            let sum = &mut self.queues[queue.index()];
            *sum = sum.zip(footprint.need, op);
        }
        self.host = self.host.zip(footprint.on_host(layout), op);
    }
}
