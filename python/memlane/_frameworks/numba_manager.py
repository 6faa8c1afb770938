"""Numba's external memory manager. Host and managed memory stay with Numba."""

import functools
import gc
import importlib
import os
import weakref
from typing import Any

from memlane._core import OutOfMemory, Pool
from memlane._frameworks.obstacles import LEGACY_IPC_CURE
from memlane._plugins import (
    deallocate_after_device,
    idle_bytes,
    is_open,
    pool_of,
    release_cached,
    wait_for_device,
)

# By name, since Numba's own annotations leave out most of what is used here.
driver: Any = importlib.import_module("numba.cuda.cudadrv.driver")

# Numba would put off freeing a fifth of the GPU, which no other framework could use meanwhile.
_MOST_PENDING_BYTES = 256 << 20
# The other frameworks' alignment. Blocks of whole units let theirs keep it for free.
_UNIT = 512

_reset_in_driver = driver.Device.reset


class MemoryManager(driver.GetIpcHandleMixin, driver.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba does not say which streams use an array.

    So a block is handed out with no pending work, and once freed serves again only after a wait
    for the whole device. That comes when Numba would free a batch, or when memory runs out.
    """

    interface_version = 1
    _has_freed = False  # Since the last such wait.

    @functools.cached_property
    def _pool(self) -> Pool:
        return pool_of(int(self.context.device.id))

    def initialize(self) -> None:
        if self.deallocations.memory_capacity:
            return
        capacity = self.get_memory_info().total
        if "NUMBA_CUDA_MAX_PENDING_DEALLOCS_RATIO" not in os.environ:
            capacity = min(capacity, _MOST_PENDING_BYTES / driver.config.CUDA_DEALLOCS_RATIO)
        self.deallocations.memory_capacity = capacity

    def memalloc(self, size: int) -> Any:
        address = self._allocate(-(-size // _UNIT) * _UNIT)
        finalizer = functools.partial(self._free, address, size, os.getpid())
        pointer = driver.binding.CUdeviceptr(address)
        memory = driver.AutoFreePointer(
            weakref.proxy(self.context), pointer, size, finalizer=finalizer
        )
        self.allocations[address] = memory
        return memory.own()

    def get_memory_info(self) -> Any:
        """Numba's own manager caches nothing, so idle memory that no other has cached is free."""
        free, total = driver.driver.cuMemGetInfo()
        if is_open(int(self.context.device.id)):
            free += idle_bytes(self._pool)
        return driver.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            raise driver.CudaAPIError(error.code, f"{error.msg}: {LEGACY_IPC_CURE}") from None

    def reset(self) -> None:
        super().reset()
        if self.context is not None and is_open(int(self.context.device.id)):
            release_cached(self._pool)

    def _allocate(self, size: int) -> int:
        try:
            return self._pool.allocate(size)
        except OutOfMemory:
            gc.collect()
            self.deallocations.clear()
        try:
            return self._pool.allocate(size)
        except OutOfMemory as error:
            code = driver.binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            raise driver.CudaAPIError(code, f"CUDA_ERROR_OUT_OF_MEMORY: {error}") from None

    def _free(self, address: int, size: int, process: int) -> None:
        if os.getpid() == process:  # A forked child cannot use the GPU.
            self.allocations.pop(address, None)
            deallocate_after_device(self._pool, address)
            self._has_freed = True
            self.deallocations.add_item(self._end_batch, address, size)

    def _end_batch(self, _address: int) -> None:
        if self._has_freed:
            self._has_freed = False
            wait_for_device(self._pool)


def _reset_device(device: Any) -> None:
    """Frees all that Numba holds, but keeps a context that the pool's events and streams live in."""
    if not is_open(int(device.id)):
        _reset_in_driver(device)
    elif device.primary_context is not None:
        device.primary_context.reset()


def install() -> None:
    if is_installed():
        return
    if not (hasattr(driver, "binding") and getattr(driver, "USE_NV_BINDING", True)):
        raise RuntimeError("memlane.numba.install: it needs a recent numba-cuda package")
    if any(device.primary_context is not None for device in driver.driver.devices.values()):
        raise RuntimeError(
            "memlane.numba.install: too late, since Numba has used a GPU already; call it first"
        )
    chosen = driver._memory_manager
    name = driver.config.CUDA_MEMORY_MANAGER
    if chosen not in (None, driver.NumbaCUDAMemoryManager):
        name = chosen.__name__
    if name != "default":
        raise RuntimeError(f"memlane.numba.install: Numba has another memory manager, {name}")
    driver.set_memory_manager(MemoryManager)
    driver.Device.reset = _reset_device


def is_installed() -> bool:
    return driver._memory_manager is MemoryManager
