//! The names by which a job's loader and the libraries find each other.

use core::ffi::CStr;

/// The variable that holds the path of the lease's tally.
pub const TALLY_VARIABLE: &CStr = c"ALIQUOT_CAPS";
/// The file that `LD_AUDIT` names. The shims lie beside it.
pub const REDIRECT: &CStr = c"libaliquot-redirect.so";

/// One of NVIDIA's libraries.
#[derive(Clone, Copy)]
pub struct Library {
    /// What its file's name starts with, whatever the version.
    pub stem: &'static CStr,
    /// Its usual name, which the shim takes.
    pub name: &'static CStr,
    /// What the shim calls the real one.
    pub alias: &'static CStr,
}

/// The driver's API.
pub const CUDA: Library = Library {
    stem: c"libcuda.so",
    name: c"libcuda.so.1",
    alias: c"libaliquot-real-cuda.so",
};

/// The management library.
pub const NVML: Library = Library {
    stem: c"libnvidia-ml.so",
    name: c"libnvidia-ml.so.1",
    alias: c"libaliquot-real-nvml.so",
};
