//! The library that `LD_AUDIT` names. The loader shows it each file that it is about to open, and where
//! that is one of NVIDIA's libraries it opens our shim instead. The shim depends on an alias, which
//! this library then turns into the file that was meant.
//!
//! So a program gets the very driver that it would have got, however it asks, and none if there is
//! none. Every process of a job loads this, so it does without a C library, which would be a second one.

#![no_std]
#![no_builtins]

#[path = "../src/names.rs"]
#[allow(dead_code, reason = "it is shared")]
mod names;

use core::arch::asm;
use core::ffi::{CStr, c_char, c_int, c_uint};

use names::{CUDA, Library, NVML, REDIRECT};

/// The loader has been given this name, and has yet to search for it.
const LA_SER_ORIG: c_uint = 1;
const PATH_MAX: usize = 4096;

/// A C string. One that would be too long is empty.
struct Path([u8; PATH_MAX]);

struct Route {
    shim: Path,
    real: Path,
}

const LIBRARIES: [Library; 2] = [CUDA, NVML];
/// The loader makes one call at a time.
static mut ROUTES: [Route; 2] = [const {
    Route {
        shim: Path([0; PATH_MAX]),
        real: Path([0; PATH_MAX]),
    }
}; 2];

#[used]
#[unsafe(link_section = ".init_array")]
static START: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = start;

/// Finds the folder of the shims, which is that of this library.
unsafe extern "C" fn start(_: c_int, _: *const *const c_char, mut variables: *const *const c_char) {
    // SAFETY: glibc passes the environment, which is C strings and then a null. No other thread runs.
    unsafe {
        while !(*variables).is_null() {
            let list = after(bytes(*variables), b"LD_AUDIT=").unwrap_or_default();
            for (folder, file) in list.split(|&it| it == b':').map(split) {
                if is(file, REDIRECT) {
                    for (route, library) in routes().iter_mut().zip(&LIBRARIES) {
                        route.shim.set(&[folder, library.name.to_bytes()]);
                    }
                }
            }
            variables = variables.add(1);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(_: c_uint) -> c_uint {
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _: *mut usize,
    step: c_uint,
) -> *const c_char {
    // SAFETY: the loader gives a C string, and holds its lock.
    let (path, routes) = unsafe { (bytes(name), routes()) };
    let (folder, file) = split(path);
    for (route, library) in routes.iter_mut().zip(&LIBRARIES) {
        if is(path, library.alias) && route.real.is_set() {
            return route.real.0.as_ptr().cast();
        }
        let is_it = matches!(after(file, library.stem.to_bytes()), Some([] | [b'.', ..]));
        let is_a_file = step != LA_SER_ORIG || !folder.is_empty();
        if is_it && is_a_file && route.shim.is_set() && is_loadable(name) {
            // Under its own spelling, the loader would give it out without asking again.
            if !route.real.is_set() {
                route.real.set(&[folder, b"./", file]);
            }
            return route.shim.0.as_ptr().cast();
        }
    }
    name
}

/// Whether the file is there and is for this processor. The loader passes over one that is not.
fn is_loadable(path: *const c_char) -> bool {
    const AT_FDCWD: isize = -100;
    const O_CLOEXEC: isize = 0x8_0000;
    let mut header = [0_u8; 20];
    // SAFETY: `path` is a C string, and `header` has room for what is read.
    unsafe {
        let file = system::call(system::OPENAT, [AT_FDCWD, path as isize, O_CLOEXEC]);
        if file >= 0 {
            system::call(system::READ, [file, header.as_mut_ptr() as isize, 20]);
            system::call(system::CLOSE, [file, 0, 0]);
        }
    }
    matches!(header, [0x7f, b'E', b'L', b'F', 2, .., system::MACHINE, 0])
}

#[cfg(target_arch = "x86_64")]
mod system {
    pub const MACHINE: u8 = 62;
    pub const READ: isize = 0;
    pub const CLOSE: isize = 3;
    pub const OPENAT: isize = 257;

    pub unsafe fn call(mut number: isize, [a, b, c]: [isize; 3]) -> isize {
        // SAFETY: the caller answers for the call. It changes no other register than these.
        unsafe {
            super::asm!("syscall", inout("rax") number, in("rdi") a, in("rsi") b, in("rdx") c,
                out("rcx") _, out("r11") _, options(nostack));
        }
        number
    }
}

#[cfg(target_arch = "aarch64")]
mod system {
    pub const MACHINE: u8 = 183;
    pub const OPENAT: isize = 56;
    pub const CLOSE: isize = 57;
    pub const READ: isize = 63;

    pub unsafe fn call(number: isize, [mut a, b, c]: [isize; 3]) -> isize {
        // SAFETY: the caller answers for the call. It changes no other register than the first.
        unsafe {
            super::asm!("svc 0", in("x8") number, inout("x0") a, in("x1") b, in("x2") c,
                options(nostack));
        }
        a
    }
}

impl Path {
    fn set(&mut self, parts: &[&[u8]]) {
        if parts.iter().map(|part| part.len()).sum::<usize>() < PATH_MAX {
            let bytes = parts.iter().copied().flatten().chain(&[0]);
            (self.0.iter_mut().zip(bytes)).for_each(|(place, &byte)| *place = byte);
        }
    }

    fn is_set(&self) -> bool {
        self.0[0] != 0
    }
}

unsafe fn routes<'a>() -> &'a mut [Route; 2] {
    let routes = &raw mut ROUTES;
    // SAFETY: the caller is the only one.
    unsafe { &mut *routes }
}

// The library's own versions of the next few would call `strlen` and `memcmp`.

unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: the caller gives a C string.
    unsafe {
        while text.add(length).read_volatile() != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(text.cast(), length)
    }
}

fn after<'a>(text: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(start.len())?;
    head.iter().zip(start).all(|(a, b)| a == b).then_some(rest)
}

fn is(text: &[u8], name: &CStr) -> bool {
    after(text, name.to_bytes()).is_some_and(<[u8]>::is_empty)
}

/// The folder, with its last slash, and the file.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let file = path
        .iter()
        .rposition(|&it| it == b'/')
        .map_or(0, |at| at + 1);
    path.split_at_checked(file).unwrap_or_default()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
