//! `run` under a job-control shell on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use aliquot_system_tests::{Rig, binary, eventually};
use rustix::pty::{self, OpenptFlags};

use crate::script::{SHORT_GRACE, assert_all_free, one_gpu};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "ready>";

/// An interactive bash, in which `$A` is the `aliquot` command.
struct Terminal {
    keyboard: File,
    unread: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    fn open(rig: &Rig) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        // A test runner in the background ignores Ctrl-C, and the shell would inherit that.
        let mut bash = Command::new("env");
        bash.args(["--default-signal", "bash", "--norc", "--noediting", "-i"]);
        bash.env("A", binary())
            .env("PS1", PROMPT)
            .env("HISTFILE", "");
        bash.env("ALIQUOT_HOME", rig.home().path())
            .env("NO_COLOR", "1");
        bash.current_dir(rig.path())
            .stdin(slave.try_clone().unwrap());
        bash.stdout(slave.try_clone().unwrap()).stderr(slave);
        // SAFETY: both are plain system calls.
        unsafe {
            bash.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let terminal = Self {
            shell: bash.spawn().unwrap(),
            keyboard: master.into(),
            unread: Arc::default(),
        };
        let (mut screen, unread) = (
            terminal.keyboard.try_clone().unwrap(),
            terminal.unread.clone(),
        );
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(count @ 1..) = screen.read(&mut bytes) {
                *unread.lock().unwrap() += &String::from_utf8_lossy(&bytes[..count]);
            }
        });
        terminal.expect(PROMPT);
        terminal
    }

    fn keys(&self, text: &str) -> &Self {
        (&self.keyboard).write_all(text.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, and gives all that appeared up to its end.
    #[track_caller]
    fn expect(&self, text: &str) -> String {
        eventually(&format!("the terminal shows {text:?}"), || {
            let mut unread = self.unread.lock().unwrap();
            let end = unread.find(text)? + text.len();
            Some(unread.drain(..end).collect())
        })
    }

    /// Waits for the prompt, and checks the last command's status.
    #[track_caller]
    fn expect_status(&self, status: i32) {
        self.expect(PROMPT);
        self.keys("echo status=$?\n")
            .expect(&format!("status={status}\r"));
        self.expect(PROMPT);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
        if std::thread::panicking() {
            eprintln!("on the terminal:\n{}", self.unread.lock().unwrap());
        }
    }
}

#[test]
fn the_job_reads_the_terminal_and_can_be_suspended() {
    let rig = one_gpu("", "");
    rig.write(
        "job",
        "echo listening; read word </dev/tty; echo heard $word; exit 6",
    );
    let terminal = Terminal::open(&rig);
    terminal.keys("$A run -- sh job\n").expect("listening");
    terminal.keys(CTRL_Z).expect("Stopped");
    terminal.expect(PROMPT);
    assert_eq!(rig.status().leases.len(), 1);
    terminal.keys("fg\nhello\n").expect("heard hello");
    terminal.expect_status(6);
    assert_all_free(&rig);
}

#[test]
fn ctrl_c_reaches_the_job_once() {
    let rig = one_gpu("", "");
    let job = "n=0; trap 'n=$((n+1)); echo caught' INT; trap 'echo count=$n; exit' USR1
               sleep 600 & echo listening; while kill -0 $!; do wait; done";
    rig.write("job", format!("echo $PPID >keeper; {job}"));
    let terminal = Terminal::open(&rig);
    terminal.keys("$A run -- sh job\n").expect("listening");
    terminal.keys(CTRL_C).expect("caught");
    // This takes the same way to the job as a second Ctrl-C would have, and comes after it.
    let mut signal_run = Command::new("sh");
    signal_run.args(["-c", "kill -USR1 $(cut -d' ' -f4 /proc/$(cat keeper)/stat)"]);
    assert!(
        signal_run
            .current_dir(rig.path())
            .status()
            .unwrap()
            .success()
    );
    terminal.expect("count=1\r");
    terminal.expect(PROMPT);
}

#[test]
fn ctrl_c_ends_a_loop_of_jobs() {
    let rig = one_gpu("", "");
    rig.write("job", "echo listening; exec sleep 600");
    rig.write("loop", "for n in 1 2; do $A run -- sh job; done");
    let terminal = Terminal::open(&rig);
    terminal.keys("bash loop\n").expect("listening");
    terminal.keys(CTRL_C).expect_status(130);
    assert_all_free(&rig);
}

#[test]
fn ctrl_c_while_waiting_leaves_nothing_behind() {
    let rig = one_gpu("", "");
    let holder = rig.job("").granted();
    let terminal = Terminal::open(&rig);
    terminal.keys("$A run -- touch ran\n").expect("is waiting");
    terminal.keys(CTRL_C).expect_status(130);
    assert_eq!(rig.status().leases.len(), 1);
    holder.finish();
    assert!(!rig.path().join("ran").exists());
}

#[test]
fn the_end_of_a_login_ends_a_job_unless_it_is_detached() {
    let rig = one_gpu("", "");
    rig.write("job", "echo listening; exec sleep 600");
    let terminal = Terminal::open(&rig);
    terminal
        .keys("$A run --detach --gpu 1/4 -- sh job\n")
        .expect(PROMPT);
    terminal
        .keys("$A run --gpu 1/2 -- sh job\n")
        .expect("listening");
    drop(terminal);
    let status = rig.until("one job is left", |status| status.leases.len() == 1);
    let left = &status.leases[0];
    assert_eq!(left.gpu.to_string(), "1/4");
    rig.run(&format!("release {}", left.lease)).ok();
    rig.run(&format!("wait {}", left.lease))
        .fails(143, "status 143");
}

#[test]
fn a_shell_is_warned_before_its_time_is_up_and_then_hung_up_on() {
    let rig = one_gpu("grace = \"3s\"\n", "");
    let terminal = Terminal::open(&rig);
    terminal.keys("PS1=inner HISTFILE=history $A run --time 5s -- bash --norc\n");
    terminal.expect("save your work");
    terminal.keys("echo typed\n").expect("stopping the job");
    terminal.expect_status(129);
    terminal.keys("cat history; stty -a\n").expect("echo typed");
    terminal.expect(" echo ");
}

#[test]
fn the_terminal_is_restored_after_a_job_that_was_cut_short_and_no_other() {
    let rig = one_gpu(SHORT_GRACE, "");
    // The shell takes the terminal for a process group of its own. The script goes on after it.
    rig.write(
        "job",
        "set -m; stty -echo raw; trap '' TERM HUP; echo lease=$ALIQUOT_LEASE; sleep 600",
    );
    rig.write(
        "script",
        "$A run -- bash job; echo listening; read word; echo heard $word",
    );
    let terminal = Terminal::open(&rig);
    terminal.keys("sh script\n").expect("lease=");
    rig.run(&format!("release {}", terminal.expect("\n"))).ok();
    terminal.expect("listening");
    terminal.keys("hello\n").expect("hello\r\nheard hello");
    terminal.expect(PROMPT);

    terminal.keys("$A run -- stty -echo; stty -a\n");
    terminal.expect(" -echo echoe");
}
