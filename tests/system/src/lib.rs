//! A temporary home around the real `aliquot` command, for system tests.
//!
//! ```no_run
//! use aliquot_system_tests::{ONE_GPU, Rig};
//!
//! let rig = Rig::with_config(ONE_GPU);
//! let job = rig.job("--gpu 2/3").granted();
//! rig.run("acquire --gpu 1/2 --no-wait").fails(75, "1/3");
//! assert!(job.finish().success());
//! ```

mod job;
mod outcome;
mod raw;
mod rig;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use aliquot_client as api;
pub use job::Job;
pub use outcome::Outcome;
pub use raw::Raw;
pub use rig::Rig;

/// A box with one device, `gpu0`, of 24 GiB. Queues can be appended.
pub const ONE_GPU: &str = "[[device]]\nid = \"gpu0\"\ngpu-mem = \"24GiB\"\n";

/// A box with `gpu0` and `gpu1`, of 24 GiB each. Queues can be appended.
pub const TWO_GPUS: &str = "[[device]]\nid = \"gpu0\"\ngpu-mem = \"24GiB\"\n\
                            [[device]]\nid = \"gpu1\"\ngpu-mem = \"24GiB\"\n";

/// How long a test waits for something that should happen, before it fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The `aliquot` command: `ALIQUOT_BIN`, or else the one that was built beside this test.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("ALIQUOT_BIN") {
        return std::path::absolute(path).expect("ALIQUOT_BIN is a path");
    }
    let test = std::env::current_exe().expect("the test has a path");
    let mut candidates = test
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join("aliquot"));
    candidates
        .find(|path| path.is_file())
        .expect("build it first: cargo build -p aliquot")
}

/// Asks `probe` until it gives something, and fails the test with `what` if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match patiently(probe) {
        Some(found) => found,
        None => panic!("gave up waiting until {what}"),
    }
}

fn patiently<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    while Instant::now() < deadline {
        if let Some(found) = probe() {
            return Some(found);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
    None
}

/// Says that a test cannot run here. With `CI=true` nothing may be skipped, so it fails instead.
#[track_caller]
pub fn skip(why: &str) {
    use std::io::Write;
    assert!(
        std::env::var("CI").as_deref() != Ok("true"),
        "cannot skip in CI: {why}"
    );
    // Unlike `eprintln!`, this is not captured by the test harness.
    let _ = writeln!(std::io::stderr(), "SKIPPED: {why}");
}
