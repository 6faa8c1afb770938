"""What takes the place of CuPy's two default pools, over the native allocator."""

import functools
import sys
from typing import Any, NoReturn

import cupy
from cupy.cuda import runtime

from memlane._core import MemoryKind
from memlane._frameworks.obstacles import LEGACY_IPC_CURE
from memlane._plugins import CupyAllocator, CupyCurrent, CupyDevice, pool_of

_CUDA_ERROR_MEMORY_ALLOCATION = 2

_current = CupyCurrent(cupy.cuda.device, cupy.cuda.stream)
# These two still hold the arrays from before `install`.
_own_pool = cupy.get_default_memory_pool()
_own_pinned_pool = cupy.get_default_pinned_memory_pool()
_devices: dict[int, CupyDevice] = {}


def _owns_handle(stream: Any) -> bool:
    if not isinstance(stream, cupy.cuda.Stream):
        return False
    foreign = getattr(stream, "_foreign_stream_ref", None)
    if foreign is None:
        return True
    # PyTorch never destroys its own streams. Other objects may be closed, or only name a handle.
    return type(foreign) is getattr(sys.modules.get("torch.cuda"), "Stream", None)


def _open_device(index: int) -> CupyDevice:
    """`index` is the current device."""
    if index not in _devices:
        device = CupyDevice(pool_of(index), index, _current, _owns_handle)
        device.limit = _own_pool.get_limit()  # From CUPY_GPU_MEMORY_LIMIT, or set earlier.
        _own_pool.free_all_blocks()
        _devices.setdefault(index, device)
    return _devices[index]


def _current_device() -> CupyDevice:
    return _open_device(runtime.getDevice())


def _fail(size: int) -> NoReturn:
    device = _current_device()
    raise cupy.cuda.memory.OutOfMemoryError(size, device.used_bytes, device.limit)


def _fail_pinned(size: int) -> NoReturn:
    # On this error CuPy's uploads fall back to a blocking copy.
    raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION)


def _allocator(kind: MemoryKind, pointer_type: Any, fail: Any) -> Any:
    memory_type = cupy.cuda.UnownedMemory
    return CupyAllocator(kind, _current, _open_device, memory_type, pointer_type, fail).function()


class MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """CuPy's share of the current device's default pool."""

    def __init__(self) -> None:
        super().__init__()
        self.malloc = _allocator(MemoryKind.device, cupy.cuda.MemoryPointer, _fail)

    def used_bytes(self) -> int:
        return _current_device().used_bytes + int(_own_pool.used_bytes())

    def free_bytes(self) -> int:
        return _current_device().free_bytes + int(_own_pool.free_bytes())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """Idle pages can be put together at will, so they count as one block."""
        return int(self.free_bytes() > 0)

    def free_all_blocks(self, stream: object = None) -> None:
        _own_pool.free_all_blocks(stream)
        if (device := _devices.get(runtime.getDevice())) is not None:
            device.release(MemoryKind.device)

    def get_limit(self) -> int:
        return _current_device().limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        _own_pool.set_limit(size, fraction)  # It checks and reads the arguments.
        _current_device().limit = _own_pool.get_limit()


class PinnedMemoryPool(cupy.cuda.PinnedMemoryPool):  # type: ignore[misc]
    """The pinned pools of the devices that CuPy has used."""

    def __init__(self) -> None:
        super().__init__()
        self.malloc = _allocator(MemoryKind.pinned, cupy.cuda.PinnedMemoryPointer, _fail_pinned)

    def n_free_blocks(self) -> int:
        every = [
            pool_of(index).device().pool(MemoryKind.pinned).stats() for index in list(_devices)
        ]
        return sum(stats.reserved_bytes > stats.live_bytes for stats in every)

    def free_all_blocks(self) -> None:
        _own_pinned_pool.free_all_blocks()  # This also lets go of finished copies' buffers.
        for index, device in list(_devices.items()):
            with cupy.cuda.Device(index):
                device.release(MemoryKind.pinned)


_export_handle = runtime.ipcGetMemHandle


def _export_handle_or_explain(pointer: int) -> Any:
    try:
        return _export_handle(pointer)
    except runtime.CUDARuntimeError as error:
        error.args = (f"{error}: {LEGACY_IPC_CURE}",)
        raise


_begin_capture = cupy.cuda.Stream.begin_capture


@functools.wraps(_begin_capture)
def _begin_noted_capture(stream: Any, *arguments: Any, **keywords: Any) -> None:
    index = stream.device_id if stream.device_id >= 0 else runtime.getDevice()
    if (device := _devices.get(index)) is not None:
        device.expect_capture(stream)  # Frees hold the GIL, so none is under way.
    _begin_capture(stream, *arguments, **keywords)
    if (device := _devices.get(index)) is not None:
        device.join_capture(stream)


_pool = MemoryPool()
_pinned_pool = PinnedMemoryPool()


def install() -> None:
    cupy.cuda.set_allocator(_pool.malloc)
    cupy.cuda.set_pinned_memory_allocator(_pinned_pool.malloc)
    runtime.ipcGetMemHandle = _export_handle_or_explain
    cupy.cuda.Stream.begin_capture = cupy.cuda.ExternalStream.begin_capture = _begin_noted_capture
    cupy._default_memory_pool = _pool
    cupy._default_pinned_memory_pool = _pinned_pool


def is_installed() -> bool:
    return cupy.cuda.get_allocator() is _pool.malloc
