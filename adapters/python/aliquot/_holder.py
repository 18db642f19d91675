"""Holding one lease, from the request to its end, through restarts of the daemon."""

import contextlib
import os
import threading
import time
import uuid

from ._connection import RETRY, SILENCE, Connection, Lost, Message
from ._errors import Ended, Error, Never, NoRoom, Unreachable
from ._home import Home
from ._outage import Patience

# After a crash, whoever supervises the daemon gets this long to start it first.
_HEAD_START = 1.0
# The id of the greeting that goes just before our release. News that comes before its reply is of
# what others did to the lease.
_MARK = 1


class Holder:
    """A thread of its own does all the talking.

    So news of the lease is heard while the caller works, an interrupt never cuts an exchange in
    half, and a release reaches a daemon that comes back after the caller has gone on.
    """

    def __init__(self, home: Home, fields: Message) -> None:
        self.home = home
        # The lease as it was granted.
        self.lease: Message = {}
        self.ending = threading.Event()
        # Why the lease has ended or must end, unless that is our own doing.
        self.cause: Error | None = None
        # The slice was freed before we gave it back.
        self.was_taken = False
        self._request = {"op": "acquire", "key": uuid.uuid4().hex, **fields}
        self._patience: Patience
        self._pid = os.getpid()
        self._name: Message = {}
        self._changed = threading.Condition()
        self._connection: Connection | None = None
        self._is_started = self._is_granted = self._is_over = False
        self._is_away = self._is_leaving = self._insists = self._has_released = False
        self._farewell: Message = {}

    def hold(self, timeout: float | None) -> None:
        """Asks, and waits for the grant. Whatever is raised, the request is withdrawn."""
        self._patience = Patience(self._request, timeout)
        try:
            with self._changed:
                if not self._is_leaving:
                    threading.Thread(target=self._keep, name="aliquot-lease", daemon=True).start()
                    self._is_started = True
                # The daemon keeps the time for as long as it is there.
                if not self._changed.wait_for(self._is_settled, timeout):
                    self._changed.wait_for(lambda: self._is_settled() or self._is_away, SILENCE)
                if self._is_granted:
                    return
                if self._is_settled():
                    raise self.cause or _withdrawn()
        except BaseException:
            self.release()
            raise
        self.leave()
        raise Unreachable(f"the daemon at {self.home.socket} was not back within {timeout} seconds")

    def leave(self, *, exit_status: int | None = None, insist: bool = False) -> None:
        """Starts to end the lease. With `insist`, a daemon that is away is started for that."""
        with self._changed:
            self._insists |= insist
            if self._is_leaving:
                return
            self._is_leaving = True
            if exit_status is not None:
                self._farewell = {"exit_status": exit_status}
            if self._connection is None:
                # It may be back by now, so it gets one more try before `release` goes on.
                self._is_away = False
            self._send_release()
            self._changed.notify_all()

    def release(self, exit_status: int | None = None) -> None:
        """Ends the lease, and waits until its slice is free or the daemon proves to be away."""
        if self.is_inherited():
            return
        self.leave(exit_status=exit_status)
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or self._is_away or not self._is_started)

    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which holds nothing."""
        return os.getpid() != self._pid

    def _is_settled(self) -> bool:
        return self._is_granted or self._is_over or self._is_leaving

    def _send_release(self) -> None:
        if self._connection is not None and self._is_leaving:
            self._connection.send({"op": "hello", "id": _MARK})
            self._connection.send({"op": "release", **self._name, **self._farewell})

    def _keep(self) -> None:
        try:
            self._see_through()
        except Error as error:
            self._finish(error)
        except BaseException as error:
            self._finish(Unreachable(f"cannot talk to the daemon at {self.home.socket}: {error!r}"))
            raise

    def _see_through(self) -> None:
        connection = Connection(self.home, may_start=True)
        while True:
            try:
                self._follow(connection)
                return
            except Lost as lost:
                was_stopped = lost.was_stopped
            finally:
                with self._changed:
                    self._has_released |= self._is_leaving and self._connection is not None
                    self._connection = None
                connection.close()
            connection = self._reconnect(was_stopped)

    def _reconnect(self, was_stopped: bool) -> Connection:
        start_at = time.monotonic() + _HEAD_START
        while True:
            with self._changed:
                self._changed.wait(RETRY)
                needs_daemon = self._insists or not (was_stopped or self._is_settled())
            may_start = needs_daemon and time.monotonic() >= start_at
            try:
                return Connection(self.home, may_start=may_start)
            except Error:
                self._set_away(True)
            if may_start:
                start_at = time.monotonic() + SILENCE

    def _set_away(self, is_away: bool) -> None:
        with self._changed:
            self._is_away = is_away
            self._changed.notify_all()

    def _follow(self, connection: Connection) -> None:
        """Follows the lease to its end, unless the connection is lost first."""
        news = self._attach(connection) if self._name else self._ask(connection)
        while "state" in news:
            self._hear(connection, news)
            news = self._next_news(connection)
        self._finish(self._error_for(news))

    def _ask(self, connection: Connection) -> Message:
        lease = self._patience.ask(connection, self._pause)
        # In a home that was made anew, the same id would be somebody else's lease.
        self._name = {name: lease[name] for name in ("lease", "ledger") if name in lease}
        connection.on_silence = lambda: self._set_away(True)
        return lease

    def _pause(self, seconds: float) -> None:
        with self._changed:
            self._is_away = False
            if self._changed.wait_for(lambda: self._is_leaving, seconds):
                raise _withdrawn()

    def _attach(self, connection: Connection) -> Message:
        # From here on, to close the connection would be to give the slice back.
        connection.on_silence = lambda: self._set_away(True)
        while True:
            try:
                return connection.call({"op": "attach", **self._name})
            except (Unreachable, NoRoom):
                self._set_away(True)
                time.sleep(RETRY)
            except Error as error:
                if error.code in ("ended", "unknown_lease"):
                    with contextlib.suppress(Error):
                        return connection.call({"op": "wait", **self._name})
                return {"reason": "lost", "message": str(error)}

    def _next_news(self, connection: Connection) -> Message:
        """The lease or, with no `state`, how it ended."""
        while True:
            message = connection.receive()
            if message.get("id") == _MARK:
                self._has_released = True
                continue
            if "error" in message:
                # The release was refused, as while the board is away. It is tried again.
                self._set_away(True)
                raise Lost(was_stopped=False)
            news: Message = message.get("ok", message)
            is_known = "state" in news or "ok" in message or message.get("notice") == "ended"
            if is_known and news.get("lease") == self._name["lease"]:
                return news

    def _hear(self, connection: Connection, lease: Message) -> None:
        has_slice = lease["state"] in ("granted", "preempting")
        with self._changed:
            if has_slice and not self._is_granted:
                self.lease, self._is_granted = lease, True
            if lease["state"] == "preempting":
                if not self._has_released:
                    words = (
                        f"lease {lease['lease']} was ended: {lease.get('reason', 'it must end')}"
                    )
                    self.cause = self.cause or Ended(words, lease.get("ending", "lost"))
                self.ending.set()
            if self._connection is None:
                self._connection = connection
                self._send_release()
            self._is_away = False
            self._changed.notify_all()

    def _error_for(self, ended: Message) -> Error | None:
        reason, message = ended["reason"], ended["message"]
        if self._has_released and reason in ("released", "disconnected"):
            return None
        if not self._is_granted and reason in ("timed_out", "impossible"):
            return (NoRoom if reason == "timed_out" else Never)(message)
        return Ended(f"lease {self._name['lease']} was ended: {message}", reason)

    def _finish(self, error: Error | None) -> None:
        with self._changed:
            self.cause = self.cause or error
            self.was_taken = self._is_granted and not self._has_released
            self._is_over = True
            self.ending.set()
            self._changed.notify_all()


def _withdrawn() -> Ended:
    return Ended("the request was withdrawn", "released")
