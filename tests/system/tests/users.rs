//! A daemon that several Unix users share. These tests need root, to be those users.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use aliquot_system_tests::api::{Lease, LeaseState, Release, Status};
use aliquot_system_tests::{ONE_GPU, Rig, skip};

/// Ids that have no name, and so go by their number.
const ANA: u32 = 61_001;
const BO: u32 = 61_002;
const STAFF: u32 = 61_100;

/// Root's daemon with `config`, as root, Ana (of the staff) and Bo see it.
fn shared(config: &str) -> Option<[Rig; 3]> {
    if !rustix::process::geteuid().is_root() {
        skip("acting as two Unix users needs root");
        return None;
    }
    let root = Rig::with_config(config);
    Some([root.clone(), root.as_user(ANA, STAFF), root.as_user(BO, BO)])
}

#[test]
fn only_its_owner_or_an_administrator_touches_a_lease() {
    let Some([root, ana, bo]) = shared(ONE_GPU) else {
        return;
    };
    let mut job = ana.job("--gpu 1/2").granted();
    let held = ana.acquire("--gpu 1/4").lease;
    for attempt in [
        format!("release {}", job.lease),
        format!("release --force {held}"),
        format!("renew {held}"),
        format!("adopt {held} --pid 1"),
        format!("run --lease {held} -- true"),
    ] {
        bo.run(&attempt).fails(77, &format!("{ANA}'s"));
    }
    assert!(job.is_running());
    let seen: Status = bo.run("status --json").json();
    assert!(
        seen.leases
            .iter()
            .all(|it| it.user == ANA.to_string() && it.env.is_empty())
    );

    ana.run(&format!("release {held}")).ok();
    root.run(&format!("release {}", job.lease)).ok();
    assert_eq!(job.exit_status().code(), Some(143));
}

#[test]
fn nobody_can_lead_a_release_to_another_users_lease() {
    let Some([root, ana, bo]) = shared(ONE_GPU) else {
        return;
    };
    let (hers, his) = (
        ana.acquire("--gpu 1/2").lease,
        bo.acquire("--gpu 1/2").lease,
    );
    let report = Release {
        requeued_as: Some(his),
        ..Release::new(hers)
    };
    assert_eq!(root.client().call(report).unwrap().requeued_as, None);
    root.run(&format!("release {hers}")).ok();
    assert_eq!(root.state(his), Some(LeaseState::Granted));
}

#[test]
fn only_an_administrator_changes_the_box() {
    let Some([root, ana, bo]) = shared(&format!("admin-groups = [\"{STAFF}\"]\n{ONE_GPU}")) else {
        return;
    };
    std::os::unix::fs::chown(root.path(), Some(BO), None).unwrap();
    for attempt in [
        "config apply aliquot.toml",
        "entitle default --limit 5%",
        "drain gpu0",
        "resume gpu0",
        "board dump flash.bin",
        "board use builtin",
        "stop",
    ] {
        bo.run(attempt).fails(77, "only an administrator");
    }
    ana.run("drain gpu0").ok();
    root.run("events").prints(&format!("{ANA} drained gpu0"));
}

#[test]
fn queues_admit_only_the_listed_users_and_groups() {
    let queues = format!(
        "[[queue]]\nname = \"staff\"\ngroups = [\"{STAFF}\"]\n\
         [[queue]]\nname = \"guests\"\nusers = [\"{BO}\"]"
    );
    let Some([_root, ana, bo]) = shared(&format!("{ONE_GPU}{queues}")) else {
        return;
    };
    ana.run("run --queue staff -- id -u")
        .prints(&ANA.to_string());
    bo.run("run --queue guests -- id -u")
        .prints(&BO.to_string());
    ana.run("run --queue guests -- true")
        .fails(77, "may not submit to guests");
    bo.run("run --queue staff -- true")
        .fails(77, "may not submit to staff");
}

#[test]
fn a_user_gets_their_only_queue_and_hears_of_no_other() {
    let queue =
        |name: &str, user: u32| format!("[[queue]]\nname = \"{name}\"\nusers = [\"{user}\"]\n");
    let queues = [
        queue("vision", ANA),
        queue("lab", BO),
        queue("lab.speech", BO),
        queue("lab.text", BO),
    ]
    .concat();
    let Some([root, ana, bo]) = shared(&format!("{ONE_GPU}{queues}")) else {
        return;
    };
    assert_eq!(ana.acquire("--gpu 1/8").queue, "vision");
    for (flags, status) in [("", 2), ("-q visoin", 2), ("-q lab", 2), ("-q vision", 77)] {
        let refusal = bo.run(&format!("acquire {flags}"));
        refusal.fails(status, "; choose from lab.speech, lab.text\n");
    }
    ana.run("acquire -q lab")
        .fails(77, "only one that you may use is \"vision\"");
    let outsider = root.as_user(BO + 1, BO + 1);
    outsider.run("acquire").fails(77, "you may use no queue");

    // An administrator keeps hers, and may name any other.
    root.apply(&format!("admins = [\"{ANA}\"]\n{ONE_GPU}{queues}"))
        .ok();
    assert_eq!(ana.acquire("--gpu 1/8").queue, "vision");
    ana.run("submit --hold -- true").ok();
    assert_eq!(ana.acquire("--gpu 1/8 -q lab.text").queue, "lab.text");
    root.run("acquire").fails(2, "no default queue");

    // A default queue that is closed to a user does not stand in their way.
    let own = "[[queue]]\nname = \"own\"\n[[queue]]\nname = \"own.*\"\nusers = [\"{user}\"]\n";
    root.apply(&format!(
        "default-queue = \"vision\"\n{ONE_GPU}{queues}{own}"
    ))
    .ok();
    assert_eq!(
        outsider.acquire("--gpu 1/8").queue,
        format!("own.{}", BO + 1)
    );
}

