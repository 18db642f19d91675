//! Resource vectors.

use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One of the four things that are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Resource {
    /// A device's compute, in the units of [`Amount`](crate::Amount).
    Gpu,
    /// A device's memory, in MiB.
    GpuMem,
    /// The host's processors, in thousandths of a core.
    Cpu,
    /// The host's memory, in MiB.
    Mem,
}

impl Resource {
    /// All four, in the order that breaks ties.
    pub const ALL: [Self; 4] = [Self::Gpu, Self::GpuMem, Self::Cpu, Self::Mem];

    /// The host has no `gpu`. So in [`Reason::Host`](crate::Reason::Host) and
    /// [`Never::Host`](crate::Never::Host) that stands for the power budget, in milliwatts.
    pub const POWER: Self = Self::Gpu;
}

/// A value for each [`Resource`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Resources<T = u32> {
    /// For [`Resource::Gpu`].
    pub gpu: T,
    /// For [`Resource::GpuMem`].
    pub gpu_mem: T,
    /// For [`Resource::Cpu`].
    pub cpu: T,
    /// For [`Resource::Mem`].
    pub mem: T,
}

/// A sum that can pass the size of the box, such as what is waiting.
pub type Demand = Resources<u64>;

impl<T: Copy> Resources<T> {
    /// The same value for every resource.
    pub const fn splat(value: T) -> Self {
        Self {
            gpu: value,
            gpu_mem: value,
            cpu: value,
            mem: value,
        }
    }

    /// The value that `f` gives for each resource.
    #[inline]
    pub fn from_fn(mut f: impl FnMut(Resource) -> T) -> Self {
        Self {
            gpu: f(Resource::Gpu),
            gpu_mem: f(Resource::GpuMem),
            cpu: f(Resource::Cpu),
            mem: f(Resource::Mem),
        }
    }

    /// Applies `f` to each value.
    #[inline]
    pub fn map<U: Copy>(self, f: impl Fn(T) -> U) -> Resources<U> {
        self.zip(self, |value, _| f(value))
    }

    /// Applies `f` to each resource's pair of values.
    #[inline]
    pub fn zip<U: Copy, V: Copy>(self, other: Resources<U>, f: impl Fn(T, U) -> V) -> Resources<V> {
        Resources {
            gpu: f(self.gpu, other.gpu),
            gpu_mem: f(self.gpu_mem, other.gpu_mem),
            cpu: f(self.cpu, other.cpu),
            mem: f(self.mem, other.mem),
        }
    }

    /// The values in the order of [`Resource::ALL`].
    pub const fn to_array(self) -> [T; 4] {
        [self.gpu, self.gpu_mem, self.cpu, self.mem]
    }
}

impl Resources {
    /// Nothing of anything.
    pub const ZERO: Self = Self::splat(0);

    /// The first resource of which there is more here than in `room`.
    #[inline]
    pub fn exceeds(self, room: Self) -> Option<Resource> {
        match () {
            () if self.gpu > room.gpu => Some(Resource::Gpu),
            () if self.gpu_mem > room.gpu_mem => Some(Resource::GpuMem),
            () if self.cpu > room.cpu => Some(Resource::Cpu),
            () if self.mem > room.mem => Some(Resource::Mem),
            () => None,
        }
    }

    /// Whether `room` has at least this much of everything.
    pub fn fits_in(self, room: Self) -> bool {
        self.exceeds(room).is_none()
    }

    /// The sum, which stops at `u32::MAX`.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u32::saturating_add)
    }

    /// The difference, which stops at zero.
    #[inline]
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, u32::saturating_sub)
    }
}

impl<T> Index<Resource> for Resources<T> {
    type Output = T;

    #[inline]
    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Gpu => &self.gpu,
            Resource::GpuMem => &self.gpu_mem,
            Resource::Cpu => &self.cpu,
            Resource::Mem => &self.mem,
        }
    }
}

impl<T> IndexMut<Resource> for Resources<T> {
    #[inline]
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Gpu => &mut self.gpu,
            Resource::GpuMem => &mut self.gpu_mem,
            Resource::Cpu => &mut self.cpu,
            Resource::Mem => &mut self.mem,
        }
    }
}
