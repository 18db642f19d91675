//! One seeded run: a workload, its faults, a plain daemon, and the checks between them.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use aliquot_arbiter::Light;
use aliquot_journal::Fault;
use aliquot_link::{Answer, Command, Edit, Event, Failure, Memory, Rejection, Ticket};
use fastrand::Rng;

use crate::fallback::Standby;
use crate::hazards::{Hazards, draw_board};
use crate::model::Model;
use crate::workload::{rules, version_of};
use crate::{Board, Rig};

/// Clients wait for their answers, so only so many commands are ever under way.
const MOST_UNANSWERED: usize = 8;
/// Every so many operations, the faults stop until everything can be compared.
const OPERATIONS_PER_ROUND: u64 = 250;
/// With no new fault, all must come right within this.
const PATIENCE_MS: u64 = 120_000;

macro_rules! totals {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What happened in some runs.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Totals {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl AddAssign for Totals {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)*
            }
        }

        impl Totals {
            /// Each count with its name.
            pub fn rows(&self) -> Vec<(String, u64)> {
                vec![$((stringify!($name).replace('_', " "), self.$name),)*]
            }
        }
    };
}

totals! {
    /// Things that clients asked for.
    operations,
    /// Leases that clients were told of.
    leases,
    /// Configurations that were acknowledged.
    configurations,
    /// Power cuts, of a board or of a host with a built-in arbiter.
    power_cuts,
    /// Commands that failed because a write did.
    failed_writes,
    /// Flashes that were damaged.
    damaged_flashes,
    /// Frames that were dropped, repeated, delayed, cut or corrupted.
    mistreated_frames,
    /// Ends of the daemon, with those of the host.
    daemon_restarts,
    /// Reboots of the host.
    host_reboots,
    /// Moves to another arbiter, asked for or not.
    moves,
    /// Sectors that were erased.
    erases,
    /// Virtual time.
    seconds,
}

/// A command whose answer has not come.
#[derive(Clone, Debug)]
pub(crate) struct Asked {
    operation: u64,
    pub command: Command,
    at_ms: u64,
}

/// A rig, what is asked of it and done to it, and what it has promised.
#[derive(Clone)]
pub struct World {
    /// The rig.
    pub rig: Rig,
    /// What has happened so far.
    pub totals: Totals,
    /// Print every event.
    pub verbose: bool,
    /// Ask for no new configuration, so that only a growing journal leads to a snapshot.
    pub keeps_configuration: bool,
    /// Cut the power after this many writes and erases from the board's next start.
    pub cut_after_next_start: Option<u64>,
    pub(crate) rng: Rng,
    pub(crate) hazards: Hazards,
    pub(crate) model: Model,
    pub(crate) asked: BTreeMap<Ticket, Asked>,
    /// What the daemon has on its disk, besides the model's jobs.
    pub(crate) memory: Memory,
    pub(crate) spare: Option<Board>,
    /// Present if the built-in arbiter may stand in. Whichever is not in use is the spare.
    pub(crate) standby: Option<Standby>,
    /// The arbiter is damaged or new, so it is right for the host to write the whole ledger.
    pub(crate) is_rewriting: bool,
    /// Frames of these sessions may still be on their way, and say nothing of the arbiter now.
    sessions_before_rewrite: u64,
    pub(crate) events_before_death: Option<u32>,
    pub(crate) must_connect: bool,
    pub(crate) power_ms: u64,
    pub(crate) daemon_ms: u64,
    pub(crate) plugged_in_ms: u64,
}

/// Runs one seed to its end. If it panics, it prints the command that repeats it.
pub fn simulate(seed: u64, operations: u64, verbose: bool) -> Totals {
    run(seed, operations, verbose, false)
}

/// The same on a board that keeps dying, with the built-in arbiter standing in for it.
pub fn simulate_fallback(seed: u64, operations: u64, verbose: bool) -> Totals {
    run(seed, operations, verbose, true)
}

fn run(seed: u64, operations: u64, verbose: bool, falls_back: bool) -> Totals {
    struct Repeat(u64, u64, &'static str);
    impl Drop for Repeat {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!(
                    "repeat this with: cargo run -p aliquot-faults -- --first {} --seeds 1 --operations {} --verbose{}",
                    self.0, self.1, self.2
                );
            }
        }
    }
    let _repeat = Repeat(
        seed,
        operations,
        if falls_back { " --fallback" } else { "" },
    );

    let mut rng = Rng::with_seed(seed);
    let hazards = Hazards::draw(&mut rng);
    let mut world = match falls_back {
        true => World::with_fallback(&mut rng),
        false => World::new(draw_board(&mut rng, 1), rng.u64(..)),
    };
    world.verbose = verbose;
    while world.totals.operations < operations {
        let end = operations.min(world.totals.operations + OPERATIONS_PER_ROUND);
        world.hazards = hazards;
        while world.totals.operations < end {
            world.tempt_fate();
            world.tempt_board();
            world.step();
        }
        world.come_to_rest();
    }
    world.finish()
}

