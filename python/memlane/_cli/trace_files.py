"""Opens a trace for the commands that take one."""

import contextlib
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from memlane import _trace
from memlane._cli.text import CommandError, one_line

TraceArgument = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        readable=False,
        help="A recording, a PyTorch snapshot, RMM's log or a CSV trace, gzipped or not.",
    ),
]

ShowProgress = Callable[[int], None]


@contextlib.contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[ShowProgress]:
    """Gives a function that takes the amount done. Draws only on a terminal, and leaves nothing."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    with Progress(console=console, transient=True, refresh_per_second=5) as progress:
        task = progress.add_task(title, total=total)
        yield lambda done: progress.update(task, completed=done)


class _CountedFile(io.RawIOBase):
    """A pipe cannot tell its position."""

    def __init__(self, file: io.BufferedReader, show: ShowProgress) -> None:
        self.count = 0
        self._file = file
        self._show = show

    def read(self, size: int = -1) -> bytes:
        piece = self._file.read(size)
        self.count += len(piece)
        self._show(self.count)
        return piece


class _Source:
    def __init__(self, file: io.BufferedReader, show: ShowProgress) -> None:
        self._stored = _CountedFile(file, show)
        is_gzip = file.peek(2).startswith(b"\x1f\x8b")
        self._read = gzip.GzipFile(fileobj=self._stored).read1 if is_gzip else self._stored.read

    @property
    def stored_bytes(self) -> int:
        return self._stored.count

    def read(self, count: int) -> bytes:
        try:
            return self._read(count)
        except EOFError:
            raise ValueError("the gzip data is truncated") from None
        except (gzip.BadGzipFile, zlib.error):
            raise ValueError("the gzip data is corrupt") from None


def load_trace(path: Path) -> _trace.Trace:
    """Raises `CommandError`, with the file, the place and the cause."""
    name = one_line(str(path))
    try:
        with (
            path.open("rb") as file,
            progress_bar("Reading", os.fstat(file.fileno()).st_size or None) as show,
        ):
            return _trace.read(_Source(file, show), name)
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}") from None
    except _trace.BadTrace as error:
        raise CommandError(str(error)) from None
    except MemoryError:
        raise CommandError(f"{name}: there is not enough memory to read it") from None


def print_notes(trace: _trace.Trace) -> None:
    for note in trace.notes:
        print(f"memlane: {trace.file}: {one_line(note)}", file=sys.stderr)
