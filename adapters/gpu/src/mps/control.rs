//! One MPS control daemon, spoken to through NVIDIA's own program.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

use super::MpsState;

/// `terminate_client` has been seen to hang, and the job must end all the same.
const PATIENCE: Duration = Duration::from_secs(5);

/// The longest path of a Unix socket, less the longest name that MPS puts in its folder.
const LONGEST_FOLDER: usize = 107 - "/control_privileged".len();

/// A file that is there while the running daemon serves all users. MPS has no query for that.
const MULTI_USER_MARK: &str = "multi-user";

pub(super) struct Control {
    pub(super) program: PathBuf,
    pub(super) uuid: String,
    pub(super) pipes: PathBuf,
}

impl Control {
    /// Checks that the daemon answers, and starts it if not. One that an earlier Aliquot daemon
    /// left running for its jobs is taken over.
    pub(super) fn ensure(&self) -> MpsState {
        match self.ping().or_else(|_| self.start()) {
            Ok(()) => MpsState::Ready {
                multi_user: self.pipes.join(MULTI_USER_MARK).exists(),
            },
            Err(error) => MpsState::Down(error.to_string()),
        }
    }

    fn ping(&self) -> io::Result<()> {
        let answer = self.run(&[], "get_default_active_thread_percentage")?;
        match answer.parse::<f32>() {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::other(format!("MPS answered {answer:?}"))),
        }
    }

    fn start(&self) -> io::Result<()> {
        if self.pipes.as_os_str().len() > LONGEST_FOLDER {
            return Err(io::Error::other(format!(
                "{} is too long a path for MPS's sockets; use a shorter ALIQUOT_HOME",
                self.pipes.display()
            )));
        }
        fs::create_dir_all(&self.pipes)?;
        for folder in self.pipes.ancestors().take(2) {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        let mark = self.pipes.join(MULTI_USER_MARK);
        let is_root = rustix::process::geteuid().is_root();
        if is_root && self.run(&["-d", "-multiuser-server"], "").is_ok() {
            fs::write(mark, "")?;
        } else {
            self.run(&["-d"], "")?;
            let _ = fs::remove_file(mark);
        }
        self.ping()
    }

    /// Has the server finish with each of `pids` that is its client. Killing a client that has
    /// work in flight can take down the server, and with it every other job on the GPU.
    pub(super) fn terminate(&self, pids: &[u32]) {
        let numbers = |command: &str| -> Vec<u32> {
            let answer = self.run(&[], command).unwrap_or_default();
            let lines = answer.lines();
            lines.filter_map(|line| line.trim().parse().ok()).collect()
        };
        for server in numbers("get_server_list") {
            let clients = numbers(&format!("get_client_list {server}"));
            for client in clients.iter().filter(|client| pids.contains(client)) {
                if self
                    .run(&[], &format!("terminate_client {server} {client}"))
                    .is_err()
                {
                    return;
                }
            }
        }
    }

    pub(super) fn quit(&self) {
        let _ = self.run(&[], "quit");
    }

    fn run(&self, arguments: &[&str], command: &str) -> io::Result<String> {
        // Files, not pipes: the daemon that `-d` leaves behind could hold a pipe open for ever.
        let mut input = File::from(memfd_create("mps-input", MemfdFlags::CLOEXEC)?);
        let mut output = File::from(memfd_create("mps-output", MemfdFlags::CLOEXEC)?);
        writeln!(input, "{command}")?;
        input.rewind()?;
        let child = Command::new(&self.program)
            .args(arguments)
            .env("CUDA_VISIBLE_DEVICES", &self.uuid)
            .env("CUDA_MPS_PIPE_DIRECTORY", &self.pipes)
            .env("CUDA_MPS_LOG_DIRECTORY", &self.pipes)
            .env_remove("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
            .env_remove("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
            .process_group(0)
            .stdin(Stdio::from(input))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .map_err(|error| failure(&self.program, "cannot be run", &error.to_string()))?;
        let status = wait(child)?;
        let mut answer = String::new();
        output.rewind()?;
        output.take(1 << 16).read_to_string(&mut answer)?;
        match status {
            Some(status) if status.success() => Ok(answer.trim().to_owned()),
            Some(_) => Err(failure(&self.program, "failed", answer.trim())),
            None => Err(failure(&self.program, "hangs", "no answer in 5 s")),
        }
    }
}

fn failure(program: &Path, what: &str, detail: &str) -> io::Error {
    io::Error::other(format!("{} {what}: {detail}", program.display()))
}

/// The child's status, or `None` if it had to be killed.
fn wait(mut child: Child) -> io::Result<Option<ExitStatus>> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    // A process that is stuck in the driver does not die at once.
    thread::spawn(move || child.wait());
    Ok(None)
}
