//! Processes and sockets.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use aliquot_client::{Code, Ended, Error, Lease, LeaseId, Notice, Request};
use aliquot_logic::backlog::JobId;
use aliquot_logic::caller::{ClientId, Peer, Process};
use aliquot_logic::keeper::Stamp;

/// The time from SIGTERM to SIGKILL on the simulated box.
pub const GRACE_MS: u64 = 2_000;

/// A living process.
#[derive(Default)]
pub struct Task {
    /// The keeper that started it. It keeps that mark when the keeper dies.
    pub keeper: Option<u32>,
    /// The lease whose slice it uses.
    pub uses: Option<u64>,
    /// The lease that it is the client for.
    pub holds: Option<u64>,
    /// When it exits, and with which status.
    pub exit: Option<(u64, u8)>,
    /// How long it takes to obey SIGTERM, if it does.
    pub obeys_in_ms: Option<u64>,
    /// The daemon is to stop it by SIGTERM, and has yet to.
    pub awaits_sigterm: bool,
    /// The last time at which its lease's deadline can come.
    pub deadline_ms: Option<u64>,
    /// The SIGTERMs that a keeper has yet to read.
    pub stamps: VecDeque<Stamp>,
}

#[allow(clippy::large_enum_variant, reason = "few are alive at a time")]
#[derive(Debug)]
pub enum Ask {
    One(Request),
    ReleaseMany(Vec<LeaseId>),
    StartJob(LeaseId),
}

#[derive(Debug)]
pub enum Reply {
    Lease(Box<Lease>),
    Ended(Ended),
    Done,
}

#[derive(Debug)]
pub enum Message {
    Reply(Result<Reply, Error>),
    Notice(Box<Notice>),
}

pub struct Socket {
    pub peer: Rc<Peer>,
    pub request: Option<Ask>,
    pub output: VecDeque<Message>,
    pub has_client: bool,
    pub has_daemon: bool,
}

#[derive(Default)]
pub struct Kernel {
    pub now_ms: u64,
    pub tasks: BTreeMap<u32, Task>,
    /// The status of each process that has exited.
    pub statuses: BTreeMap<u32, u8>,
    pub sockets: BTreeMap<ClientId, Socket>,
    /// A daemon's socket takes connections.
    pub is_listening: bool,
    /// The keepers that the daemon has asked for, each by its task and lease.
    pub launches: Vec<(JobId, u64)>,
    pub last_number: u32,
}

impl Kernel {
    pub fn spawn(&mut self, task: Task) -> u32 {
        self.last_number += 1;
        self.tasks.insert(self.last_number, task);
        self.last_number
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.tasks.contains_key(&pid)
    }

    pub fn children(&self, keeper: u32) -> Vec<u32> {
        let children = self
            .tasks
            .iter()
            .filter(|(_, it)| it.keeper == Some(keeper));
        children.map(|(&pid, _)| pid).collect()
    }

    pub fn terminate(&mut self, pid: u32) {
        if let Some(task) = self.tasks.get_mut(&pid) {
            task.awaits_sigterm = false;
            let obeyed = task.obeys_in_ms.map(|ms| (self.now_ms + ms, 143));
            task.exit = task.exit.into_iter().chain(obeyed).min();
        }
    }

    /// A killed process takes a moment to go, and holds its memory until it has.
    pub fn kill(&mut self, pid: u32) {
        if let Some(task) = self.tasks.get_mut(&pid) {
            task.awaits_sigterm = false;
            task.exit = task
                .exit
                .into_iter()
                .chain([(self.now_ms + 100, 137)])
                .min();
        }
    }

    pub fn exit(&mut self, pid: u32, status: u8) {
        self.tasks.remove(&pid);
        self.statuses.insert(pid, status);
        let own = self.sockets.values_mut();
        own.filter(|it| it.peer.pid() == Some(pid))
            .for_each(|it| it.has_client = false);
    }

    pub fn advance(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
        let exits = self
            .tasks
            .iter()
            .filter_map(|(&pid, task)| Some((pid, task.exit?)));
        for (pid, (_, status)) in exits.filter(|it| it.1.0 <= now_ms).collect::<Vec<_>>() {
            self.exit(pid, status);
        }
        self.sockets.retain(|_, it| it.has_client || it.has_daemon);
    }
}

/// A client process, with its connection to the daemon.
pub struct Line {
    pub pid: u32,
    peer: Rc<Peer>,
    socket: Option<ClientId>,
    notices: VecDeque<Notice>,
}

impl Line {
    pub fn spawn(kernel: &mut Kernel, uid: u32, is_keeper: bool) -> Self {
        let pid = kernel.spawn(Task::default());
        let peer = Peer {
            process: Some(Process { start: 0, pid }),
            is_keeper,
            uid,
            user: format!("user{uid}"),
            is_superior: uid == 0,
            ..Peer::default()
        };
        Self {
            pid,
            peer: Rc::new(peer),
            socket: None,
            notices: VecDeque::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.socket.is_some()
    }

    /// Connects if need be, and sends a request. [`reply`](Self::reply) gives what comes of it.
    pub fn send(&mut self, kernel: &mut Kernel, request: Ask) {
        if self.socket.is_none() && kernel.is_listening {
            kernel.last_number += 1;
            let client = ClientId(kernel.last_number as usize);
            let socket = Socket {
                peer: self.peer.clone(),
                request: None,
                output: VecDeque::new(),
                has_client: true,
                has_daemon: true,
            };
            kernel.sockets.insert(client, socket);
            self.socket = Some(client);
        }
        if let Some(socket) = self.socket.and_then(|it| kernel.sockets.get_mut(&it)) {
            socket.request = Some(request);
        }
    }

    pub fn call(&mut self, kernel: &mut Kernel, request: impl Into<Request>) {
        self.send(kernel, Ask::One(request.into()));
    }

    /// The reply to the last request, once it has come. Notices before it are kept.
    pub fn reply(&mut self, kernel: &mut Kernel) -> Option<Result<Reply, Error>> {
        let socket = self.socket.and_then(|it| kernel.sockets.get_mut(&it));
        if let Some(socket) = socket {
            while let Some(message) = socket.output.pop_front() {
                match message {
                    Message::Reply(reply) => return Some(reply),
                    Message::Notice(notice) => self.notices.push_back(*notice),
                }
            }
            if socket.has_daemon {
                return None;
            }
            socket.has_client = false;
        }
        self.socket = None;
        Some(Err(Error::new(Code::Disconnected, "the daemon is away")))
    }

    /// The next notice. No request may be unanswered.
    pub fn notice(&mut self, kernel: &mut Kernel) -> Option<Notice> {
        if self.notices.is_empty()
            && let Some(reply) = self.reply(kernel)
        {
            let is_hang_up = reply
                .as_ref()
                .is_err_and(|it| it.code == Code::Disconnected);
            assert!(
                is_hang_up,
                "process {} got a second reply: {reply:?}",
                self.pid
            );
        }
        self.notices.pop_front()
    }

    /// Notes the lease that this process is the client for.
    pub fn hold(&self, kernel: &mut Kernel, lease: LeaseId) {
        if let Some(task) = kernel.tasks.get_mut(&self.pid) {
            task.holds = Some(lease.0);
        }
    }
}
