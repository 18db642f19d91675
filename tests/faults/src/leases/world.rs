//! One seeded run: clients come, faults strike, and then the box is left to drain.

use std::collections::BTreeMap;

use aliquot_client::{Acquire, LeaseId, Release};
use aliquot_config::{Settings, compile};
use aliquot_journal::Fault;
use aliquot_link::Configuration;
use aliquot_logic::leases::Phase;
use aliquot_logic::names::Names;
use fastrand::Rng;

use super::daemon::{Crash, Daemon, Disk, Host};
use super::holders::{Holder, Manner};
use super::kernel::{Ask, GRACE_MS, Kernel, Line};
use super::oracle::Oracle;
use super::run::{Launch, Run};
use super::submitters::Submitters;
use crate::{Noise, Rig};

const STEP_MS: u64 = 25;
/// The most clients at once, so that the line stays short enough to drain.
const MOST_CLIENTS: usize = 14;
/// With no new client and no new fault, the box must be empty within this.
const DRAINING_MS: u64 = 900_000;
/// How long the administrator takes to act on a warning of doubt.
const ADMIN_MS: u64 = 10_000;

const BOX: &str = r#"
    device = [{ id = "d{n}", count = 4, gpu-mem = "24GiB" }]
    queue = [
        { name = "owner", capacity = "50%" },
        { name = "batch", preemptible = true },
        { name = "spare", preemptible = true },
    ]"#;

struct World {
    rng: Rng,
    /// One step in so many brings a fault.
    fault_odds: u32,
    rig: Rig,
    kernel: Kernel,
    disk: Disk,
    names: Names,
    daemon: Option<Daemon>,
    /// Until when the daemon is dead or frozen, the cable is out, and the disk is full.
    away_ms: u64,
    unplugged_ms: u64,
    full_ms: u64,
    runs: Vec<Run>,
    holders: Vec<Holder>,
    /// The administrator's commands, each with the leases that it releases as one act.
    commands: Vec<(Line, Vec<LeaseId>)>,
    doubt_since: BTreeMap<u64, u64>,
    oracle: Oracle,
    /// Present if jobs are submitted, and the host reboots.
    submitters: Option<Submitters>,
    is_draining: bool,
    totals: BTreeMap<&'static str, u64>,
}

/// Runs one seed for so many seconds of virtual time, and counts what happened. It panics, naming the
/// seed, if a promise is broken.
pub fn simulate_leases(seed: u64, seconds: u64) -> BTreeMap<&'static str, u64> {
    simulate(seed, seconds, None)
}

/// The same with submitted jobs, power cuts of the host, and crashes between the daemon's two commits.
pub fn simulate_backlog(seed: u64, seconds: u64) -> BTreeMap<&'static str, u64> {
    simulate(seed, seconds, Some(Submitters::default()))
}

fn simulate(
    seed: u64,
    seconds: u64,
    submitters: Option<Submitters>,
) -> BTreeMap<&'static str, u64> {
    struct Blame(u64, u64, &'static str);
    impl Drop for Blame {
        fn drop(&mut self) {
            if std::thread::panicking() {
                let Self(seed, seconds, flag) = self;
                eprintln!(
                    "to repeat: cargo run -p aliquot-faults --bin leases -- --first {seed} --seeds 1 \
                     --seconds {seconds}{flag}"
                );
            }
        }
    }
    let _blame = Blame(
        seed,
        seconds,
        submitters.as_ref().map_or("", |_| " --backlog"),
    );
    let mut world = World::new(seed, submitters);
    let end_ms = world.rig.now_ms + seconds * 1_000;
    while world.rig.now_ms < end_ms {
        world.bring_clients();
        let crash = world.bring_fault();
        world.step(crash);
    }
    world.is_draining = true;
    while !world.is_empty() {
        assert!(
            world.rig.now_ms < end_ms + DRAINING_MS,
            "the box never drains: {:#?}",
            world.daemon.map(|it| it.leases)
        );
        world.step(None);
    }
    if let Some(submitters) = world.submitters.take() {
        let done = submitters.check_end(&world.disk, &world.kernel, &world.oracle);
        world.count("tasks done", done);
    }
    world.count("victims", world.oracle.victims.len() as u64);
    world.count(
        "cancelled while waiting",
        world.oracle.cancelled.len() as u64,
    );
    world.totals
}

