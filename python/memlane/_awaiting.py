"""Awaits a task under asyncio."""

import asyncio
import contextlib

from memlane._core import Task


async def finish(task: Task) -> None:
    """Returns or raises as `task.wait()` does. Being cancelled cancels the task too."""
    if not task.ready():
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: Task) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(ended.set)

        task.then(wake)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            # It stops within a chunk, and the caller may then reuse the memory.
            if task.cancel() and not task.ready():
                await ended.wait()
            raise
    task.wait()
