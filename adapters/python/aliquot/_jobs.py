"""Submitted jobs."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import signal as signals
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _script
from ._connection import RETRY, SILENCE, Connection, Lost, Message
from ._errors import Failed, Unreachable
from ._home import Home
from ._request import Request, fields_of, seconds, whole
from ._words import Word, words_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

_UNFINISHED = ("pending", "held", "running")
_FATES = {"timeout": "ran out of time", "cancelled": "was cancelled"}
# A request is sent this often to a daemon that goes away each time before it replies.
_TRIES = 5
# The seconds by which a warning comes before the end, unless the caller says.
_AHEAD = 60


def submit(
    command: Sequence[Word],
    *,
    name: str | None = None,
    array: str | None = None,
    after: Iterable[Job | str] = (),
    after_any: Iterable[Job | str] = (),
    begin: datetime | float | None = None,
    hold: bool = False,
    retry: int = 0,
    requeue: bool = False,
    restart: bool = False,
    signal: int | tuple[int, float] | None = None,
    log: str | os.PathLike[str] | None = None,
    notify: str | None = None,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
    **request: Unpack[Request],
) -> Job:
    """Stores a job, as `aliquot submit` does. It outlives this process.

    `begin` is a time, or seconds from now. `signal` is a signal, or one and the seconds by which it
    comes before the end. `cwd` and `env` replace this process's own, as in `subprocess`.
    """
    _script.refuse_during_import("submit")
    fields = fields_of(request)
    if "no_wait" in fields:
        raise ValueError("a submitted job waits for its turn; give a timeout above 0, or none")
    if restart and retry:
        raise ValueError("a job with restart is started again however it ends; leave out retry")
    if not isinstance(notify, str | None):
        raise TypeError(f"notify must be a shell command, as text, and is {notify!r}")
    variables = os.environ.copy() if env is None else env
    if not isinstance(array, str | None):
        raise TypeError(f"array must be text, such as '0-99%8', and is {array!r}")
    for key, value in variables.items():
        if not isinstance(value, str | bytes | os.PathLike):
            raise TypeError(f"env[{key!r}] must be text; use str() on {value!r}")
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    submission = {
        "op": "submit",
        "request": {"key": uuid.uuid4().hex, **fields},
        "folder": _text(Path(os.fsdecode("." if cwd is None else cwd)).absolute()),
        "setting": {
            "command": [_text(word) for word in words_of(command)],
            "environment": [[_text(key), _text(value)] for key, value in variables.items()],
            "umask": _umask(),
            "open_files": None if open_files == resource.RLIM_INFINITY else open_files,
            "warning": None if signal is None else _warning(signal),
            "notify": notify,
        },
        "name": name,
        "array": array,
        "after": _ids(after),
        "after_any": _ids(after_any),
        "begin_ms": 0 if begin is None else _begin_ms(begin),
        "hold": bool(hold),
        "retry": whole("retry", retry, 0),
        "requeue": bool(requeue),
        "restart": bool(restart),
        "log": None if log is None else os.fspath(log),
    }
    return Job(_ask(Home.find(), submission)["job"])


class Job:
    """A submitted job, such as `Job("j17")`, or one task of an array, such as `Job("j17_3")`."""

    def __init__(self, id: str) -> None:
        self.id = id
        self._home = Home.find()

    def status(self) -> dict[str, Any]:
        """Its row of the socket API, with `state`, `exit_status`, `log` and more."""
        (row,) = _ask(self._home, {"op": "jobs", "select": {"jobs": [self.id]}})["jobs"]
        if isinstance(row.get("log"), list):
            row["log"] = os.fsdecode(bytes(row["log"]))
        return dict(row)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for its end, and raises `Failed` unless it is `done`.

        After `timeout` seconds it raises `TimeoutError`, and the job goes on.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else seconds("timeout", timeout))
        # Somebody may rerun it between its end and our look at it.
        while (row := self.status())["state"] in _UNFINISHED:
            try:
                self._await_end(deadline)
            except TimeoutError:
                message = f"{self.id} has not ended after {timeout} seconds, and goes on"
                raise TimeoutError(message) from None
        if row["state"] != "done":
            raise Failed(_in_words(row), row.get("exit_status"))

    def cancel(self) -> None:
        """Ends it, and returns once it is gone. It is no error if it has ended already."""
        changed = _ask(self._home, {"op": "cancel", "jobs": [self.id]})
        if changed.get("stopping"):
            self._await_end(math.inf, "wait_cancelled")

    def unhold(self) -> None:
        """Lets it start, if it is held."""
        _ask(self._home, {"op": "unhold", "jobs": [self.id]})

    def __repr__(self) -> str:
        return f"aliquot.Job({self.id!r})"

    def _await_end(self, deadline: float, op: str = "wait_jobs") -> None:
        """Rides out any absence of the daemon, but does not start one that somebody stopped."""
        start_at = 0.0
        while time.monotonic() < deadline:
            may_start = time.monotonic() >= start_at
            try:
                connection = Connection(self._home, may_start=may_start)
            except Unreachable:
                if may_start:
                    start_at = time.monotonic() + SILENCE
            else:
                try:
                    connection.call({"op": op, "jobs": [self.id]}, deadline)
                    return
                except Lost as lost:
                    start_at = math.inf if lost.was_stopped else time.monotonic() + 1
                finally:
                    connection.close()
            time.sleep(RETRY)
        raise TimeoutError


def _ask(home: Home, request: Message) -> Message:
    """The reply to a request that is safe to repeat."""
    for _ in range(_TRIES):
        connection = Connection(home, may_start=True)
        with contextlib.closing(connection), contextlib.suppress(Lost):
            return connection.call(request)
        time.sleep(RETRY)
    raise Unreachable(f"the daemon at {home.socket} keeps going away; `aliquot doctor` says why")


def _in_words(row: Message) -> str:
    tasks = ", ".join(f"{count} {state}" for state, count in row.get("tasks", {}).items() if count)
    cause = "; ".join(part for part in (tasks, row.get("reason")) if part)
    log = f" (its log is {row['log']})" if row.get("log") and row.get("tries") else ""
    fate = _FATES.get(row["state"], row["state"])
    return f"{row['job']} {fate}{cause and ': '}{cause}{log}"


def _ids(jobs: Iterable[Job | str]) -> list[str]:
    if isinstance(jobs, Job | str):
        jobs = [jobs]
    return [job.id if isinstance(job, Job) else job for job in jobs]


def _begin_ms(begin: datetime | float) -> int:
    at = begin.timestamp() if isinstance(begin, datetime) else time.time() + seconds("begin", begin)
    return max(math.ceil(at * 1000), 0)


def _warning(signal: int | tuple[int, float]) -> Message:
    number, ahead = signal if isinstance(signal, tuple) else (signal, _AHEAD)
    catchable = {it for it in signals.Signals if it < signals.SIGRTMIN}
    if number not in catchable - {signals.SIGKILL, signals.SIGSTOP}:
        raise ValueError(f"signal must be one to catch, such as signal.SIGUSR2, and is {number!r}")
    return {"signal": int(number), "ahead_ms": math.ceil(seconds("signal's time", ahead) * 1000)}


def _text(word: Word) -> str | list[int]:
    """What is not UTF-8 travels as a list of bytes."""
    raw = os.fsencode(word)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)


def _umask() -> int | None:
    """`os.umask` can read it only by changing it, under the feet of other threads."""
    for line in Path("/proc/self/status").read_bytes().splitlines():
        if line.startswith(b"Umask:"):
            return int(line.split()[1], 8)
    return None