impl World {
    fn new(seed: u64, submitters: Option<Submitters>) -> Self {
        let settings = Settings::parse(&format!("grace = \"{GRACE_MS}ms\"{BOX}"));
        let compiled = compile(&settings.expect("settings"), &[], None, &[]).expect("a box");
        let rig = Rig::configured(Configuration {
            blob: compiled.catalog.to_blob(),
            config: compiled.config,
            options: compiled.options,
            ..Configuration::default()
        });
        let mut rng = Rng::with_seed(seed);
        Self {
            fault_odds: [u32::MAX, 1_500, 400, 150][rng.usize(..4)],
            rng,
            kernel: Kernel::default(),
            disk: Disk {
                memory: rig.link.memory(),
                ..Disk::default()
            },
            rig,
            names: Names {
                catalog: compiled.catalog,
                made: BTreeMap::new(),
            },
            daemon: None,
            away_ms: 0,
            unplugged_ms: 0,
            full_ms: 0,
            runs: Vec::new(),
            holders: Vec::new(),
            commands: Vec::new(),
            doubt_since: BTreeMap::new(),
            oracle: Oracle::default(),
            submitters,
            is_draining: false,
            totals: BTreeMap::new(),
        }
    }

    fn count(&mut self, what: &'static str, count: u64) {
        *self.totals.entry(what).or_default() += count;
    }

    fn draw_request(&mut self) -> Acquire {
        let rng = &mut self.rng;
        let pick = |rng: &mut Rng, words: &[&str]| Some(words[rng.usize(..words.len())].to_owned());
        let gpu = pick(rng, &["1/2", "1/2", "1", "1", "2"]);
        Acquire {
            queue: pick(rng, &["owner", "batch", "batch", "spare"]),
            device: pick(rng, &["d0", "d1", "d2", "d3"])
                .filter(|_| gpu.as_deref() != Some("2") && rng.u8(..4) == 0),
            gpu,
            priority: rng.i32(-1..=1),
            time: pick(rng, &["10ms", "1s", "5s"]).filter(|_| rng.u8(..5) == 0),
            timeout: (rng.u8(..10) == 0).then(|| "5s".into()),
            key: Some(format!("{:x}", rng.u64(..))),
            ..Acquire::default()
        }
    }

    fn bring_clients(&mut self) {
        let has_room = self.runs.len() + self.holders.len() < MOST_CLIENTS;
        let (uid, roll) = (self.rng.u32(1..4), self.rng.u32(..1_000));
        match roll {
            0..25 if has_room => {
                let request = self.draw_request();
                (self.runs).push(Run::new(&mut self.kernel, uid, request, &mut self.rng));
            }
            25..43 if has_room => {
                let manner = [Manner::Polite, Manner::Deaf, Manner::Borrower][roll as usize % 3];
                let request = self.draw_request();
                (self.holders).push(Holder::new(
                    &mut self.kernel,
                    uid,
                    request,
                    manner,
                    &mut self.rng,
                ));
            }
            50 if !self.runs.is_empty() => {
                let index = self.rng.usize(..self.runs.len());
                let launch = self.runs[index].launch.as_ref();
                if let Some((submitters, launch)) = self.submitters.as_mut().zip(launch) {
                    submitters.cut_off(launch.task);
                }
                self.runs[index].interrupt(&mut self.kernel, self.rng.bool());
            }
            51 | 52 => {
                let held = self.kernel.tasks.values().filter_map(|task| task.holds);
                let sweep: Vec<_> = held.filter(|_| self.rng.u8(..3) > 0).map(LeaseId).collect();
                self.oracle.released.extend(sweep.iter().map(|id| id.0));
                let mut line = Line::spawn(&mut self.kernel, 0, false);
                line.send(&mut self.kernel, Ask::ReleaseMany(sweep.clone()));
                self.commands.push((line, sweep));
            }
            _ => {}
        }
    }

