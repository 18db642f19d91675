//! Enabling, upgrading and purging.

use aliquot_machine::Guest;

use crate::job::{self, Job, SUBTREE};

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn the_unit_starts_only_when_enabled_and_serves_everybody_with_few_rights() {
    let guest = Guest::start();
    (guest.run("! pgrep aliquot && test ! -e /var/lib/aliquot")).ok();
    guest.enable();
    let (ana, bo) = (guest.log_in("ana"), guest.log_in("bo"));
    let lease = ana.read("aliquot acquire --gpu 2/3");
    (bo.run("aliquot run --gpu 1/2 --no-wait -- true")).fails(75, "1/3");
    (bo.run(&format!("aliquot release {lease}"))).fails(77, "ana");
    bo.run("aliquot submit --gpu 1/3 --notify 'id -un >told' -- id; aliquot wait j1")
        .ok();
    assert_eq!(bo.read("aliquot logs j1"), bo.read("id"));
    guest.until("grep -x bo /home/bo/told");

    for unit in ["aliquot", "aliquot-jobs"] {
        let status = format!("cat /proc/$(systemctl show -P MainPID {unit})/status");
        // That is CAP_KILL alone.
        guest.run(&status).prints("CapBnd:\t0000000000000020");
    }
    let as_daemon = "nsenter --mount --target $(systemctl show -P MainPID aliquot)";
    let elsewhere = format!("{as_daemon} mkdir /sys/fs/cgroup/user.slice/probe");
    guest.run(&elsewhere).fails(1, "Read-only file system");

    guest.run("dpkg --purge aliquot").ok();
    guest.until("! pgrep aliquot && test ! -e /sys/fs/cgroup/aliquot.slice");
}

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn jobs_go_on_through_an_upgrade_from_the_release_a_restart_and_a_purge() {
    let guest = Guest::start();
    job::install(&guest);
    guest.run("dpkg --install released.deb").ok();
    guest.enable();
    let ana = guest.log_in("ana");
    let old_lease = ana.read("aliquot run --detach --gpu 1/2 -- job old --obey");
    let old = Job::started(&guest, "old");
    ana.run("aliquot run --detach --gpu 2/3 -- job waiting --obey")
        .ok();

    guest.run("dpkg --install aliquot.deb").ok();
    guest.until("aliquot jobs");
    ana.run("aliquot submit --priority 1 --gpu 1/6 --mem 64MiB -- job submitted --obey")
        .ok();
    let submitted = Job::started(&guest, "submitted");
    ana.run("aliquot run --detach --priority 1 --gpu 1/6 --cpu 0.5 -- job detached --obey")
        .ok();
    let detached = Job::started(&guest, "detached");

    // The second is what a careless administrator's `pkill aliquot` does to the units.
    guest
        .run("systemctl restart aliquot; pkill -x aliquot-jobs")
        .ok();
    guest
        .run("systemctl restart aliquot-jobs")
        .fails(4, "refused");
    guest.until("aliquot jobs --user ana | grep running");
    old.assert_undisturbed();
    ana.run(&format!(
        "aliquot release {old_lease}; aliquot wait {old_lease}"
    ))
    .ok();
    assert_eq!(old.said(), "TERM\nsaved");
    let waiting = Job::started(&guest, "waiting");
    assert_eq!(submitted.limits(), "max 100000\n67108864");
    assert_eq!(detached.limits(), "50000 100000\nmax");

    guest
        .run("dpkg --purge aliquot; test ! -e /var/lib/aliquot")
        .ok();
    for job in [waiting, submitted, detached] {
        job.assert_undisturbed();
        guest.run(&format!("kill {}", job.pid)).ok();
    }
    guest.until("! pgrep -x aliquot-keeper");

    // The unit that held those jobs is still there, and serves the next installation.
    guest.run("dpkg --install aliquot.deb").ok();
    guest.enable();
    let limit = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max /proc/self/cgroup";
    let outcome = ana.run(&format!("aliquot run --mem 64MiB -- sh -c '{limit}'"));
    outcome
        .prints("67108864")
        .prints(&SUBTREE["/sys/fs/cgroup".len()..]);
    job::await_no_cgroups(&guest);
}
