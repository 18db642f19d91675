//! The Debian package on a whole machine. `cargo xtask machine` runs these.

mod package;