#[test]
fn a_listed_user_or_group_that_does_not_exist_is_a_warning() {
    let rig = Rig::new();
    let lists =
        "users = [\"root\", \"no-such-user\", \"0\", \"61001\", \"*\"]\ngroups = [\"root\"]";
    let admins = "admin-groups = [\"no-such-group\"]";
    rig.write(
        "box.toml",
        format!("{admins}\n{ONE_GPU}[[queue]]\nname = \"lab\"\n{lists}"),
    );
    for action in ["check", "diff", "apply"] {
        let outcome = rig.run(&format!("config {action} box.toml")).ok();
        assert_eq!(
            outcome.stderr.matches("warning:").count(),
            3,
            "{outcome:#?}"
        );
        outcome
            .says("user \"no-such-user\", listed for queue lab, does not exist")
            .says("user \"0\", listed for queue lab, goes by the name \"root\"")
            .says("group \"no-such-group\", listed for the administrators");
    }
}

#[test]
fn nobody_is_sent_to_a_log_that_they_cannot_read() {
    let Some([root, ana, _bo]) = shared(ONE_GPU) else {
        return;
    };
    root.run("stop").ok();
    for command in ["status", "doctor"] {
        let outcome = ana.run(command);
        let said = outcome.stdout + &outcome.stderr;
        assert!(
            said.contains("ask the owner") && !said.contains("daemon.log"),
            "{said}"
        );
    }
}

#[test]
fn nobody_can_have_another_users_process_adopted() {
    let Some([_root, _ana, bo]) = shared(ONE_GPU) else {
        return;
    };
    let mut anas = Command::new("cat")
        .uid(ANA)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let lease = bo.acquire("").lease;
    bo.run(&format!("adopt {lease} --pid {}", anas.id()))
        .fails(77, "another user");
    bo.run(&format!("release {lease}")).ok();
    assert!(anas.wait().unwrap().success());
}

#[test]
fn a_late_user_gets_half_of_a_full_device_as_it_frees_up() {
    let Some([root, ana, bo]) = shared(ONE_GPU) else {
        return;
    };
    let anas: Vec<Lease> = (0..8).map(|_| ana.acquire("--gpu 1/4")).collect();
    for _ in 0..4 {
        bo.acquire("--gpu 1/4");
    }
    for lease in &anas[..4] {
        ana.run(&format!("release {}", lease.lease)).ok();
    }
    let leases = root.status().leases;
    let granted = |uid: u32| {
        leases
            .iter()
            .filter(|it| it.state == LeaseState::Granted && it.user == uid.to_string())
            .count()
    };
    assert_eq!((granted(ANA), granted(BO)), (2, 2));
}

/// Takes leases or connections until it is refused, prints how many it got and why, and holds them.
const HOG: &str = r#"
import json, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
path, request, each = sys.argv[1:]
held, count = [], 0
while True:
    if each == "connection" or not held:
        held.append(socket.socket(socket.AF_UNIX))
        held[-1].connect(path)
    try:
        held[-1].sendall(request.encode() + b"\n")
    except OSError:
        pass
    reply = json.loads(held[-1].makefile().readline())
    if "error" in reply:
        break
    count += 1
print(count, reply["error"]["code"], flush=True)
sys.stdin.read()
"#;

#[test]
fn one_user_cannot_lock_the_others_out() {
    let Some([root, ana, bo]) = shared(ONE_GPU) else {
        return;
    };
    let lease = r#"{"op":"acquire","gpu":"1/2000"}"#;
    for (request, each, most) in [
        (lease, "lease", 256),
        (r#"{"op":"hello"}"#, "connection", 1024),
    ] {
        let mut command = Command::new("python3");
        command
            .args(["-c", HOG])
            .arg(root.home().socket())
            .args([request, each]);
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .current_dir("/")
            .uid(ANA)
            .gid(STAFF);
        let mut hog = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut report = String::new();
        BufReader::new(hog.stdout.take().unwrap())
            .read_line(&mut report)
            .unwrap();
        let (count, code) = report.trim().split_once(' ').expect("a report");
        assert!(
            code == "limit" && count.parse::<u32>().unwrap() <= most,
            "{report}"
        );

        ana.run("acquire --gpu 1/4").fails(75, "left for everyone");
        bo.run("run --gpu 1/4 -- true").ok();
        hog.wait().unwrap();
    }
}
