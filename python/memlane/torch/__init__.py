"""memlane as PyTorch's allocator, with faster copies and an exact-size pinned pool."""

import ctypes
import os
import threading
import warnings

import torch

from memlane.torch import _build, _pluggable
from memlane.torch._build import build
from memlane.torch._compiler import BuildError

__all__ = ["BuildError", "build", "install", "is_installed"]

_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")
_NCCL_REGISTERS_ALL = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"

_lock = threading.Lock()
_installed_parts: dict[str, bool] = {}


def _switch(argument: bool | None, variable: str) -> bool:
    if argument is not None:
        return argument
    text = os.environ.get(variable, "").strip().lower()
    if text and text not in _ON + _OFF:
        raise ValueError(f"{variable} is {os.environ[variable]!r}; it must be 0 or 1")
    return text not in _OFF


def _has_gpu() -> bool:
    """Asks without starting CUDA, which a forked child could then not use."""
    if torch.version.cuda is None or torch.cuda._device_count_nvml() == 0:
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _load() -> ctypes.CDLL:
    path = _build.find_or_build(retries=False)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"it could not be loaded; delete {path.parent} ({error})") from error


def _install_part(extension: ctypes.CDLL, part: str) -> None:
    function = getattr(extension, f"memlane_install_{part}")
    function.restype = ctypes.c_char_p
    if failure := function():
        raise RuntimeError(f"memlane.torch.install: {failure.decode(errors='replace')}")


def install(*, copies: bool | None = None, pinned: bool | None = None) -> None:
    """Makes PyTorch take its GPU memory from memlane. Call it before PyTorch first uses CUDA.

    `copies` sends large pageable copies by the staged route, and `pinned` serves `pin_memory()`
    from memlane's pool. Both are on unless `MEMLANE_TORCH_COPIES` or `MEMLANE_TORCH_PINNED` is 0.
    A second call does nothing, and so does one on a machine without a GPU.
    """
    parts = {
        "allocator": True,
        "copies": _switch(copies, "MEMLANE_TORCH_COPIES"),
        "pinned": _switch(pinned, "MEMLANE_TORCH_PINNED"),
    }
    with _lock:
        if _installed_parts:
            for part, argument in (("copies", copies), ("pinned", pinned)):
                if argument not in (None, _installed_parts[part]):
                    message = f"memlane is installed already, so {part}={argument} has no effect"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
            return
        if not _has_gpu():
            return
        if torch.cuda.is_initialized():
            raise RuntimeError(
                "memlane.torch.install: it is too late, because PyTorch has already started CUDA. "
                "Call it right after `import torch`, or start the program with `memlane run`."
            )
        if os.environ.get(_NCCL_REGISTERS_ALL, "0").strip().lower() not in ("", "n", "f", *_OFF):
            raise RuntimeError(
                f"memlane.torch.install: {_NCCL_REGISTERS_ALL} would register pages that memlane "
                "moves. Unset it, and register a torch.cuda.MemPool instead."
            )
        try:
            extension = _load()
        except BuildError as error:
            # First, so that nothing is installed if warnings are errors.
            warnings.warn(
                f"memlane's full PyTorch plug-in is not available: {error}\n"
                f"A lesser one is in use, which lacks {_pluggable.MISSING}.",
                RuntimeWarning,
                stacklevel=2,
            )
            _pluggable.install()
        else:
            for part in (name for name, is_wanted in parts.items() if is_wanted):
                _install_part(extension, part)
        _installed_parts.update(parts)


def is_installed() -> bool:
    return bool(_installed_parts)
