//! The box-wide lock that keeps two daemons from sharing out one GPU.
//!
//! The lock is a listening socket with an abstract name. Unlike a lock file it needs no folder that
//! every user may write to, cannot be deleted under its holder, and tells who holds it. The kernel
//! frees it with the process. Its reach is the network namespace.

use std::fmt;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::System;

/// The process that holds a GPU's lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    /// Its process id.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {}, uid {}", self.pid, self.uid)
    }
}

/// Held until it is dropped.
#[derive(Debug)]
pub(crate) struct Lock(OwnedFd);

impl Lock {
    /// Takes the lock on the GPU `id`, or says why not.
    pub(crate) fn take(system: &System, id: &str) -> Result<Self, String> {
        let listen = || -> io::Result<Self> {
            let socket = socket()?;
            net::bind(&socket, &address(system, id)?)?;
            net::listen(&socket, 64)?;
            Ok(Self(socket))
        };
        listen().map_err(|error| {
            if error.kind() != io::ErrorKind::AddrInUse {
                return format!("its box-wide lock cannot be taken: {error}");
            }
            let holder = lock_holder(system, id);
            let holder = holder.map(|who| format!(" ({who})")).unwrap_or_default();
            format!("another Aliquot daemon{holder} shares it out")
        })
    }

    /// Hangs up on those who called to learn the holder, so that the backlog never fills.
    pub(crate) fn dismiss_callers(&self) {
        for _ in 0..64 {
            if net::accept_with(&self.0, SocketFlags::CLOEXEC).is_err() {
                break;
            }
        }
    }
}

/// Who holds the lock on the GPU `id`, if anyone that can be seen from here does.
pub fn lock_holder(system: &System, id: &str) -> Option<Holder> {
    let socket = socket().ok()?;
    net::connect(&socket, &address(system, id).ok()?).ok()?;
    let peer = net::sockopt::socket_peercred(&socket).ok()?;
    Some(Holder {
        pid: peer.pid.as_raw_nonzero().get().unsigned_abs(),
        uid: peer.uid.as_raw(),
    })
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    Ok(socket)
}

/// A UUID names one GPU wherever it is seen from. Other ids mean something only under one root.
fn address(system: &System, id: &str) -> io::Result<SocketAddrUnix> {
    let is_uuid = id.starts_with("GPU-") || id.starts_with("MIG-");
    let name = if is_uuid || system.root.as_os_str() == "/" {
        format!("aliquot/gpu/{id}")
    } else {
        format!("aliquot/gpu/{id}@{}", system.root.metadata()?.ino())
    };
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}
