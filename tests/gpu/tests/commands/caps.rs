//! Caps, on C programs. `cargo xtask engines cuda` tries each allocating call, through NVIDIA's bindings.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{Enforcement, LeaseId};
use aliquot_system_tests::{Outcome, Rig};
use serde_json::Value;

use crate::{lease_in, until_field};

const CUDA: &str = "libcuda.so.1";
/// What a lease of 1 GiB has left beside one context.
const ROOM_MIB: u64 = 1024 - CONTEXT_MIB;

struct Capped {
    /// Before the machine, so that its daemon stops first.
    rig: Rig,
    machine: Machine,
    taker: PathBuf,
}

impl Capped {
    fn on(cards: &[Card], toml: &str) -> Self {
        let machine = Machine::with_cards(cards);
        machine.install_cuda();
        let rig = machine.rig();
        rig.apply(&format!("caps = true\n{toml}")).ok();
        let taker = build_taker(machine.path(), &[]);
        Self {
            rig,
            machine,
            taker,
        }
    }

    fn new() -> Self {
        Self::on(&[card()], "")
    }

    fn run(&self, request: &str) -> Taker {
        Taker::start(
            self.rig
                .command(&format!("run {request} --"))
                .arg(&self.taker)
                .arg(CUDA),
        )
    }

    /// A lease of 1 GiB, and a way to start processes with its variables and with no keeper.
    fn lease(&self) -> (LeaseId, impl Fn() -> Command) {
        let lease = self.rig.acquire("--gpu-mem 1GiB");
        let command = move || {
            let mut command = Command::new(&self.taker);
            command
                .arg(CUDA)
                .envs(&lease.env)
                .env("LD_LIBRARY_PATH", self.machine.path());
            command
        };
        (lease.lease, command)
    }
}

#[test]
fn a_job_is_refused_what_it_did_not_lease_and_its_neighbour_notices_nothing() {
    let capped = Capped::new();
    let (mut greedy, mut modest) = (capped.run("--gpu 1/2"), capped.run("--gpu 1/2 --strict"));
    let room_mib = USABLE_MIB / 2 - CONTEXT_MIB;
    assert_eq!(greedy.ask("info"), format!("{room_mib} {}", USABLE_MIB / 2));
    assert!(!greedy.takes(room_mib + 1));
    assert!(greedy.takes(room_mib) && !greedy.takes(1));
    assert!(modest.takes(room_mib));
    for lease in [1, 2].map(LeaseId) {
        until_field(&capped.rig, lease, "gpu_mem_used_mib", USABLE_MIB / 2);
        until_field(&capped.rig, lease, "enforcement", "capped");
    }
    capped.rig.run("status --wide").prints(" capped ");
    // A client of the first release gets a word that it knows.
    let status = capped.rig.status();
    assert_eq!(
        lease_in(&status, LeaseId(1)).enforcement,
        Some(Enforcement::Watched)
    );
    assert!(status.leases.iter().all(|lease| !lease.overuse));
    greedy.ask("free");
    assert!(greedy.takes(room_mib));
}

