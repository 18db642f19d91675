//! A user's ssh session.

use aliquot_system_tests::Outcome;

use crate::guest::{Guest, quoted};

/// A user who is logged in. A logout kills all that is left of the login.
pub struct Login<'a> {
    guest: &'a Guest,
    user: &'static str,
}

impl<'a> Login<'a> {
    pub(crate) fn new(guest: &'a Guest, user: &'static str) -> Self {
        guest.run(&format!("ssh -M -N -f {user}@127.0.0.1")).ok();
        Self { guest, user }
    }

    /// Runs a script with `bash -e`, in the user's home folder.
    pub fn run(&self, script: &str) -> Outcome {
        let script = quoted(&format!("set -e\n{script}"));
        (self.guest).run(&format!("ssh {}@127.0.0.1 {script}", self.user))
    }

    /// Runs a script that must succeed, and gives its output without the last line end.
    #[track_caller]
    pub fn read(&self, script: &str) -> String {
        self.run(script).ok().stdout.trim_end().to_owned()
    }

    /// Hangs up, and waits until logind has done with the user.
    pub fn log_out(self) {
        let Self { guest, user } = self;
        guest.run(&format!("ssh -O exit {user}@127.0.0.1")).ok();
        let slice = format!("/sys/fs/cgroup/user.slice/user-$(id -u {user}).slice");
        guest.until(&format!("test ! -e {slice}"));
    }
}
