//! A whole machine for tests: Debian 12 under QEMU, with systemd, udev, cgroup v2 and no network.
//!
//! ```no_run
//! let guest = aliquot_machine::Guest::with_daemon();
//! let ana = guest.log_in("ana");
//! ana.run("aliquot submit --restart -- sleep infinity").ok();
//! ana.log_out();
//! guest.reboot();
//! guest.until("aliquot jobs --user ana | grep running");
//! ```
//!
//! `cargo xtask machine` boots the guest once, installs the package and saves the running machine.
//! Each test goes on from that state in a QEMU of its own, and leaves nothing for the next.

mod agent;
mod guest;
mod login;
mod qemu;

pub use aliquot_system_tests::Outcome;
pub use guest::Guest;
pub use login::Login;
