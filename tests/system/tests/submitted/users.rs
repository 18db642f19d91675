//! Jobs of several Unix users. These tests need root, to be those users.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use aliquot_system_tests::{ONE_GPU, Outcome, Rig, binary, eventually, skip};

use crate::{Submitted, UNTIL_GO};

/// Ids that have no name, and so go by their number.
const ANA: u32 = 61_001;
const BO: u32 = 61_002;
const STAFF: u32 = 61_100;

/// A home in a folder that everybody may write to, as root, Ana and Bo see it. No daemon runs yet.
fn shared(root: Rig) -> Option<[Rig; 3]> {
    if !rustix::process::geteuid().is_root() {
        skip("acting as two Unix users needs root");
        return None;
    }
    let rigs = [root.clone(), root.as_user(ANA, STAFF), root.as_user(BO, BO)];
    fs::set_permissions(root.path(), fs::Permissions::from_mode(0o1777)).unwrap();
    Some(rigs)
}

fn under_root() -> Option<[Rig; 3]> {
    shared(Rig::with_config(ONE_GPU))
}

#[test]
fn a_job_and_its_notice_have_their_owners_ids_and_groups_and_no_other_rights() {
    let Some([root, _, bo]) = under_root() else {
        return;
    };
    let script = "grep -E '^(Uid|Gid|Groups|CapPrm|CapEff)' /proc/self/status | xargs";
    let mut ana = Command::new("setpriv");
    ana.args([
        "--reuid=61001",
        "--regid=61100",
        "--groups=61101,61102",
        "./aliquot",
        "submit",
    ]);
    ana.args(["--notify", script, "--", "sh", "-c", script]);
    Outcome::of(
        ana.current_dir(root.path())
            .env("ALIQUOT_HOME", root.home().path()),
    )
    .ok();
    let ids = "Uid: 61001 61001 61001 61001 Gid: 61100 61100 61100 61100 Groups: 61101 61102 \
               CapPrm: 0000000000000000 CapEff: 0000000000000000";
    assert_eq!(root.until_lines("aliquot-j1.log", 2), [ids; 2]);
    assert_eq!(
        root.path().join("aliquot-j1.log").metadata().unwrap().uid(),
        ANA
    );

    bo.submit("", "id -u; id -G");
    assert_eq!(bo.run("logs j2 --follow").ok().stdout, "61002\n61002\n");
    assert_eq!(bo.rows("--all").len(), 1);
    assert_eq!(bo.rows("--all --user 61001")[0]["job"], "j1");
    assert_eq!(bo.rows("--all --user *").len(), 2);
}

#[test]
fn a_log_a_folder_or_a_variable_reaches_nothing_that_its_owner_could_not() {
    let Some([root, ana, _]) = under_root() else {
        return;
    };
    let (closed, hers) = (root.path().join("closed"), root.path().join("hers"));
    for folder in [&closed, &hers] {
        fs::create_dir(folder).unwrap();
    }
    chown(&hers, Some(ANA), None).unwrap();
    root.write("closed/file", "root's\n");
    symlink(closed.join("file"), hers.join("link")).unwrap();
    for log in ["closed/file", "closed/new", "closed/deep/new", "hers/link"] {
        let job = ana.submit(&format!("--log {log}"), "echo hers");
        ana.run(&format!("wait {job}"))
            .fails(126, "Permission denied");
    }
    // The loader of any process that started with these would leave a file behind.
    let traced = (ana.clone().env("LD_DEBUG", "libs")).env("LD_DEBUG_OUTPUT", hers.join("trace"));
    let job = traced.submit("", "true");
    ana.run(&format!("wait {job}")).ok();
    let traces = fs::read_dir(&hers)
        .unwrap()
        .map(Result::unwrap)
        .filter(|it| it.file_name() != "link");
    assert_eq!(
        Vec::from_iter(traces.map(|it| it.metadata().unwrap().uid())),
        [ANA; 2]
    );

    Outcome::of(
        ana.command("submit --hold --log /dev/null -- true")
            .current_dir(&closed),
    )
    .ok();
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o700)).unwrap();
    ana.run("unhold j6").ok();
    ana.run("wait j6").fails(126, "cannot enter its folder");
    assert_eq!(root.lines("closed/file"), ["root's"]);
    assert_eq!(fs::read_dir(closed).unwrap().count(), 1);
}

