//! Leases that hold a slice and do no GPU work.

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{EndReason, LeaseState};
use aliquot_system_tests::{Rig, eventually};
use serde_json::Value;

use crate::{pid_of, until_field};

fn with_rule(machine: &Machine, idle: &str) -> Rig {
    let rig = machine.rig();
    let toml = format!("[[queue]]\nname = \"default\"\nidle-limit = \"100ms\"\nidle = \"{idle}\"");
    rig.apply(&toml).ok();
    rig
}

fn set_work(machine: &Machine, work: &[(u32, u32)]) {
    machine.change(|driver| driver.cards[0].work = work.iter().copied().collect());
}

fn idle_events(rig: &Rig) -> usize {
    let events = rig.events();
    events
        .iter()
        .filter(|it| it.message.contains("has done no GPU work"))
        .count()
}

#[test]
fn status_usage_and_the_metrics_show_how_much_of_its_slice_a_lease_uses() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    let mut server = rig.command("serve --metrics 127.0.0.1:0").spawn().unwrap();
    eventually("it listens", || rig.home().socket().exists().then_some(()));
    let (busy, quiet) = (
        rig.job("--gpu 1/2").granted(),
        rig.job("--gpu 1/4").granted(),
    );
    let pids = [pid_of(&rig, &busy), pid_of(&rig, &quiet)];
    machine.set_processes(&[computing(pids[0], 5700), computing(pids[1], 5700)]);
    set_work(&machine, &[(pids[0], 40)]);
    until_field(&rig, busy.lease, "gpu_busy_percent", 80);
    until_field(&rig, busy.lease, "idle_ms", Value::Null);
    until_field(&rig, quiet.lease, "gpu_busy_percent", 0);
    rig.run("status").prints("BUSY").prints(" 80% ");

    let hello = rig
        .client()
        .call(aliquot_system_tests::api::Hello {})
        .unwrap();
    let mut stream = std::net::TcpStream::connect(hello.metrics.unwrap()).unwrap();
    std::io::Write::write_all(&mut stream, b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let page = std::io::read_to_string(stream).unwrap();
    let series = |name: &str, lease| {
        let start = format!("aliquot_lease_{name}{{lease=\"{lease}\"");
        page.lines()
            .find(|it| it.starts_with(&start))
            .and_then(|it| it.rsplit(' ').next())
    };
    assert_eq!(series("busy_ratio", busy.lease), Some("0.8"), "{page}");
    assert_eq!(series("idle_seconds", busy.lease), None);
    assert!(series("idle_seconds", quiet.lease).is_some());

    // Weighted by share, the means tend to (2 × 80 + 0) / 3 and (2 × 50 + 100) / 3.
    let is_near = |least: u64| {
        let usage: Value = rig.run("usage --json").json();
        let percent = |name: &str| usage["usage"][0][name].as_u64().unwrap_or(0);
        (least..=54).contains(&percent("gpu_busy_percent"))
            && (least..=67).contains(&percent("gpu_mem_used_percent"))
    };
    eventually("the means have caught up", || is_near(45).then_some(()));
    drop((busy, quiet));
    rig.run("stop").ok();
    server.wait().unwrap();
    assert!(is_near(20), "the accounts keep them");
    rig.run("usage").prints("BUSY  MEM USED");
}

#[test]
fn the_owner_is_told_once_for_each_spell_and_with_report_nothing_is_ended() {
    let machine = Machine::with_cards(&[card()]);
    let rig = with_rule(&machine, "report");
    let mut job = rig.job("--gpu 1").granted();
    let waiter = rig.job("--gpu 1").waiting();
    eventually("it is told", || {
        job.output()
            .contains("has done no GPU work for")
            .then_some(())
    });
    rig.run(&format!("why {}", job.lease)).prints("no GPU work");
    machine.await_scans(10);
    assert_eq!(idle_events(&rig), 1);

    set_work(&machine, &[(pid_of(&rig, &job), 1)]);
    until_field(&rig, job.lease, "gpu_busy_percent", 1);
    until_field(&rig, job.lease, "reason", Value::Null);
    set_work(&machine, &[]);
    eventually("it is told again", || {
        (idle_events(&rig) == 2).then_some(())
    });
    assert!(job.is_running() && !waiter.has_started());
}

#[test]
fn only_as_many_are_ended_as_a_waiter_needs_and_only_if_that_lets_it_start() {
    let machine = Machine::with_cards(&[card()]);
    let rig = with_rule(&machine, "end");
    let service = rig.job("--gpu 1/4 --service").granted();
    let idle = [(); 3].map(|()| rig.job("--gpu 1/4").granted());
    eventually("all but the service are told", || {
        (idle_events(&rig) == 3).then_some(())
    });
    let hopeless = rig.acquire("--gpu 1");
    machine.await_scans(10);
    assert!(
        idle.iter()
            .all(|it| rig.state(it.lease) == Some(LeaseState::Granted))
    );
    rig.run(&format!("release {}", hopeless.lease)).ok();

    let _waiter = rig.job("--gpu 1/2 --service").granted();
    machine.await_scans(10);
    let ended = Vec::from_iter(idle.iter().filter(|it| rig.state(it.lease).is_none()));
    assert_eq!(ended.len(), 2);
    assert!(
        ended[0].output().contains("waits for its room"),
        "{}",
        ended[0].output()
    );
    assert!(
        rig.events()
            .iter()
            .any(|it| it.reason == Some(EndReason::Preempted))
    );
    assert_eq!(rig.state(service.lease), Some(LeaseState::Granted));
}

#[test]
fn an_unknown_reading_is_never_idle() {
    let gone = u32::MAX - 1;
    let unknowns: [&dyn Fn(&mut Card); 3] = [
        &|card| {
            card.faults = [Call::Work, Call::Telemetry]
                .map(|it| (it, Fault::Unknown))
                .into()
        },
        // The card works, and the driver does not say for whom.
        &|card| {
            (card.faults, card.work) =
                ([(Call::Work, Fault::NotSupported)].into(), [(1, 30)].into())
        },
        // It works for a process that has exited since, which may have been the job's.
        &|card| card.work = [(gone, 30)].into(),
    ];
    for unknown in unknowns {
        let mut card = card();
        unknown(&mut card);
        let machine = Machine::with_cards(&[card]);
        let rig = with_rule(&machine, "end");
        let (job, _waiter) = (rig.job("--gpu 1/2").granted(), rig.acquire("--gpu 1"));
        machine.await_scans(10);
        until_field(&rig, job.lease, "gpu_busy_percent", Value::Null);
        assert_eq!(idle_events(&rig), 0);
    }
}

#[test]
fn ending_needs_a_limit() {
    let rig = Rig::new();
    rig.apply("[[queue]]\nname = \"a\"\nidle = \"end\"")
        .fails(2, "no idle-limit");
    rig.apply("[[queue]]\nname = \"a\"\nidle-limit = \"0s\"")
        .fails(2, "idle-limit");
}
