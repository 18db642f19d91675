//! The socket's name in the home.
//!
//! A daemon whose socket or home has been deleted can no longer be reached, not even by `aliquot
//! stop`, yet it would keep the board and the GPUs from its successor. So it stops.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aliquot_client::Home;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

pub(crate) struct SocketFile {
    path: PathBuf,
    inode: Option<u64>,
    /// Absent if the user has run out of watches, which is no reason not to serve.
    watch: Option<OwnedFd>,
}

impl SocketFile {
    /// Wakes `token` when something leaves `home`, where the socket has just been bound.
    pub fn watch(home: &Home, registry: &Registry, token: Token) -> io::Result<Self> {
        let losses = WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVE_SELF;
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let watch = watch.filter(|watch| inotify::add_watch(watch, home.path(), losses).is_ok());
        if let Some(watch) = &watch {
            registry.register(&mut SourceFd(&watch.as_raw_fd()), token, Interest::READABLE)?;
        }
        Ok(Self {
            inode: inode(&home.socket()),
            path: home.socket(),
            watch,
        })
    }

    /// Whether the name still leads to this daemon.
    pub fn is_there(&self) -> bool {
        if let Some(watch) = &self.watch {
            while rustix::io::read(watch, &mut [0; 4096]).is_ok() {}
        }
        inode(&self.path) == self.inode
    }

    /// Removes the name, unless it is a successor's by now.
    pub fn remove(self) {
        if self.is_there() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|metadata| metadata.ino())
}
