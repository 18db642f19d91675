//! What the shims use of the job's C library, and how they call the library that they stand in for.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A lock on one byte of a file, as `fcntl` takes it.
#[repr(C)]
pub struct Flock {
    pub kind: i16,
    pub whence: i16,
    pub start: i64,
    pub length: i64,
    pub pid: i32,
}

unsafe extern "C" {
    pub safe fn abort() -> !;
    pub fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub safe fn lseek(file: c_int, offset: i64, whence: c_int) -> i64;
    pub fn mmap(
        at: usize,
        size: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn pthread_once(state: *mut c_int, work: extern "C" fn()) -> c_int;
}

/// A function of another library, which is looked up when it is first needed.
pub struct Symbol {
    library: &'static CStr,
    /// It ends in a zero.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    const UNKNOWN: *mut c_void = ptr::dangling_mut();

    pub const fn new(library: &'static CStr, name: &'static str) -> Self {
        let address = AtomicPtr::new(Self::UNKNOWN);
        Self {
            library,
            name,
            address,
        }
    }

    /// Null if the library, or this version of it, lacks the function.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        match self.address.load(Relaxed) {
            Self::UNKNOWN => self.look_up(),
            known => known,
        }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        const RTLD_LAZY: c_int = 1;
        // SAFETY: both names are C strings, and the library is never closed.
        let address = unsafe {
            let library = dlopen(self.library.as_ptr(), RTLD_LAZY);
            match library.is_null() {
                true => library,
                false => dlsym(library, self.name.as_ptr().cast()),
            }
        };
        self.address.store(address, Relaxed);
        address
    }
}

/// Declares functions of `$library`. Each gives a status, which is `$missing` if it is not there.
macro_rules! imports {
    ($library:expr, $missing:expr; $($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        #[allow(non_snake_case, reason = "the names are NVIDIA's")]
        pub unsafe fn $name($($argument: $kind),*) -> i32 {
            type Function = unsafe extern "C" fn($($kind),*) -> i32;
            static SYMBOL: $crate::c::Symbol =
                $crate::c::Symbol::new($library, concat!(stringify!($name), "\0"));
            let address = SYMBOL.address();
            // SAFETY: the types are those of NVIDIA's header, and the caller answers for the values.
            unsafe {
                match core::mem::transmute::<*mut core::ffi::c_void, Option<Function>>(address) {
                    Some(function) => function($($argument),*),
                    None => $missing,
                }
            }
        }
    )*};
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
