"""Finds the tensors that only autograd holds, so that the plug-in can park them on the host.

When a step runs short, this counts the references to the graph's oldest saved tensors. Those that
have no others get hooks, which say when they are needed again.

A Python function's saved tensors stay. A hook gives back a new object, which its backward could
tell from the one that it saved.
"""

import collections
import ctypes
import functools
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import torch
from torch._C._dynamo import eval_frame

#: A smaller tensor gives too little room for the cost of its hooks.
_SMALLEST = 1 << 20
#: The lock's holder may be the thread that waits for the memory.
_LONGEST_WAIT_S = 1
_SavedTensor: Any = torch._C._autograd.SavedTensor
_register_hooks = _SavedTensor.register_hooks


@dataclass
class _Holders:
    """What has been found of the references to one tensor."""

    tensor: Any
    #: Each is a node, and the name that it has the tensor under.
    slots: list[tuple[Any, str]] = field(default_factory=list)
    views: int = 0

    def count_others(self) -> tuple[int, int]:
        """In C++ and in Python, each but for a constant that depends on the releases."""
        known = len(self.slots) + self.views
        return self.tensor._use_count() - known, sys.getrefcount(self.tensor)

    def are_all(self) -> bool:
        return self.count_others() == _no_others() and not weakref.getweakrefcount(self.tensor)


@functools.cache
def _no_others() -> tuple[int, int]:
    node = torch.ones(1, device="cpu", requires_grad=True).neg().sin().grad_fn
    holders = _Holders(_slot(node, "self").data, [(node, "self")])
    return holders.count_others()


def _slot(node: Any, name: str) -> Any:
    return getattr(node, f"_raw_saved_{name}")


@functools.cache
def _names_in(kind: type) -> list[str]:
    return [name.removeprefix("_raw_saved_") for name in dir(kind) if "_raw_saved_" in name]


def _saved_names(node: Any) -> list[str]:
    return [] if isinstance(node, torch._C._FunctionBase) else _names_in(node.__class__)


def _nodes_up_to(latest: Iterable[Any]) -> list[Any]:
    """Those that save tensors, oldest first."""
    found = set(latest)
    waiting = list(found)
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - found
        found |= earlier
        waiting += earlier
    nodes = [node for node in found if _saved_names(node)]
    return sorted(nodes, key=lambda node: node._sequence_nr())


def _activation(node: Any, name: str, device: torch.device) -> torch.Tensor | None:
    """The tensor in a slot, if it is a large and plain one that has no hooks."""
    try:
        slot = _slot(node, name)
    except RuntimeError:
        return None  # It is a list that has been freed.
    tensor = None if isinstance(slot, tuple) or slot.unpack_hook is not None else slot.data
    if type(tensor) is not torch.Tensor or tensor.device != device or tensor.is_nested:
        return None
    is_plain = tensor.layout == torch.strided and torch._C._has_storage(tensor)
    return tensor if is_plain and tensor.nbytes >= _SMALLEST else None


def _storages(latest: Iterable[Any], device: torch.device) -> Iterator[list[_Holders]]:
    """Gives a storage's tensors whenever another of their slots has been found."""
    storages: dict[int, dict[int, _Holders]] = collections.defaultdict(dict)

    def add(tensor: torch.Tensor, storage: dict[int, _Holders]) -> _Holders:
        if id(tensor) not in storage:
            storage[id(tensor)] = _Holders(tensor)
            if tensor._base is not None:
                add(tensor._base, storage).views += 1
        return storage[id(tensor)]

    def note(node: Any, name: str) -> list[_Holders]:
        if (tensor := _activation(node, name, device)) is None:
            return []
        storage = storages[torch._C._storage_address(tensor)]  # type: ignore[attr-defined]
        add(tensor, storage).slots.append((node, name))
        return list(storage.values())

    for node in _nodes_up_to(latest):
        # Another device's thread may be running its own nodes.
        if {each.device for each in node._input_metadata} == {device}:
            yield from filter(None, (note(node, name) for name in _saved_names(node)))


def _is_usable(node: Any, name: str) -> bool:
    """A tensor that has been modified is for the backward pass to report."""
    try:
        getattr(node, f"_saved_{name}")
    except RuntimeError:
        return False
    return True


def _compiles_backward_passes() -> bool:
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    if module is None:
        return False
    dynamo = sys.modules["torch._dynamo"]
    has_compiled = bool(dynamo.utils.counters["compiled_autograd"])
    return has_compiled or module.compiled_autograd_enabled or dynamo.config.compiled_autograd


class _Hooks:
    """For the tensors of one parked storage."""

    def __init__(self, recall: Callable[[torch.Tensor], None]) -> None:
        self._recall = recall
        self._lock = threading.Lock()
        #: A strong reference could be to a tensor whose own node has these hooks.
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        self._is_recalled = False

    def recall(self) -> None:
        with self._lock:
            alive = [tensor for each in self._tensors if (tensor := each()) is not None]
            if alive and not self._is_recalled:
                self._recall(alive[0])
            self._is_recalled = True

    def pack(self, tensor: torch.Tensor) -> list[Any]:
        """The last entry is for an unpack hook of the program's, which `register_hooks` sets."""
        self._tensors.append(weakref.ref(tensor))
        return [tensor, tensor._version, None]

    def unpack(self, packed: list[Any]) -> Any:
        """After `recall`, the compiler can trace it with no break in its graph."""
        tensor, version, programs_hook = packed
        if programs_hook is not None:
            return programs_hook(tensor)
        if not self._is_recalled:
            self.recall()
        if not torch.compiler.is_dynamo_compiling() and tensor._version != version:
            # Autograd leaves this check to the hooks.
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: [{tensor.type()} {list(tensor.shape)}] is at version "
                f"{tensor._version}; expected version {version} instead."
            )
        return tensor


