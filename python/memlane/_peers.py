"""Who is at the other end of a message. `multiprocessing` tells a pickler nothing of that, so the
answers come from the calling thread's stack, and from /proc.
"""

import contextlib
import os
import socket
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

_CREDENTIALS = struct.Struct("iII")  # The process, the user and the group.


class Peer(NamedTuple):
    needs_copy: bool = False  # It may be on another machine, or is another user.
    process: int | None = None
    pipe: str | None = None  # As /proc names it.


def _frames() -> Iterator[tuple[str, FrameType]]:
    """The callers within `multiprocessing`, innermost first, with their modules' last names."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if package == "multiprocessing":
            yield module, frame
        frame = frame.f_back


def _local(frame: FrameType, name: str) -> Any:
    names = frame.f_locals
    value = names[name]
    # Before Python 3.13 this is a copy, which would keep a queue's last message alive.
    if isinstance(names, dict):
        names.clear()
    return value


def of_current_send() -> Peer:
    """All that is known of the receiver of the message that is being pickled."""
    for module, frame in _frames():
        with contextlib.suppress(KeyError, AttributeError, OSError):
            match module, frame.f_code.co_name:
                case "connection", "send":
                    return _of_descriptor(_local(frame, "self").fileno())
                case "queues", "put":
                    return _of_descriptor(_local(frame, "self")._writer.fileno())
                case "queues", "_feed":
                    return _of_descriptor(_local(frame, "send_bytes").__self__.fileno())
    return Peer()


def _of_descriptor(number: int) -> Peer:
    if stat.S_ISFIFO(os.fstat(number).st_mode):
        name = os.readlink(f"/proc/self/fd/{number}")
        return Peer(pipe=name if name.startswith("pipe:") else None)
    # With that flag, Python leaves the descriptor's blocking mode as it is.
    line = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=number)
    try:
        if line.family != socket.AF_UNIX:
            return Peer(needs_copy=True)
        credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        process, user, _ = _CREDENTIALS.unpack(credentials)
        return Peer(needs_copy=user != os.geteuid(), process=process or None)
    finally:
        line.detach()


def is_pool_receiving() -> bool:
    """Whether the caller unpickles a task or a result of a `multiprocessing.Pool`."""
    return any(
        module in ("queues", "connection")
        and frame.f_back is not None
        and frame.f_back.f_globals.get("__name__") == "multiprocessing.pool"
        for module, frame in _frames()
    )


def _open_files(process: int) -> Iterator[str]:
    folder = f"/proc/{process}/fd"
    for number in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(f"{folder}/{number}")


def abandoned(pipes: Iterable[str], likely: set[int], ignored: int | None = None) -> set[str]:
    """The pipes that no process has open; none if one of the `likely` holders cannot be seen."""
    missing = set(pipes)
    # A descriptor may pass from one process to another behind the first search.
    for _ in range(2):
        if not missing:
            break
        others = (int(name) for name in os.listdir("/proc") if name.isdigit())
        for process in (*likely, *others):
            try:
                if missing and process != ignored:
                    missing.difference_update(_open_files(process))
            except (FileNotFoundError, ProcessLookupError):
                continue
            except OSError as error:
                if process in likely or not isinstance(error, PermissionError):
                    return set()
    return missing