impl World {
    /// A new home on this board, where nothing goes wrong by itself.
    pub fn new(board: Board, seed: u64) -> Self {
        Self {
            rig: Rig::new(board, seed),
            totals: Totals::default(),
            verbose: false,
            keeps_configuration: false,
            cut_after_next_start: None,
            rng: Rng::with_seed(seed),
            hazards: Hazards::default(),
            model: Model::new(),
            asked: BTreeMap::new(),
            memory: Memory::default(),
            spare: None,
            standby: None,
            is_rewriting: true,
            sessions_before_rewrite: 0,
            events_before_death: None,
            must_connect: false,
            power_ms: 0,
            daemon_ms: 0,
            plugged_in_ms: 0,
        }
    }

    /// Asks for one thing, once that is possible, and lets a little time pass.
    pub fn step(&mut self) {
        let end_ms = self.rig.now_ms + 10 * PATIENCE_MS;
        while !self.rig.daemon_runs || self.asked.len() >= MOST_UNANSWERED {
            assert!(
                self.rig.now_ms < end_ms,
                "no answer comes to {:?}",
                self.asked
            );
            self.tick(end_ms);
        }
        self.operate();
        let longest = [4, 4, 16, 16, 64, 1_000][self.rng.usize(..6)];
        let end_ms = self.rig.now_ms + self.rng.u64(..longest);
        while self.rig.now_ms < end_ms {
            self.tick(end_ms);
        }
    }

    /// Stops the faults, waits until nothing is under way, and compares everything.
    pub fn come_to_rest(&mut self) {
        self.hazards = Hazards::default();
        self.events_before_death = None;
        let end_ms = self.rig.now_ms + PATIENCE_MS;
        // A round trip shows that the link is up, and not just unaware that it is down.
        let mut is_probed = false;
        while !(is_probed && self.is_at_rest()) {
            if self.rig.now_ms >= end_ms {
                let ledger = self.rig.board.ledger().expect("the board runs");
                self.model.check_equal(ledger, "the arbiter's");
                panic!("it never comes to rest: {:?}", self.asked);
            }
            is_probed &= self.rig.daemon_runs && self.rig.link.is_ready();
            if !is_probed && self.rig.daemon_runs && self.rig.link.is_ready() {
                self.ask(u64::MAX, Command::Info);
                is_probed = true;
            }
            self.tick(end_ms);
        }
        let (link, now_ms) = (&self.rig.link, self.rig.now_ms);
        let ledger = self.rig.board.ledger().expect("the board runs");
        ledger.check().expect("the arbiter's ledger is sound");
        self.model.check_kept(ledger, now_ms);
        self.model.check_equal(ledger, "the arbiter's");
        self.model.check_kept(link.ledger(), now_ms);
        self.model.check_equal(link.ledger(), "the replica's");
        let expected = version_of(ledger.config()).map(rules).unwrap_or_default();
        assert!(link.blob() == expected.blob && link.sensors() == expected.sensors);
    }

    /// Nothing is unanswered, no dead job or orphan has a lease, and no notice is on its way.
    fn is_at_rest(&self) -> bool {
        let (jobs, link) = (&self.model.jobs, &self.rig.link);
        self.rig.daemon_runs
            && link.is_ready()
            && !link.is_standing_in()
            && self.asked.is_empty()
            && jobs.values().all(|job| !job.is_dead)
            && self.rig.board.ledger().is_some_and(|ledger| {
                ledger.config() == link.ledger().config()
                    && ledger.leases().count() == jobs.len()
                    && link.ledger().leases().count() == jobs.len()
                    && (jobs.values()).all(|job| ledger.lease(job.lease.id) == Some(&job.lease))
            })
    }

    /// Ends every job, sees that all is free, and returns what happened.
    pub fn finish(mut self) -> Totals {
        while !self.model.jobs.is_empty() {
            for lease in self.model.jobs.keys().copied().collect::<Vec<_>>() {
                self.end_job(lease);
            }
            self.come_to_rest();
        }
        let boards = self.spare.iter_mut().chain([&mut self.rig.board]);
        let erases = boards.map(|board| board.flash().erases().iter().sum::<u32>());
        Totals {
            erases: erases.sum::<u32>().into(),
            mistreated_frames: self.rig.down.mishaps + self.rig.up.mishaps,
            seconds: self.rig.now_ms / 1_000,
            ..self.totals
        }
    }

