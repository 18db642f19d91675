"""Finding the daemon's home and the `aliquot` command, as the command itself does."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ._errors import Error, Unreachable

_SYSTEM = Path("/var/lib/aliquot")


@dataclass(frozen=True)
class Home:
    """The folder with a daemon's socket."""

    path: Path
    # `ALIQUOT_HOME` named it. The command makes a user's own home private only if it did not.
    is_named: bool

    @staticmethod
    def find() -> "Home":
        if named := os.environ.get("ALIQUOT_HOME"):
            return Home(Path(named).absolute(), True)
        if _SYSTEM.is_dir():
            return Home(_SYSTEM, False)
        state = Path(os.environ.get("XDG_STATE_HOME", ""))
        if not state.is_absolute():
            state = Path.home() / ".local/state"
        return Home(state / "aliquot" / _machine_name(), False)

    @property
    def socket(self) -> Path:
        return self.path / "aliquot.sock"

    def start_daemon(self) -> str:
        """Has the command start the daemon, if it may. Gives what the command complained of."""
        try:
            command = [program(), "status"]
        except Error as error:
            raise Unreachable(f"no daemon answers at {self.socket}, and {error}") from None
        done = subprocess.run(
            command,
            env={**os.environ, "ALIQUOT_HOME": str(self.path) if self.is_named else ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        complaint = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
        return complaint if done.returncode else ""

    def command_on(self, lease: str) -> list[str]:
        """The words that put the command after them on a lease, whatever its environment."""
        run = [program(), "run", "--quiet", "--lease", lease, "--"]
        return ["/usr/bin/env", f"ALIQUOT_HOME={self.path}", *run]


def program() -> str:
    """The path of the `aliquot` command."""
    found = shutil.which("aliquot")
    if found is None:
        raise Error("the `aliquot` command is not on PATH; install it, or add its folder to PATH")
    return os.path.abspath(found)


def _machine_name() -> str:
    try:
        prefix = re.match(rb"[0-9a-fA-F]{8}", Path("/etc/machine-id").read_bytes())
    except OSError:
        prefix = None
    return prefix[0].decode() if prefix else "local"
