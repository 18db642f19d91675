//! Who asks the daemon for something.

use std::rc::Rc;

use aliquot_client::{Code, Error};
use serde::{Deserialize, Serialize};

/// A connection to the daemon. No number is used twice while the daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub usize);

/// A process. Its start time tells it from a later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Clock ticks from the boot to its start.
    pub start: u64,
    /// Its pid.
    pub pid: u32,
}

/// What the kernel said of a client when it connected.
#[derive(Debug, Default)]
pub struct Peer {
    /// Absent if it has exited, or is in a pid namespace that the daemon cannot see into.
    pub process: Option<Process>,
    /// The process is the keeper of an `aliquot run`.
    pub is_keeper: bool,
    /// Its user.
    pub uid: u32,
    /// That user's name.
    pub user: String,
    /// The names of its groups.
    pub groups: Vec<String>,
    /// It is root or the daemon's own user, who could do anything to the daemon anyway.
    pub is_superior: bool,
}

impl Peer {
    /// Its pid, if the daemon can see it.
    pub fn pid(&self) -> Option<u32> {
        self.process.map(|process| process.pid)
    }
}

/// A request that is owed a reply.
#[derive(Clone, Debug)]
pub struct Asker {
    /// Its connection.
    pub client: ClientId,
    /// Who is at the other end.
    pub peer: Rc<Peer>,
    /// They were an administrator when the request was served.
    pub is_admin: bool,
    /// The client's own number for the request.
    pub id: Option<u64>,
    /// The connection's number for it.
    pub serial: u64,
}

impl Asker {
    /// Refuses all but administrators. `action` completes "only an administrator may".
    pub fn require_admin(&self, action: &str) -> Result<(), Error> {
        if self.is_admin {
            return Ok(());
        }
        let message = format!(
            "only an administrator may {action}: root, the daemon's user, or one whom the \
             configuration lists in `admins` or `admin-groups`"
        );
        Err(Error::new(Code::NotPermitted, message))
    }
}

/// Whether a user who has `theirs` of something may take one of the `free` ones.
///
/// Nobody may have more than is left for everyone else. One user can so take half of a table, the
/// next a quarter, and a newcomer still finds room.
pub fn leaves_room(theirs: usize, free: usize) -> bool {
    theirs < free
}
