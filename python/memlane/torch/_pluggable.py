"""The lesser plug-in, which needs no compiler: PyTorch's pluggable allocator, with its hooks."""

import ctypes
from typing import Any

import torch

from memlane.torch._compiler import memlane_library

MISSING = (
    "memory statistics and snapshots, cudnn.benchmark, torch.compile's reduce-overhead mode, "
    "MemPool, torch.OutOfMemoryError (a RuntimeError takes its place), the faster copies and the "
    "pinned pool"
)

_HOOKS = {
    "set_record_stream_fn": "memlane_torch_record_stream",
    "set_reset_fn": "memlane_torch_reset",
    "set_memory_fraction_fn": "memlane_torch_set_fraction",
    "set_begin_allocate_to_pool": "memlane_torch_begin_route",
    "set_end_allocate_to_pool_fn": "memlane_torch_end_route",
    "set_release_pool": "memlane_torch_release_pool",
}


def install() -> None:
    path = str(memlane_library())
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(
        path, "memlane_torch_allocate", "memlane_torch_free"
    )
    hooks: Any = pluggable.allocator()
    library = ctypes.CDLL(path)
    for setter, name in _HOOKS.items():
        getattr(hooks, setter)(ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    torch.cuda.memory.change_current_allocator(pluggable)
