//! A mark that every process of a job inherits.
//!
//! `RLIMIT_LOCKS` has had no effect since Linux 2.4.25. Like any limit it passes through `fork`,
//! `setsid` and `exec`, whatever happens to the environment and to open files, and anyone can read
//! it in `/proc`. So its soft value carries the identity of the job's keeper.

use std::fs;

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::process::ProcessId;

/// Pids are below 2^22, and the top bit keeps the value far from any limit a person would set.
fn value(keeper: ProcessId) -> u64 {
    1 << 62 | keeper.start << 22 | u64::from(keeper.pid)
}

/// Marks the calling process. Under a hard limit on locks it stays unmarked.
pub fn put_on(keeper: ProcessId) {
    let mut limit = getrlimit(Resource::Locks);
    limit.current = Some(value(keeper));
    let _ = setrlimit(Resource::Locks, limit);
}

/// Removes the mark of any job from the calling process.
pub fn take_off() {
    let mut limit = getrlimit(Resource::Locks);
    if limit.current.is_some_and(|value| value >> 62 == 1) {
        limit.current = limit.maximum;
        let _ = setrlimit(Resource::Locks, limit);
    }
}

/// Whether `process` carries the mark of `keeper`.
pub fn is_on(process: ProcessId, keeper: ProcessId) -> bool {
    let soft_limit = || {
        let limits = fs::read_to_string(format!("/proc/{}/limits", process.pid)).ok()?;
        let (_, row) = limits.split_once("Max file locks")?;
        row.split_whitespace().next()?.parse::<u64>().ok()
    };
    soft_limit() == Some(value(keeper))
}
