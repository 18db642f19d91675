"""The exceptions, and which one stands for each refusal of the daemon."""


class Error(Exception):
    """Aliquot refused or could not do something. `code` is the error code of the socket API."""

    # Tracebacks and pickles then have the public name.
    __module__ = "aliquot"
    code: str = "invalid"


class Never(Error):
    """The request can never be granted."""

    __module__ = "aliquot"
    code = "never"


class NoRoom(Error):
    """There was no room within `timeout`, or a table is full. Nothing is left in line."""

    __module__ = "aliquot"
    code = "no_room"


class Unreachable(Error):
    """The daemon or its arbiter cannot be reached."""

    __module__ = "aliquot"
    code = "unreachable"


class Ended(Error):
    """A lease was ended from outside, for a `reason` such as `preempted` or `out_of_time`."""

    __module__ = "aliquot"
    code = "ended"

    def __init__(self, message: str, reason: str = "lost") -> None:
        super().__init__(message)
        self.reason = reason


class Failed(Error):
    """A job did not succeed, or a worker gave no result. A signal's `exit_status` is 128 + N."""

    __module__ = "aliquot"
    code = "failed"

    def __init__(self, message: str, exit_status: int | None = None) -> None:
        super().__init__(message)
        self.exit_status = exit_status


_KINDS: dict[str, type[Error]] = {
    "never": Never,
    "no_room": NoRoom,
    "limit": NoRoom,
    "unreachable": Unreachable,
    "version": Unreachable,
    "ended": Ended,
}


def refusal(code: str, message: str) -> Error:
    """The exception for an error of the socket API, whose code may be newer than this package."""
    error = _KINDS.get(code, Error)(message)
    error.code = code
    return error
