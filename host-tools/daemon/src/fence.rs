//! The line to the service that has the rights to fence devices, which the daemon lacks.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use aliquot_fence::{Order, Passes};

use crate::clock;

/// The first order on a connection waits for the service to start.
const PATIENCE: Duration = Duration::from_secs(20);
/// The pause after a failure, since each attempt can hold the daemon up.
const AGAIN_MS: u64 = 10_000;

pub(crate) struct Fence {
    /// Only the system daemon has one.
    socket: Option<PathBuf>,
    line: Option<Line>,
    /// What the service was last told, if it has a fence up.
    standing: Option<Passes>,
    is_stale: bool,
    not_before_ms: u64,
    /// Why the fence is not as it should be.
    pub problem: Option<String>,
    limit_problem: Arc<Mutex<Option<String>>>,
}

impl Fence {
    pub fn from_env() -> Self {
        Self {
            socket: env::var_os("ALIQUOT_FENCE").map(PathBuf::from),
            line: None,
            standing: None,
            is_stale: false,
            not_before_ms: 0,
            problem: None,
            limit_problem: Arc::default(),
        }
    }

    pub fn is_possible(&self) -> bool {
        self.socket.is_some()
    }

    /// Who is inside a lease may have changed.
    pub fn touch(&mut self) {
        self.is_stale = self.is_possible();
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.is_stale.then_some(self.not_before_ms)
    }

    pub fn is_due(&self, now_ms: u64) -> bool {
        self.next_deadline_ms().is_some_and(|at_ms| at_ms <= now_ms)
    }

    /// Has the fence stand with `passes`, or with none be lifted. Gives a problem if it is a new one.
    pub fn enforce(&mut self, passes: Option<Passes>) -> Option<&str> {
        let is_up = aliquot_fence::Fence::is_up();
        let result = match &passes {
            None if !is_up => Ok(()),
            Some(_) if is_up && passes == self.standing => Ok(()),
            None => self.order(&Order::Lift),
            Some(passes) => self.order(&Order::Raise(passes.clone())),
        };
        self.is_stale = result.is_err();
        self.not_before_ms = if self.is_stale {
            clock::now_ms() + AGAIN_MS
        } else {
            0
        };
        self.standing = passes.filter(|_| result.is_ok());
        self.line.take_if(|_| self.standing.is_none());
        let problem = result.err().map(|why| match is_up {
            true => format!(
                "the fence is out of date, so new jobs may not reach their GPUs: {why}. \
                 `sudo rm -r /sys/fs/bpf/aliquot` lifts it"
            ),
            false => format!("the fence is not up: {why}"),
        });
        let is_news = std::mem::replace(&mut self.problem, problem).is_none();
        self.problem.as_deref().filter(|_| is_news)
    }

    fn order(&mut self, order: &Order) -> Result<(), String> {
        // The service may have been restarted since the last order.
        let answer = self.line.as_mut().and_then(|line| line.ask(order).ok());
        answer.unwrap_or_else(|| {
            let (line, answer) =
                Line::open(self.socket.as_deref().unwrap_or(Path::new("")), order)?;
            self.line = Some(line);
            answer
        })
    }

    /// Has the driver limit a job's cgroup. That is done from a thread, since a driver can hang.
    pub fn limit(&self, cgroup: PathBuf, devices: Vec<(String, u32)>) {
        let (Some(socket), problem) = (self.socket.clone(), self.limit_problem.clone()) else {
            return;
        };
        let _ = thread::Builder::new().spawn(move || {
            let answer = Line::open(&socket, &Order::Limit(cgroup, devices)).and_then(|it| it.1);
            if let Ok(mut problem) = problem.lock() {
                *problem = answer.err();
            }
        });
    }

    /// Why the driver did not take the last limit.
    pub fn limit_problem(&self) -> Option<String> {
        self.limit_problem.lock().ok()?.clone()
    }
}

struct Line(BufReader<UnixStream>);

impl Line {
    /// Connects, and gives the answer to a first order.
    fn open(socket: &Path, order: &Order) -> Result<(Self, Result<(), String>), String> {
        let open = || {
            let stream = UnixStream::connect(socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.set_write_timeout(Some(PATIENCE))?;
            let mut line = Self(BufReader::new(stream));
            line.ask(order).map(|answer| (line, answer))
        };
        open().map_err(|error| {
            format!(
                "its service does not answer ({error}); see `systemctl status 'aliquot-fence*'`"
            )
        })
    }

    fn ask(&mut self, order: &Order) -> io::Result<Result<(), String>> {
        let mut text = serde_json::to_string(order)? + "\n";
        self.0.get_mut().write_all(text.as_bytes())?;
        text.clear();
        self.0.read_line(&mut text)?;
        Ok(serde_json::from_str(&text)?)
    }
}
