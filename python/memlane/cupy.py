"""Puts CuPy's device and pinned memory in memlane's pools.

After `install()`, `cupy.get_default_memory_pool()` describes CuPy's share of the current device's
pool:

- `used_bytes()` is what CuPy's arrays hold, each rounded up to 512 bytes. `set_limit()`,
  `get_limit()` and `CUPY_GPU_MEMORY_LIMIT` are a bound on it.
- `free_bytes()` is what is idle in the pool, less what lies in PyTorch's pages, and `total_bytes()`
  is the sum of the two. `n_free_blocks()` is 1 if any such memory is idle, else 0.
- `free_all_blocks()` returns that idle memory to the device, and waits for the GPU only if CuPy
  has some to give up. That of `get_default_pinned_memory_pool()` does the same for pinned memory.

When memory runs out, the plug-in collects garbage, takes what PyTorch has cached, and then raises
CuPy's `OutOfMemoryError`. If pinned memory runs out, uploads fall back to blocking copies as usual.
Arrays that a graph capture allocates or frees are kept for the graph. The GPUs on which the plug-in
has allocated can reach each other's arrays.

While memory lasts, allocating and freeing run no Python code. CuPy's `MemoryHook`s are not
called, and `array.data.mem` has no `free()`.
"""

import sys

__all__ = ["install", "is_installed"]


def install() -> None:
    """Makes CuPy allocate from each device's default pool, on every thread.

    It does not start CUDA, and may be called at any time: existing arrays stay where they are.
    `cupy.get_default_memory_pool()` and its pinned twin then describe and control memlane's.
    It lasts until the program sets another allocator. A second call changes nothing.
    """
    import cupy  # noqa: F401 - first, since under `memlane run` it calls this function

    from memlane._frameworks import cupy_pools

    cupy_pools.install()


def is_installed() -> bool:
    """Whether CuPy's device memory comes from memlane now, on this thread."""
    cupy_pools = sys.modules.get("memlane._frameworks.cupy_pools")
    return cupy_pools is not None and bool(cupy_pools.is_installed())
