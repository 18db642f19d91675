//! A blocking connection to the daemon.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::line::{self, Outgoing};
use crate::{
    Call, Capabilities, Code, Error, Greeting, Hello, Home, HomeKind, Launch, LeaseId, Notice,
    Request, launch, pulse,
};

/// How often [`Client::call_again`] reconnects before it gives up.
const MAX_RECONNECTS: u32 = 5;

/// A connection to the daemon. It starts no thread and handles no signal.
///
/// To wait on it beside other things, poll its descriptor, but first call
/// `next_notice(Some(Duration::ZERO))` until that gives `None`: notices may have been read already.
///
/// A call fails with [`Code::Unreachable`] if the daemon has answered nobody for 12 seconds. If
/// that was an `acquire`, repeat it under its key or drop the client, since it may yet be granted.
#[derive(Debug)]
pub struct Client {
    stream: UnixStream,
    home: Home,
    launch: Option<Launch>,
    input: Vec<u8>,
    /// How much of `input` is known to hold no newline.
    scanned: usize,
    notices: VecDeque<Notice>,
    last_id: u64,
    remark: Option<String>,
    /// The ledger that the lease ids which it has been given belong to.
    ledger: Option<String>,
}

/// How long a reply may take while the daemon lives.
#[derive(Clone, Copy, PartialEq)]
enum Patience {
    /// Not long, so the daemon's pulse is taken for as long as it does.
    Brief,
    /// Days, so the daemon is left in peace once it has shown that it has the request.
    Endless,
}

/// A request, with the ledger that its lease belongs to.
#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    request: &'a Request,
    #[serde(skip_serializing_if = "Option::is_none")]
    ledger: Option<String>,
}

impl Patience {
    fn of(request: &Request) -> Self {
        match request {
            Request::Wait(_) => Self::Endless,
            Request::Acquire(it) if it.block && it.timeout.is_none() => Self::Endless,
            _ => Self::Brief,
        }
    }
}

impl Client {
    /// Connects to a running daemon.
    pub fn connect(home: &Home) -> Result<Self, Error> {
        let stream = launch::dial(home).map_err(|error| launch::unreachable(home, &error))?;
        Ok(Self::over(stream, home, None))
    }

    /// Connects, and starts the daemon if need be. The system daemon is waited for briefly instead.
    pub fn connect_or_start(home: &Home, launch: &Launch) -> Result<Self, Error> {
        let (stream, first) = launch.connect(home)?;
        let mut client = Self::over(stream, home, Some(launch.clone()));
        client.remark = (first && home.kind() == HomeKind::User).then(|| {
            format!(
                "started a daemon of your own in {}. Its ledger is private: other users' jobs are \
                 not in it. To share this box, install the system daemon.",
                home.path().display()
            )
        });
        if let Some(wanted) = launch
            .board
            .as_deref()
            .filter(|it| !["", "auto"].contains(it))
        {
            client.compare_board(wanted)?;
        }
        Ok(client)
    }

    /// Only a daemon that is being started takes the caller's choice of board.
    fn compare_board(&mut self, wanted: &str) -> Result<(), Error> {
        match self.call(Hello {}) {
            Ok(Greeting { board, .. }) if !is_same_board(wanted, &board) => {
                self.remark = Some(format!(
                    "the daemon is running on {board}, not on {wanted}; `aliquot board use {wanted}` \
                     moves it"
                ));
            }
            Err(error) if error.code != Code::Disconnected => return Err(error),
            _ => {}
        }
        Ok(())
    }

    fn over(stream: UnixStream, home: &Home, launch: Option<Launch>) -> Self {
        Self {
            stream,
            home: home.clone(),
            launch,
            input: Vec::new(),
            scanned: 0,
            notices: VecDeque::new(),
            last_id: 0,
            remark: None,
            ledger: None,
        }
    }

    /// Something that the user should be told once, if connecting brought that up.
    pub fn take_remark(&mut self) -> Option<String> {
        self.remark.take()
    }

    /// Makes a new connection in the way that this one was made, after [`Code::Disconnected`].
    /// Leases must then be attached again, and subscriptions renewed.
    pub fn reconnect(&mut self) -> Result<(), Error> {
        self.continue_on(match &self.launch {
            Some(launch) => Self::connect_or_start(&self.home, launch)?,
            None => Self::connect(&self.home)?,
        });
        Ok(())
    }

