"""Puts RMM's memory, and so that of cuDF and the other RAPIDS libraries, in memlane's pools."""

import functools
from typing import Any

from memlane._core import Stream
from memlane._frameworks import gpus as _gpus

__all__ = ["install", "is_installed"]

# Counting the GPUs would start CUDA, and a resource for one that does not exist costs nothing.
_MOST_GPUS = 64

_resources: list[Any] = []


def _borrow(index: int, stream: Any) -> Stream:
    return Stream.borrow(_gpus.open_gpu(index), stream.__cuda_stream__()[1])


def _allocate(index: int, size: int, stream: Any) -> int:
    return _gpus.pool_of(index).allocate(_gpus.rounded(size), _borrow(index, stream))


def _deallocate(index: int, address: int, size: int, stream: Any) -> None:
    _gpus.pool_of(index).deallocate(address, _borrow(index, stream))


def install() -> None:
    """Makes each device's default pool its current RMM resource.

    It does not start CUDA, and may be called at any time: existing buffers stay where they are.
    """
    import rmm.mr

    if not _resources:
        _resources.extend(
            rmm.mr.CallbackMemoryResource(
                functools.partial(_allocate, index), functools.partial(_deallocate, index)
            )
            for index in range(_MOST_GPUS)
        )
    for index, resource in enumerate(_resources):
        rmm.mr.set_per_device_resource(index, resource)


def is_installed() -> bool:
    """Whether every device's current RMM resource is memlane's."""
    if not _resources:
        return False
    import rmm.mr

    current = rmm.mr.get_per_device_resource
    return all(current(index) is resource for index, resource in enumerate(_resources))
