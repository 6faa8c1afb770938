"""Puts Numba's device arrays in memlane's pools."""

import importlib
import sys

__all__ = ["install", "is_installed"]


def install() -> None:
    """Makes Numba allocate from each device's default pool.

    It does not start CUDA, and does nothing under Numba's simulator. Raises `RuntimeError` if
    Numba has used a GPU already, or has been given another memory manager.
    """
    if importlib.import_module("numba.cuda").config.ENABLE_CUDASIM:
        return
    from memlane._frameworks import numba_manager

    numba_manager.install()


def is_installed() -> bool:
    """Whether Numba's device arrays come from memlane."""
    numba_manager = sys.modules.get("memlane._frameworks.numba_manager")
    return numba_manager is not None and bool(numba_manager.is_installed())
