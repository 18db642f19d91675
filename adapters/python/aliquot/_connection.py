"""One connection to the daemon: JSON lines, with one request at a time."""

import contextlib
import json
import math
import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from . import _sockets
from ._errors import Unreachable, refusal
from ._home import Home

Message = dict[str, Any]

# When a reply is this late, the daemon is greeted on a second connection,
_LATE = 3
# and it counts as silent if that gets no answer in this time.
_GREETING = 9
SILENCE = _LATE + _GREETING
# The pause between tries to reach a daemon that is away.
RETRY = 0.2
# A daemon that starts well and is gone again before we connect is started this often.
_STARTS = 3


class Lost(Exception):
    """The connection has closed. `was_stopped` says that somebody told the daemon to stop."""

    def __init__(self, was_stopped: bool) -> None:
        super().__init__()
        self.was_stopped = was_stopped


class Connection:
    """One thread reads it. Another may `send` while that one waits in `receive`."""

    def __init__(self, home: Home, *, may_start: bool) -> None:
        self._home = home
        self._stream = _reach(home, may_start)
        self._input = bytearray()
        self._notices: deque[Message] = deque()
        self._was_stopped = False
        self._sent = self._answered = 0
        # If it is set, a silent daemon is reported to it, and waited for.
        self.on_silence: Callable[[], None] | None = None

    def close(self) -> None:
        _sockets.close(self._stream)

    def call(self, request: Message, deadline: float = math.inf) -> Message:
        """The reply to a request. Notices that come before it are kept for `receive`."""
        self.send(request)
        while "notice" in (message := self._read(deadline)):
            self._notices.append(message)
        if "error" in message:
            raise refusal(message["error"]["code"], message["error"]["message"])
        reply: Message = message["ok"]
        return reply

    def send(self, request: Message) -> None:
        line = json.dumps({"v": 1, **request}, ensure_ascii=False) + "\n"
        self._sent += 1
        # A failure shows in reading, after whatever the daemon said before it closed.
        with contextlib.suppress(OSError):
            self._stream.sendall(line.encode(errors="replace"), socket.MSG_NOSIGNAL)

    def receive(self) -> Message:
        """The next notice, or the whole reply to a `send`."""
        return self._notices.popleft() if self._notices else self._read(math.inf)

    def awaits_reply(self) -> bool:
        return self._answered < self._sent

    def _read(self, deadline: float) -> Message:
        while (end := self._input.find(b"\n")) < 0:
            self._await_input(deadline)
            try:
                more = self._stream.recv(1 << 16)
            except OSError:
                more = b""
            if not more:
                raise Lost(self._was_stopped)
            self._input += more
        message: Message = json.loads(self._input[:end])
        del self._input[: end + 1]
        self._was_stopped |= message.get("notice") == "stopping"
        if "notice" not in message:
            self._answered += 1
        return message

    def _await_input(self, deadline: float) -> None:
        while not _is_readable(self._stream, min(deadline - time.monotonic(), _LATE)):
            if time.monotonic() >= deadline:
                raise TimeoutError
            if not self.awaits_reply() or _answers(self._home) or _is_readable(self._stream, 0):
                continue
            if self.on_silence is None:
                raise Unreachable(
                    f"the daemon at {self._home.socket} has answered nothing for {SILENCE} seconds;"
                    " it may be suspended, and `aliquot doctor` says more"
                )
            self.on_silence()


def _is_readable(stream: socket.socket, patience: float) -> bool:
    poll = select.poll()
    poll.register(stream, select.POLLIN)
    return bool(poll.poll(max(patience, 0) * 1000))


def _answers(home: Home) -> bool:
    try:
        stream = _sockets.dial(home.socket, _GREETING)
    except OSError as error:
        # Only a full backlog is silence. A daemon that is stopping has no socket any more.
        return not isinstance(error, BlockingIOError)
    try:
        with contextlib.suppress(OSError):
            stream.sendall(b'{"op":"hello"}\n', socket.MSG_NOSIGNAL)
        return _is_readable(stream, _GREETING)
    finally:
        _sockets.close(stream)


def _reach(home: Home, may_start: bool) -> socket.socket:
    complaint = ""
    try:
        for _ in range(_STARTS if may_start else 0):
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                return _sockets.dial(home.socket, SILENCE)
            if complaint := home.start_daemon():
                break
        return _sockets.dial(home.socket, SILENCE)
    except PermissionError:
        message = f"you may not use the daemon at {home.socket}: its home is private"
        raise refusal("not_permitted", message) from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        plain = f"no daemon answers at {home.socket} ({cause}); `aliquot doctor` says why"
        raise Unreachable(complaint or plain) from None
