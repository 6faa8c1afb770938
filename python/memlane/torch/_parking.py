"""Finds the tensors that only autograd holds, so that the plug-in can park them on the host.

Nothing here runs in a step that fits. When one does not, the graph's oldest saved tensors get
hooks. Autograd then lets go of them, which shows whether anything else has them, and says when it
needs them again.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo import eval_frame

#: A smaller tensor gives too little room for the cost of its hooks.
_SMALLEST = 1 << 20
_RAW = "_raw_saved_"


class _Storage:
    """The saved tensors that share one."""

    def __init__(self) -> None:
        self.saved: weakref.WeakSet[_Saved] = weakref.WeakSet()
        self.is_offered = False
        self.is_used = False


class _Saved:
    """A tensor that one or more nodes have saved. Only their hooks keep it alive."""

    def __init__(self, tensor: torch.Tensor, storage: _Storage) -> None:
        self.tensor, self.version, self.storage = tensor, tensor._version, storage
        self.is_private = False
        storage.saved.add(self)

    def make_private(self) -> None:
        """Keeps an alias instead, unless another holder could yet give the tensor other data."""
        if self.is_private:
            return
        original = weakref.ref(self.tensor)
        self.tensor = self.tensor.detach()
        if (survivor := original()) is None:
            self.is_private = True
        else:
            survivor._fix_weakref()
            self.tensor = survivor


@functools.cache
def _saved_names(kind: type) -> list[tuple[str, str]]:
    """For each attribute that gives a node's saved tensors as they are, the one that unpacks them."""
    names = [name for name in dir(kind) if name.startswith(_RAW)]
    return [(name, name[4:] if hasattr(kind, name[4:]) else name[5:]) for name in names]


def _nodes_up_to(latest: Iterable[Any]) -> list[Any]:
    """Those that save tensors, oldest first."""
    found = set(latest) - {None}
    waiting: list[Any] = list(found)
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - found
        found |= earlier
        waiting += earlier
    nodes: list[Any] = [node for node in found if _saved_names(type(node))]
    return sorted(nodes, key=lambda node: node._sequence_nr())


def _without_hooks(node: Any) -> Iterator[Any]:
    """The node's saved tensors that have no hooks, and that autograd would accept."""
    if getattr(getattr(node, "_forward_cls", None), "clear_saved_tensors_on_access", False):
        return
    for raw_name, name in _saved_names(type(node)):
        try:
            raw = getattr(node, raw_name)
            slots = raw if isinstance(raw, tuple) else (raw,)
            if any(slot.unpack_hook is not None for slot in slots):
                continue
            getattr(node, name)
        except RuntimeError:
            continue  # It has been freed or modified, which is for a backward pass to report.
        yield from slots


class SavedTensors:
    """`offer` is given all the tensors of a storage, and gives its size if it takes it.

    `recall` is given one of those before any is used again.
    """

    def __init__(
        self,
        offer: Callable[[Sequence[torch.Tensor]], int],
        recall: Callable[[torch.Tensor], None],
    ) -> None:
        self._offer, self._recall = offer, recall
        self._lock = threading.RLock()
        self._storages: weakref.WeakValueDictionary[int, _Storage] = weakref.WeakValueDictionary()
        self._passes = 0

    def counting(self, run_backward: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the engine, since no hook may be added to a node that another thread could run."""

        @functools.wraps(run_backward)
        def counted(*arguments: Any, **keywords: Any) -> Any:
            with self._lock:
                self._passes += 1
            try:
                return run_backward(*arguments, **keywords)
            finally:
                with self._lock:
                    self._passes -= 1

        actions = eval_frame._FrameAction
        strategy = eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        eval_frame.set_code_exec_strategy(counted.__code__, strategy)
        return counted

    def gather(
        self, latest: Iterable[Any], device: torch.device, size: int, is_in_backward: bool
    ) -> None:
        """Offers about `size` bytes of what was saved on the way to the `latest` nodes."""
        with self._lock:
            if self._passes != is_in_backward:
                return
            for storage in self._candidates(latest, device):
                size -= self._try_offering(storage)
                if size <= 0:
                    return

    def _candidates(self, latest: Iterable[Any], device: torch.device) -> Iterator[_Storage]:
        yield from list(self._storages.values())
        for node in _nodes_up_to(latest):
            # Where a release does not show a node's device, nothing is parked.
            if {getattr(each, "device", None) for each in node._input_metadata} == {device}:
                yield from filter(None, [self._take(slot, device) for slot in _without_hooks(node)])

    def _take(self, slot: Any, device: torch.device) -> _Storage | None:
        tensor = slot.data
        if type(tensor) is not torch.Tensor or tensor.device != device or tensor.is_nested:
            return None
        if tensor.layout != torch.strided or tensor.nbytes < _SMALLEST:
            return None
        base = tensor if tensor._base is None else tensor._base
        if (base.is_leaf and base.requires_grad) or not torch._C._has_storage(tensor):
            return None
        storage = self._storages.setdefault(torch._C._storage_address(tensor), _Storage())
        known = (e for e in storage.saved if e.tensor is tensor and e.version == tensor._version)
        saved = next(known, None) or _Saved(tensor, storage)
        slot.register_hooks(lambda _: saved, self._unpack)
        return storage

    def _try_offering(self, storage: _Storage) -> int:
        if storage.is_offered or storage.is_used:
            return 0
        # A view holds its base.
        all_saved = sorted(storage.saved, key=lambda each: each.tensor._base is None)
        for each in all_saved:
            each.make_private()
        if not all_saved or not all(each.is_private for each in all_saved):
            return 0
        size = self._offer([each.tensor for each in all_saved])
        storage.is_offered = size != 0
        return size

    def _unpack(self, saved: _Saved) -> torch.Tensor:
        with self._lock:
            saved.storage.is_used = True
        tensor = saved.tensor
        if saved.storage.is_offered:
            self._recall(tensor)
        if tensor._version != saved.version:
            # Autograd leaves this check to the hooks.
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: [{tensor.type()} {list(tensor.shape)}] is at version "
                f"{tensor._version}; expected version {saved.version} instead."
            )
        return tensor


_FindSaved = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_size_t, ctypes.c_bool)
#: The plug-in calls them for as long as the process lives.
_callbacks: list[Any] = []


def observe(extension: ctypes.CDLL, check: Callable[[bytes | None], None]) -> None:
    """`check` raises the failure that one of the plug-in's functions has returned."""
    offer, recall = extension.memlane_offer, extension.memlane_recall
    offer.argtypes, offer.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_size_t
    recall.argtypes, recall.restype = [ctypes.c_void_p], ctypes.c_char_p

    def offer_all(tensors: Sequence[torch.Tensor]) -> int:
        addresses = (ctypes.c_void_p * len(tensors))(*(each._cdata for each in tensors))
        return int(offer(addresses, len(tensors)))

    saved = SavedTensors(offer_all, lambda tensor: check(recall(tensor._cdata)))

    def find_saved(gpu: int, size: int, is_in_backward: bool) -> None:
        latest = [each.grad_fn for each in torch.ops.memlane.latest_activations(gpu)]
        saved.gather(latest, torch.device("cuda", gpu), size, is_in_backward)

    _callbacks.append(_FindSaved(find_saved))
    extension.memlane_install_parking.restype = ctypes.c_char_p
    check(extension.memlane_install_parking(_callbacks[-1]))
    torch.autograd._engine_run_backward = saved.counting(torch.autograd._engine_run_backward)
