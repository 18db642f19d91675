//! Memory held on a real GPU, for checking that it is seen and limited. It needs only the driver.

use std::ffi::c_void;
use std::{fmt, ptr};

use libloading::Library;

const OUT_OF_MEMORY: i32 = 2;
const PATTERN: u8 = 0xa1;

/// Why CUDA did not do as asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CudaError {
    /// It refused the memory.
    OutOfMemory,
    /// Anything else, in words.
    Other(String),
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "out of memory",
            Self::Other(reason) => reason,
        })
    }
}

impl From<libloading::Error> for CudaError {
    fn from(error: libloading::Error) -> Self {
        Self::Other(format!("the CUDA driver cannot be loaded: {error}"))
    }
}

/// Calls a function of the CUDA driver, whose parameters have the given types.
macro_rules! cuda {
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        type Function = unsafe extern "C" fn($($kind),*) -> i32;
        let name = stringify!($name);
        match $library.get::<Function>(name.as_bytes())?($($argument),*) {
            0 => {}
            OUT_OF_MEMORY => return Err(CudaError::OutOfMemory),
            code => return Err(CudaError::Other(format!("{name} failed with CUDA error {code}"))),
        }
    }};
}

/// A context on the first visible device, for this thread. It and its memory go with the process.
pub struct Ballast {
    cuda: &'static Library,
    /// The context is current on one thread only.
    _context: *mut c_void,
}

impl Ballast {
    /// Loads the driver, and makes the context.
    pub fn open() -> Result<Self, CudaError> {
        let (mut device, mut context) = (0, ptr::null_mut());
        // SAFETY: the types are those of cuda.h, and the library is never unloaded.
        let cuda = unsafe {
            let cuda: &Library = Box::leak(Box::new(Library::new("libcuda.so.1")?));
            cuda!(cuda, cuInit(0 => u32));
            cuda!(cuda, cuDeviceGet(&raw mut device => *mut i32, 0 => i32));
            cuda!(cuda, cuDevicePrimaryCtxRetain(&raw mut context => *mut *mut c_void, device => i32));
            cuda!(cuda, cuCtxSetCurrent(context => *mut c_void));
            cuda
        };
        Ok(Self {
            cuda,
            _context: context,
        })
    }

    /// The size of its card, as CUDA tells this process.
    pub fn total_mib(&self) -> Result<u64, CudaError> {
        let (mut free, mut total) = (0_u64, 0_u64);
        // SAFETY: the types are those of cuda.h.
        unsafe {
            cuda!(self.cuda, cuMemGetInfo_v2(&raw mut free => *mut u64, &raw mut total => *mut u64))
        };
        Ok(total >> 20)
    }

    /// Takes `mib` more, has the GPU fill it, and reads the last byte back.
    pub fn add(&self, mib: u32) -> Result<(), CudaError> {
        let bytes = (mib.max(1) as usize) << 20;
        let (mut start, mut byte) = (0_u64, 0_u8);
        // SAFETY: the types are those of cuda.h, and the one byte that is copied has room.
        unsafe {
            cuda!(self.cuda, cuMemAlloc_v2(&raw mut start => *mut u64, bytes => usize));
            cuda!(self.cuda, cuMemsetD8_v2(start => u64, PATTERN => u8, bytes => usize));
            let last = start + bytes as u64 - 1;
            cuda!(self.cuda, cuMemcpyDtoH_v2(&raw mut byte => *mut u8, last => u64, 1 => usize));
        }
        match byte {
            PATTERN => Ok(()),
            _ => Err(CudaError::Other("the memory read back wrong".into())),
        }
    }
}
