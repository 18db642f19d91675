//! `--cpu` and `--mem` under the kernel's own cgroups.

use std::path::Path;
use std::process::Command;

use aliquot_system_tests::{Rig, skip};
use rustix::process::{Signal, getuid};

use crate::script::{Script, one_gpu, run};

/// A box on which limits are enforced, if this user can have cgroups here.
fn rig_with_cgroups() -> Option<Rig> {
    let rig = one_gpu("", "");
    let probe = run(&rig, "--cpu 1 --mem 64MiB", "true").ok();
    if probe.stderr.contains("not enforced") {
        skip("this user cannot make cgroups with the cpu and memory controllers");
        return None;
    }
    Some(rig)
}

/// The cgroup folders that the keeper `pid` made.
fn cgroups_of(pid: u32) -> Vec<String> {
    let mut find = Command::new("find");
    find.args([
        "/sys/fs/cgroup",
        "-type",
        "d",
        "-name",
        &format!("aliquot-{pid}-*"),
    ]);
    let found = String::from_utf8(find.output().unwrap().stdout).unwrap();
    found.lines().map(str::to_owned).collect()
}

#[test]
fn a_job_that_passes_its_memory_is_killed_and_told_why() {
    let Some(rig) = rig_with_cgroups() else {
        return;
    };
    // On a machine with swap the job would be swapped out, not killed, so it gives that up first.
    let take_64_mib = r#"
        for folder in $(find /sys/fs/cgroup -type d -name "aliquot-$PPID-*" 2>/dev/null); do
            for file in "$folder/memory.swap.max" "$folder/memory.swappiness"; do
                if [ -e "$file" ]; then echo 0 >"$file"; fi
            done
        done
        exec dd if=/dev/zero of=/dev/null bs=64M count=1"#;
    run(&rig, "--mem 128MiB", take_64_mib).ok();
    run(&rig, "--mem 16MiB", take_64_mib).fails(137, "--mem is 16MiB");
    let mut submit = rig.command("submit --mem 16MiB -- sh -c");
    assert!(submit.arg(take_64_mib).output().unwrap().status.success());
    rig.run("wait j1").fails(137, "");
    for killed in ["3", "j1"] {
        rig.run(&format!("why {killed}"))
            .prints("for want of memory, and --mem is 16MiB");
    }
}

#[test]
fn limits_are_set_on_the_jobs_cgroups_which_go_when_it_does() {
    let Some(rig) = rig_with_cgroups() else {
        return;
    };
    for killed in [false, true] {
        let script = "echo keeper $PPID; echo main $$; echo holding $ALIQUOT_LEASE; exec cat";
        let mut job = Script::start(&rig, "--cpu 0.5 --mem 64MiB", script);
        let (keeper, main, lease) = (job.process("keeper"), job.process("main"), job.lease());
        let folders = cgroups_of(keeper.pid);
        let read = |files: [&str; 2]| {
            let paths = folders
                .iter()
                .flat_map(|folder| files.map(|file| Path::new(folder).join(file)));
            paths.flat_map(std::fs::read_to_string).collect::<String>()
        };
        assert!(read(["cpu.max", "cpu.cfs_quota_us"]).starts_with("50000"));
        assert_eq!(read(["memory.max", "memory.limit_in_bytes"]), "67108864\n");
        let members = read(["cgroup.procs", "no second file"]);
        assert_eq!(members, format!("{}\n", main.pid).repeat(folders.len()));

        if killed {
            keeper.signal(Signal::KILL);
        }
        job.close_input();
        rig.until_state(lease, None);
        assert_eq!(cgroups_of(keeper.pid), [""; 0]);
    }
}

#[test]
fn a_user_who_can_make_no_cgroup_is_told_that_limits_are_not_enforced() {
    if !getuid().is_root() {
        return skip("it needs root, to act as another user");
    }
    let rig = Rig::new().as_user(65534, 65534);
    std::os::unix::fs::chown(rig.path(), Some(65534), None).unwrap();
    rig.apply(aliquot_system_tests::ONE_GPU).ok();
    run(&rig, "--mem 64MiB", "true").ok().says("not enforced");
}
