//! What a request takes of one device.

use crate::amount::Amount;
use crate::config::Device;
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

    /// The part of `need` that is on devices.
    pub const fn sum_in(need: Resources) -> Self {
        Self {
            gpu: need.gpu,
            gpu_mem: need.gpu_mem,
        }
    }

    /// What `request` takes of `device`. `None` if it would not fit even were the device idle.
    ///
    /// Stored leases hold their request and not this result, so the rule is part of their format.
    #[inline(always)]
    pub fn of(request: &Request, device: &Device) -> Option<Self> {
        let (gpu, gpu_mem, one) = (request.gpu.0, request.gpu_mem, Amount::ONE.0);
        if gpu_mem == 0 && (1..one).contains(&gpu) && !device.whole_only {
            return Some(Self {
                gpu,
                gpu_mem: request.gpu.of(device.gpu_mem),
            });
        }
        Self::of_other(request, device)
    }

    /// The rest of the rule, after a fraction with no `gpu-mem`.
    #[cold]
    fn of_other(request: &Request, device: &Device) -> Option<Self> {
        let (gpu, gpu_mem, one) = (request.gpu.0, request.gpu_mem, Amount::ONE.0);
        match (gpu, gpu_mem) {
            _ if gpu > one || gpu_mem > device.gpu_mem => None,
            _ if device.whole_only => (gpu == 0 || gpu == one).then(|| Self::whole(device)),
            (_, 0) => Some(Self::whole(device)),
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

    /// A `u32` has room for over a hundred whole devices.
    pub const fn plus(self, other: Self) -> Self {
        Self {
            gpu: self.gpu + other.gpu,
            gpu_mem: self.gpu_mem + other.gpu_mem,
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

    /// As a vector, with what `request` asks of the host.
    pub const fn with_host_part(self, request: &Request) -> Resources {
        Resources {
            cpu: request.cpu,
            mem: request.mem,
            ..self.resources()
        }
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
