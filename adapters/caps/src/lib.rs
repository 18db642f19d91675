//! Memory caps for unmodified CUDA programs.
//!
//! ```text
//! job ──► loader ──► redirect ──► shim ──► NVIDIA's driver
//!                   (LD_AUDIT)     │
//!                                tally ◄── the lease's other processes, and the daemon
//! ```
//!
//! The libraries in `shims` run inside the job, and this crate carries them as bytes. It is the daemon's
//! side: it writes them out, makes each lease's [`Tally`], and gives the job its variables.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

mod folder;
#[allow(dead_code, reason = "it is shared with the shims")]
mod layout;
#[allow(dead_code, reason = "it is shared with the shims")]
mod names;
mod tally;

pub use folder::{Folder, is_own_entry};
pub use tally::Tally;

/// The variable that names a job's tally. A process without it is under no cap.
pub const VARIABLE: &str = text(names::TALLY_VARIABLE);
/// A job's variables that are lists with colons, to which its own entries are added.
pub const LISTS: [&str; 2] = ["LD_AUDIT", "GLIBC_TUNABLES"];

const fn text(name: &'static std::ffi::CStr) -> &'static str {
    match name.to_str() {
        Ok(text) => text,
        Err(_) => panic!("the names are ASCII"),
    }
}
