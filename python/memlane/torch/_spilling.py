"""Tells the plug-in what it needs to spill and cannot see for itself.

That is how to hold Python's threads, which tensors are an optimizer's, and whose addresses have gone
to code that could use them at any time.
"""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from memlane._cli.startup._memlane_imports import watch
from memlane.torch import _parking

_Note = Callable[[Any], None]
#: Owners, each with the names of its functions.
_Calls = tuple[tuple[object, str], ...]
#: Each makes and drops one tensor of a whole model's size, which would all be made on the host.
_WARM_UPS = {
    "transformers.modeling_utils": "caching_allocator_warmup",
    "diffusers.models.modeling_utils": "_caching_allocator_warmup",
}
#: These compare an address, or pass it to the kernel that they launch next, and do not keep it.
_BORROWERS = {"memlane", "torch", "triton", "bitsandbytes", "safetensors"}
_BORROWERS |= {"accelerate", "diffusers", "huggingface_hub", "peft", "transformers"}
#: They give their arguments' addresses to code whose writes are not seen.
_EXPORTS: _Calls = (
    (torch._C, "_to_dlpack _to_dlpack_versioned _gds_register_buffer _gds_load_storage"),
    (torch._C, "_nccl_reduce _nccl_all_reduce _nccl_broadcast _nccl_all_gather"),
    (torch._C, "_nccl_reduce_scatter _broadcast_out _scatter_out _gather_out"),
    (torch.utils.dlpack, "to_dlpack"),
    (torch, "to_dlpack"),
    (torch.UntypedStorage, "__getitem__"),  # A slice is another storage over the same bytes.
)
#: A call straight on a process group's backend does not pass the dispatcher.
_COLLECTIVES = (
    "broadcast allreduce allreduce_coalesced reduce allgather _allgather_base allgather_coalesced "
    "gather scatter reduce_scatter _reduce_scatter_base alltoall_base alltoall send recv "
    "recv_anysource"
)
#: They hand out addresses that no tensor stands for.
_UNSEEN: _Calls = (
    (torch._C, "_cuda_cudaCachingAllocator_raw_alloc"),
    (torch.cuda.CUDAGraph, "raw_cuda_graph raw_cuda_graph_exec"),
)


def _pass_interpreter(extension: ctypes.CDLL) -> None:
    if sys.version_info >= (3, 13) and not sys._is_gil_enabled():
        return  # Nothing holds its threads, so no live tensor can move.
    names = ("Py_IsInitialized", "PyGILState_Check", "PyGILState_Ensure", "PyGILState_Release")
    extension.memlane_set_interpreter.restype = None
    extension.memlane_set_interpreter(*(getattr(ctypes.pythonapi, name) for name in names))


def _check(failure: bytes | None) -> None:
    if failure:
        raise RuntimeError(f"memlane: {failure.decode(errors='replace')}")


def _pass_trusted(extension: ctypes.CDLL) -> None:
    extension.memlane_trust.restype = ctypes.c_char_p
    for part in os.environ.get("MEMLANE_SPILL_TRUST", "").split(","):
        if part.strip():
            _check(extension.memlane_trust(os.fsencode(part.strip())))


def _noting(function: Any) -> _Note:
    """Calls `function` with each CUDA storage in a value, and ignores anything else."""
    function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_bool
    storage_of = torch._C._storage_address  # type: ignore[attr-defined]

    def note(value: Any) -> None:
        if isinstance(value, torch.Tensor):
            with torch._C.DisableTorchFunction():
                # An object for its storage would keep a reference, and so keep it from parking.
                has_storage = value.is_cuda and torch._C._has_storage(value)
                if has_storage and not function(storage_of(value)):
                    raise MemoryError
        elif isinstance(value, torch.TypedStorage):
            note(value._untyped_storage)
        elif isinstance(value, (list, tuple)):
            for each in value:
                note(each)
        elif isinstance(value, torch.UntypedStorage) and not function(value._cdata):
            raise MemoryError

    return note


def _announced(function: Callable[..., Any], note: _Note) -> Callable[..., Any]:
    @functools.wraps(function)
    def announcing(*arguments: Any, **keywords: Any) -> Any:
        note([arguments, *keywords.values()])
        return function(*arguments, **keywords)

    return announcing


def _announce(owner: Any, name: str, note: _Note) -> None:
    if hasattr(owner, name):  # PyTorch may be built without it.
        setattr(owner, name, _announced(getattr(owner, name), note))


