"""Awaits a task under asyncio."""

import asyncio
import contextlib

from memlane._core import Task

_POLL_SECONDS = 0.001


async def _end_of(task: Task) -> None:
    if task.ready():
        return
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()

    def wake(_: Task) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(ended.set)

    try:
        task.then(wake)
    except (RuntimeError, MemoryError):
        # There is no thread for `wake`, and raising would leave the task running.
        while not task.ready():
            await asyncio.sleep(_POLL_SECONDS)
    else:
        await ended.wait()


async def finish(task: Task) -> None:
    """Returns or raises as `task.wait()` does. Being cancelled cancels the task too."""
    try:
        await _end_of(task)
    except asyncio.CancelledError:
        # It stops within a chunk, and the caller may then reuse the memory.
        if task.cancel():
            await _end_of(task)
        raise
    task.wait()
