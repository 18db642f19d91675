"""Times submitted jobs, beside HyperQueue and Slurm. `cargo xtask bench backlog` runs it.

    python backlog.py ALIQUOT SLURM_FOLDER

It needs root, and a network namespace of its own, since both peers listen on TCP.
"""

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

TASKS = 1000
SLOTS = 8
ROUNDS = 5
BOX = 'device = [{ id = "gpu{n}", count = 2, gpu-mem = "24GiB" }]'
SLURM_CONF = """\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=all Nodes=localhost Default=YES
"""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Box:
    """A new home with two GPUs, which is eight slots of a quarter."""

    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder
        folder.mkdir()
        (folder / "box.toml").write_text(BOX)
        self.run("config apply box.toml")

    def run(self, line: str) -> str:
        variables = {"ALIQUOT_HOME": str(self.folder / "home"), "ALIQUOT_BOARD": "builtin"}
        return subprocess.run(
            [self.program, *line.split()],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.strip()

    def peak_mib(self) -> float:
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "fd").is_dir() and self.holds_lock(process):
                    status = (process / "status").read_text()
                    return int(status.split("VmHWM:")[1].split()[0]) / 1024
        raise RuntimeError("the daemon is not running")

    def holds_lock(self, process: Path) -> bool:
        lock = self.folder / "home/state/lock"
        return any(link.readlink() == lock for link in (process / "fd").iterdir())

    def drain(self) -> None:
        job = self.run(f"submit --gpu 1/4 --array 1-{TASKS} --log /dev/null -- true")
        self.run(f"wait {job}")


@contextlib.contextmanager
def box(program: str, folder: Path) -> Iterator[Box]:
    new = Box(program, folder)
    try:
        yield new
    finally:
        new.run("cancel --all")
        new.run("stop")


def drain_hyperqueue(cluster: LocalCluster, mark: Path) -> float:
    """Its client looks only once a second, so a last task marks the end."""
    job, client = Job(), cluster.client()
    tasks = [job.program(["true"], stdout=None, stderr=None) for _ in range(TASKS)]
    job.program(["touch", str(mark)], deps=tasks, stdout=None, stderr=None)
    began = time.time()
    submitted = client.submit(job)
    with contextlib.redirect_stderr(io.StringIO()):
        assert client.wait_for_jobs([submitted])
    return mark.stat().st_mtime - began


def drain_slurm(unpacked: Path, folder: Path) -> float:
    """Starts a tuned Slurm, and times one array on it."""
    (folder / "spool").mkdir(parents=True)
    plugins = next(unpacked.glob("usr/lib/*/slurm-wlm"))
    (folder / "slurm.conf").write_text(
        SLURM_CONF.format(folder=folder, plugins=plugins, slots=SLOTS)
    )
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    env = os.environ | {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
        "PATH": f"{unpacked}/usr/bin:{unpacked}/usr/sbin:{os.environ['PATH']}",
    }
    for name in ["slurmctld", "slurmd", "slurmstepd"]:
        with contextlib.suppress(FileExistsError):
            (unpacked / "usr/sbin" / name).symlink_to(f"{name}-wlm")

    def run(line: str) -> str:
        done = subprocess.run(
            line.split(), cwd=folder, env=env, capture_output=True, text=True, check=False
        )
        return done.stdout.strip()

    def until(line: str, output: str) -> None:
        deadline = time.monotonic() + 900
        while run(line) != output:
            assert time.monotonic() < deadline, f"`{line}` never gave {output!r}"
            time.sleep(0.5)

    def drain() -> None:
        assert run(f"sbatch --parsable --array 1-{TASKS} --output /dev/null --wrap true")
        until("squeue --noheader --format %i", "")

    files = " ".join(f"--{it}-file {folder}/munge.{it}" for it in ["key", "pid", "seed"])
    with contextlib.ExitStack() as servers:
        for line in [
            f"munged --foreground --force --socket {folder}/munge.sock {files}",
            "slurmctld -D -c",
            f"slurmd -D -N localhost -d {unpacked}/usr/sbin/slurmstepd",
        ]:
            log = servers.enter_context((folder / f"{line.split()[0]}.log").open("w"))
            server = servers.enter_context(
                subprocess.Popen(line.split(), env=env, stdout=log, stderr=log)
            )
            servers.callback(server.terminate)
            time.sleep(1)
        until("sinfo --noheader --format %t", "idle")
        elapsed = seconds(drain)
        states = run("squeue --noheader --array --states all --format %T").split()
        assert set(states) == {"COMPLETED"}, set(states)
        return elapsed


def row(name: str, figure: str, target: str = "") -> None:
    print(f"{name:<58}{figure:>12}  {target}", flush=True)


def compare_drains(program: str, slurm: Path, folder: Path) -> None:
    ours, theirs = [], []
    with (
        box(program, folder / "drain") as home,
        LocalCluster(str(folder / "hq"), WorkerConfig(SLOTS)) as cluster,
    ):
        for _ in range(ROUNDS):
            ours.append(seconds(home.drain))
            theirs.append(drain_hyperqueue(cluster, folder / "mark"))
        assert len(json.loads(home.run("jobs --json --state done"))["jobs"]) == ROUNDS * TASKS
    own = statistics.median(ours)
    row(
        f"Submit and drain {TASKS} on {SLOTS} slots",
        f"{own:.2f} s",
        f"({min(ours):.2f} to {max(ours):.2f})",
    )
    peer = statistics.median(theirs)
    row("  HyperQueue", f"{peer:.2f} s", f"{peer / own:.2f} times ours; target 1")
    peer = drain_slurm(slurm, folder / "slurm")
    row("  Slurm, tuned", f"{peer:.2f} s", f"{peer / own:.1f} times ours; target 20")


def compare_with_idle(program: str, folder: Path) -> None:
    with box(program, folder / "idle") as idle, box(program, folder / "full") as full:
        # Whole devices wait behind these for ever, and a quarter is free for `run`.
        for home in idle, full:
            home.run("acquire --gpu 3/4 --count 2 --service")
        times = [seconds(lambda: full.run("submit --array 1-10000 -- true")) for _ in range(10)]
        row(
            "Submit an array of 10,000, synced",
            f"{statistics.median(times) * 1000:.1f} ms",
            "target 100",
        )
        assert "100000 pending" in full.run("status")
        for line in ["run --gpu 1/4 -- true", "status", "jobs"]:
            pairs = [
                [seconds(partial(home.run, line)) for home in (idle, full)] for _ in range(200)
            ]
            ratio = statistics.median(busy / calm for calm, busy in pairs)
            busy = statistics.median(busy for _, busy in pairs) * 1000
            row(
                f"With 100,000 pending: {line}",
                f"{busy:.1f} ms",
                f"{ratio:.2f} times idle; target 2",
            )
        row("  the daemon's peak resident memory", f"{full.peak_mib():.1f} MiB", "target 40")
        full.run("cancel --all")
        each = seconds(lambda: [full.run("submit -- true") for _ in range(10_000)]) / 10
        row("Submit 10,000 jobs one by one, each", f"{each:.1f} ms")
        row("  the daemon's peak resident memory", f"{full.peak_mib():.1f} MiB")


def main() -> None:
    program, slurm = (Path(it).resolve() for it in sys.argv[1:3])
    for line in ["ip link set lo up", "ip address add 127.0.0.2/8 dev lo", "hostname localhost"]:
        subprocess.run(line.split(), check=True)
    # Not under /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        compare_with_idle(str(program), Path(folder))
        compare_drains(str(program), slurm, Path(folder))


if __name__ == "__main__":
    main()
