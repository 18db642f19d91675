//! What a request takes of one device.

use crate::amount::Amount;
use crate::config::Device;
use crate::lease::Request;
use crate::limits::DEVICE_MEM_MIB;
use crate::resources::Resources;

/// The two resources that belong to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub gpu: u32,
    pub gpu_mem: u32,
}

const _: () = assert!(Amount::ONE.0 < 1 << 28 && DEVICE_MEM_MIB < 1 << 28);

impl Slice {
    pub const ZERO: Self = Self { gpu: 0, gpu_mem: 0 };
    /// It fits on no device.
    pub const TOO_MUCH: Self = Self {
        gpu: u32::MAX,
        gpu_mem: 0,
    };
    pub const SIZES: u64 = 1 << 56;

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

    /// What `request` takes of any device at the least, which needs no arithmetic.
    pub fn least(request: &Request) -> Self {
        Self {
            gpu: request.gpu.0.max(1),
            gpu_mem: request.gpu_mem,
        }
    }

    /// What `request` takes of `device`. `None` if it would not fit even were the device idle.
    ///
    /// Stored leases hold their request and not this result, so the rule is part of their format.
    pub fn of(request: &Request, device: &Device, per_mib: &PerMib) -> Option<Self> {
        let (gpu, gpu_mem, one) = (request.gpu.0, request.gpu_mem, Amount::ONE.0);
        match (gpu, gpu_mem) {
            _ if gpu > one || gpu_mem > device.gpu_mem => None,
            _ if device.whole_only => (gpu == 0 || gpu == one).then(|| Self::whole(device)),
            (0, 0) => Some(Self::whole(device)),
            (_, 0) if gpu == one => Some(Self::whole(device)),
            (_, 0) => Some(Self {
                gpu,
                gpu_mem: request.gpu.of(device.gpu_mem),
            }),
            (0, _) => Some(Self {
                gpu: per_mib.times(gpu_mem, device),
                gpu_mem,
            }),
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

    pub fn max_each(self, other: Self) -> Self {
        Self {
            gpu: self.gpu.max(other.gpu),
            gpu_mem: self.gpu_mem.max(other.gpu_mem),
        }
    }

    /// A number below [`Slice::SIZES`] that orders slices of a device by `gpu`, then by `gpu-mem`.
    pub const fn size(self) -> u64 {
        (self.gpu as u64) << 28 | self.gpu_mem as u64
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

/// The `gpu` that goes with one MiB of a device, with 32 bits after the point. A division costs a
/// Cortex-M0 some 400 instructions, so each device's is done once.
#[derive(Clone, Copy)]
pub struct PerMib(u64);

impl PerMib {
    pub const ZERO: Self = Self(0);

    pub fn of(device: &Device) -> Self {
        let all = u64::from(Amount::ONE.0) << 32;
        Self(all.checked_div(device.gpu_mem.into()).unwrap_or(0))
    }

    /// The share that `mib` are of `device`, rounded down. The product is at most one short.
    fn times(self, mib: u32, device: &Device) -> u32 {
        let estimate = ((self.0 * u64::from(mib)) >> 32) as u32;
        let rest =
            (mib.wrapping_mul(Amount::ONE.0)).wrapping_sub(estimate.wrapping_mul(device.gpu_mem));
        estimate + u32::from(rest >= device.gpu_mem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::DeviceId;

    #[test]
    fn a_share_by_reciprocal_is_the_share_by_division() {
        let mut rng = fastrand::Rng::with_seed(1);
        let sizes = (1..=2_000).chain([24_576, 81_559, DEVICE_MEM_MIB - 1, DEVICE_MEM_MIB]);
        let drawn: std::vec::Vec<_> = (0..2_000).map(|_| rng.u32(1..=DEVICE_MEM_MIB)).collect();
        for size in sizes.chain(drawn) {
            let device = Device::new(DeviceId::new(0).unwrap(), size);
            let some = (0..50).map(|_| rng.u32(1..=size));
            for mib in some.chain([1, size / 2, size / 3, size - 1, size]) {
                assert_eq!(
                    u64::from(PerMib::of(&device).times(mib, &device)),
                    u64::from(mib) * u64::from(Amount::ONE.0) / u64::from(size),
                    "{mib} of {size}"
                );
            }
        }
    }
}
