//! The clients that are not keepers, written from `docs/socket-api.md`.

use aliquot_client::{
    Acquire, Adopt, Attach, Code, Hold, LeaseId, LeaseState, Notice, Release, Renew,
};
use aliquot_logic::keeper::is_passing;
use fastrand::Rng;

use super::kernel::{GRACE_MS, Kernel, Line, Reply, Task};

const TTL_MS: u64 = 4_000;

/// How a holder treats its lease.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// An engine that stops its worker when it is told to. The daemon does not know the worker.
    Polite,
    /// An engine that never listens, and has its worker watched.
    Deaf,
    /// A script that takes a deadline lease, has a process adopted, renews a few times and leaves.
    Borrower,
}

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Acquire,
    Attach,
    Adopt,
    Renew,
    Release,
}

pub struct Holder {
    line: Line,
    manner: Manner,
    request: Acquire,
    lease: Option<(LeaseId, LeaseState)>,
    unanswered: Option<Request>,
    worker: Option<u32>,
    /// When it is done or, if it has no lease by then, gives up.
    until_ms: u64,
    pub adoptions: u64,
}

impl Holder {
    pub fn new(
        kernel: &mut Kernel,
        uid: u32,
        mut request: Acquire,
        manner: Manner,
        rng: &mut Rng,
    ) -> Self {
        if manner == Manner::Borrower {
            (request.hold, request.block) = (Hold::Deadline, true);
            request.ttl = Some(format!("{TTL_MS}ms"));
        }
        let longest_ms = if rng.u8(..6) == 0 { 100 } else { 15_000 };
        let mut holder = Self {
            line: Line::spawn(kernel, uid, false),
            manner,
            request,
            lease: None,
            unanswered: None,
            worker: None,
            until_ms: kernel.now_ms + rng.u64(..longest_ms),
            adoptions: 0,
        };
        holder.send(kernel, Request::Acquire);
        holder
    }

    /// Lets it run for a moment, and says whether there is more to come.
    pub fn step(&mut self, kernel: &mut Kernel, rng: &mut Rng) -> bool {
        if kernel.is_alive(self.line.pid) {
            self.listen(kernel);
        }
        let is_done = kernel.now_ms >= self.until_ms;
        match self.lease {
            _ if !kernel.is_alive(self.line.pid) => self.leave(kernel),
            None if is_done => self.leave(kernel),
            Some(_) if self.unanswered.is_some() => {}
            Some(_) if is_done && rng.bool() => self.leave(kernel),
            Some((_, state)) => self.act(kernel, state, is_done, rng),
            None => {}
        }
        kernel.is_alive(self.line.pid)
    }

    fn listen(&mut self, kernel: &mut Kernel) {
        if let Some(request) = self.unanswered {
            let Some(reply) = self.line.reply(kernel) else {
                return;
            };
            self.unanswered = None;
            match reply {
                Ok(Reply::Lease(lease)) => {
                    self.learn(kernel, lease.lease, lease.state);
                    self.rely_on(kernel, request);
                }
                Err(error) if error.code == Code::Disconnected && request == Request::Release => {
                    return self.send(kernel, request);
                }
                Err(error)
                    if is_passing(&error)
                        && matches!(request, Request::Acquire | Request::Attach) =>
                {
                    return self.send(kernel, request);
                }
                _ => return self.leave(kernel),
            }
        }
        while let Some(notice) = self.line.notice(kernel) {
            match notice {
                Notice::Granted(it) | Notice::Preempting(it) => {
                    self.learn(kernel, it.lease, it.state)
                }
                Notice::Ended(_) => return self.leave(kernel),
                _ => {}
            }
        }
    }

    fn learn(&mut self, kernel: &mut Kernel, id: LeaseId, state: LeaseState) {
        if self.lease != Some((id, LeaseState::Preempting)) {
            self.lease = Some((id, state));
        }
        self.line.hold(kernel, id);
    }

    /// A request has succeeded, so the worker may count on what it promises.
    fn rely_on(&mut self, kernel: &mut Kernel, request: Request) {
        let (now_ms, is_borrower) = (kernel.now_ms, self.manner == Manner::Borrower);
        let worker = self.worker.and_then(|pid| kernel.tasks.get_mut(&pid));
        if let (Some(worker), Request::Adopt | Request::Renew) = (worker, request) {
            worker.uses = self.lease.map(|(id, _)| id.0);
            worker.deadline_ms = is_borrower.then_some(now_ms + TTL_MS);
            self.adoptions += u64::from(request == Request::Adopt);
        }
    }

    fn act(&mut self, kernel: &mut Kernel, state: LeaseState, is_done: bool, rng: &mut Rng) {
        let must_stop = state == LeaseState::Preempting && self.manner != Manner::Deaf;
        match (self.manner, self.worker) {
            (Manner::Polite | Manner::Deaf, _) if is_done || must_stop => {
                self.worker.inspect(|&worker| kernel.exit(worker, 0));
                self.send(kernel, Request::Release);
            }
            (Manner::Polite | Manner::Deaf, _) if !self.line.is_connected() => {
                self.send(kernel, Request::Attach);
            }
            (_, None) if state != LeaseState::Waiting && !must_stop => {
                let is_polite = self.manner == Manner::Polite;
                self.worker = Some(kernel.spawn(Task {
                    uses: self.lease.filter(|_| is_polite).map(|(id, _)| id.0),
                    obeys_in_ms: rng.bool().then(|| rng.u64(..GRACE_MS)),
                    awaits_sigterm: self.manner == Manner::Borrower,
                    ..Task::default()
                }));
                if !is_polite {
                    self.send(kernel, Request::Adopt);
                }
            }
            (Manner::Borrower, Some(_)) if rng.u8(..100) == 0 => self.send(kernel, Request::Renew),
            _ => {}
        }
    }

    fn send(&mut self, kernel: &mut Kernel, request: Request) {
        let (line, lease) = (&mut self.line, self.lease.unwrap_or_default().0);
        match request {
            Request::Acquire => line.call(kernel, self.request.clone()),
            Request::Attach => line.call(kernel, Attach { lease }),
            Request::Renew => {
                // If the reply is lost, the deadline may have moved all the same.
                if let Some(worker) = self.worker.and_then(|pid| kernel.tasks.get_mut(&pid)) {
                    worker.deadline_ms = None;
                }
                line.call(kernel, Renew { lease, ttl: None });
            }
            Request::Release => line.call(
                kernel,
                Release {
                    done: true,
                    ..Release::new(lease)
                },
            ),
            Request::Adopt => {
                let (pid, watch_only) = (self.worker, self.manner == Manner::Deaf);
                line.call(
                    kernel,
                    Adopt {
                        lease,
                        pid,
                        cgroup: None,
                        watch_only,
                    },
                );
            }
        }
        self.unanswered = Some(request);
    }

    /// An adopted process is the daemon's to stop. Any other goes with its holder.
    fn leave(&mut self, kernel: &mut Kernel) {
        let is_adopted = self.manner == Manner::Borrower && self.adoptions > 0;
        if let Some(worker) = self.worker.filter(|_| !is_adopted) {
            kernel.exit(worker, 0);
        }
        kernel.exit(self.line.pid, 0);
    }
}
