//! Starting the daemon on demand.
//!
//! Commands that race to start it queue on a lock, and each tries the socket again once it has the
//! lock, so only the first starts anything. The daemon holds a lock of its own as well, which also
//! rules out a second `aliquot serve`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::{Code, Error, Home, HomeKind};

/// How long a daemon that somebody else starts is waited for.
const PATIENCE: Duration = Duration::from_secs(3);

/// How to start the daemon if it is not running.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The `aliquot` command.
    pub program: PathBuf,
    /// What `--board` said. Without it, the daemon reads `ALIQUOT_BOARD`.
    pub board: Option<String>,
}

impl Launch {
    /// Starts the daemon from the running executable, which must be the `aliquot` command.
    pub fn this_program(board: Option<String>) -> Self {
        // After an upgrade the executable's old path is gone, but this link still leads to it.
        let path = std::env::current_exe().ok().filter(|path| path.exists());
        Self {
            program: path.unwrap_or_else(|| "/proc/self/exe".into()),
            board,
        }
    }

    /// Connects, starting the daemon first if need be. Also says whether the home had to be made.
    pub(crate) fn connect(&self, home: &Home) -> Result<(UnixStream, bool), Error> {
        match dial(home) {
            Err(error) if is_absent(&error) => {}
            result => return Ok((result.map_err(|error| unreachable(home, &error))?, false)),
        }
        if home.kind() == HomeKind::System || belongs_to_another(home) {
            return Ok((dial_patiently(home)?, false));
        }
        let cannot = |error: io::Error| {
            let path = home.path().display();
            Error::new(
                Code::Unreachable,
                format!("cannot start the daemon in {path}: {error}"),
            )
        };
        let _turn = take_turn(home).map_err(cannot)?;
        if let Ok(stream) = dial(home) {
            return Ok((stream, false));
        }
        let first = !home.log().exists();
        let complaint = self.spawn(home).map_err(cannot)?;
        if let Ok(error) = serde_json::from_str::<Error>(&complaint) {
            return Err(error);
        }
        Ok((dial_patiently(home)?, first))
    }

    /// Runs `serve --background`, which closes its standard output once it listens, or first writes
    /// an [`Error`] there.
    fn spawn(&self, home: &Home) -> io::Result<String> {
        let log = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(home.log())?;
        let mut command = Command::new(&self.program);
        command
            .args(["serve", "--background"])
            .env("ALIQUOT_HOME", home.path());
        if let Some(board) = &self.board {
            command.env("ALIQUOT_BOARD", board);
        }
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log);
        // SAFETY: `detach` makes only calls that are safe between fork and exec.
        unsafe { command.pre_exec(detach) };
        let mut child = command.spawn()?;
        let mut complaint = String::new();
        if let Some(mut output) = child.stdout.take() {
            output.read_to_string(&mut complaint)?;
        }
        // A caller that ignores SIGCHLD has no child left to wait for.
        let _ = child.wait();
        Ok(complaint)
    }
}

/// Leaves the caller's session, family and open files, so that the daemon neither gets the caller's
/// Ctrl-C nor keeps one of its pipes open.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: these are plain system calls, with no pointers, that are safe after a fork.
    unsafe {
        let flags = libc::CLOSE_RANGE_CLOEXEC;
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) != 0 {
            for descriptor in 3..1024 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => libc::_exit(0),
        }
    }
}

fn take_turn(home: &Home) -> io::Result<File> {
    home.create()?;
    let path = home.path().join("start.lock");
    let lock = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)?;
    lock.lock()?;
    Ok(lock)
}

/// A daemon started in somebody else's home would make the wrong user its administrator.
fn belongs_to_another(home: &Home) -> bool {
    let me = rustix::process::geteuid().as_raw();
    home.path()
        .join("state")
        .metadata()
        .is_ok_and(|state| state.uid() != me)
}

pub(crate) fn dial(home: &Home) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let stream = UnixStream::from(socket);
    // This also bounds the connecting, which waits while a frozen daemon's backlog is full.
    stream.set_write_timeout(Some(PATIENCE))?;
    home.with_socket(|path| {
        let address = SocketAddrUnix::new(path)?;
        Ok(retry_on_intr(|| net::connect(&stream, &address))?)
    })?;
    Ok(stream)
}

fn dial_patiently(home: &Home) -> Result<UnixStream, Error> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match dial(home) {
            Err(error) if is_absent(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(25));
            }
            result => return result.map_err(|error| unreachable(home, &error)),
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
    )
}

pub(crate) fn unreachable(home: &Home, error: &io::Error) -> Error {
    let socket = home.socket();
    let socket = socket.display();
    if error.kind() == io::ErrorKind::PermissionDenied {
        let message = format!("you may not use the daemon at {socket}: its home is private");
        return Error::new(Code::NotPermitted, message);
    }
    let fix = match home.kind() {
        HomeKind::System => "start it with `sudo systemctl start aliquot`".to_owned(),
        _ if belongs_to_another(home) => "ask the owner of that home to start it".to_owned(),
        _ => format!("its messages are in {}", home.log().display()),
    };
    Error::new(
        Code::Unreachable,
        format!("no daemon answers at {socket} ({error}); {fix}"),
    )
}