#[test]
fn every_way_of_loading_the_driver_is_capped() {
    let capped = Capped::new();
    let (folder, elsewhere) = (capped.machine.path(), capped.rig.path());
    let text = |path: PathBuf| path.display().to_string();
    let (driver, opener) = (text(folder.join(CUDA)), text(capped.taker.clone()));
    std::os::unix::fs::symlink(CUDA, folder.join("libcuda.so")).unwrap();
    // The loader passes over a library for another processor.
    fs::write(
        elsewhere.join(CUDA),
        [&b"\x7fELF\x01\x01\x01"[..], &[0; 2000]].concat(),
    )
    .unwrap();
    let search = format!("-L{}", folder.display());
    let rpath = format!("-Wl,-rpath,{}", folder.display());
    let linked = |more: &str| {
        text(build_taker(
            folder,
            &["-DLINKED", &search, "-l:libcuda.so.1", more],
        ))
    };
    let other_first = format!(
        "LD_LIBRARY_PATH={}:{}",
        elsewhere.display(),
        folder.display()
    );
    let ways: [&[&str]; 10] = [
        &[&opener, CUDA],
        &[&opener, "libcuda.so"],
        &[&opener, CUDA, "deep"],
        &["-u", "LD_LIBRARY_PATH", &opener, &driver],
        &["LD_PRELOAD=", &other_first, &opener, CUDA],
        &[&format!("LD_PRELOAD={CUDA}"), &opener, &driver],
        &[&format!("LD_PRELOAD={driver}"), &opener, CUDA],
        &[&linked("-fplt")],
        &[&linked("-fno-plt")],
        &["-u", "LD_LIBRARY_PATH", &linked(&rpath)],
    ];
    for way in ways {
        let mut job = Taker::start(capped.rig.command("run --gpu-mem 1GiB -- env").args(way));
        assert!(!job.takes(1025) && job.takes(ROOM_MIB), "{way:?}");
    }
    let mut lost = capped
        .rig
        .command("run --gpu-mem 1GiB -- env -u LD_LIBRARY_PATH");
    assert_eq!(
        Outcome::of(lost.args([&opener, CUDA])).stdout,
        "no driver\n"
    );
}

#[test]
fn the_cap_is_for_all_processes_and_threads_together() {
    let capped = Capped::new();
    let (_, command) = capped.lease();
    let mut all = [(); 4].map(|()| Taker::start(&mut command()));
    all.iter_mut().for_each(|it| it.tell("fill 4"));
    let filled: u64 = all
        .iter_mut()
        .map(|it| it.answer().parse::<u64>().unwrap())
        .sum();
    assert_eq!(filled, 1024 - 4 * CONTEXT_MIB);
    assert_eq!(
        Taker::spawn(&mut command()).ask("start"),
        "2",
        "no room for a context"
    );
}

#[test]
fn a_call_that_is_under_way_while_another_thread_measures_gives_no_room() {
    let capped = Capped::new();
    let (_, command) = capped.lease();
    for _ in 0..100 {
        let mut taker = Taker::start(&mut command());
        assert!(taker.takes(ROOM_MIB - 64));
        assert_eq!(taker.ask("fill 16"), "64");
        taker.kill();
    }
}

#[test]
fn a_process_that_is_killed_at_any_moment_leaks_nothing_and_blocks_nobody() {
    let capped = Capped::new();
    let (_, command) = capped.lease();
    let (mut survivor, mut random) = (Taker::start(&mut command()), fastrand::Rng::with_seed(17));
    // More of them than there are seats.
    for _ in 0..300 {
        let mut victim = Taker::start(&mut command());
        assert!(victim.takes(ROOM_MIB - CONTEXT_MIB - 2));
        victim.ask("churn");
        (0..random.u32(..4)).for_each(|_| drop(survivor.ask("free")));
        victim.kill();
    }
    assert_eq!(survivor.ask("info"), format!("{ROOM_MIB} 1024"));
    assert!(survivor.takes(ROOM_MIB) && !survivor.takes(1));
}

#[test]
fn a_child_of_fork_counts_for_itself_and_gives_back_only_its_own() {
    let capped = Capped::new();
    let (_, command) = capped.lease();
    let mut sibling = Taker::start(&mut command());
    let mut family = Taker::spawn(&mut command());
    family.ask("fork");
    assert_eq!(family.ask("start"), "0");
    assert!(family.takes(500) && !sibling.takes(500));
    assert_eq!(family.ask("exit"), "0");
    assert_eq!(family.ask("start"), "0");
    assert!(family.takes(600));
    family.ask("fork");
    family.ask("exit");
    assert!(!sibling.takes(25) && sibling.takes(24));
}

