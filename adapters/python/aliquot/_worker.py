"""The process that runs one call of an executor.

It reads the call from one open file and writes an `Answer` to another. Unlike pipes, files cannot
block either side, whoever dies or forks.
"""

import os
import pickle
import sys
import traceback
from typing import IO, Any, NamedTuple

from . import _script
from ._errors import Error


class Answer(NamedTuple):
    # A pickle of its own, so that the traceback arrives even if this cannot be read.
    pickled: bytes
    # It is there if the call raised.
    traceback: str | None


def command(call: int, answer: int) -> list[str]:
    """The command line of a worker with these two open files, and this process's `sys.path`."""
    start = "import sys; sys.path[:] = sys.argv[3:]; import aliquot._worker as w; w.main()"
    path = [entry for entry in sys.path if isinstance(entry, str)]
    ours = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    path += [ours] * (ours not in path)
    return [sys.executable, "-c", start, str(call), str(answer), *path]


def pack(function: object, args: object, kwargs: object) -> bytes:
    """The content of the first file."""
    return pickle.dumps((sys.argv, _script.locate())) + pickle.dumps((function, args, kwargs))


def main() -> None:
    files = [int(word) for word in sys.argv[1:3]]
    for file in files:
        os.set_inheritable(file, False)
    pid = os.getpid()
    try:
        with open(files[0], "rb") as call:
            sys.argv, script = pickle.load(call)
            function, args, kwargs = _Reader(call, script).load()
        answer = Answer(pickle.dumps(function(*args, **kwargs)), None)
    except BaseException as error:  # noqa: BLE001 - the caller gets it, whatever it is.
        answer = Answer(_pickled(error), traceback.format_exc())
    # A child that the call forked may come back here too.
    if os.getpid() == pid:
        with open(files[1], "wb") as out:
            pickle.dump(answer, out)
    sys.exit(0 if answer.traceback is None else 1)


def _pickled(error: BaseException) -> bytes:
    try:
        return pickle.dumps(error)
    except Exception as why:  # noqa: BLE001 - pickling runs the exception's own code.
        return pickle.dumps(Error(f"the call raised {error!r}, which cannot be pickled: {why}"))


class _Reader(pickle.Unpickler):
    """Imports the caller's main script only for a call that names something in it."""

    def __init__(self, file: IO[bytes], script: dict[str, str]) -> None:
        super().__init__(file)
        self._script = script

    def find_class(self, module: str, name: str, /) -> Any:
        if module not in _script.NAMES:
            return super().find_class(module, name)
        script, self._script = self._script, {}
        _script.load(script)
        try:
            return super().find_class("__main__", name)
        except AttributeError:
            raise Error(
                f"a worker cannot import `{name}`, which was defined in a notebook, at a prompt or"
                ' under `if __name__ == "__main__":`; move it to the top level of a module'
            ) from None
