//! The Debian package on a whole machine. `cargo xtask machine` runs these.

mod board;
mod cgroups;
mod containers;
mod fence;
mod job;
mod package;
mod reboot;
mod slurm;
mod watchdog;
