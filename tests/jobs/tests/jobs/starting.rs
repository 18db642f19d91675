//! How a job's process is made, and what keeps that quick.

use std::io;
use std::os::unix::process::CommandExt;

use aliquot_system_tests::Outcome;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

use crate::script::{assert_all_free, one_gpu};

/// Makes `clone3` fail as it does under Docker's default profile, or on a kernel before 5.3.
fn refuse_clone3() -> io::Result<()> {
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone3 as u32, 1),
        step(
            BPF_RET | BPF_K,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
            0,
        ),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: `program` points at a whole filter, which the kernel copies.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            ) != 0
    };
    if failed {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

#[test]
fn without_clone3_a_job_starts_and_lands_in_its_cgroups_all_the_same() {
    let rig = one_gpu("", "");
    let outcome = |arguments: &str, refused: bool| {
        let mut command = rig.command(arguments);
        if refused {
            // SAFETY: it makes only system calls.
            unsafe { command.pre_exec(refuse_clone3) };
        }
        Outcome::of(&mut command)
    };
    let count_cgroups = "run --mem 64MiB -- grep -c /aliquot- /proc/self/cgroup";
    let (usual, refused) = (outcome(count_cgroups, false), outcome(count_cgroups, true));
    assert!(
        usual.stdout.trim().parse::<u8>().is_ok(),
        "{}",
        usual.stderr
    );
    assert_eq!(
        (refused.stdout, refused.stderr),
        (usual.stdout, usual.stderr)
    );
    outcome("run no-such-program", true).fails(127, "command not found");
    assert_all_free(&rig);
}

/// Each further library costs every start its mappings and page faults. Other targets link with
/// GNU ld, which in a debug build keeps `libm` for code that it then drops.
#[test]
#[cfg(all(target_env = "gnu", target_arch = "x86_64"))]
fn the_command_loads_no_library_that_it_can_do_without() {
    let libraries =
        Outcome::of(std::process::Command::new("ldd").arg(aliquot_system_tests::binary()))
            .ok()
            .stdout;
    assert!(libraries.contains("libc.so"), "{libraries}");
    for needless in ["libgcc_s.so", "libm.so"] {
        assert!(!libraries.contains(needless), "{libraries}");
    }
}
