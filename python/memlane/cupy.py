"""Puts CuPy's device and pinned memory in memlane's pools."""

import sys

__all__ = ["install", "is_installed"]


def install() -> None:
    """Makes CuPy allocate from each device's default pool, on every thread.

    It does not start CUDA, and may be called at any time: existing arrays stay where they are.
    `cupy.get_default_memory_pool()` and its pinned twin then describe and control memlane's.
    """
    import cupy  # noqa: F401 - first, since under `memlane run` it calls this function

    from memlane._frameworks import cupy_pools

    cupy_pools.install()


def is_installed() -> bool:
    """Whether CuPy's device memory comes from memlane now, on this thread."""
    cupy_pools = sys.modules.get("memlane._frameworks.cupy_pools")
    return cupy_pools is not None and bool(cupy_pools.is_installed())
