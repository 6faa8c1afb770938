import enum
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, final

from typing_extensions import Self

from memlane._stubs.arguments import ArrayLike, DeviceLike, Size, StreamLike

class TaskStatus(enum.Enum):
    pending = 0
    running = 1
    completed = 2
    cancelled = 3
    failed = 4
    captured = 5

@final
class Task:
    def status(self) -> TaskStatus: ...
    def ready(self) -> bool: ...
    def bytes_done(self) -> int: ...
    def size_bytes(self) -> int: ...
    def wait(self) -> None: ...
    def wait_for(self, seconds: float) -> bool: ...
    def cancel(self) -> bool: ...
    def then(self, callback: Callable[[Task], object]) -> Task: ...
    def __await__(self) -> Generator[Any]: ...

@final
class TransferSettings:
    @property
    def threads(self) -> int: ...
    @property
    def ring_bytes(self) -> int: ...
    @property
    def kernels(self) -> bool: ...

def transfer_settings() -> TransferSettings: ...
def set_transfer_settings(
    *, threads: Size = None, ring_bytes: Size = None, kernels: bool | None = None
) -> None: ...
def copy_batch(
    copies: Iterable[tuple[ArrayLike, ArrayLike]], *, stream: StreamLike | None = None
) -> None: ...
def copy_batch_async(
    copies: Iterable[tuple[ArrayLike, ArrayLike]],
    *,
    stream: StreamLike | None = None,
    background: bool = False,
) -> Task: ...
def _copy_ranges(
    copies: Sequence[tuple[int, int, int]], stream: int | None = None, gpu: int | None = None
) -> None:
    """Makes each (to, from, bytes) after the work on a raw stream, and waits. None may overlap."""

@final
class ScopedPin:
    def __init__(self, memory: ArrayLike, device: DeviceLike | None = None) -> None: ...
    def reset(self) -> None: ...
    def __bool__(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

def _read_ranges(
    ranges: Sequence[tuple[int, int, int, int]], stream: int | None = None, gpu: int | None = None
) -> None:
    """Reads each (descriptor, file offset, pointer, bytes), after the work on a raw stream."""

def _write_ranges(
    ranges: Sequence[tuple[int, int, int, int]],
    stream: int | None = None,
    gpu: int | None = None,
    *,
    crc32: bool = False,
) -> list[int] | None:
    """Writes them. With `crc32`, it gives the checksum of each, as `zlib.crc32` would."""
