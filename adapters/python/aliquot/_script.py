"""The caller's main script, which a worker imports if a call needs something from it."""

import multiprocessing.spawn
import os
import sys

from ._errors import Error

# A worker imports it under the second name. `multiprocessing` makes that lead to the first.
NAMES = ("__main__", "__mp_main__")

_is_importing = False


def locate() -> dict[str, str]:
    """What `load` needs in another process. It is empty in a notebook or at a prompt."""
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return {"init_main_from_name": name}
    path = getattr(main, "__file__", None)
    return {"init_main_from_path": os.path.abspath(path)} if path and os.path.isfile(path) else {}


def load(location: dict[str, str]) -> None:
    global _is_importing
    _is_importing = True
    try:
        multiprocessing.spawn.prepare(location)
    finally:
        _is_importing = False


def refuse_during_import(what: str) -> None:
    """Otherwise each worker would run the whole script again, and start workers of its own."""
    if _is_importing:
        raise Error(
            f"the main script called `{what}` while a worker was importing it;"
            ' put that part of the script under `if __name__ == "__main__":`'
        )
