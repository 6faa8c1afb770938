"""Keeps what a process has sent, and no one has read yet, after that process has ended.

A sender that waited for its reader would hang a program that joins it first. So it hands its
unopened handles to a keeper: a process that holds their pages until all are opened, or until no
one is left who could read the messages.
"""

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections import deque
from multiprocessing import util
from pathlib import Path

from memlane import _peers
from memlane._core import _adopt, _is_unopened, _unopened_handles, revoke_export

# A reader that is waiting already needs far less, and a keeper takes about this long to start.
_GRACE_S = 0.2
_SENDER_POLL_S = 0.005
_KEEPER_POLL_S = 0.1
# Below that of a queue's own finalizer, which sends what is still waiting in it.
_AFTER_QUEUES = -20
_KEEPER = "import sys; sys.path.insert(0, sys.argv[1]); import memlane; memlane._keeper.keep()"

_socket_peers: set[int] = set()
_in_pipes: dict[str, deque[bytes]] = {}  # Each pipe's handles, oldest first.


def register() -> None:
    _at_start()
    os.register_at_fork(after_in_child=_at_start)
    # `multiprocessing` then drops its new child's finalizers.
    util.register_after_fork(_at_start, lambda start: start())


def note_sent(handle: bytes, peer: _peers.Peer) -> None:
    """It takes no lock, which a fork could find held. A race only makes it forget a handle's pipe."""
    if peer.process is not None:
        _socket_peers.add(peer.process)
    if peer.pipe is None:
        return
    if peer.pipe not in _in_pipes:
        _revoke_abandoned({os.getpid(), *_ancestors()})
    handles = _in_pipes.setdefault(peer.pipe, deque())
    with contextlib.suppress(IndexError):
        while not _is_unopened(handles[0]):
            handles.popleft()
    handles.append(handle)


def _revoke_abandoned(likely_readers: set[int], ignored: int | None = None) -> None:
    """Forgets the pipes whose handles are opened, and gives up those in pipes that are gone."""
    for pipe, handles in list(_in_pipes.items()):
        if not any(map(_is_unopened, list(handles))):
            _in_pipes.pop(pipe, None)
    for pipe in _peers.abandoned(list(_in_pipes), likely_readers, ignored):
        for handle in filter(_is_unopened, list(_in_pipes.pop(pipe, ()))):
            revoke_export(handle)


def _ancestors() -> tuple[int, ...]:
    """Every child gets a copy of its parent's settings, however it is started."""
    known: tuple[int, ...] = _settings().get("memlane_ancestors", ())  # type: ignore[assignment]
    parent = multiprocessing.parent_process()
    return known if parent is None or parent.pid is None else (*known, parent.pid)


def _settings() -> dict[str, object]:
    return vars(multiprocessing.current_process())["_config"]  # type: ignore[no-any-return]


def _at_start() -> None:
    _settings()["memlane_ancestors"] = tuple({*_ancestors(), os.getpid()})
    util.Finalize(None, _hand_over, exitpriority=_AFTER_QUEUES)


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _is_awaited(readers: set[int]) -> bool:
    """A pipe tells who can read it. For any other way, `readers` are those who might."""
    if not _unopened_handles():
        return False
    _revoke_abandoned(readers, ignored=os.getpid())
    return bool(_in_pipes or (_unopened_handles() and any(map(_is_alive, readers))))


def _hand_over() -> None:
    readers = {*_ancestors(), *_socket_peers} - {os.getpid()}
    deadline = time.monotonic() + _GRACE_S
    while _is_awaited(readers) and time.monotonic() < deadline:
        time.sleep(_SENDER_POLL_S)
    if not _is_awaited(readers):
        return
    failure = _start_keeper(readers)
    if _is_awaited(readers):
        waiting = f"process {os.getpid()} waits until the memory that it sent is received"
        print(f"memlane: warning: {waiting}, as no keeper took it. {failure}", file=sys.stderr)
        while _is_awaited(readers):
            time.sleep(_KEEPER_POLL_S)


def _start_keeper(readers: set[int]) -> str:
    """Returns once the handles are taken over, and gives the last line of any error."""
    orders = {
        "handles": [handle.hex() for handle in _unopened_handles()],
        "pipes": {
            pipe: [each.hex() for each in list(sent)] for pipe, sent in list(_in_pipes.items())
        },
    }
    package_folder = str(Path(__file__).absolute().parents[1])
    try:
        started = subprocess.run(
            [sys.executable, "-I", "-c", _KEEPER, package_folder, *map(str, readers)],
            input=json.dumps(orders),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # The program's limits and its recording are not the keeper's, and neither is Ctrl-C.
            env={name: text for name, text in os.environ.items() if "MEMLANE_" not in name},
            start_new_session=True,
            text=True,
            check=False,
        )
    except OSError as error:
        return str(error)
    return started.stderr.strip().rpartition("\n")[2]


def keep() -> None:
    """The keeper's main function. The sender waits for the end of its standard error."""
    readers, orders = {int(each) for each in sys.argv[2:]}, json.load(sys.stdin)
    for pipe, handles in orders["pipes"].items():
        _in_pipes[pipe] = deque(map(bytes.fromhex, handles))
    if os.fork() == 0:
        _adopt([bytes.fromhex(each) for each in orders["handles"]])
        os.chdir("/")
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
        while _is_awaited(readers):
            time.sleep(_KEEPER_POLL_S)
    os._exit(0)
