"""Slices of a GPU, from the Aliquot daemon of this box.

`Executor` runs each call in a process and on a slice of its own, `acquire` holds a slice for a
`with` block, and `submit` stores a job. None of them changes `os.environ`.
"""

from ._errors import Ended, Error, Failed, Never, NoRoom, Unreachable
from ._executor import Executor
from ._jobs import Job, submit
from ._request import Request
from ._slice import Slice, acquire

__all__ = [
    "Ended",
    "Error",
    "Executor",
    "Failed",
    "Job",
    "Never",
    "NoRoom",
    "Request",
    "Slice",
    "Unreachable",
    "acquire",
    "submit",
]
