//! A command line and an environment, laid out beforehand so that `exec` allocates nothing.

use std::ffi::{CStr, CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use crate::variables::Variables;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// What to execute.
pub struct Program {
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    /// What the two lists point into, beside this process's own environment.
    _strings: [Vec<CString>; 2],
    own_environment: *const *const c_char,
}

impl Program {
    /// `words`, in this process's environment as `variables` change it.
    ///
    /// # Safety
    /// The process must have only one thread, and must not change its environment while this lives.
    pub unsafe fn new(words: &[OsString], variables: &Variables) -> io::Result<Self> {
        if words.is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let words = words.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let added =
            (variables.added.iter()).map(|(name, value)| CString::new(format!("{name}={value}")));
        let added = added.collect::<Result<Vec<_>, _>>()?;

        // SAFETY: no other thread writes it.
        let own_environment = unsafe { environ };
        // SAFETY: as above.
        let inherited = unsafe { strings(own_environment) };
        let inherited = inherited.filter(|entry| {
            let name = entry.to_bytes().split(|&byte| byte == b'=').next();
            let mut changed = variables.added.keys().chain(&variables.removed);
            !changed.any(|changed| name == Some(changed.as_bytes()))
        });
        Ok(Self {
            arguments: list(words.iter().map(CString::as_c_str)),
            environment: list(inherited.chain(added.iter().map(CString::as_c_str))),
            _strings: [words, added],
            own_environment,
        })
    }

    /// Becomes the program, which is looked for on its own `PATH`. Returns only the error.
    pub fn exec(&self) -> io::Error {
        // SAFETY: both lists end in a null pointer, and there is a first word. No other thread reads
        // `environ`, and if the parent shares it, dropping `self` there puts it back.
        unsafe {
            // Rust's runtime ignores SIGPIPE, which a program would inherit.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            environ = self.environment.as_ptr();
            libc::execvp(self.arguments[0], self.arguments.as_ptr());
        }
        io::Error::last_os_error()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: there is no other thread, and the environment has not changed since `new`.
        unsafe { environ = self.own_environment };
    }
}

fn list<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

/// # Safety
/// `list` must be null, or hold C strings up to a null pointer, and stay as it is for `'a`.
unsafe fn strings<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> {
    (0..).map_while(move |index| {
        // SAFETY: the walk stops at the first null pointer.
        unsafe {
            let entry = (!list.is_null()).then(|| *list.add(index))?;
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        }
    })
}
