"""memlane as PyTorch's allocator, with faster copies and checkpoints, and an exact-size pinned pool.

**Statistics and settings**

- `memory_allocated`, its peak and `requested_bytes` cover PyTorch's tensors, each rounded up to 512
  bytes as usual. Paused tensors do not count, and spilled ones do.
- `memory_reserved` adds PyTorch's cache and the pool's idle pages, but none of CuPy's.
  Resetting the peaks resets the pool's too.
- The keys of `memory_stats` about segments and splits count only graph pools and `MemPool`s.
- In the memory history and snapshots, a segment is a run of mapped addresses, as with expandable
  segments.
- `empty_cache` waits for the GPU only if PyTorch has memory to give up, and never during a capture
  or `use_mem_pool`.
- `record_stream` holds a block back until the work that the stream had queued at the free has
  ended. A new tensor has no pending work but its own stream's.
- Graph pools and `MemPool`s are `cudaMalloc` memory. Inside a `memlane.scope` they get pages that
  never move instead, so that they can be paused.
- In `PYTORCH_ALLOC_CONF`, `per_process_memory_fraction` applies to everything, and the rest to
  graph pools and `MemPool`s. Setting `backend` after `install()` is an error.

**Copies**

A staged copy follows the current stream, and is done with the host's memory when it returns, even
with `non_blocking`. A download of 32 MiB or more asks the system for huge pages under its
destination. PyTorch makes the copy itself under a green context; below 32 MiB, while more threads
want to run than the machine has cores; and for a `non_blocking` upload below 16 MiB on a busy
stream.

**Loading and saving**

A library may be imported before or after `install()`. It still checks each file, runs the unpickler
and lays out what it saves, so shared storages and errors are as before, a full disk included. Each
call follows the current stream, and returns when the bytes have arrived. These calls are faster:

- `from_pretrained`, for tensors that `device_map` puts on a GPU. Not for a tensor that changes its
  type, tensor parallelism, `disable_mmap` or `.bin` files, nor in Diffusers with a quantizer or in
  inference mode. Transformers reads ahead into three quarters of the room on a GPU, and reads the
  rest of a larger model just before its use, which leaves room to merge experts.
- safetensors' `load_file` and `load_model`, and `get_tensor` and `get_tensors` of `safe_open`, with
  a CUDA `device`. Not for `get_slice` or 4-bit floats.
- `torch.load`, for storages that go to a GPU from a path or an open file. Not with a function as
  `map_location`, `mmap=True`, a compressed archive or the legacy format. Storages are read in one
  batch if the pickle holds only tensors and plain containers. With other objects or your own
  `pickle_module`, each is read as it is met, because their code could look at it.
- `save_pretrained`, `save_file` and `save_model`, for a file with a CUDA tensor in it. Not if it
  has a tensor subclass or 4-bit floats.
- `torch.save`, for CUDA storages, to a path or an empty open file. Not in the legacy format.
- `Module.to` and `Module.cuda`, for pageable parameters under 64 MiB that keep their type. Not for
  buffers, with `non_blocking`, or for a module with its own `_apply`.

The library also does the work itself in a capture, on an external stream, under a dispatch or
function mode, and for a save to an open file that is locked with `lockf`, or to a file system that
may need its writes in order, such as a FUSE mount. It then still has the faster copies.
"""

import ctypes
import os
import threading
import warnings

import torch

from memlane._frameworks import build_cache
from memlane._frameworks.obstacles import is_news
from memlane._frameworks.toolchain import BuildError
from memlane.torch import _build, _checkpoints, _spilling
from memlane.torch._build import build
from memlane.torch._compiler import require_supported_torch

__all__ = ["BuildError", "build", "install", "is_installed"]

_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")
_NCCL_REGISTERS_ALL = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)
# PyTorch honours either name, and only the value 1.
_NO_CACHING = ("PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING")

_lock = threading.Lock()
_installed_parts: dict[str, bool] = {}
_obstacle: str | None = None  # Why PyTorch has kept its allocator.


def _switch(argument: bool | None, variable: str, default: bool = True) -> bool:
    if argument is not None:
        return argument
    text = os.environ.get(variable, "").strip().lower()
    if text and text not in _ON + _OFF:
        raise ValueError(f"{variable} is {os.environ[variable]!r}; it must be 0 or 1")
    return text in _ON if text else default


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
    return build_cache.load(_build.find_or_build(retries=False))