    fn bring_fault(&mut self) -> Option<Crash> {
        if self.rng.u32(..self.fault_odds) > 0 {
            return None;
        }
        let longest_ms = if self.rng.u8(..4) == 0 { 15_000 } else { 1_500 };
        let until_ms = self.rig.now_ms + self.rng.u64(..longest_ms);
        let crashes = [Crash::Uncommitted, Crash::Unmarked, Crash::Unanswered];
        let kind = self
            .rng
            .usize(..if self.submitters.is_some() { 11 } else { 9 });
        let what = match kind {
            0..=3 => {
                self.away_ms = until_ms;
                if kind < 3 {
                    "daemon crashes"
                } else {
                    "daemon freezes"
                }
            }
            4 => {
                self.unplugged_ms = until_ms;
                "cables pulled"
            }
            5 => {
                self.full_ms = until_ms;
                "full disks"
            }
            6 | 7 => {
                self.rig.board.flash().fail_after(0, Fault::Error);
                "failed flash writes"
            }
            9 => {
                self.away_ms = until_ms;
                self.count("daemon crashes", 1);
                return Some(Crash::HalfCommitted);
            }
            10 => {
                self.away_ms = until_ms;
                self.cut_power();
                "power cuts of the host"
            }
            _ => {
                self.rig.reset_board();
                "board resets"
            }
        };
        self.count(what, 1);
        crashes.get(kind).copied()
    }

    /// Every process goes, and so may all that was not synced.
    fn cut_power(&mut self) {
        for pid in Vec::from_iter(self.kernel.tasks.keys().copied()) {
            self.kernel.exit(pid, 137);
        }
        self.kernel.launches.clear();
        self.runs.clear();
        self.holders.clear();
        self.commands.clear();
        self.hang_up();
        if let Some(submitters) = &mut self.submitters {
            submitters.lose_power(&mut self.disk);
        }
        if self.rng.bool() {
            self.disk.rows.clear();
        }
        self.disk.reboots += 1;
        self.rig.reboot_host();
        // The simulated processes have only the one clock.
        self.rig.set_host_ms(self.rig.now_ms);
    }

    fn step(&mut self, crash: Option<Crash>) {
        let now_ms = self.rig.now_ms;
        self.kernel.advance(now_ms);
        self.run_clients();
        self.disk.is_full = now_ms < self.full_ms;
        let is_unplugged = now_ms < self.unplugged_ms;
        (self.rig).set_noise(if is_unplugged {
            Noise::UNPLUGGED
        } else {
            Noise::default()
        });
        let is_away = now_ms < self.away_ms && crash.is_none();
        if !is_away {
            self.run_daemon(crash);
        }
        self.rig.daemon_runs = !is_away && self.daemon.is_some();
        self.rig.wait(STEP_MS);

        if is_away || is_unplugged || !self.daemon.as_ref().is_some_and(Daemon::is_ready) {
            self.oracle.unwell_ms = now_ms;
        }
        if let Some(ledger) = self.rig.board.ledger() {
            self.oracle.check(ledger, &self.kernel);
        }
    }

    fn run_clients(&mut self) {
        let (kernel, rng) = (&mut self.kernel, &mut self.rng);
        if let Some(submitters) = &mut self.submitters {
            for (task, lease) in std::mem::take(&mut kernel.launches) {
                let ((uid, status), start) = (submitters.launched(task, lease), None);
                let launch = Launch {
                    task,
                    lease,
                    status,
                    start,
                };
                self.runs.push(Run::launched(kernel, uid, launch, rng));
            }
        }
        let over = self
            .runs
            .extract_if(.., |it| !it.step(kernel, &self.oracle, rng));
        let over: Vec<_> = over.collect();
        if let Some(submitters) = &mut self.submitters {
            for launch in self.runs.iter_mut().filter_map(|it| it.launch.as_mut()) {
                if let Some((keeper, main)) = launch.start.take() {
                    submitters.started(launch.task, keeper, main, kernel);
                }
            }
        }
        // A daemon sees the socket of a keeper that it launched close.
        if let Some(daemon) = &mut self.daemon {
            for launch in over.iter().filter_map(|it| it.launch.as_ref()) {
                daemon
                    .backlog
                    .not_launched(launch.lease, "it has gone", true);
            }
        }
        let left: Vec<_> = self
            .holders
            .extract_if(.., |it| !it.step(kernel, rng))
            .collect();
        self.commands.retain_mut(|(line, _)| {
            let is_over = line.reply(kernel).is_some();
            is_over.then(|| kernel.exit(line.pid, 0)).is_none()
        });
        self.count("jobs started", over.iter().map(|it| it.starts).sum());
        self.count("jobs requeued", over.iter().map(|it| it.requeues).sum());
        self.count("adoptions", left.iter().map(|it| it.adoptions).sum());
    }

