//! Leases that end at an awkward moment, or several at once.

use std::fs;
use std::process::{Command, Stdio};

use aliquot_system_tests::api::{
    Acquire, Attach, Code, EndReason, Hold, LeaseState, Notice, Release,
};
use aliquot_system_tests::{ONE_GPU, PATIENCE, Rig, TWO_GPUS, eventually};
use rustix::process::Signal;

use crate::{UNTIL_GO, detach, keeper_of, limit_files, signal, state_file};

const QUEUES: &str = "[[queue]]\nname = \"owner\"\ncapacity = \"100%\"\n\
                      [[queue]]\nname = \"guest\"\ncapacity = \"0%\"\npreemptible = true\n";

/// The last request makes a reservation give way, so that it is granted and preempted in one go.
#[test]
fn a_lease_that_is_ending_when_it_is_admitted_is_told() {
    let config = "grace = \"1s\"\n[[device]]\nid = \"d{n}\"\ncount = 4\ngpu-mem = \"24GiB\"\n\
                  [[queue]]\nname = \"vision\"\ncapacity = \"50%\"\n\
                  [[queue]]\nname = \"research\"\npreemptible = true\n";
    let rig = Rig::with_config(config);
    for request in [
        "1/2 --device d0 --priority=-1",
        "1 --device d2",
        "1/2 --device d3",
    ] {
        detach(&rig, &format!("-q research --gpu {request}"), UNTIL_GO);
    }
    let wanted = detach(&rig, "-q vision --gpu 2", UNTIL_GO);
    let late = detach(&rig, "-q research --gpu 1 --time 1s", UNTIL_GO);
    rig.until_state(wanted, Some(LeaseState::Granted));
    rig.write("go", "");
    rig.until_state(late, None);
}

#[test]
fn a_requeued_job_that_is_preempted_between_its_grant_and_its_start_runs_later() {
    for stops_the_daemon in [false, true] {
        let rig = Rig::with_config(&format!("grace = \"60s\"\n{ONE_GPU}{QUEUES}"));
        let first = rig.acquire("-q owner").lease;
        let job = detach(&rig, "-q guest --requeue", "exit 7");
        let keeper = keeper_of(&rig, job);
        signal(keeper, Signal::STOP);
        if stops_the_daemon {
            // The keeper then has no connection, and the signal is all that it hears.
            rig.run("stop").ok();
        }
        rig.run(&format!("release {first}")).ok();
        let second = rig.acquire("-q owner").lease;
        rig.until_state(second, Some(LeaseState::Granted));
        rig.run(&format!("release {second}")).ok();
        rig.run(&format!("wait {job}"))
            .fails(7, "went back in line");
    }
}

#[test]
fn a_job_that_is_released_while_it_is_preempted_is_not_requeued() {
    let rig = Rig::with_config(&format!("grace = \"60s\"\n{ONE_GPU}{QUEUES}"));
    let script = format!("trap '' TERM; echo >>runs; {UNTIL_GO}");
    let job = detach(&rig, "-q guest --requeue", &script);
    eventually("it runs", || fs::metadata(rig.path().join("runs")).ok());
    let owner = rig.acquire("-q owner").lease;
    rig.client().release_many(&[job], false).unwrap();
    rig.write("go", "");
    rig.run(&format!("wait {job}")).says("released");
    rig.run(&format!("release {owner}")).ok();
    rig.until("nothing is left", |status| status.leases.is_empty());
    assert_eq!(fs::read(rig.path().join("runs")).unwrap(), b"\n");
}

#[test]
fn releasing_a_sweep_starts_none_of_it() {
    let rig = Rig::with_config(TWO_GPUS);
    let script = format!("echo >>runs; {UNTIL_GO}");
    let sweep: Vec<_> = (0..24)
        .map(|_| detach(&rig, "--gpu 1/2", &script).to_string())
        .collect();
    let runs = || fs::read(rig.path().join("runs")).map_or(0, |runs| runs.len());
    eventually("four run", || (runs() == 4).then_some(()));
    rig.run(&format!("release {}", sweep.join(" "))).ok();
    assert_eq!((runs(), rig.status().leases.len()), (4, 0));
    let events = rig.run("events").ok().stdout;
    assert_eq!(events.matches(" granted ").count(), 4, "{events}");
}

#[test]
fn release_follows_a_job_that_went_back_in_line() {
    for is_one_act in [true, false] {
        let rig = Rig::with_config(&format!("{TWO_GPUS}{QUEUES}"));
        let script = format!("echo >>runs; {UNTIL_GO}");
        let [first, second] = [(); 2].map(|()| detach(&rig, "-q guest --requeue", &script));
        let runs = || fs::read(rig.path().join("runs")).map_or(0, |runs| runs.len());
        eventually("both run", || (runs() == 2).then_some(()));
        let owner = rig.acquire("-q owner").lease;
        rig.until_state(owner, Some(LeaseState::Granted));
        rig.until("it is back in line", |status| status.leases.len() == 3);
        if !is_one_act {
            rig.run(&format!("release {second}"))
                .ok()
                .says("went back in line");
        }
        rig.run(&format!("release {first} {second}")).ok();
        assert_eq!((runs(), rig.status().leases.len()), (2, 1));
    }
}

