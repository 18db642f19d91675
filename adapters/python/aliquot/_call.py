"""One call of an executor, as the caller's process sees it: its lease, worker and outcome."""

import os
import pickle
import signal
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

from . import _worker
from ._connection import Message
from ._errors import Ended, Error, Failed
from ._holder import Holder
from ._home import Home


class WorkerTraceback(Exception):
    """The cause of an exception from a worker. It shows where that was raised."""


class Call:
    """It has the arguments, folder and environment of the moment at which it was made."""

    def __init__(
        self,
        home: Home,
        fields: Message,
        function: Callable[..., object],
        args: object,
        kwargs: object,
    ) -> None:
        self._name = str(getattr(function, "__qualname__", type(function).__qualname__))
        try:
            self._packed = _worker.pack(function, args, kwargs)
        except Exception as why:
            raise Error(
                f"the call of `{self._name}` cannot be sent to a worker: {why}; use a function from"
                " the top level of a module, and arguments that can be pickled"
            ) from why
        self._folder, self._environment = os.getcwd(), os.environ.copy()
        self._is_terminated = False
        self.holder = Holder(home, {**fields, "command": ["python", self._name]})

    def terminate(self) -> None:
        """Has the daemon end the worker, as it does any job."""
        self._is_terminated = True
        self.holder.leave(insist=True)

    def run(self) -> Any:
        """Runs it on its lease, which is granted, and gives that back before the outcome."""
        status = None
        try:
            status, answer = self._run_worker()
        finally:
            self.holder.release(status)
        # A call that catches SIGTERM and returns has its result, whatever became of the lease.
        if answer is not None and answer.traceback is None:
            return self._unpickled(answer)
        error = self.holder.cause
        if error is None and self._is_terminated:
            error = Ended(f"the executor ended the call of `{self._name}`", "released")
        if answer is None:
            raise error or Failed(f"the worker of `{self._name}` {_fate(status)}", status)
        raise error or self._unpickled(answer) from WorkerTraceback(f"\n{answer.traceback}")

    def _run_worker(self) -> tuple[int, _worker.Answer | None]:
        on_lease = self.holder.home.command_on(self.holder.lease["lease"])
        with tempfile.TemporaryFile() as call, tempfile.TemporaryFile() as answer:
            call.write(self._packed)
            call.seek(0)
            self._packed = b""
            files = (call.fileno(), answer.fileno())
            status = subprocess.call(
                [*on_lease, *_worker.command(*files)],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                pass_fds=files,
            )
            status = 128 - status if status < 0 else status
            answer.seek(0)
            try:
                return status, pickle.load(answer)
            except (EOFError, pickle.UnpicklingError):
                return status, None

    def _unpickled(self, answer: _worker.Answer) -> Any:
        try:
            return pickle.loads(answer.pickled)
        except Exception as why:
            what = "the result" if answer.traceback is None else "an exception"
            error = Error(f"{what} of `{self._name}` cannot be unpickled: {why!r}")
            if answer.traceback is not None:
                return error
            raise error from why


def _fate(status: int) -> str:
    if status - 128 in list(signal.Signals):
        return f"was killed by {signal.Signals(status - 128).name}"
    return f"exited with status {status} and no result; any message is on standard error"
