"""Sockets to the daemon that no forked child keeps.

A lease lasts until its connection closes, so a child's copy would hold the slice after its parent
had died.
"""

import os
import socket
import struct
import threading
import weakref
from pathlib import Path

# What fits `sockaddr_un`.
_LONGEST_PATH = 107

_open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
# Held across a fork, so that no socket is made and not yet listed.
_listing = threading.RLock()


def dial(path: Path, patience: int) -> socket.socket:
    """Connects. That, and each write, fails if it is stuck for `patience` seconds."""
    with _listing:
        stream = socket.socket(socket.AF_UNIX)
        _open.add(stream)
    try:
        # With one of Python's own timeouts, a full backlog would be an error at once.
        stream.settimeout(None)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", patience, 0))
        if len(bytes(path)) <= _LONGEST_PATH:
            stream.connect(bytes(path))
        else:
            folder = os.open(path.parent, os.O_PATH)
            try:
                stream.connect(f"/proc/self/fd/{folder}/{path.name}")
            finally:
                os.close(folder)
    except BaseException:
        close(stream)
        raise
    return stream


def close(stream: socket.socket) -> None:
    with _listing:
        stream.close()


def _close_in_child() -> None:
    global _listing
    _listing = threading.RLock()
    for stream in list(_open):
        stream.close()


os.register_at_fork(
    before=lambda: _listing.acquire(),
    after_in_parent=lambda: _listing.release(),
    after_in_child=_close_in_child,
)
