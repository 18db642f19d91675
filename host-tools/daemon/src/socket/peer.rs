//! Who is at the other end of a connection, as the kernel tells it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{getsockopt, sockopt};

/// A client's credentials at the time that it connected.
#[derive(Debug)]
pub(crate) struct Peer {
    /// Absent if the client is in a pid namespace that the daemon cannot see into.
    pub pid: Option<u32>,
    pub uid: u32,
    /// Its primary group and its supplementary ones.
    pub gids: Vec<u32>,
}

impl Peer {
    pub(super) fn of(socket: &impl AsFd) -> io::Result<Self> {
        let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
        let mut gids = supplementary_groups(socket);
        gids.push(credentials.gid());
        let pid = u32::try_from(credentials.pid())
            .ok()
            .filter(|&pid| pid != 0);
        Ok(Self {
            pid,
            uid: credentials.uid(),
            gids,
        })
    }

    /// Whether it is root or the daemon's own user, who could do anything to the daemon anyway.
    pub fn is_superior(&self) -> bool {
        self.uid == 0 || self.uid == crate::users::own_uid()
    }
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
