//! Who is at the other end of a connection, as the kernel tells it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use aliquot_logic::caller::{Peer, Process};
use nix::sys::socket::{getsockopt, sockopt};

use crate::users::{Users, own_uid};

pub(super) fn identify(socket: &impl AsFd, users: &mut Users) -> io::Result<Peer> {
    let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
    let uid = credentials.uid();
    // The kernel gives 0 for a process in a pid namespace that the daemon cannot see into.
    let found = match u32::try_from(credentials.pid()) {
        Ok(pid @ 1..) => aliquot_job::identify(pid)?,
        _ => None,
    };
    let is_superior = uid == 0 || uid == own_uid();
    let mut gids = Vec::new();
    // No list of groups applies to the others.
    if !is_superior {
        gids = supplementary_groups(socket);
        gids.push(credentials.gid());
    }
    Ok(Peer {
        process: found.map(|(id, _)| Process {
            start: id.start,
            pid: id.pid,
        }),
        is_keeper: found.is_some_and(|(_, is_keeper)| is_keeper),
        uid,
        user: users.name(uid),
        groups: users.groups(&gids),
        is_superior,
    })
}

/// The numbers of the client's own group and of its other groups.
pub(super) fn groups(socket: &impl AsFd) -> Option<(u32, Vec<u32>)> {
    let credentials = getsockopt(socket, sockopt::PeerCredentials).ok()?;
    Some((credentials.gid(), supplementary_groups(socket)))
}

fn supplementary_groups(socket: &impl AsFd) -> Vec<u32> {
    let mut groups = vec![0; 16];
    loop {
        let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the kernel writes at most `bytes` bytes, which is the size of `groups`.
        let result = unsafe {
            libc::getsockopt(
                socket.as_fd().as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut bytes,
            )
        };
        let count = bytes as usize / size_of::<u32>();
        if result == 0 {
            groups.truncate(count);
            return groups;
        }
        // When the room is too small, the kernel says how much it needs.
        if count <= groups.len() {
            return Vec::new();
        }
        groups.resize(count, 0);
    }
}
