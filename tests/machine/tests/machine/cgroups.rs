//! Jobs in the delegated cgroups: their limits, and what ends them.

use aliquot_machine::Guest;

use crate::job::{self, Job, SUBTREE, cgroup_of};

const SLICE: &str = "--gpu 1/8 --cpu 0.5 --mem 32MiB";
const LIMITS: &str = "50000 100000\n33554432";
const HOG: &str = r#"perl -e '$_ = "x" x 99e6'"#;

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn limits_hold_for_everybody_and_jobs_outlive_their_logins() {
    let guest = Guest::with_daemon();
    job::install(&guest);
    // From a service, with nobody logged in.
    let from_service = format!("aliquot run --quiet --detach {SLICE} -- job root --obey");
    assert_eq!(guest.run(&from_service).ok().stderr, "");
    let root = Job::started(&guest, "root");
    assert_eq!(root.limits(), LIMITS);

    let ana = guest.log_in("ana");
    ana.run(&format!("aliquot run {SLICE} -- {HOG}"))
        .fails(137, "for want of memory");
    let busy = "until grep -q \"nr_throttled [1-9]\" \
        /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.stat; do :; done";
    let throttled = ana.run(&format!(
        "aliquot run --gpu 1/8 --cpu 0.2 -- sh -c '{busy}'"
    ));
    assert_eq!(throttled.ok().stderr, "");
    let hog = ana.run(&format!("aliquot wait $(aliquot submit {SLICE} -- {HOG})"));
    assert_eq!(hog.status, Some(137), "{hog:#?}");
    ana.run("aliquot logs j1").prints("for want of memory");

    let script = format!(
        "aliquot run --detach {SLICE} -- job detached --obey
         aliquot submit {SLICE} -- job submitted --obey
         aliquot run {SLICE} -- job attached --obey >attached.log 2>&1 &"
    );
    ana.run(&script).ok();
    let [detached, submitted, attached] =
        ["detached", "submitted", "attached"].map(|name| Job::started(&guest, name));
    ana.run("aliquot run --detach --gpu 3/4 -- job waiting --obey")
        .ok();
    assert_eq!(attached.limits(), LIMITS);
    ana.log_out();

    attached.await_end();
    assert_eq!(attached.said(), "TERM\nsaved");
    for job in [&root, &detached, &submitted] {
        job.assert_undisturbed();
        assert_eq!(job.limits(), LIMITS);
        assert_eq!(
            cgroup_of(&guest, &job.keeper()),
            format!("{SUBTREE}/keepers")
        );
    }
    guest.run("aliquot cancel j2").ok();
    Job::started(&guest, "waiting");
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn stopping_a_service_ends_its_job_with_one_sigterm_and_no_cgroup_is_left() {
    let guest = Guest::with_daemon();
    job::install(&guest);
    let wrap = |name: &'static str, flag: &str| {
        let run = format!("aliquot run {SLICE} -- job {name} {flag}");
        guest
            .run(&format!("systemd-run --unit {name} --uid ana {run}"))
            .ok();
        Job::started(&guest, name)
    };
    // This one would go on for ever, so it takes the SIGKILL after its grace time too.
    let stopped = wrap("stopped", "");
    guest.run("systemctl stop stopped").ok();
    guest.run(&format!("test ! -e /proc/{}", stopped.pid)).ok();
    assert_eq!(stopped.said(), "TERM\nsaved");
    guest
        .run("! journalctl --unit stopped | grep 'timed out'")
        .ok();

    let killed = wrap("killed", "--obey");
    guest.run("systemctl kill --signal KILL killed").ok();
    killed.await_end();
    assert_eq!(killed.said(), "TERM\nsaved");
    job::await_no_cgroups(&guest);

    // With its keeper killed and its mark taken off, only the cgroup says whose this process is.
    let unmarked = "prlimit --locks=unlimited job orphan --obey";
    let lease = guest.read(&format!("aliquot run --detach {SLICE} -- {unmarked}"));
    let orphan = Job::started(&guest, "orphan");
    guest
        .run(&format!(
            "kill -KILL {}; systemctl restart aliquot",
            orphan.keeper()
        ))
        .ok();
    guest.until(&format!("aliquot why {lease} | grep 'it has 1/8'"));
    orphan.assert_undisturbed();
    guest.run(&format!("aliquot release {lease}")).ok();
    assert_eq!(orphan.said(), "TERM\nsaved");
    job::await_no_cgroups(&guest);
}

/// `ask REQUEST` sends a line to the daemon, and prints the reply and then its own cgroup.
const ASK: &str = r#"#!/usr/bin/perl
use IO::Socket::UNIX;
my $daemon = IO::Socket::UNIX->new('/var/lib/aliquot/aliquot.sock') or die;
print $daemon "$ARGV[0]\n";
print scalar <$daemon>, `cat /proc/self/cgroup`;
"#;

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn the_daemon_moves_only_the_caller_and_only_for_a_lease_of_theirs() {
    let guest = Guest::with_daemon();
    job::install(&guest);
    guest.write("/usr/local/bin/ask", ASK);
    let (ana, bo) = (guest.log_in("ana"), guest.log_in("bo"));
    let held = ana.read(&format!("aliquot acquire {SLICE}"));
    let waiting = ana.read("aliquot acquire --gpu 1 --detach");
    let place = |lease: &str, with: &str, more: &str| {
        format!(r#"ask '{{"op":"place","lease":"{lease}","with":"{with}"{more}}}'"#)
    };
    let unmoved = "0::/user.slice/";
    for with in ["job", "keepers"] {
        bo.run(&place(&held, with, ""))
            .prints("not_permitted")
            .prints(unmoved);
    }
    ana.run(&place(&held, "job", r#","pid":1"#))
        .prints("unknown field")
        .prints(unmoved);
    ana.run(&place(&waiting, "job", ""))
        .prints("holds no slice")
        .prints(unmoved);
    let contained = format!(
        "unshare --pid --fork --mount-proc {}",
        place(&held, "job", "")
    );
    guest
        .run(&contained)
        .prints("container")
        .prints("0::/system.slice/");

    // Commands inside one lease share its cgroup, which its owner can neither change nor leave.
    ana.run(&format!(
        "aliquot run --lease {held} -- job guest --obey >guest.log 2>&1 &"
    ))
    .ok();
    let first = Job::started(&guest, "guest");
    assert_eq!(first.limits(), LIMITS);
    let (cgroup, pid) = (first.cgroup(), &first.pid);
    let second =
        format!("aliquot run --lease {held} -- cat {cgroup}/cgroup.procs /proc/self/cgroup");
    ana.run(&second)
        .prints(pid)
        .prints(&cgroup["/sys/fs/cgroup".len()..]);
    ana.run(&format!("echo max >{cgroup}/memory.max"))
        .fails(1, "Permission denied");
    ana.run(&format!("echo {pid} >{SUBTREE}/keepers/cgroup.procs"))
        .fails(1, "Permission denied");

    // A daemon of one's own is given nothing, and says what would help.
    let private = "export ALIQUOT_HOME=own ALIQUOT_BOARD=builtin";
    bo.run(&format!(
        "{private}; aliquot run --gpu 0 --mem 32MiB -- cat /proc/self/cgroup"
    ))
    .says("not enforced")
    .says("systemctl enable --now aliquot")
    .prints(unmoved);
}