    /// Like [`reconnect`](Self::reconnect), with a connection that the caller has made.
    ///
    /// If the home has been replaced meanwhile, the leases of the old one are unknown, even where a
    /// new lease has the same id. That lasts until the next `acquire` or `status`.
    pub fn continue_on(&mut self, connection: Self) {
        let old = std::mem::replace(self, connection);
        self.ledger = old.ledger.or(self.ledger.take());
    }

    /// What the daemon and its arbiter can do.
    pub fn capabilities(&mut self) -> Result<Capabilities, Error> {
        self.exchange(&Request::from(Hello {}), Patience::Brief, None)
    }

    /// Starts to release several leases as one act, so that none that waits gets the room of
    /// another. [`Release`](crate::Release) each of them afterwards, to learn when and how it ended.
    /// A job that went back in line is followed to its present lease.
    ///
    /// Gives the refusal for each that is unknown or not the caller's. `done` is as in `Release`.
    /// It rides out a restart of the daemon, and splits a list that is too long for one request.
    pub fn release_many(
        &mut self,
        leases: &[LeaseId],
        done: bool,
    ) -> Result<Vec<(LeaseId, Error)>, Error> {
        #[derive(serde::Deserialize)]
        struct Reply {
            refusals: Vec<Refusal>,
        }
        #[derive(serde::Deserialize)]
        struct Refusal {
            lease: LeaseId,
            #[serde(flatten)]
            error: Error,
        }
        let mut refusals = Vec::new();
        // The newest go first, since they are the ones that wait.
        for leases in leases.rchunks(line::MAX_RELEASED) {
            let request = json!({"op": "release_many", "leases": leases, "done": done});
            let reply: Reply = self.again(|it| it.exchange(&request, Patience::Brief, None))?;
            refusals.extend(reply.refusals.into_iter().map(|it| (it.lease, it.error)));
        }
        Ok(refusals)
    }

    /// Sums up who used the GPUs in a period. It needs the capability `usage`.
    pub fn usage(&mut self, request: &crate::GetUsage) -> Result<crate::Usage, Error> {
        let mut request = json!(request);
        request["op"] = "usage".into();
        self.again(|it| it.exchange(&request, Patience::Brief, None))
    }