    fn tick(&mut self, limit_ms: u64) {
        let limit_ms = limit_ms.min(self.stand_by()).min(self.mend());
        let was_on = self.rig.board.is_on();
        let restores = self.rig.link.counters().restores;
        self.rig.tick(limit_ms);
        // A restore heals, and so would hide, a loss that the promise does not allow.
        let restored = self.rig.link.counters().restores > restores;
        assert!(
            self.is_rewriting || !restored,
            "the arbiter lost what it had acknowledged"
        );
        match self.rig.board.ledger() {
            Some(_) if self.is_rewriting => self.model.forget_newest_lease(),
            Some(ledger) => self.model.check_newest_lease(ledger),
            None if was_on => self.power_was_cut(),
            None => {}
        }
        while self.rig.daemon_runs
            && let Some(event) = self.rig.link.poll_event()
        {
            match &mut self.events_before_death {
                Some(0) => return self.kill_daemon(),
                Some(left) => *left -= 1,
                None => {}
            }
            self.handle(event);
        }
    }

    pub(crate) fn ask(&mut self, operation: u64, command: Command) {
        if self.rig.daemon_runs {
            let (ticket, at_ms) = (self.rig.link.call(command.clone()), self.rig.now_ms);
            let asked = Asked {
                operation,
                command,
                at_ms,
            };
            self.asked.insert(ticket, asked);
        }
    }

    pub(crate) fn start_daemon(&mut self) {
        let jobs: Vec<_> = self.model.jobs.values().copied().collect();
        let leases = jobs.iter().map(|job| job.lease);
        self.rig.start_daemon(self.memory.clone(), leases);
        (self.must_connect, self.sessions_before_rewrite) = (false, 0);
        self.restart_fallback();
        for job in jobs.iter().filter(|job| job.is_dead) {
            self.end_job(job.lease.id);
        }
    }

    pub(crate) fn expect_a_rewrite(&mut self) {
        self.is_rewriting = true;
        self.sessions_before_rewrite = self.rig.link.counters().sessions;
    }

    /// The flash alone must hold all that was acknowledged, before any host could put it right.
    pub(crate) fn boot_board(&mut self) {
        if let Some(operations) = self.cut_after_next_start.take() {
            (self.rig.board.flash()).fail_after(operations, Fault::PowerCut);
        }
        self.rig.board.boot(self.rig.now_ms);
        // A mount can fail too. Damage that it finds is caught by the restore that follows.
        let is_read = !self.is_rewriting && self.rig.board.light() != Some(Light::Damaged);
        if let Some(ledger) = self.rig.board.ledger().filter(|_| is_read) {
            self.model.check_kept(ledger, self.rig.now_ms);
        }
    }

    /// What a daemon does, less the clients and the processes.
    fn handle(&mut self, event: Event) {
        if self.verbose {
            eprintln!("{:>9} {event:?}", self.rig.now_ms);
        }
        match event {
            Event::Remember => self.memory = self.rig.link.memory(),
            Event::Done(ticket, answer) => self.conclude(ticket, answer),
            Event::Lease(lease) => self.model.update(lease),
            Event::Ended { lease, cause } => self.model.end(lease.id, cause, self.rig.now_ms),
            // Nobody is there to run `board use`.
            Event::Trouble(_) if self.standby.is_some() && self.rig.link.has_board() => {}
            Event::Trouble(trouble) if trouble.can_take_over() => {
                assert!(self.is_rewriting, "{trouble}");
                self.rig.link.take_over();
            }
            Event::Ready if self.rig.link.counters().sessions > self.sessions_before_rewrite => {
                self.is_rewriting = false;
            }
            _ => {}
        }
    }

    fn conclude(&mut self, ticket: Ticket, answer: Result<Answer, Failure>) {
        let asked = self
            .asked
            .remove(&ticket)
            .expect("one answer to each command");
        self.model.conclude(asked.operation, answer.is_ok());
        match (asked.command, answer) {
            (Command::Edit(Edit::Submit(_)), Ok(Answer::Lease { lease, .. })) => {
                self.totals.leases += 1;
                self.model.admit(lease, asked.at_ms);
            }
            (Command::Edit(_), Ok(Answer::Lease { lease, .. })) => {
                self.model.update(lease);
                (self.model.jobs.entry(lease.id)).and_modify(|job| job.renewed_ms = asked.at_ms);
            }
            (Command::Configure(_), Ok(_)) => self.totals.configurations += 1,
            (_, Err(Failure::Rejected(Rejection::Storage))) => self.totals.failed_writes += 1,
            (command, Err(Failure::Rejected(rejection))) => assert!(
                matches!(rejection, Rejection::Refused(_) | Rejection::Config(_)),
                "{command:?} met {rejection:?}"
            ),
            _ => {}
        }
    }
}
