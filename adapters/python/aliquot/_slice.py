"""A slice that this process holds."""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, NoReturn

from . import _script
from ._holder import Holder
from ._home import Home
from ._request import Request, fields_of
from ._words import Word, words_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def acquire(**request: Unpack[Request]) -> Slice:
    """Waits for a slice, which is then held until its `with` block ends or it is released."""
    _script.refuse_during_import("acquire")
    fields = {**fields_of(request), "command": sys.orig_argv}
    # The lease does not adopt this process, even to watch it: the daemon would then kill it, with
    # all its threads and their slices, if this one slice outstayed its grace time.
    holder = Holder(Home.find(), fields)
    holder.hold(request.get("timeout") or None)
    return Slice(holder)


class Slice:
    """What `acquire` gives. Any thread may use it, and it sets no variable of this process."""

    def __init__(self, holder: Holder) -> None:
        self._holder = holder

    @property
    def lease(self) -> str:
        """The id that `aliquot status` shows."""
        return str(self._holder.lease["lease"])

    @property
    def devices(self) -> tuple[str, ...]:
        """The ids of its devices."""
        return tuple(self._holder.lease["devices"])

    @property
    def gpu(self) -> Fraction:
        """Its share of each device."""
        return Fraction(self._holder.lease["gpu"])

    @property
    def gpu_mem_mib(self) -> int:
        """Its memory on each device."""
        return int(self._holder.lease["gpu_mem_mib"])

    @property
    def env(self) -> Mapping[str, str]:
        """The variables that steer a new process to it, such as `CUDA_VISIBLE_DEVICES`."""
        return MappingProxyType(self._holder.lease.get("env", {}))

    @property
    def ending(self) -> threading.Event:
        """Set once the work must stop, as at a preemption, and once the slice is given back."""
        return self._holder.ending

    def check(self) -> None:
        """Raises `Ended` if the lease has been ended from outside, or told to end."""
        if self._holder.cause is not None:
            raise copy.copy(self._holder.cause)

    def command(self, command: Sequence[Word]) -> list[str]:
        """The arguments for `subprocess` that run `command` on the slice, and end it with that."""
        words = [os.fsdecode(word) for word in words_of(command)]
        return [*self._holder.home.command_on(self.lease), *words]

    def release(self) -> None:
        """Gives the slice back. Doing so again, or in a forked child, does nothing."""
        self._holder.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.release()
        # The block went on after its slice had gone to others, which must not pass in silence.
        if kind is None and self._holder.was_taken and not self._holder.is_inherited():
            self.check()

    def __repr__(self) -> str:
        devices = ", ".join(self.devices) or "no device"
        return f"<aliquot.Slice {self.lease}: {self.gpu} of {devices}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a slice stays in its process; start the other one with `Slice.command`")
