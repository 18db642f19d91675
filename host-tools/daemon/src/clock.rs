//! The host's time and boot.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since the host booted, which is the arbiter's time too.
pub(crate) fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

/// Milliseconds since 1970.
pub(crate) fn unix_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

/// One run of the host.
#[derive(Clone, Copy)]
pub(crate) struct Boot(u128);

impl Boot {
    /// The kernel's boot id. A container whose restart ends all jobs can set `ALIQUOT_BOOT_ID`.
    pub fn this() -> io::Result<Self> {
        let text = env::var("ALIQUOT_BOOT_ID")
            .or_else(|_| fs::read_to_string("/proc/sys/kernel/random/boot_id"))?;
        let id = u128::from_str_radix(&text.trim().replace('-', ""), 16);
        id.map(Self)
            .map_err(|_| io::Error::other(format!("the boot id {text:?} is not a UUID")))
    }

    pub fn id(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// A shorter form, for each stored lease.
    pub fn number(self) -> u64 {
        (self.0 >> 64) as u64 ^ self.0 as u64
    }
}
