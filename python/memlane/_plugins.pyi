import enum
from collections.abc import Callable
from typing import Any, NoReturn

from memlane._core import Device, MemoryKind, Pool

class CupyCurrent:
    def __init__(self, device_module: object, stream_module: object, /) -> None: ...

class CupyDevice:
    def __init__(
        self,
        pool: Pool,
        index: int,
        current: CupyCurrent,
        owns_handle: Callable[[Any], bool],
    ) -> None: ...
    def release(self, kind: MemoryKind, /) -> None: ...
    @property
    def used_bytes(self) -> int: ...
    @property
    def free_bytes(self) -> int: ...
    limit: int

class CupyAllocator:
    def __init__(
        self,
        kind: MemoryKind,
        current: CupyCurrent,
        open_device: Callable[[int], CupyDevice],
        memory_type: Callable[[int, int, object, int], object],
        pointer_type: Callable[[Any, int], object],
        fail: Callable[[int], NoReturn],
    ) -> None:
        """Gives `pointer_type(memory_type(address, size, owner, device), 0)`, or calls `fail`."""

    def function(self) -> Callable[[int], Any]: ...
    @property
    def is_direct(self) -> bool: ...

class Contender(enum.Enum):
    memlane = 0
    system = 1
    system_async = 2

def deallocate_after_device(pool: Pool, address: int, /) -> None: ...
def wait_for_device(pool: Pool, /) -> None: ...
def release_cached(pool: Pool, /) -> None: ...
def driver_version() -> int: ...
def gpu_attribute(index: int, attribute: int, /) -> int: ...
def started_gpus() -> list[int]: ...
def unknown_settings() -> dict[str, str]: ...
def time_allocation(
    device: Device, contender: Contender, size: int, seconds: float, /
) -> float: ...
def time_copy(
    device: Device,
    contender: Contender,
    kind: MemoryKind,
    upload: bool,
    size: int,
    seconds: float,
    /,
) -> float: ...
