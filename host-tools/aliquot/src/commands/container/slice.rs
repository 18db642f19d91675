//! Reading a container's request, and getting its lease.

use std::time::{Duration, Instant};
use std::{process, thread};

use aliquot_client::{
    Acquire, Adopt, Client, Code, Error, GetStatus, Hold, Home, HomeKind, Lease, LeaseId, Release,
};
use clap::Parser;

use crate::Failure;
use crate::request::RequestArgs;

/// The variable in a container's definition that holds its request.
pub const VARIABLE: &str = "ALIQUOT_REQUEST";

/// An engine holds a container's lock while it starts, so a wait must have an end. This one leaves
/// room for a preemption, and is within systemd's limit for a unit's start.
const TIMEOUT: &str = "1m";
/// How long a daemon that is restarting, or starting with the box, is waited for.
const DAEMON_PATIENCE: Duration = Duration::from_secs(10);
const MAX_RESTARTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Request {
    /// A lease that somebody holds already.
    #[arg(long)]
    lease: Option<LeaseId>,

    #[command(flatten)]
    flags: RequestArgs,
}

impl Request {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let refuse = |cause: &str| {
            Failure::usage(format_args!(
                "{VARIABLE} is `{text}`: {cause}; give it the request flags of `aliquot run`, such \
                 as `--queue vision --gpu 1/3`, or else `--lease LEASE` alone"
            ))
        };
        let words = shlex::split(text).ok_or_else(|| refuse("a quote is not closed"))?;
        let request = Self::try_parse_from(&words).map_err(|error| {
            let error = error.to_string();
            let first = error.lines().next().unwrap_or_default();
            refuse(first.trim_start_matches("error: "))
        })?;
        let flag_count = words.iter().filter(|it| it.starts_with('-')).count();
        match request.lease.is_some() && flag_count > 1 {
            true => Err(refuse("a lease has its terms already")),
            false => Ok(request),
        }
    }

    /// Whether it is sure to need a GPU.
    pub fn wants_device(&self) -> bool {
        self.lease.is_none() && self.flags.gpu.as_deref() != Some("0")
    }

    /// Waits for a lease that this process belongs to, with its descendants.
    pub fn take(
        self,
        home: &Home,
        id: &str,
        name: String,
        command: Vec<String>,
    ) -> Result<Lease, Failure> {
        let pid = Some(process::id());
        if let Some(lease) = self.lease {
            let adopt = Adopt {
                lease,
                pid,
                ..Adopt::default()
            };
            return Ok(ask(home, |client| client.call(adopt.clone()))?);
        }
        let own_keys = format!("container-{id}-");
        ask(home, |client| end_earlier(client, &own_keys))?;
        let flags = self.flags.to_acquire();
        let request = Acquire {
            hold: Hold::Processes,
            pid,
            block: true,
            key: flags.key.map(|it| own_keys + &it),
            label: flags.label.or(Some(name)),
            timeout: (flags.timeout).or((!flags.no_wait).then(|| TIMEOUT.into())),
            command,
            ..flags
        };
        Ok(self.acquire(home, request)?)
    }

    /// An arbiter that is out of reach is waited for as room is.
    fn acquire(&self, home: &Home, mut request: Acquire) -> Result<Lease, Error> {
        let (began, newer) = (Instant::now(), self.flags.newer());
        let timeout = (request.timeout.as_deref()).map(aliquot_config::parse_duration);
        let timeout = timeout.and_then(Result::ok).unwrap_or_default();
        loop {
            let reply = ask(home, |it| it.acquire_untyped(&request, &newer, None));
            let left = timeout.saturating_sub(began.elapsed());
            match reply {
                Err(error) if error.code == Code::Unreachable && left > PAUSE => {
                    request.timeout = Some(format!("{}ms", left.as_millis()));
                    thread::sleep(PAUSE);
                }
                reply => return reply,
            }
        }
    }
}

/// Ends what is left of the container's last start. That lease has the cgroup that this start will use.
fn end_earlier(client: &mut Client, own_keys: &str) -> Result<(), Error> {
    let is_own = |it: &Lease| it.key.as_ref().is_some_and(|it| it.starts_with(own_keys));
    for lease in client.call(GetStatus {})?.leases.into_iter().filter(is_own) {
        match client.call(Release::new(lease.lease)) {
            Err(error) if error.code != Code::NotPermitted => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Makes an attempt, and again after each restart of the daemon.
///
/// It starts no daemon, which would have the engine's cgroup and, under rootless Podman, its user namespace.
pub fn ask<R>(home: &Home, attempt: impl Fn(&mut Client) -> Result<R, Error>) -> Result<R, Error> {
    let (mut deadline, mut restarts) = (Instant::now() + DAEMON_PATIENCE, 0..MAX_RESTARTS);
    loop {
        match Client::connect(home).map(|mut client| attempt(&mut client)) {
            Ok(Err(error)) if error.code == Code::Disconnected && restarts.next().is_some() => {
                deadline = Instant::now() + DAEMON_PATIENCE;
            }
            Ok(reply) => return reply,
            Err(error) if error.code != Code::Unreachable => return Err(error),
            Err(_) if deadline < Instant::now() => return Err(no_daemon(home)),
            Err(_) => {}
        }
        thread::sleep(PAUSE);
    }
}

/// It leaves out the system's "no such file", which engines take for a missing program.
fn no_daemon(home: &Home) -> Error {
    let path = home.path().display();
    let start = match home.kind() {
        HomeKind::System => "sudo systemctl start aliquot".into(),
        _ => format!("ALIQUOT_HOME={path} aliquot status"),
    };
    let message = format!("no daemon runs in {path}; start it with `{start}`");
    Error::new(Code::Disconnected, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_read_as_a_shell_would() {
        let flags = Request::parse("-q vision  --gpu=1/3 --label 'a b'")
            .unwrap()
            .flags;
        let found = [flags.queue, flags.gpu, flags.label].map(Option::unwrap);
        assert_eq!(found, ["vision", "1/3", "a b"]);
    }

    #[test]
    fn a_bad_request_is_refused_in_one_line_with_its_cause() {
        for (text, cause) in [
            ("1/3", "unexpected argument '1/3'"),
            ("--gpus 1", "'--gpus'"),
            ("--help", "'--help'"),
            ("--label 'a", "quote"),
            ("--lease", "a value is required"),
            ("--lease 7 --gpu 1", "has its terms"),
        ] {
            let failure = Request::parse(text).unwrap_err();
            let message = failure.message();
            assert!(
                message.contains(cause) && !message.contains('\n'),
                "{message}"
            );
        }
    }
}
