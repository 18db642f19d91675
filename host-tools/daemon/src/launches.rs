//! Having a process started for a submitted job, as that job's owner.
//!
//! The daemon never changes user. It sends a [`Warrant`] down a socket to `aliquot launch`, which is
//! its own child or, if `ALIQUOT_LAUNCHER` names a socket, is started by whatever listens there. If
//! that process fails, it writes the reason back before the socket closes.

use std::env;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use aliquot_client::{Code, Error};
use aliquot_logic::backlog::{Duty, Warrant};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::users::own_uid;

/// The most that is read of a reason.
const REASON_BYTES: u64 = 1_024;

pub(crate) struct Launches {
    launcher: Option<PathBuf>,
    registry: Registry,
    token: Token,
    open: Vec<Launch>,
    /// The daemon's own children, each with a descriptor that announces its exit.
    children: Vec<(Child, Option<OwnedFd>)>,
}

/// A process that was asked for.
pub(crate) struct Launch {
    pub duty: Duty,
    pub uid: u32,
    /// What it has written back.
    pub reason: Vec<u8>,
    stream: mio::net::UnixStream,
}

impl Launches {
    /// After an event with `token`, call [`closed`](Self::closed).
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let launcher = env::var_os("ALIQUOT_LAUNCHER").filter(|it| !it.is_empty());
        Ok(Self {
            launcher: launcher.map(PathBuf::from),
            registry: registry.try_clone()?,
            token,
            open: Vec::new(),
            children: Vec::new(),
        })
    }

    /// Refuses a user whose jobs could not be started.
    pub fn check(&self, uid: u32) -> Result<(), Error> {
        match &self.launcher {
            Some(socket) if !socket.exists() => {
                let message = format!(
                    "there is no launcher at {}, so no submitted job could start; an administrator \
                     can run `systemctl enable --now aliquot-launcher.socket`",
                    socket.display()
                );
                Err(Error::new(Code::Unreachable, message))
            }
            None if ![0, uid].contains(&own_uid()) => Err(Error::new(
                Code::NotPermitted,
                "this daemon is another user's, and cannot run a job as you; use `aliquot run \
                 --detach`, or have the system daemon installed",
            )),
            _ => Ok(()),
        }
    }

    pub fn launch(&mut self, warrant: &Warrant) -> io::Result<()> {
        let mut stream = match &self.launcher {
            Some(socket) => mio::net::UnixStream::connect(socket)?,
            None => self.spawn(warrant.uid)?,
        };
        let mut line = serde_json::to_vec(warrant)?;
        line.push(b'\n');
        stream.write_all(&line)?;
        (self.registry).register(&mut stream, self.token, Interest::READABLE)?;
        self.open.push(Launch {
            duty: warrant.duty,
            uid: warrant.uid,
            reason: Vec::new(),
            stream,
        });
        Ok(())
    }

    fn spawn(&mut self, uid: u32) -> io::Result<mio::net::UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // After an upgrade the executable's old path is gone, but this link still leads to it.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("aliquot").arg("launch");
        // The daemon's own user's keeper may have to start the next daemon, in the same surroundings.
        if uid != own_uid() {
            command.env_clear();
        }
        command.stdin(OwnedFd::from(theirs));
        let child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        if let Some(exit) = &exit {
            let source = &mut SourceFd(&exit.as_raw_fd());
            let _ = (self.registry).register(source, self.token, Interest::READABLE);
        }
        self.children.push((child, exit));
        Ok(mio::net::UnixStream::from_std(ours))
    }

    /// The process for `duty` has reported to the daemon, so its socket has nothing more to tell.
    pub fn forget(&mut self, duty: Duty) {
        self.open.retain(|it| it.duty != duty);
    }

    /// Collects the children that have exited, and gives the launches whose sockets have closed.
    pub fn closed(&mut self) -> Vec<Launch> {
        (self.children).retain_mut(|(child, _)| matches!(child.try_wait(), Ok(None)));
        let is_closed = |launch: &mut Launch| {
            let room = REASON_BYTES - launch.reason.len() as u64;
            let read = (&launch.stream).take(room).read_to_end(&mut launch.reason);
            !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        self.open.extract_if(.., is_closed).collect()
    }
}