#[test]
fn the_lease_says_capped_only_while_that_is_true_of_all_its_processes() {
    let capped = Capped::new();
    let (rig, job) = (&capped.rig, capped.rig.job("--gpu 1/2").granted());
    until_field(rig, job.lease, "enforcement", "capped");
    let mut guest = rig.command(&format!("run --lease {} -- env -u LD_AUDIT", job.lease));
    let loose = Taker::start(guest.arg(&capped.taker).arg(CUDA));
    until_field(rig, job.lease, "enforcement", "advisory");
    drop(loose);
    until_field(rig, job.lease, "enforcement", "capped");

    // Nobody has said which processes this lease has.
    let (lease, command) = capped.lease();
    let inside = Taker::start(&mut command());
    until_field(rig, lease, "gpu_mem_used_mib", CONTEXT_MIB);
    until_field(rig, lease, "enforcement", "capped");
    drop(inside);
    let _loose = Taker::start(command().env_remove("LD_AUDIT"));
    until_field(rig, lease, "enforcement", "advisory");
}

#[test]
fn a_lease_that_stops_being_capped_says_so_once_and_why() {
    let capped = Capped::new();
    let (rig, job) = (&capped.rig, capped.rig.job("--gpu 1/4 --strict").granted());
    let words = "is no longer capped: ";
    let told = || {
        rig.events()
            .iter()
            .filter(|it| it.message.contains(words))
            .count()
    };
    let why = || rig.run(&format!("why {}", job.lease)).stdout;
    let guest = |env: &str| {
        let mut guest = rig.command(&format!("run --lease {} -- env {env}", job.lease));
        Taker::start(guest.arg(&capped.taker).arg(CUDA))
    };
    let _inside = guest("");
    capped.machine.await_scans(4);
    assert_eq!(told(), 0);

    let loose = guest("-u LD_AUDIT");
    aliquot_system_tests::eventually("it is told", || job.output().contains(words).then_some(()));
    capped.machine.await_scans(4);
    assert_eq!(told(), 1);
    assert!(
        why().contains(words) && why().contains("LD_AUDIT"),
        "{}",
        why()
    );
    rig.run("status").prints("Lease 1 is advisory");
    drop(loose);
    until_field(rig, job.lease, "enforcement", "capped");
    assert!(!why().contains(words));
}

#[test]
fn a_cap_holds_without_the_daemon_and_its_files_go_with_the_lease() {
    let capped = Capped::new();
    let (rig, mut job) = (&capped.rig, capped.run("--gpu-mem 1GiB"));
    let files = || {
        fs::read_dir(rig.home().path().join("caps"))
            .unwrap()
            .count()
    };
    rig.run("stop").ok();
    assert!(job.takes(ROOM_MIB) && !job.takes(1));
    rig.apply("").ok();
    until_field(rig, LeaseId(1), "enforcement", "capped");
    assert_eq!(files(), 2);
    drop(job);
    rig.until_state(LeaseId(1), None);
    assert_eq!(files(), 1);
}

#[test]
fn a_card_that_is_not_in_the_lease_has_no_memory() {
    let cards = [card(), card()];
    let capped = Capped::on(&cards, "");
    let request = format!(
        "run --gpu 1/2 --device {} -- env CUDA_VISIBLE_DEVICES=0 sh -c",
        cards[1].uuid
    );
    let script = format!("echo start | {} {CUDA}", capped.taker.display());
    let outcome = Outcome::of(capped.rig.command(&request).arg(script));
    outcome
        .prints("2\n")
        .says("this GPU is not in the job's lease");
}