def register_hooks(slot: Any, pack: Callable[..., Any], unpack: Callable[..., Any]) -> None:
    """Replaces `SavedTensor`'s. A slot takes one pair for good, so ours pass on the program's."""
    failures: list[BaseException] = []

    def pack_or_note(tensor: torch.Tensor) -> Any:
        try:
            return pack(tensor)
        except BaseException as error:  # noqa: BLE001 (it is raised below)
            # PyTorch crashes at any look into a slot whose pack hook has raised.
            failures.append(error)
            return None

    try:
        _register_hooks(slot, pack_or_note, unpack)
    except RuntimeError:
        ours = getattr(slot.unpack_hook, "__self__", None)
        if not isinstance(ours, _Hooks) or slot.data[-1] is not None:
            raise
    else:
        if failures:
            raise failures.pop()
        return
    ours.recall()
    tensor, version, _ = slot.data
    with torch.no_grad():
        slot.data[:] = pack(tensor), version, unpack


class SavedTensors:
    """`offer` is given all the known tensors of a storage, and gives its size if it takes it.

    `recall` is given one of those before any is used again.
    """

    def __init__(
        self,
        offer: Callable[[Sequence[torch.Tensor]], int],
        recall: Callable[[torch.Tensor], None],
    ) -> None:
        self._offer, self._recall = offer, recall
        self._lock = threading.RLock()
        self._passes = 0
        self._hooks: weakref.WeakSet[_Hooks] = weakref.WeakSet()

    def counting_engine(self) -> Any:
        """Counts backward passes, since no hook may be added to a node that another thread could run."""
        engine: Any = torch._C._ImperativeEngine

        def counted(*arguments: Any, **keywords: Any) -> Any:
            with self._lock:
                self._passes += 1
            try:
                if self._hooks and _compiles_backward_passes():
                    for hooks in list(self._hooks):
                        hooks.recall()
                return engine.run_backward(*arguments, **keywords)
            finally:
                with self._lock:
                    self._passes -= 1

        actions = eval_frame._FrameAction
        strategy = eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        eval_frame.set_code_exec_strategy(counted.__code__, strategy)
        return type("CountingEngine", (engine,), {"run_backward": counted})()

    def gather(
        self, latest: Iterable[Any], device: torch.device, size: int, is_in_backward: bool
    ) -> None:
        """Offers about `size` bytes of what was saved on the way to the `latest` nodes."""
        if not self._lock.acquire(timeout=_LONGEST_WAIT_S):
            return
        try:
            if self._passes != is_in_backward or _compiles_backward_passes():
                return
            for storage in _storages(latest, device):
                size -= self._try_offering(storage)
                if size <= 0:
                    return
        finally:
            self._lock.release()

    def _try_offering(self, storage: list[_Holders]) -> int:
        if not all(each.are_all() for each in storage):
            return 0
        slots = [slot for each in storage for slot in each.slots]
        if not all(starmap(_is_usable, slots)):
            return 0
        size = self._offer([each.tensor for each in storage])
        if size != 0:
            hooks = _Hooks(self._recall)
            self._hooks.add(hooks)
            for node, name in slots:
                _register_hooks(_slot(node, name), hooks.pack, hooks.unpack)
        return size


_FindSaved = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_size_t, ctypes.c_bool)
#: The plug-in calls them for as long as the process lives.
_callbacks: list[Any] = []


def observe(extension: ctypes.CDLL, check: Callable[[bytes | None], None]) -> None:
    """`check` raises the failure that one of the plug-in's functions has returned."""
    if not hasattr(_SavedTensor, "unpack_hook"):
        return  # This release does not show what a node has saved without unpacking it.
    offer, recall = extension.memlane_offer, extension.memlane_recall
    offer.argtypes, offer.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_size_t
    recall.argtypes, recall.restype = [ctypes.c_void_p], ctypes.c_char_p

    def offer_all(tensors: Sequence[torch.Tensor]) -> int:
        addresses = (ctypes.c_void_p * len(tensors))(*(each._cdata for each in tensors))
        return int(offer(addresses, len(tensors)))

    saved = SavedTensors(offer_all, lambda tensor: check(recall(tensor._cdata)))

    def find_saved(gpu: int, size: int, is_in_backward: bool) -> None:
        # A finalizer could want a lock of the thread that is waiting for this one.
        collects = gc.isenabled()
        gc.disable()
        try:
            latest = [each.grad_fn for each in torch.ops.memlane.latest_nodes(gpu)]
            saved.gather(latest, torch.device("cuda", gpu), size, is_in_backward)
        finally:
            if collects:
                gc.enable()

    _callbacks.append(_FindSaved(find_saved))
    extension.memlane_install_parking.restype = ctypes.c_char_p
    check(extension.memlane_install_parking(_callbacks[-1]))
    torch.autograd.Variable._execution_engine = saved.counting_engine()
    _SavedTensor.register_hooks = register_hooks
