"""What the tests have workers and jobs do."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def where() -> tuple[int, str, str]:
    return os.getpid(), os.environ["ALIQUOT_LEASE"], os.environ["CUDA_VISIBLE_DEVICES"]


def stay(name: str) -> tuple[int, str, str]:
    """Says that it runs, and goes on until it is dismissed or its test is over."""
    folder = Path.cwd()
    (folder / f"{name}.pid").write_text(str(os.getpid()))
    while folder.exists() and not (folder / f"{name}.go").exists():
        time.sleep(0.02)
    return where()


def stay_until_told(name: str) -> str:
    signal.signal(signal.SIGTERM, lambda *_: Path(f"{name}.go").touch())
    stay(name)
    return "saved"


def stay_regardless(name: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    stay(name)


def leave_a_child() -> int:
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid


def fork_and_return() -> str:
    if child := os.fork():
        os.waitpid(child, 0)
    return "parent" if child else "child"


class Fussy(Exception):
    """It can be pickled, but not unpickled."""

    def __init__(self, first: int, second: int) -> None:
        super().__init__(first + second)


def raise_fussy() -> None:
    raise Fussy(1, 2)


def raise_unpicklable() -> None:
    raise ValueError(threading.Lock())


def train(x: float, name: str) -> tuple[float, str, str]:
    _, lease, device = stay(name)
    return (x - 2) ** 2, lease, device


def staying(name: str) -> list[str]:
    """A command that does `stay`."""
    return [sys.executable, __file__, name]


if __name__ == "__main__":
    stay(sys.argv[1])
