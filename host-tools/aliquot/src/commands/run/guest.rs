//! `run --lease`: joining a lease that something else holds.

use std::os::fd::{AsRawFd, BorrowedFd};

use aliquot_client::{Adopt, Code, Hello, Lease, LeaseId, LeaseState};
use aliquot_job::Limits;

use crate::Failure;
use crate::session::Session;

/// Has the lease adopt this process. The daemon then counts the job's memory against the lease,
/// sends this process SIGTERM when the lease must end, and keeps the slice until the job is gone.
pub fn join(session: &mut Session, id: LeaseId) -> Result<Lease, Failure> {
    if !shares_pids(session)? {
        let message =
            "the daemon cannot see your processes, so it could not end them with the lease";
        return Err(Failure::usage(message).hint("run in the host's pid namespace (`--pid=host`)"));
    }
    let adoption = Adopt {
        lease: id,
        pid: Some(std::process::id()),
        ..Adopt::default()
    };
    let no_slice = format!("`aliquot why {id}` says where it stands");
    match session.call_again(adoption) {
        Ok(lease) if lease.state == LeaseState::Granted => Ok(lease),
        Ok(_) => Err(Failure::usage(format_args!("lease {id} is being ended")).hint(no_slice)),
        Err(error) if error.code == Code::Conflict => Err(Failure::from(error).hint(no_slice)),
        Err(error) => Err(error.into()),
    }
}

/// Whether a pid names the same process here as it does to the daemon.
pub fn shares_pids(session: &mut Session) -> Result<bool, Failure> {
    let daemon = session.call_again(Hello {})?.pid;
    Ok(session.fd().and_then(peer_pid) == Some(daemon))
}

/// The lease's `--cpu` and `--mem`, unless the caller is in its job and so under them already.
pub fn limits(lease: &Lease) -> Limits {
    let is_inside = std::env::var("ALIQUOT_LEASE").is_ok_and(|it| it == lease.lease.to_string());
    match is_inside {
        true => Limits::default(),
        false => Limits::new(lease.cpu_milli, lease.mem_mib),
    }
}

/// The pid of the socket's other end, as this namespace numbers it. It is 0 if it is out of sight.
fn peer_pid(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, option) = (socket.as_raw_fd(), libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `peer`.
    let result = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            (&raw mut peer).cast(),
            &mut size,
        )
    };
    (result == 0).then_some(peer.pid.cast_unsigned())
}