    /// Sends a request that has no type in this crate. `may_last` says that the reply can take days.
    #[doc(hidden)]
    pub fn call_untyped<R: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        may_last: bool,
    ) -> Result<R, Error> {
        let patience = if may_last {
            Patience::Endless
        } else {
            Patience::Brief
        };
        self.exchange(request, patience, None)
    }

    /// Sends an `acquire` that has more fields than its type. Without `watch`, notices are kept.
    #[doc(hidden)]
    pub fn acquire_untyped<R: DeserializeOwned>(
        &mut self,
        request: &crate::Acquire,
        more: &impl Serialize,
        watch: Option<&mut dyn FnMut(Notice)>,
    ) -> Result<R, Error> {
        #[derive(Serialize)]
        struct Both<'a, T> {
            #[serde(flatten)]
            request: &'a Request,
            #[serde(flatten)]
            more: &'a T,
        }
        let request = &Request::from(request.clone());
        self.exchange(&Both { request, more }, Patience::of(request), watch)
    }

    /// Sends a request and waits for its reply. Notices that come meanwhile are kept.
    pub fn call<C: Call>(&mut self, request: C) -> Result<C::Reply, Error> {
        self.call_with(&request.into(), None)
    }

    /// Like [`call`](Self::call), but hands notices that come meanwhile to `watch`.
    pub fn call_watching<C: Call>(
        &mut self,
        request: C,
        mut watch: impl FnMut(Notice),
    ) -> Result<C::Reply, Error> {
        self.call_with(&request.into(), Some(&mut watch))
    }

    fn call_with<R: DeserializeOwned>(
        &mut self,
        request: &Request,
        watch: Option<&mut dyn FnMut(Notice)>,
    ) -> Result<R, Error> {
        let ledger = self.ledger_for(request);
        self.exchange(&Body { request, ledger }, Patience::of(request), watch)
    }

    fn ledger_for(&self, request: &Request) -> Option<String> {
        use Request::*;
        match request {
            Release(_) | Renew(_) | Attach(_) | Adopt(_) | Quiesce(_) | Wait(_) => {
                self.ledger.clone()
            }
            _ => None,
        }
    }

    fn exchange<R: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        patience: Patience,
        mut watch: Option<&mut dyn FnMut(Notice)>,
    ) -> Result<R, Error> {
        match self.write(request) {
            Err(error) if error.code != Code::Disconnected => return Err(error),
            // A daemon that turns a client away says why before it closes, so read in any case.
            _ => {}
        }
        let mut is_doubtful = true;
        loop {
            match (self.read(is_doubtful.then(pulse::due))?, &mut watch) {
                (None, _) => {
                    pulse::take(&self.home, &self.stream)?;
                    is_doubtful = patience == Patience::Brief;
                }
                (Some(Outgoing::Notice(notice)), Some(watch)) => watch(notice),
                (Some(Outgoing::Notice(notice)), None) => self.notices.push_back(notice),
                (Some(Outgoing::Reply { id, result }), _)
                    if id.is_none_or(|id| id == self.last_id) =>
                {
                    let reply = result?;
                    // A greeting names no lease, so it changes nothing about the ids that are known.
                    if let Some(ledger) = reply["ledger"].as_str()
                        && (self.ledger.is_none() || reply.get("capabilities").is_none())
                    {
                        self.ledger = Some(ledger.to_owned());
                    }
                    return R::deserialize(reply).map_err(line::not_understood);
                }
                _ => {}
            }
        }
    }

    /// Like [`call`](Self::call), but rides out a restart of the daemon by sending the request again.
    /// Every request is safe to repeat, except an [`Acquire`](crate::Acquire) without a `key`.
    pub fn call_again<C: Call + Clone>(&mut self, request: C) -> Result<C::Reply, Error> {
        self.again(|it| it.call(request.clone()))
    }

    /// Makes an attempt, and again after each restart of the daemon.
    #[doc(hidden)]
    pub fn again<R>(
        &mut self,
        attempt: impl Fn(&mut Self) -> Result<R, Error>,
    ) -> Result<R, Error> {
        for _ in 0..MAX_RECONNECTS {
            match attempt(self) {
                Err(error) if error.code == Code::Disconnected => self.reconnect()?,
                result => return result,
            }
        }
        attempt(self)
    }

    /// Sends a request without waiting. Its reply is dropped.
    pub fn send<C: Call>(&mut self, request: C) -> Result<(), Error> {
        let request = &request.into();
        let ledger = self.ledger_for(request);
        self.write(&Body { request, ledger })
    }

    fn write(&mut self, request: &impl Serialize) -> Result<(), Error> {
        self.last_id += 1;
        let mut bytes = Vec::new();
        line::write(&mut bytes, Some(self.last_id), request);
        if bytes.len() > line::MAX_LINE_BYTES {
            let (length, limit) = (bytes.len(), line::MAX_LINE_BYTES);
            let message = format!("the request is {length} bytes long, and the limit is {limit}");
            return Err(Error::new(Code::Invalid, message));
        }
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            match rustix::net::send(&self.stream, rest, SendFlags::NOSIGNAL) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::INTR) => {}
                // The daemon reads nothing while this connection's last request is in progress.
                Err(Errno::AGAIN) => pulse::take(&self.home, &self.stream)?,
                Err(_) => return Err(disconnected()),
            }
        }
        Ok(())
    }

    /// The next notice, or `None` if `timeout` passes first.
    pub fn next_notice(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Error> {
        if let Some(notice) = self.notices.pop_front() {
            return Ok(Some(notice));
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            match self.read(deadline)? {
                Some(Outgoing::Notice(notice)) => return Ok(Some(notice)),
                Some(Outgoing::Reply {
                    id: None,
                    result: Err(error),
                }) => return Err(error),
                Some(Outgoing::Reply { .. }) => {}
                None => return Ok(None),
            }
        }
    }

    fn read(&mut self, deadline: Option<Instant>) -> Result<Option<Outgoing>, Error> {
        loop {
            if let Some(at) = self.input[self.scanned..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                let end = std::mem::take(&mut self.scanned) + at;
                let outgoing = line::parse_outgoing(&self.input[..end]);
                self.input.drain(..=end);
                return outgoing.map(Some);
            }
            self.scanned = self.input.len();
            if deadline
                .is_some_and(|deadline| !pulse::is_readable_by([Some(&self.stream)], deadline))
            {
                return Ok(None);
            }
            let mut buffer = [0; 8192];
            match self.stream.read(&mut buffer) {
                Ok(count) if count > 0 => self.input.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return Err(disconnected()),
            }
        }
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn is_same_board(wanted: &str, used: &str) -> bool {
    let path = |board: &str| std::path::absolute(board.trim_start_matches("unix:")).ok();
    path(wanted) == path(used)
}

fn disconnected() -> Error {
    Error::new(Code::Disconnected, "the daemon closed the connection")
}
