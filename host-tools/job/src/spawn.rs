//! Making the process that executes a job's program, inside its cgroup from the start.
//!
//! Moving a process into a cgroup afterwards would wait for an RCU grace period, which takes
//! milliseconds. The C library can start one there only from version 2.39, hence `clone3` by hand.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use crate::fork::{Forked, fork};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// What the new process does, given whether it was born in the cgroup. It calls `exec`, or returns
/// the status to exit with.
pub type Child<'a> = &'a dyn Fn(bool) -> i32;

/// The kernel's `struct clone_args`.
#[repr(C)]
#[derive(Default)]
struct CloneArgs {
    flags: u64,
    pidfd_and_tids: [u64; 3],
    exit_signal: u64,
    stack_tls_and_set_tid: [u64; 5],
    cgroup: u64,
}

/// Runs `child` in a new process, which is born in `cgroup` if the kernel can do that (Linux 5.7,
/// and no seccomp filter against it). `cgroup` is a directory of the v2 tree.
///
/// # Safety
/// The calling process must have only one thread. `child` may share its memory, and the C library
/// does not learn of the new process, so `child` must not allocate, take a lock or unwind.
pub unsafe fn spawn(cgroup: Option<BorrowedFd<'_>>, child: Child<'_>) -> io::Result<Pid> {
    let args = CloneArgs {
        flags: cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
        exit_signal: libc::SIGCHLD as u64,
        cgroup: cgroup.map_or(0, |folder| folder.as_raw_fd() as u64),
        ..CloneArgs::default()
    };
    // SAFETY: the caller upholds the same contract.
    let result = unsafe { clone3(args, &|| child(cgroup.is_some())) };
    if let Some(pid) = Pid::from_raw(result.max(0) as i32) {
        return Ok(pid);
    }
    let outside: &dyn Fn() -> i32 = &|| child(false);
    // SAFETY: the caller has only one thread.
    match unsafe { fork() }? {
        Forked::Parent(pid) => Ok(pid),
        Forked::Child => live(&outside),
    }
}

/// The whole life of the new process.
extern "C" fn live(child: &&dyn Fn() -> i32) -> ! {
    // SAFETY: always safe; it skips the clean-up that belongs to the parent.
    unsafe { libc::_exit(child()) }
}

/// Gives the new pid, or a negative number.
///
/// As with `vfork`, the child borrows this process's memory and stack until it executes or exits,
/// and this process sleeps until then. That saves copying the page tables and taking them down again,
/// which is a twentieth of a job's start. It takes assembly because the child must not return from
/// a function on the borrowed stack, and the C library's `clone` cannot name a cgroup.
#[cfg(target_arch = "x86_64")]
unsafe fn clone3(mut args: CloneArgs, child: &dyn Fn() -> i32) -> i64 {
    args.flags |= (libc::CLONE_VM | libc::CLONE_VFORK) as u64;
    let result;
    // SAFETY: `args` has the kernel's layout. The child never leaves this block, and its frames lie
    // below the stack pointer, which is aligned for a call here. So it overwrites none of ours.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, rdx",
            "call {live}",
            "2:",
            live = sym live,
            inout("rax") libc::SYS_clone3 => result,
            in("rdi") &raw const args,
            in("rsi") size_of::<CloneArgs>(),
            in("rdx") &raw const child,
            out("rcx") _,
            out("r11") _,
        );
    }
    result
}

/// Gives the new pid, or a negative number.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn clone3(args: CloneArgs, child: &dyn Fn() -> i32) -> i64 {
    // SAFETY: `args` has the kernel's layout, and with no flag that shares memory this is a fork.
    match unsafe { libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>()) } {
        0 => live(&child),
        result => result as i64,
    }
}
