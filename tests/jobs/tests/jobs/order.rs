//! Who is told first when a job is ended.

use aliquot_system_tests::Rig;
use rustix::process::Signal;

use crate::script::{LONG_GRACE, Script, assert_all_free, one_gpu};

/// A program with two workers, one of them an orphan from the start. On SIGTERM it asks each for one
/// more piece of work, and a worker that has been sent SIGTERM does not give it. With the argument
/// `stuck` it then stays for good.
const TRAIN: &str = r#"
import os, signal, socket, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGIO])

def say(text):
    os.write(1, f"{text}\n".encode())

def worker(name, is_orphan):
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child == 0:
        if is_orphan and os.fork():
            os._exit(0)
        ours.close()
        if theirs.recv(1) and signal.SIGTERM not in signal.sigpending():
            theirs.send(b"!")
        theirs.close()
        signal.sigwait([signal.SIGTERM])
        say(f"{name} was told")
        os._exit(0)
    theirs.close()
    if is_orphan:
        os.waitpid(child, 0)
    return ours

workers = [worker("worker", False), worker("orphan", True)]
say(f"holding {os.environ.get('ALIQUOT_LEASE')}")
signal.sigwait([signal.SIGTERM])
for each in workers:
    each.send(b"?")
    assert each.recv(1), "a worker was told too soon"
say("saved")
if "stuck" in sys.argv:
    signal.sigwait([signal.SIGTERM])
    say("told twice")
"#;

fn with_program(grace: &str) -> Rig {
    let rig = one_gpu(grace, "");
    rig.write("train.py", TRAIN);
    rig
}

#[test]
fn the_program_is_told_before_its_workers_under_any_wrapper() {
    let rig = with_program(LONG_GRACE);
    rig.write("wrapper", "python3 train.py; echo went on");
    for script in [
        "exec python3 train.py",
        "bash wrapper; echo went on",
        "trap 'echo cleaned up' TERM; python3 train.py; exit",
        "python3 train.py & wait",
        "python3 train.py 2>&1 | tee log | cat",
        "exec bash -c 'exec > >(tee log); python3 train.py; echo went on'",
    ] {
        let mut job = Script::start(&rig, "", script);
        rig.run(&format!("release {}", job.lease())).ok();
        job.exit();
        let output = job.output();
        for line in ["saved", "worker was told", "orphan was told"] {
            assert!(output.contains(line), "{script}: no {line:?}");
        }
        assert!(!output.contains("went on"), "{script}");
    }
    assert_all_free(&rig);
}

#[test]
fn the_order_holds_however_the_job_is_ended() {
    let rig = with_program(LONG_GRACE);
    let release = |job: &Script| drop(rig.run(&format!("release {}", job.lease())).ok());
    let blows: [&dyn Fn(&Script); 3] = [
        &|job| job.signal(Signal::TERM),
        &|job| job.signal(Signal::KILL),
        &|job| {
            job.signal_group(Signal::STOP);
            release(job);
        },
    ];
    for blow in blows {
        // Those two end the shell first, and then nothing tells the program from an orphan.
        rig.write("train.py", TRAIN.replace(", True)", ", False)"));
        let job = Script::start(&rig, "", "python3 train.py; exit");
        let lease = job.lease();
        blow(&job);
        job.says("saved");
        rig.until_state(lease, None);
    }

    let job = Script::start(&rig, "", "echo keeper $PPID; python3 train.py; exit");
    let keeper = job.process("keeper");
    job.lease();
    keeper.signal(Signal::KILL);
    keeper.await_end();
    release(&job);
    job.says("saved");
    job.says("worker was told");
}

#[test]
fn workers_hear_before_sigkill_though_the_program_stays() {
    let rig = with_program("grace = \"5s\"\n");
    let mut job = Script::start(&rig, "", "exec python3 train.py stuck");
    rig.run(&format!("release {}", job.lease())).ok();
    assert_eq!(job.exit(), Some(137));
    let output = job.output();
    assert!(output.contains("worker was told") && output.contains("orphan was told"));
    assert!(!output.contains("told twice"));
}

#[test]
fn a_launcher_that_passes_nothing_on_leaves_its_program_to_be_told_next() {
    let rig = with_program(LONG_GRACE);
    rig.write("train.py", TRAIN.replace(", True)", ", False)"));
    rig.write("launch.py", "import os; os.system('python3 train.py')");
    let job = Script::start(&rig, "", "exec python3 launch.py");
    rig.run(&format!("release {}", job.lease())).ok();
    job.says("saved");
}