#[test]
fn another_user_neither_changes_a_job_nor_sees_its_environment() {
    let Some([root, ana, bo]) = under_root() else {
        return;
    };
    ana.clone()
        .env("TOKEN", "hunter2")
        .submit("--array 0-1", UNTIL_GO);
    ana.reach("j1", &["running", "pending"]);
    for verb in ["cancel", "hold", "unhold", "rerun", "update --priority 1"] {
        bo.run(&format!("{verb} j1")).fails(77, "61001's");
    }
    bo.run("cancel --user 61001").fails(77, "61001's");
    bo.run("cancel --all").says("nothing has changed");
    for look in ["jobs j1", "why j1_0", "status", "events"] {
        assert!(
            !bo.run(&format!("{look} --json"))
                .ok()
                .stdout
                .contains("hunter2")
        );
    }
    assert_eq!(
        root.home().path().join("state").metadata().unwrap().mode() & 0o077,
        0
    );
    root.run("cancel j1").ok();
    ana.run("why j1_0").prints("cancelled by root");
}

#[test]
fn one_users_backlog_does_not_delay_anothers_first_job() {
    let Some([root, ana, bo]) = under_root() else {
        return;
    };
    let held = root.acquire("--gpu 1/2").lease;
    ana.submit(
        "--gpu 1/2 --array 1-5000",
        &format!("echo ana >>order; {UNTIL_GO}"),
    );
    root.until_lines("order", 1);
    bo.submit("--gpu 1/2", "true");
    root.run(&format!("release {held}")).ok();
    bo.run("wait j2").ok();
    // Her tasks never end, so his would not have run if her second had gone first.
    ana.run("cancel j1").ok();
}

#[test]
fn a_private_daemon_runs_its_own_users_jobs_and_refuses_anothers() {
    let Some([_, ana, bo]) = shared(Rig::new()) else {
        return;
    };
    ana.apply(ONE_GPU).ok();
    bo.try_submit("", "true").fails(77, "another user's");
    ana.submit("", "id -u");
    assert_eq!(ana.run("logs j1 --follow").ok().stdout, "61001\n");
}

#[test]
fn a_deleted_user_or_a_full_disk_fails_that_job_with_the_reason() {
    let Some([root, ana, bo]) = shared(Rig::new()) else {
        return;
    };
    // The daemon and its jobs get a list of users and a tiny disk of their own.
    root.write(
        "passwd",
        "root:x:0:0::/:/bin/sh\nana:x:61001:61100::/:/bin/sh\n",
    );
    let script = "mkdir disk && mount -t tmpfs -o size=4k none disk && echo >disk/filler \
                  && mount --bind passwd /etc/passwd && exec ./aliquot serve --board builtin";
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--mount", "sh", "-c", script])
        .current_dir(root.path());
    let mut daemon = unshare
        .env("ALIQUOT_HOME", root.home().path())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let has_failed = eventually("the daemon listens", || match daemon.try_wait().unwrap() {
        Some(_) => Some(true),
        None => root.home().socket().exists().then_some(false),
    });
    if has_failed {
        return skip("a list of users of its own needs a mount namespace");
    }
    root.apply(ONE_GPU).ok();
    ana.submit("--hold", "true");
    bo.submit("--log disk/log", "true");
    root.write(
        "passwd",
        "root:x:0:0::/:/bin/sh\nnewcomer:x:61001:61100::/:/bin/sh\n",
    );
    root.run("unhold j1").ok();
    root.run("wait j1")
        .fails(1, "its user, ana, no longer exists");
    bo.run("wait j2").fails(126, "No space left");
    bo.submit("", "true");
    bo.run("wait j3").ok();
    root.run("stop").ok();
    daemon.wait().unwrap();
}

#[test]
fn a_daemon_with_no_right_to_change_user_has_a_launcher_behind_a_socket_do_it() {
    let rig = Rig::new();
    let socket = rig.path().join("launcher.sock");
    let Some([_, ana, bo]) = shared(rig.env("ALIQUOT_LAUNCHER", &socket)) else {
        return;
    };
    ana.apply(ONE_GPU).ok();
    bo.try_submit("", "true")
        .fails(69, "aliquot-launcher.socket");
    let listener = UnixListener::bind(&socket).unwrap();
    chown(&socket, Some(ANA), None).unwrap();
    bo.submit("", "id -u");
    // This is what systemd does for a socket with `Accept=yes`.
    let connection = OwnedFd::from(listener.accept().unwrap().0);
    Outcome::of(
        Command::new(binary())
            .arg("launch")
            .env_clear()
            .stdin(connection),
    )
    .ok();
    bo.run("wait j1").ok();
    assert_eq!(bo.lines("aliquot-j1.log"), ["61002"]);
}