def _observe_exports(extension: ctypes.CDLL) -> None:
    note_escape = _noting(extension.memlane_note_escape)
    for owner, names in _EXPORTS:
        for name in names.split():
            _announce(owner, name, note_escape)
    if torch.distributed.is_available():
        for name in _COLLECTIVES.split():
            _announce(torch._C._distributed_c10d.Backend, name, note_escape)
    name = "__cuda_array_interface__"
    setattr(torch.Tensor, name, property(_announced(vars(torch.Tensor)[name].fget, note_escape)))
    # Without this table, which bypasses Python, its users call `__dlpack__`.
    if "__dlpack_c_exchange_api__" in vars(torch.Tensor):
        del torch.Tensor.__dlpack_c_exchange_api__

    def note_unseen(name: str, _: Any) -> None:
        _check(extension.memlane_note_unseen(name.encode()))

    extension.memlane_note_unseen.restype = ctypes.c_char_p
    for owner, names in _UNSEEN:
        for name in names.split():
            _announce(owner, name, functools.partial(note_unseen, name))


def _observe_addresses(extension: ctypes.CDLL) -> None:
    note_write = _noting(extension.memlane_note_write)
    note_escape = _noting(extension.memlane_note_escape)
    is_streaming = ctypes.PyDLL(extension._name).memlane_is_streaming  # It never waits.
    is_streaming.restype = ctypes.c_bool

    def observed(original: Callable[[Any], int]) -> Callable[[Any], int]:
        def data_ptr(self: Any) -> int:
            address = original(self)
            caller = sys._getframe().f_back
            module = str(caller.f_globals.get("__name__")) if caller else ""
            if module.partition(".")[0] not in _BORROWERS:
                note_escape(self)
            elif is_streaming():
                note_write(self)
            return address

        # The compiler must not trace it, which would hide the caller.
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(
            data_ptr.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
        return functools.wraps(original)(data_ptr)

    for owner in (torch.Tensor, torch.UntypedStorage, torch.TypedStorage):
        setattr(owner, "data_ptr", observed(owner.data_ptr))  # noqa: B010 (mypy forbids assigning it)
    # Without this launcher, which bypasses Python, compiled kernels get addresses from `data_ptr`.
    vars(torch._C).pop("_FastCudaLauncher", None)


def _observe_replays(note_replay: Any) -> None:
    note_replay.argtypes, note_replay.restype = [], None
    replay = torch.cuda.CUDAGraph.replay

    @functools.wraps(replay)
    def replaying(self: torch.cuda.CUDAGraph) -> None:
        replay(self)
        note_replay()

    setattr(torch.cuda.CUDAGraph, "replay", replaying)  # noqa: B010 (mypy forbids assigning it)


def _observe_optimizers(extension: ctypes.CDLL) -> None:
    note_state = _noting(extension.memlane_note_state)
    expect_state = extension.memlane_expect_state
    expect_state.argtypes, expect_state.restype = [ctypes.c_bool], ctypes.c_char_p
    end_step, is_streaming = extension.memlane_end_step, extension.memlane_is_streaming
    end_step.restype, is_streaming.restype = ctypes.c_char_p, ctypes.c_bool
    seen: weakref.WeakKeyDictionary[torch.optim.Optimizer, tuple[int, int]]
    seen = weakref.WeakKeyDictionary()

    def before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling() and optimizer not in seen:
            _check(expect_state(True))

    def after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        # The first step makes the state, and `load_state_dict` replaces it.
        version = (id(optimizer.state), len(optimizer.state))
        if seen.get(optimizer) != version:
            seen[optimizer] = version
            for state in list(optimizer.state.values()):
                note_state(list(state.values()) if isinstance(state, dict) else None)
            _check(expect_state(False))
        if is_streaming() and not torch.cuda.is_current_stream_capturing():
            _check(end_step())

    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)


def _skip_warm_up(module: str, library: ModuleType) -> None:
    if hasattr(library, name := _WARM_UPS[module]):
        setattr(library, name, lambda *_, **__: None)


def observe(extension: ctypes.CDLL) -> None:
    """Its calls let go of the GIL, since they may wait for a thread that is moving tensors."""
    _pass_interpreter(extension)
    _pass_trusted(extension)
    _observe_exports(extension)
    _observe_addresses(extension)
    _observe_replays(extension.memlane_note_replay)
    _observe_optimizers(extension)
    _parking.observe(extension, _check)
    watch(_WARM_UPS, _skip_warm_up)
