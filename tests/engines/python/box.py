"""A daemon for each test, with two declared GPUs, and ways to watch it."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

T = TypeVar("T")

PATIENCE = 90
CONFIG = """
grace = "{grace}"
default-queue = "main"
[[device]]
id = "gpu0"
gpu-mem = "24GiB"
[[device]]
id = "gpu1"
gpu-mem = "24GiB"
[[queue]]
name = "main"
capacity = "100%"
[[queue]]
name = "spare"
capacity = "0%"
preemptible = true
"""


def eventually(probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_gone(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


class BoxTest(unittest.TestCase):
    board = "builtin"

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        variables = mock.patch.dict(
            os.environ, ALIQUOT_HOME=str(self.folder / "home"), ALIQUOT_BOARD=self.board
        )
        variables.start()
        self.addCleanup(variables.stop)
        self.configure(grace="10m")
        self.addCleanup(self.clear_away)

    def clear_away(self) -> None:
        self.configure(grace="1s")
        subprocess.run(["aliquot", "cancel", "--all"], capture_output=True, check=False)
        left = [lease["lease"] for lease in self.leases()]
        if left:
            self.cli("release", *left)
        self.cli("stop")

    def configure(self, grace: str) -> None:
        (self.folder / "box.toml").write_text(CONFIG.format(grace=grace))
        self.cli("config", "apply", str(self.folder / "box.toml"))

    def cli(self, *words: str) -> str:
        done = subprocess.run(["aliquot", *words], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def leases(self, state: str | None = None) -> list[dict[str, Any]]:
        leases = json.loads(self.cli("status", "--json"))["leases"]
        return [lease for lease in leases if state in (None, lease["state"])]

    def daemon(self) -> int:
        self.cli("status")
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(os.environ["ALIQUOT_HOME"] + "/aliquot.sock")
            stream.sendall(b'{"op": "hello"}\n')
            with stream.makefile() as lines:
                return int(json.loads(lines.readline())["ok"]["pid"])

    def crash_daemon(self) -> None:
        pid = self.daemon()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: is_gone(pid))

    def start(self, *command: str) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def script(self, text: str) -> "subprocess.Popen[str]":
        """Starts a program of its own, in which Ctrl-C works however the tests were started."""
        start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        (self.folder / "script.py").write_text(start + textwrap.dedent(text))
        return self.start(sys.executable, "-u", "script.py")

    def line_of(self, process: "subprocess.Popen[str]") -> str:
        assert process.stdout
        return str(process.stdout.readline()).strip()

    def output_of(self, process: "subprocess.Popen[str]") -> str:
        output = process.communicate(timeout=PATIENCE)[0]
        self.assertEqual(process.returncode, 0, output)
        return output

    def worker(self, name: str) -> int:
        """The pid of the `work.stay` with this name, once that runs."""
        file = self.folder / f"{name}.pid"
        return int(eventually(lambda: file.read_text() if file.exists() else None))

    def dismiss(self, name: str) -> None:
        (self.folder / f"{name}.go").touch()
