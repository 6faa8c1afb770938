"""Keeps what a process has sent, and no one has read yet, after that process has ended.

A sender that waited for its reader would hang a program that joins it first, and one that is killed
cannot wait. So from its first send it leaves each handle's pages with a keeper: a process that
holds them until all are opened, or until no one is left who could read the messages.
"""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from multiprocessing import context, resource_tracker, util
from pathlib import Path

from memlane import _core, _peers
from memlane._core import _is_unopened, _unopened_handles, revoke_export

# A reader that is waiting already needs far less, and a keeper takes about this long to start.
_GRACE_S = 0.2
_SENDER_POLL_S = 0.005
_KEEPER_POLL_S = 0.1
# Below that of a queue's own finalizer, which sends what is still waiting in it.
_AFTER_QUEUES = -20
_KEEPER = "import sys; sys.path.insert(0, sys.argv[1]); import memlane; memlane._keeper.keep()"
# The shell ends at once, so the keeper is no child for the program to wait for, or to kill.
_DETACHED = ("/bin/sh", "-c", '"$@" &', "sh")

# Held over a fork: a child with a copy of either end of the line would hide the end of its owner.
_starting = threading.RLock()
_started_in: int | None = None  # The process that has tried to start its keeper.
_readers: set[int] = set()  # Besides its ancestors, the processes that may read what it has sent.
_in_pipes: dict[str, deque[bytes]] = {}  # Each pipe's handles, oldest first.


def register() -> None:
    _at_start()
    os.register_at_fork(
        before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_after_fork
    )
    # `multiprocessing` then drops its new child's finalizers.
    util.register_after_fork(_at_start, lambda start: start())


def note_sent(handle: bytes, peer: _peers.Peer) -> None:
    """A race between threads only makes this process forget a handle's pipe."""
    _start_keeper()
    if peer.pipe is None:
        children = list(multiprocessing.process._children)  # type: ignore[attr-defined]
        for reader in {peer.process, *(child.pid for child in children)} - _readers:
            if reader not in (None, os.getpid()):
                _core._tell_keeper_of_reader(reader)
                _readers.add(reader)
        _cover_child_being_spawned()
        return
    _core._tell_keeper_of_pipe(handle, peer.pipe)
    if peer.pipe not in _in_pipes:
        _revoke_abandoned({os.getpid(), *_ancestors()})
    handles = _in_pipes.setdefault(peer.pipe, deque())
    with contextlib.suppress(IndexError):
        while not _is_unopened(handles[0]):
            handles.popleft()
    handles.append(handle)


def _cover_child_being_spawned() -> None:
    """A child's arguments are pickled before it has an id, so the resource tracker stands in for
    it: that ends with the program's last process. This process need not wait for the tracker, as
    a normal end joins the child.
    """
    if context.get_spawning_popen() is not None:
        resource_tracker.ensure_running()
        if tracker := resource_tracker._resource_tracker._pid:  # type: ignore[attr-defined]
            _core._tell_keeper_of_reader(tracker)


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


def _after_fork() -> None:
    _starting._at_fork_reinit()  # type: ignore[attr-defined]
    _readers.clear()
    _at_start()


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
    """At a normal end, handles that went by other ways than `multiprocessing` are kept too."""
    readers = {*_ancestors(), *_readers} - {os.getpid()}
    deadline = time.monotonic() + (0 if _started_in == os.getpid() else _GRACE_S)
    while _is_awaited(readers) and time.monotonic() < deadline:
        time.sleep(_SENDER_POLL_S)
    if not _is_awaited(readers):
        return
    _start_keeper()
    if not _core._confirm_keeper():
        waiting = f"process {os.getpid()} waits until the memory that it sent is received"
        print(f"memlane: warning: {waiting}, as no keeper could take it", file=sys.stderr)
        while _is_awaited(readers):
            time.sleep(_KEEPER_POLL_S)


def _start_keeper() -> None:
    """Once in a process. It does not wait for the keeper, and leaves a failure to `_hand_over`."""
    global _started_in
    with _starting, contextlib.suppress(OSError, RuntimeError, MemoryError):
        if _started_in == os.getpid():
            return
        _started_in = os.getpid()
        package_folder = str(Path(__file__).absolute().parents[1])
        ancestors = map(str, {*_ancestors()} - {os.getpid()})
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # Whatever default timeout the program has set.
            arguments = (package_folder, f"--line={theirs.fileno()}", *ancestors)
            subprocess.run(
                [*_DETACHED, sys.executable, "-I", "-c", _KEEPER, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                stderr=subprocess.DEVNULL,
                cwd="/",
                # The program's limits, its recording and its Ctrl-C are not the keeper's.
                env={name: text for name, text in os.environ.items() if "MEMLANE_" not in name},
                start_new_session=True,
                check=False,
            )
            _core._use_keeper(ours.detach())


def keep() -> None:
    """The keeper's main function."""
    in_pipes, told = _core._keep(int(sys.argv[2].removeprefix("--line=")))
    _in_pipes.update({pipe: deque(handles) for pipe, handles in in_pipes.items()})
    readers = {*map(int, sys.argv[3:]), *told}
    while _is_awaited(readers):
        time.sleep(_KEEPER_POLL_S)
    os._exit(0)