#[test]
fn no_caps_opts_out_where_the_queue_allows() {
    let queues = "[[queue]]\nname = \"default\"\n[[queue]]\nname = \"firm\"\nrequire-caps = true";
    let capped = Capped::on(&[card()], queues);
    let rig = &capped.rig;
    let mut job = capped.run("--gpu-mem 1GiB --no-caps");
    until_field(rig, LeaseId(1), "enforcement", "advisory");
    assert!(job.takes(1024));
    for command in ["run", "submit"] {
        rig.run(&format!("{command} -q firm --gpu 1/2 --no-caps -- true"))
            .fails(77, "requires caps");
        rig.run(&format!("{command} --strict --gpu 1/2 --no-caps -- true"))
            .fails(65, "leave --no-caps out");
    }
    for (flag, is_capped) in [("", true), ("--no-caps", false)] {
        let job = rig
            .run(&format!("submit --gpu 1/2 {flag} -- env"))
            .ok()
            .stdout;
        rig.run(&format!("wait {job}")).ok();
        assert_eq!(
            rig.run(&format!("logs {job}")).stdout.contains("LD_AUDIT="),
            is_capped
        );
    }
    let lease: Value = rig.run("acquire --json --gpu 1/4").json();
    assert_eq!(lease["enforcement"], "capped");
    rig.run("run --json --gpu 1/4 -- true")
        .says(r#""enforcement":"capped""#);
}

#[test]
fn a_jobs_own_variables_stay_and_an_outer_cap_is_not_inherited() {
    let capped = Capped::on(&[card(), card()], "");
    let rig = capped
        .rig
        .clone()
        .env("GLIBC_TUNABLES", "glibc.malloc.check=0");
    let variables = |inner: &str| {
        let mut command = rig.command("run --gpu-mem 4GiB --");
        if !inner.is_empty() {
            command
                .arg(aliquot_system_tests::binary())
                .args(inner.split(' '));
        }
        let text = Outcome::of(command.arg("env")).ok().stdout;
        BTreeMap::from_iter(
            text.lines()
                .filter_map(|it| it.split_once('='))
                .map(|(a, b)| (a.to_owned(), b.to_owned())),
        )
    };
    let tunables = "glibc.rtld.optional_static_tls=4096:glibc.malloc.check=0";
    for job in [variables(""), variables("run --gpu-mem 4GiB --")] {
        assert_eq!(job["GLIBC_TUNABLES"], tunables);
        assert_eq!(job["LD_AUDIT"].matches(".so").count(), 1);
        // JAX takes this of what CUDA calls the total, which is the lease: 3 GiB, and not 3/24 of 4.
        assert_eq!(job["XLA_PYTHON_CLIENT_MEM_FRACTION"], "0.7500");
    }
    let whole = variables("run --gpu 1 --");
    assert_eq!(whole["GLIBC_TUNABLES"], "glibc.malloc.check=0");
    assert!(!whole.contains_key("LD_AUDIT") && !whole.contains_key("ALIQUOT_CAPS"));
}

#[test]
fn inside_a_capped_job_aliquot_itself_sees_the_whole_card() {
    let capped = Capped::new();
    let mut init = capped.rig.command("run --gpu-mem 1GiB --");
    let init = Outcome::of(init.arg(aliquot_system_tests::binary()).arg("init"));
    init.prints(&format!("gpu-mem = \"{USABLE_MIB}MiB\""))
        .prints("#caps = true");
}

#[test]
fn doctor_tries_a_cap_and_says_why_there_is_none() {
    let capped = Capped::new();
    capped
        .rig
        .run("doctor --gpu")
        .prints("the cap refused the memory");

    let rig = Machine::with_cards(&[card()]);
    let rig = rig.rig().keeping(rig);
    rig.run("status").ok();
    rig.write("home/caps", "in the way");
    rig.apply("caps = true").says("new jobs get no caps");
    assert_eq!(
        rig.acquire("--gpu 1/2").enforcement,
        Some(Enforcement::Advisory)
    );
    rig.run("run --strict --gpu 1/2 -- true")
        .fails(65, "caps do not work");
    assert!(
        rig.run("doctor")
            .fails(1, "")
            .stdout
            .contains("cannot be written")
    );
}

#[test]
fn only_the_system_daemon_can_fence() {
    let machine = Machine::with_cards(&[card()]);
    let rig = machine.rig();
    rig.apply("fence = true")
        .ok()
        .says("only the system daemon");
    rig.run("status").prints("there is no fence");
    assert_eq!(rig.run("doctor").status, Some(1));
}
