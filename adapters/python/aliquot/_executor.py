"""The executor: which call asks for a slice next, and what becomes of its future."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from . import _script
from ._call import Call
from ._errors import Error
from ._home import Home, program
from ._request import Request, fields_of, whole

if TYPE_CHECKING:
    from typing_extensions import Unpack

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Executor(concurrent.futures.Executor):
    """Runs each call in a new process, on a slice of its own, and at most `max_workers` at once.

    Only the next call is in line at the daemon, so any number may be submitted. A future is
    pending, and can be cancelled, until its slice is granted.
    """

    def __init__(self, max_workers: int = 64, **request: Unpack[Request]) -> None:
        program()
        self._fields = fields_of(request)
        self._timeout = request.get("timeout") or None
        self._home = Home.find()
        self._pid = os.getpid()
        self._places = threading.Semaphore(whole("max_workers", max_workers, 1))
        self._lock = threading.RLock()
        self._unfinished: dict[Future[Any], Call] = {}
        # Those of them that have not yet asked for a slice.
        self._line: OrderedDict[Future[Any], Call] = OrderedDict()
        self._is_dispatching = self._is_shut = False

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """Puts `fn(*args, **kwargs)` in line. It is pickled now, and so is its outcome later."""
        _script.refuse_during_import("Executor.submit")
        if os.getpid() != self._pid:
            raise RuntimeError("this executor belongs to the parent process; make one in the child")
        call = Call(self._home, self._fields, fn, args, kwargs)
        future: Future[_T] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._is_dispatching:
                _start(self._dispatch)
                self._is_dispatching = True
            self._unfinished[future] = self._line[future] = call
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. In a forked child it does nothing."""
        futures = list(self._shut())
        if cancel_futures:
            # From the back, so that none moves up and asks for a slice.
            for future in reversed(futures):
                future.cancel()
        if wait:
            concurrent.futures.wait(futures)

    def terminate_workers(self) -> None:
        """Shuts down, cancels the pending calls and has the running ones ended, without waiting."""
        self.shutdown(wait=False, cancel_futures=True)
        for call in self._shut().values():
            call.terminate()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        # Whoever presses Ctrl-C or calls `sys.exit` does not mean to sit through the other calls.
        try:
            if kind is None or issubclass(kind, Exception):
                self.shutdown()
        finally:
            self.terminate_workers()
            self.shutdown()
        return False

    def _shut(self) -> dict[Future[Any], Call]:
        if os.getpid() != self._pid:
            return {}
        with self._lock:
            self._is_shut = True
            return self._unfinished.copy()

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            call = self._unfinished.pop(future)
            was_in_line = self._line.pop(future, None) is not None
        if was_in_line:
            future.set_running_or_notify_cancel()
        elif future.cancelled():
            call.holder.release()

    def _dispatch(self) -> None:
        while True:
            self._places.acquire()
            with self._lock:
                if not self._line:
                    self._is_dispatching = False
                    self._places.release()
                    return
                future, call = self._line.popitem(last=False)
            self._admit(future, call)

    def _admit(self, future: Future[Any], call: Call) -> None:
        failure: Exception | None = None
        try:
            call.holder.hold(self._timeout)
        except (Error, RuntimeError) as error:
            failure = error
        is_wanted = future.set_running_or_notify_cancel()
        if is_wanted and failure is None:
            try:
                _start(lambda: self._run(future, call))
                return
            except RuntimeError as error:
                failure = error
        call.holder.leave()
        self._places.release()
        if is_wanted:
            future.set_exception(failure)

    def _run(self, future: Future[Any], call: Call) -> None:
        try:
            try:
                result = call.run()
            finally:
                self._places.release()
        except BaseException as error:  # noqa: BLE001 - the future passes it on.
            future.set_exception(error)
        else:
            future.set_result(result)


def _start(work: Callable[[], None]) -> None:
    """The interpreter waits for these threads at its exit, and so for the calls."""
    threading.Thread(target=work, name="aliquot-executor", daemon=False).start()