#[test]
fn nothing_from_a_deleted_home_touches_the_lease_that_has_its_id_now() {
    let rig = Rig::with_config(TWO_GPUS);
    let old = detach(&rig, "", &format!("touch running; {UNTIL_GO}"));
    eventually("it runs", || fs::metadata(rig.path().join("running")).ok());
    let keeper = keeper_of(&rig, old);
    let mut engine = rig.client();
    let engines = engine.call(Acquire::default()).unwrap().lease;
    // Otherwise it would see that the home is gone, and never come back.
    signal(keeper, Signal::STOP);
    rig.run("stop").ok();
    fs::remove_dir_all(rig.home().path()).unwrap();
    rig.apply(TWO_GPUS).ok();
    let (new, mut newer) = (rig.job("").granted(), rig.client());
    assert_eq!(
        [new.lease, newer.call(Acquire::default()).unwrap().lease],
        [old, engines]
    );

    let attached = engine.call_again(Attach { lease: engines });
    assert_eq!(attached.unwrap_err().code, Code::UnknownLease);
    rig.write("go", "");
    signal(keeper, Signal::CONT);
    let is_gone = || {
        fs::read_to_string(format!("/proc/{keeper}/stat"))
            .ok()
            .is_none_or(|it| it.contains(") Z"))
    };
    eventually("the old keeper exits", || is_gone().then_some(()));
    let states: Vec<_> = rig.status().leases.iter().map(|it| it.state).collect();
    assert_eq!(states, [LeaseState::Granted; 2]);
    assert!(new.finish().success());
}

/// A keeper of the first release names no ledger, so the daemon goes by who it is.
#[test]
fn a_keeper_cannot_touch_the_lease_of_another() {
    let rig = Rig::with_config(ONE_GPU);
    let job = rig.job("").granted();
    let keeper = r#"
import json, socket, sys
open("/proc/self/comm", "w").write("aliquot-keeper")
line = socket.socket(socket.AF_UNIX)
line.connect(sys.argv[1])
for request in {"op": "attach"}, {"op": "release", "done": True, "exit_status": 0}:
    line.sendall(json.dumps({**request, "lease": sys.argv[2]}).encode() + b"\n")
    print(json.loads(line.recv(4096))["error"]["code"])"#;
    let mut python = Command::new("python3");
    python
        .args(["-c", keeper])
        .arg(rig.home().socket())
        .arg(job.lease.to_string());
    aliquot_system_tests::Outcome::of(&mut python).prints("unknown_lease\nunknown_lease");
    assert!(job.finish().success());
}

#[test]
fn an_adoption_that_cannot_be_stored_fails_and_one_that_succeeds_is_honoured() {
    let rig = Rig::with_config(ONE_GPU);
    let lease = rig.acquire("").lease;
    let mut worker = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let adopt = format!("adopt {lease} --pid {}", worker.id());
    limit_files(&rig, Some(0));
    rig.run(&adopt).fails(69, "ledger.flash");
    // The journal's records lie below this, and the database's next write beyond it.
    limit_files(
        &rig,
        Some(
            fs::metadata(state_file(&rig, "aliquot.db-wal"))
                .unwrap()
                .len(),
        ),
    );
    rig.run(&adopt).fails(69, "cannot store its state");

    limit_files(&rig, None);
    rig.run(&adopt).ok();
    rig.kill_daemon();
    rig.run(&format!("renew {lease} --ttl 1ms")).ok();
    rig.until_state(lease, None);
    assert!(
        worker.try_wait().unwrap().is_some(),
        "the slice was freed under it"
    );
}

#[test]
fn a_lease_for_another_process_lasts_as_long_as_that_and_needs_it_alive() {
    let rig = Rig::with_config(ONE_GPU);
    let mut root = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let request = Acquire {
        hold: Hold::Processes,
        pid: Some(root.id()),
        ..Acquire::default()
    };
    let lease = rig.client().call(request.clone()).unwrap().lease;
    rig.kill_daemon();
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    root.wait().unwrap();
    rig.until_state(lease, None);
    assert_eq!(rig.client().call(request).unwrap_err().code, Code::Invalid);
    rig.until("nothing is left", |status| status.leases.is_empty());
}

#[test]
fn wait_is_never_sent_round_in_a_circle() {
    let rig = Rig::with_config(ONE_GPU);
    let mut client = rig.client();
    let third = Acquire {
        gpu: Some("1/3".into()),
        ..Acquire::default()
    };
    let [a, b, c] = [(); 3].map(|()| client.call(third.clone()).unwrap().lease);
    for (lease, next, status) in [(a, a, 3), (b, c, 4), (c, b, 5)] {
        let report = Release {
            exit_status: Some(status),
            requeued_as: Some(next),
            ..Release::new(lease)
        };
        assert_eq!(
            client.call(report).unwrap().requeued_as,
            (lease == b).then_some(c)
        );
    }
    rig.run(&format!("wait {a}")).fails(3, "status 3");
    rig.run(&format!("wait {b}")).fails(5, "status 5");
}

#[test]
fn a_holder_hears_of_a_release_that_came_before_it_was_back() {
    let rig = Rig::with_config(&format!("grace = \"60s\"\n{ONE_GPU}"));
    let request = Acquire {
        hold: Hold::Connection,
        key: Some("mine".into()),
        ..Acquire::default()
    };
    let mut holder = rig.client();
    let lease = holder.call(request.clone()).unwrap().lease;
    rig.kill_daemon();
    rig.client().release_many(&[lease], false).unwrap();
    assert_eq!(
        holder.call_again(request).unwrap().ending,
        Some(EndReason::Released)
    );
    let notice = holder.next_notice(Some(PATIENCE)).unwrap();
    assert!(matches!(notice, Some(Notice::Preempting(_))), "{notice:?}");
}