def _install_part(extension: ctypes.CDLL, part: str) -> None:
    function = getattr(extension, f"memlane_install_{part}")
    function.restype = ctypes.c_char_p
    if failure := function():
        raise RuntimeError(f"memlane.torch.install: {failure.decode(errors='replace')}")


def _forbids_caching() -> str | None:
    return next((name for name in _NO_CACHING if os.environ.get(name) == "1"), None)


def _find_obstacle() -> str | None:
    """One that shows without compiling."""
    if variable := _forbids_caching():
        return f"{variable} asks for an allocator that caches nothing"
    try:
        require_supported_torch()
    except BuildError as error:
        return str(error)
    return None


def _require_installable(moves_pages: bool) -> None:
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "memlane.torch.install: it is too late, because PyTorch has already started CUDA. "
            "Call it right after `import torch`, or start the program with `memlane run`."
        )
    for variable in _NCCL_REGISTERS_ALL if moves_pages else ():
        if os.environ.get(variable, "").strip().lower() not in ("", "n", "f", *_OFF):
            raise RuntimeError(
                f"memlane.torch.install: {variable} would register pages that memlane moves. "
                "Set MEMLANE_MOVE_PAGES=0."
            )


def _replace_allocator(parts: dict[str, bool]) -> str | None:
    """Gives what is in the way, if anything is; PyTorch is then as it was."""
    if obstacle := _find_obstacle():
        return obstacle
    moves_pages = _switch(None, "MEMLANE_MOVE_PAGES")
    spills = _switch(None, "MEMLANE_SPILL", default=False)
    _require_installable(moves_pages)
    try:
        extension = _load()
    except BuildError as error:
        return str(error)
    # Only the allocator can refuse, and it does so before it changes anything.
    for part in ("allocator", *(name for name in ("copies", "pinned") if parts[name])):
        _install_part(extension, part)
    if spills:
        _install_part(extension, "streaming")
        _spilling.observe(extension)
    if parts["checkpoints"]:
        _checkpoints.install()
    if moves_pages:
        # NCCL would register captured buffers, and its ranks can disagree on one that spans pages.
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    _installed_parts.update(parts)
    return None


def _try_install(
    copies: bool | None = None, pinned: bool | None = None, checkpoints: bool | None = None
) -> str | None:
    """As `install`, but it gives the obstacle and does not warn of it. `memlane run` calls this."""
    global _obstacle
    parts = {
        "copies": _switch(copies, "MEMLANE_TORCH_COPIES"),
        "pinned": _switch(pinned, "MEMLANE_TORCH_PINNED"),
        "checkpoints": _switch(checkpoints, "MEMLANE_TORCH_CHECKPOINTS"),
    }
    with _lock:
        if not _installed_parts and _obstacle is None and _has_gpu():
            _obstacle = _replace_allocator(parts)
        return _obstacle


def _is_news(obstacle: str) -> bool:
    return is_news("_MEMLANE_TORCH_REPORTED", obstacle)


def install(
    *, copies: bool | None = None, pinned: bool | None = None, checkpoints: bool | None = None
) -> None:
    """Makes PyTorch take its GPU memory from memlane. Call it before PyTorch first uses CUDA.

    `copies` sends large pageable copies by the staged route, `pinned` serves `pin_memory()` from
    memlane's pool, and `checkpoints` speeds up the loading, saving and moving of models. Each is on
    unless `MEMLANE_TORCH_COPIES`, `MEMLANE_TORCH_PINNED` or `MEMLANE_TORCH_CHECKPOINTS` is 0.

    It does not start CUDA, and raises `RuntimeError` if PyTorch has. A second call does nothing,
    and so does one on a machine without a GPU. There is one warning, and PyTorch keeps its own
    allocator, if the plug-in cannot be compiled or loaded, before PyTorch 2.8, and under
    `PYTORCH_NO_CUDA_MEMORY_CACHING=1`.
    """
    obstacle = _try_install(copies, pinned, checkpoints)
    if obstacle and _is_news(obstacle):
        message = f"memlane is not installed, and PyTorch keeps its own allocator: {obstacle}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    for part, argument in (("copies", copies), ("pinned", pinned), ("checkpoints", checkpoints)):
        if _installed_parts and argument not in (None, _installed_parts[part]):
            message = f"memlane is installed already, so {part}={argument} has no effect"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def is_installed() -> bool:
    """Whether PyTorch's GPU memory comes from memlane."""
    return bool(_installed_parts)