    fn run_daemon(&mut self, crash: Option<Crash>) {
        let request = (self.submitters.is_some() && !self.is_draining).then(|| self.draw_request());
        let mut host = Host {
            rig: &mut self.rig,
            kernel: &mut self.kernel,
            disk: &mut self.disk,
            names: &self.names,
        };
        let daemon = self.daemon.get_or_insert_with(|| Daemon::start(&mut host));
        // A sweep that is served in this turn must start none of these.
        let is_waiting = |id: &LeaseId| {
            daemon
                .leases
                .get(id.0)
                .is_some_and(|it| it.facts.phase == Phase::Waiting)
        };
        let sweeps = self
            .commands
            .iter_mut()
            .map(|(_, sweep)| std::mem::take(sweep));
        let waiting: Vec<_> = sweeps.flatten().filter(is_waiting).collect();
        let is_quiet = host.rig.events.is_empty() && daemon.leases.is_current();
        if let Some(submitters) = &mut self.submitters {
            submitters.act(daemon, host.disk, request, &mut self.rng);
        }
        daemon.turn(&mut host, STEP_MS, crash);
        if let Some(submitters) = &mut self.submitters {
            submitters.end_turn(crash.is_none() && !self.disk.is_full, &self.kernel);
        }
        if crash.is_none() && is_quiet && !self.disk.is_full {
            let is_cancelled = |id: &u64| {
                daemon
                    .leases
                    .get(*id)
                    .is_some_and(|it| it.ending().is_some())
            };
            (self.oracle.cancelled).extend(waiting.iter().map(|id| id.0).filter(is_cancelled));
        }
        let doubts = daemon.leases.iter().filter(|it| it.facts.is_in_doubt);
        let (doubts, stillborn) = (
            doubts.map(|it| it.id()).collect(),
            std::mem::take(&mut daemon.stillborn),
        );
        self.count("admitted already ending", stillborn);
        match crash {
            Some(_) => self.bury_daemon(),
            None => self.settle_doubts(doubts),
        }
    }

    fn hang_up(&mut self) {
        (self.daemon, self.kernel.is_listening) = (None, false);
        self.kernel
            .sockets
            .values_mut()
            .for_each(|it| it.has_daemon = false);
    }

    fn bury_daemon(&mut self) {
        self.hang_up();
        let mut lost = 0;
        if self.rng.u8(..4) == 0 {
            lost = self
                .disk
                .rows
                .extract_if(.., |_, _| self.rng.bool())
                .count();
        }
        if lost > 0 || self.rig.now_ms <= self.full_ms + 2 * STEP_MS {
            self.oracle.forgetful_ms = self.rig.now_ms;
            self.oracle.cancelled.clear();
            (self.submitters.iter_mut()).for_each(|it| it.has_lost_records = true);
        }
        self.count("records lost", lost as u64);
    }

    /// The administrator reads the warning, stops whatever uses such a lease, and forces it.
    fn settle_doubts(&mut self, doubts: Vec<u64>) {
        let now_ms = self.rig.now_ms;
        self.doubt_since.retain(|id, _| doubts.contains(id));
        for id in doubts {
            self.oracle.in_doubt.insert(id);
            let since_ms = self.doubt_since.entry(id).or_insert(now_ms);
            if now_ms < *since_ms + ADMIN_MS {
                continue;
            }
            *since_ms = now_ms;
            let users = self
                .kernel
                .tasks
                .iter()
                .filter(|(_, it)| it.uses.or(it.holds) == Some(id));
            for pid in users.map(|(&pid, _)| pid).collect::<Vec<_>>() {
                self.kernel.exit(pid, 137);
            }
            self.oracle.released.insert(id);
            let mut line = Line::spawn(&mut self.kernel, 0, false);
            line.call(
                &mut self.kernel,
                Release {
                    done: true,
                    ..Release::new(LeaseId(id))
                },
            );
            self.commands.push((line, Vec::new()));
        }
    }

    fn is_empty(&self) -> bool {
        let has_leases = self
            .rig
            .board
            .ledger()
            .is_none_or(|it| it.leases().next().is_some());
        let is_idle = self.daemon.as_ref().is_some_and(Daemon::is_idle);
        is_idle
            && !has_leases
            && self.kernel.tasks.is_empty()
            && self.disk.rows.is_empty()
            && self.runs.is_empty()
            && self.kernel.launches.is_empty()
            && self.disk.jobs.jobs.values().all(|it| it.head.is_closed())
    }
}
