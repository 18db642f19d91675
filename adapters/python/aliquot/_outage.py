"""Asking for a lease while the arbiter is out of reach.

The daemon holds a request only for as long as a reset of the board takes. One that was told to wait
longer, by `timeout` or `service`, waits here and is then sent again.
"""

import math
import time
from collections.abc import Callable

from ._connection import Connection, Message
from ._errors import Unreachable

# How often the daemon is asked whether the arbiter is back.
_POLL = 0.5


class Patience:
    """How long one request waits for the arbiter, counted from now."""

    def __init__(self, request: Message, timeout: float | None) -> None:
        self._request = request
        is_service = "service" in request and "no_wait" not in request
        self._waits = timeout is not None or is_service
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    def ask(self, connection: Connection, pause: Callable[[float], None]) -> Message:
        """Sends the request, and again after each outage. `pause` sleeps, or raises to give up."""
        was_in_reach = False
        while True:
            try:
                return connection.call(self._request)
            except Unreachable as refusal:
                if not self._waits or connection.awaits_reply():
                    raise
                # The arbiter may have come back just after the refusal. If a second one comes with
                # the arbiter in reach, its cause is another, such as a full disk.
                is_in_reach = not self._sit_out(connection, pause, refusal)
                if was_in_reach and is_in_reach:
                    raise
                was_in_reach = is_in_reach

    def _sit_out(
        self, connection: Connection, pause: Callable[[float], None], refusal: Unreachable
    ) -> bool:
        """Waits until the arbiter is in reach, and says whether it was not at first."""
        has_waited = False
        while (left := self._deadline - time.monotonic()) > 0:
            if left < math.inf:
                self._request["timeout"] = f"{math.ceil(left * 1000)}ms"
            if connection.call({"op": "board_info"})["connected"]:
                return has_waited
            pause(min(left, _POLL))
            has_waited = True
        raise Unreachable(f"the arbiter was not back before the timeout: {refusal}") from None
