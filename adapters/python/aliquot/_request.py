"""What a caller asks for, and the same as fields of the socket API."""

import math
import operator
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal, SupportsIndex, TypedDict


class Request(TypedDict, total=False):
    """The keywords of a request. Each means what the flag of `aliquot run` with its name means.

    `timeout`, and a number for `time`, are seconds. `None` is the same as leaving a keyword out.
    """

    queue: str | None
    gpu: str | float | Fraction | None
    gpu_mem: str | None
    count: int | None
    device: str | None
    partition: str | None
    cpu: str | float | None
    mem: str | None
    power: str | None
    priority: int | None
    time: str | float | None
    service: bool | None
    timeout: float | None
    strict: bool | None
    no_caps: bool | None
    device_names: Literal["uuid", "index"] | None
    label: str | None


_SWITCHES = ("service", "strict", "no_caps")
_LARGEST = 2**31 - 1
_LEAST = {"count": 1, "priority": -_LARGEST}


def fields_of(request: Mapping[str, Any]) -> dict[str, Any]:
    """Amounts and sizes become text, so that the daemon reads them as it does the command's."""
    fields: dict[str, Any] = {}
    for name, value in request.items():
        if name not in Request.__annotations__:
            known = ", ".join(Request.__annotations__)
            raise TypeError(f"a request has no keyword {name!r}; the keywords are {known}")
        if value is None:
            continue
        if name in _SWITCHES:
            # An older daemon refuses a field that it does not know, even if that is false.
            if value:
                fields[name] = True
        elif name in _LEAST:
            fields[name] = whole(name, value, _LEAST[name])
        elif name == "device_names" and value not in ("uuid", "index"):
            raise ValueError(f"device_names must be 'uuid' or 'index', and is {value!r}")
        elif name == "timeout" and seconds(name, value) == 0:
            fields["no_wait"] = True
        elif name == "timeout" or (name == "time" and not isinstance(value, str)):
            fields[name] = f"{math.ceil(seconds(name, value) * 1000)}ms"
        else:
            fields[name] = str(value)
    return fields


def whole(name: str, value: object, least: int) -> int:
    """Checks that `value` is a whole number that the daemon can read."""
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be a whole number, and is {value!r}")
    if not least <= (number := operator.index(value)) <= _LARGEST:
        raise ValueError(f"{name} must be from {least} to {_LARGEST}, and is {number}")
    return number


def seconds(name: str, value: object) -> float:
    """Checks that `value` is a length of time."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, and is {value!r}")
    if not 0 <= value <= _LARGEST:
        raise ValueError(f"{name} must be from 0 to {_LARGEST} seconds, or None, and is {value}")
    return value
