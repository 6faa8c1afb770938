"""Waits for a task, with a progress bar on a terminal."""

import contextlib
import sys

from memlane._core import Task

# A shorter wait shows nothing, and does not pay for importing rich.
_QUIET_SECONDS = 0.3
_REFRESH_SECONDS = 0.1


def wait(task: Task, title: str | None) -> None:
    """As `task.wait()`, but Ctrl-C cancels the task too. With no `title` there is no bar."""
    try:
        if title and sys.stderr and sys.stderr.isatty() and not task.wait_for(_QUIET_SECONDS):
            _show_until_end(task, title)
        task.wait()
    except BaseException:
        if task.cancel():
            with contextlib.suppress(Exception):
                task.wait()
        raise


def _show_until_end(task: Task, title: str) -> None:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        row = bar.add_task(title, total=task.size_bytes(), completed=task.bytes_done())
        while not task.wait_for(_REFRESH_SECONDS):
            bar.update(row, completed=task.bytes_done(), refresh=True)
