use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use aliquot_gpu::{Enforcement, Event, MpsState, Options, Stop};
use aliquot_gpu_tests::*;

use crate::bench::{Bench, own_uid};

const MPS: Options = Options {
    mps: true,
    caps: false,
    fence: false,
    reserve_mib: None,
};
const OTHER_USER: u32 = 54_321;

#[test]
fn a_fraction_of_one_card_gets_mps_limits_and_other_leases_do_not() {
    let machine = Machine::with_cards(&[card(), card()]);
    let mut bench = Bench::on(&machine, MPS);
    bench.grant(1, 3, &[0]);
    bench.grant(2, 3, &[1]);
    let (first, second) = (bench.gpus.environment(1), bench.gpus.environment(2));
    assert_eq!(second["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"], "33.33");
    assert_eq!(second["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"], "0=7600M");
    assert_ne!(
        first["CUDA_MPS_PIPE_DIRECTORY"],
        second["CUDA_MPS_PIPE_DIRECTORY"]
    );
    assert_eq!(bench.gpus.enforcement(2, false), Some(Enforcement::Mps));

    bench.grant(3, 3, &[0, 1]);
    assert!(
        !bench
            .gpus
            .environment(3)
            .contains_key("CUDA_MPS_PIPE_DIRECTORY")
    );
    assert_eq!(bench.gpus.enforcement(3, true), Some(Enforcement::Watched));
    assert!(
        !bench
            .gpus
            .is_strict(&bench.devices[0].id, false, 2, own_uid(), false)
    );
}

#[test]
fn a_second_user_is_sent_to_mps_only_in_multi_user_mode() {
    for single_user in [false, true] {
        let machine = Machine::with_cards(&[card()]);
        if single_user {
            machine.write("mps-single-user", "");
        }
        let mut bench = Bench::on(&machine, MPS);
        bench.grant_to(OTHER_USER, 1, 2, &[0]);
        let (variables, level) = (bench.gpus.environment(1), bench.gpus.enforcement(1, true));
        // Only root may start the multi-user mode.
        let sent = !single_user && own_uid() == 0;
        assert_eq!(variables.contains_key("CUDA_MPS_PIPE_DIRECTORY"), sent);
        assert_eq!(
            level,
            Some(if sent {
                Enforcement::Mps
            } else {
                Enforcement::Watched
            })
        );
    }
}

#[test]
fn the_client_after_the_last_that_a_server_takes_runs_without_it() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::on(&machine, MPS);
    (1..=49).for_each(|lease| bench.grant(lease, 64, &[0]));
    assert_eq!(bench.gpus.enforcement(48, false), Some(Enforcement::Mps));
    assert_eq!(
        bench.gpus.enforcement(49, false),
        Some(Enforcement::Advisory)
    );
}

#[test]
fn a_job_that_slips_past_mps_is_no_longer_said_to_be_held_by_it() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::on(&machine, MPS);
    for lease in [1, 2] {
        bench.grant(lease, 2, &[0]);
        bench.pids.insert(lease, vec![10 + lease as u32]);
    }
    let client = Process {
        role: Role::MpsClient,
        ..computing(11, 500)
    };
    machine.set_processes(&[client, computing(12, 500)]);
    bench.until("it is noticed", |bench| {
        bench.gpus.enforcement(2, true) == Some(Enforcement::Watched)
    });
    assert_eq!(bench.gpus.enforcement(1, true), Some(Enforcement::Mps));
}

#[test]
fn a_daemon_that_dies_is_noticed_and_started_again() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::on(&machine, MPS);
    bench.grant(1, 2, &[0]);
    machine.write("mps-cannot-start", "");
    fs::remove_file(mps_folder(&bench.home).join("running")).unwrap();
    bench.until("it is down", |bench| {
        matches!(&bench.state(0).mps, Some(MpsState::Down(why)) if why.contains("Failed to start"))
    });
    assert_eq!(
        bench.gpus.enforcement(1, false),
        Some(Enforcement::Advisory)
    );
    assert!(
        !bench
            .gpus
            .is_strict(&bench.devices[0].id, false, 1, own_uid(), false)
    );

    fs::remove_file(bench.home.join("mps-cannot-start")).unwrap();
    bench.until("it is up", |bench| {
        matches!(bench.state(0).mps, Some(MpsState::Ready { .. }))
    });
}

#[test]
fn mps_outlives_a_daemon_while_it_has_jobs_and_is_taken_over() {
    let card = card();
    let machine = Machine::with_cards(std::slice::from_ref(&card));
    let mut bench = Bench::on(&machine, MPS);
    bench.grant(1, 2, &[0]);
    bench.gpus.shut_down();
    drop(bench);

    let mut next = Bench::on(&machine, MPS);
    next.until("it has MPS", |bench| bench.state(0).mps.is_some());
    next.gpus.shut_down();
    let expected = [format!("start {}", card.uuid), "quit".into()];
    assert_eq!(mps_commands(&next.home), expected);
}

/// A shell that has run `setup`, and lasts until its input is closed.
fn shell(setup: &str) -> Child {
    let mut child = Command::new("sh")
        .args(["-c", &format!("{setup}; echo; read line")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

#[test]
fn a_client_that_handles_sigterm_keeps_the_gpu_until_sigkill() {
    let machine = Machine::with_cards(&[card()]);
    let mut bench = Bench::on(&machine, MPS);
    bench.grant(1, 2, &[0]);
    let mut children = [shell(":"), shell("trap 'echo saving' TERM")];
    let [plain, careful] = [children[0].id(), children[1].id()];
    machine.write("mps-clients", &format!("77\n{plain}\n{careful}"));

    let mut terminated = |pids: &[u32], stop| {
        let ticket = bench.gpus.quiesce(1, pids, stop).unwrap();
        bench.until("it is safe", |bench| {
            bench.events.contains(&Event::Quiesced(ticket))
        });
        mps_commands(&bench.home).split_off(1)
    };
    let line = |pid| format!("terminate_client 900 {pid} alive");
    assert_eq!(terminated(&[plain, careful], Stop::Term), [line(plain)]);
    assert_eq!(
        terminated(&[careful], Stop::Kill),
        [line(plain), line(careful)]
    );
    for child in &mut children {
        child.wait().unwrap();
    }
}
