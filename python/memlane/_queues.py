"""Makes `multiprocessing` pass memory that can be shared as a handle, and not as a copy."""

import multiprocessing
import time
import warnings
from multiprocessing import util
from multiprocessing.reduction import ForkingPickler
from typing import Any

from memlane import _pickling
from memlane._core import (
    DeviceMemory,
    MemoryKind,
    MemoryView,
    Tensor,
    _count_unopened,
    export_memory,
    import_memory,
)

_IN_BAND_PROTOCOL = 4
_LINGER_S = 10
_POLL_S = 0.005
# Below that of a queue's own finalizer, which sends what is still waiting in it.
_AFTER_QUEUES = -20


def register() -> None:
    for form in (DeviceMemory, MemoryView, Tensor):
        ForkingPickler.register(form, _reduce)
    _linger_at_exit()
    # A new child process starts with no finalizers.
    util.register_after_fork(_linger, lambda _: _linger_at_exit())


def _reduce(memory: DeviceMemory | MemoryView | Tensor) -> tuple[Any, ...]:
    if memory.kind() not in (MemoryKind.shared, MemoryKind.device):
        return _pickling.reduce(memory, _IN_BAND_PROTOCOL)
    try:
        handle = export_memory(memory.memory() if isinstance(memory, Tensor) else memory)
    except ValueError as error:
        warnings.warn(f"a copy is sent instead: {error}", RuntimeWarning, stacklevel=1)
        return _pickling.reduce(memory, _IN_BAND_PROTOCOL)
    if isinstance(memory, Tensor):
        return _open_tensor, (handle, memory.shape, memory.dtype.name, memory.strides)
    return _open_view, (handle,)


def _open_view(handle: bytes) -> MemoryView:
    return import_memory(handle)


def _open_tensor(
    handle: bytes, shape: tuple[int, ...], dtype: str, strides: tuple[int, ...]
) -> Tensor:
    return Tensor.from_memory(import_memory(handle), shape, dtype, strides)


def _linger_at_exit() -> None:
    util.Finalize(None, _linger, exitpriority=_AFTER_QUEUES)


def _linger() -> None:
    """Gives others time to open what a worker sent just before its end."""
    global _deadline
    if multiprocessing.parent_process() is None:
        return
    _deadline = _deadline or time.monotonic() + _LINGER_S
    while _count_unopened() and time.monotonic() < _deadline:
        time.sleep(_POLL_S)


_deadline = 0.0  # Kept, because the finalizer may have been registered twice.
