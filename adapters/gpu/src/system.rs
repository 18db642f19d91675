//! Where the machine's GPU facts are read from.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs};

/// The places that discovery looks at, and how often.
#[derive(Debug, Clone)]
pub struct System {
    /// The folder that holds `sys`, `etc` and `proc/meminfo`.
    pub root: PathBuf,
    /// The NVML library: a path, or a name for the dynamic loader to find.
    pub nvml: PathBuf,
    /// The MPS control program: a path, or a name to find on `PATH`.
    pub mps_control: PathBuf,
    /// The time between readings. Hold-downs are counted in readings.
    pub interval: Duration,
}

impl System {
    /// This machine. `ALIQUOT_SYSROOT` replaces `/`, as in a container that has the host's files
    /// mounted elsewhere, and `ALIQUOT_GPU_INTERVAL_MS` replaces the one second between readings.
    pub fn from_env() -> Self {
        let root = env::var_os("ALIQUOT_SYSROOT").filter(|root| !root.is_empty());
        let interval_ms = env::var("ALIQUOT_GPU_INTERVAL_MS")
            .ok()
            .and_then(|text| text.parse().ok())
            .map_or(1000, |ms: u64| ms.clamp(10, 60_000));
        Self {
            root: root.map_or_else(|| "/".into(), PathBuf::from),
            nvml: "libnvidia-ml.so.1".into(),
            mps_control: crate::MPS_PROGRAM.into(),
            interval: Duration::from_millis(interval_ms),
        }
    }

    /// The size of the RAM.
    pub fn ram_mib(&self) -> Option<u32> {
        let meminfo = text(&self.root.join("proc/meminfo"))?;
        let kib: u64 = field(&meminfo, "MemTotal:")?;
        Some(mib(kib.saturating_mul(1024)))
    }
}

/// Whole MiB in `bytes`, rounded down.
pub(crate) fn mib(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}

/// The trimmed text of a small file, unless it is missing, unreadable or empty.
pub(crate) fn text(path: &Path) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    (!text.is_empty()).then(|| text.to_owned())
}

/// The number that a file holds.
pub(crate) fn number<T: FromStr>(path: &Path) -> Option<T> {
    text(path)?.parse().ok()
}

/// The word after `key` on the first line that starts with it.
pub(crate) fn field<T: FromStr>(lines: &str, key: &str) -> Option<T> {
    let rest = lines.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The entries of `folder` that are named `prefix` and a number, in the order of the numbers.
pub(crate) fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            let name = entry.file_name();
            let number = name.to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((number, entry.path()))
        })
        .collect();
    found.sort();
    found
}
