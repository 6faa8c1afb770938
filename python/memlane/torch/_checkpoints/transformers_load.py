"""Transformers' `from_pretrained`.

It asks a pool of threads for each tensor, and waits for the first only when it has asked for all.
Here the requests are gathered, and each job of that pool reads a batch of them.

Merging a layer's experts takes memory for a while, which Transformers has because its threads are
behind. So batches that would nearly fill a GPU wait until it is about to use them.
"""

import functools
import math
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any, NamedTuple

import torch

from memlane.torch._checkpoints import reading
from memlane.torch._checkpoints.callers import variables_of_caller
from memlane.torch._checkpoints.link import Link, link_to, parse_device
from memlane.torch._checkpoints.safetensors_load import Header, SafeOpen

#: Of a GPU's room. The rest holds the copies that a merge makes, of at most one layer.
_SHARE_READ_AHEAD = 0.75


class _Slice:
    """A safetensors slice that knows its place in the file."""

    def __init__(self, real: Any, header: Header, name: str) -> None:
        self._real, self._header, self._name = real, header, name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __getitem__(self, index: Any) -> Any:
        return self._real[index]

    def source(self) -> reading.Source | None:
        return self._header.source(self._name)


class _SafeOpenForSlices(SafeOpen):
    """Transformers opens each file for the CPU, wherever its tensors are to go."""

    @staticmethod
    def _serves(device: Any) -> bool:
        return bool(device == "cpu")

    def get_slice(self, name: str) -> Any:
        real, header = self._real.get_slice(name), self._header
        return _Slice(real, header, name) if header else real


class _Request(Future[torch.Tensor]):
    def __init__(self, loader: "_Loader", source: reading.Source, job: Callable[[], Any]) -> None:
        super().__init__()
        self.source = source
        self._loader = loader
        self._batch_number = loader.batch_number
        self._job = job

    def result(self, timeout: float | None = None) -> torch.Tensor:
        if not self.done():
            self._loader.hurry(self._batch_number)
        return super().result(timeout)

    def leave_to_transformers(self) -> None:
        try:
            self.set_result(self._job())
        except BaseException as error:  # noqa: BLE001 (`result` raises it)
            self.set_exception(error)


class _Batch(NamedTuple):
    number: int
    device: Any
    requests: list[_Request]


def _read_ahead_bytes(device: Any) -> float:
    link = link_to(device)
    return link.room() * _SHARE_READ_AHEAD if link else math.inf


def _allocate(device: Any, requests: list[_Request]) -> tuple[Link | None, list[torch.Tensor]]:
    """With no link, the requests are left to Transformers."""
    link = link_to(device)
    tensors = reading.allocate(link, [each.source for each in requests]) if link else None
    return (link, tensors) if tensors else (None, [])


class _Loader:
    """Of one call of `from_pretrained`. Only the thread that made that call adds and hurries."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = weakref.proxy(pool)
        # Transformers allocates on fresh threads, with none of the caller's streams and modes.
        self._allocator = ThreadPoolExecutor(1, "memlane-allocate")
        self._readers = threading.Semaphore(reading.READERS)
        self._batches: reading.Batches[_Request] = reading.Batches()
        self._device: Any = None
        self._bytes_left_ahead: dict[Any, float] = {}
        self._held_back: deque[_Batch] = deque()
        self.batch_number = 0  # Of the one that is being gathered.
        weakref.finalize(pool, self._close)

    def _close(self) -> None:
        self._batches.take()
        self._held_back.clear()
        self._allocator.shutdown(wait=False)

    def add(self, source: reading.Source, device: Any, job: Callable[[], Any]) -> _Request:
        if device != self._device:
            self._flush()
            self._device = device
        request = _Request(self, source, job)
        if self._batches.add(request, source.nbytes):
            self._flush()
        return request

    def hurry(self, batch_number: int) -> None:
        """Starts that batch, and enough after it to keep the readers busy."""
        self._flush()
        while self._held_back and self._held_back[0].number < batch_number + reading.READERS:
            self._start(self._held_back.popleft())

    def _flush(self) -> None:
        batch = _Batch(self.batch_number, self._device, self._batches.take())
        if not batch.requests:
            return
        self.batch_number += 1
        left = self._bytes_left_ahead
        if batch.device not in left:
            left[batch.device] = self._allocator.submit(_read_ahead_bytes, batch.device).result()
        left[batch.device] -= sum(each.source.nbytes for each in batch.requests)
        if left[batch.device] >= 0:
            self._start(batch)
        else:
            self._held_back.append(batch)

    def _start(self, batch: _Batch) -> None:
        # Beside a caller that runs Python, each allocation would wait milliseconds for the GIL.
        link, tensors = self._allocator.submit(_allocate, batch.device, batch.requests).result()
        self._pool.submit(self._read, batch.requests, link, tensors)

    def _read(
        self, requests: list[_Request], link: Link | None, tensors: list[torch.Tensor]
    ) -> None:
        with self._readers:
            is_read = link and reading.fill(link, [each.source for each in requests], tensors)
        if is_read:
            while requests:
                requests.pop().set_result(tensors.pop())
        tensors.clear()
        for request in requests:
            request.leave_to_transformers()


def _read_now(source: reading.Source, device: Any, job: Callable[[], Any]) -> Any:
    link = link_to(device)
    tensor = reading.read_one(link, source) if link else None
    return job() if tensor is None else tensor


def _hook_spawning(loading: ModuleType) -> None:
    spawn = loading.spawn_materialize
    loaders: weakref.WeakKeyDictionary[ThreadPoolExecutor, _Loader] = weakref.WeakKeyDictionary()

    @functools.wraps(spawn)
    def spawn_materialize(
        thread_pool: Any,
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        is_whole = not more and named.get("sharding_op") is None
        is_mine = is_whole and type(tensor) is _Slice and parse_device(device) is not None
        source = tensor.source() if is_mine else None
        # PyTorch converts types on the host, and a GPU would give other bits for a NaN.
        if source is None or dtype not in (None, source.dtype):
            return spawn(thread_pool, tensor, device, dtype, *more, **named)
        job = spawn(None, tensor, device, dtype, **named)
        if thread_pool is None:
            return functools.partial(_read_now, source, device, job)
        if thread_pool not in loaders:
            loaders[thread_pool] = _Loader(thread_pool)
        return loaders[thread_pool].add(source, device, job)

    vars(loading)["spawn_materialize"] = spawn_materialize


def _hook_copying(loading: ModuleType) -> None:
    """A converter is copied for every expert, and all but the first copy are dropped unused.

    That is most of the time that a mixture of experts spends in Python.
    """
    deepcopy = loading.deepcopy

    @functools.wraps(deepcopy)
    def copy_if_used(original: Any, *arguments: Any, **keywords: Any) -> Any:
        caller = variables_of_caller(loading, "convert_and_load_state_dict_in_model")
        if caller.get("renamed_key") in caller.get("param_name_to_load", ()):
            return original
        return deepcopy(original, *arguments, **keywords)

    vars(loading)["deepcopy"] = copy_if_used


def hook(modeling: ModuleType) -> None:
    if modeling.safe_open is SafeOpen:
        loading = sys.modules["transformers.core_model_loading"]
        _hook_spawning(loading)
        _hook_copying(loading)
        vars(modeling)["safe_open"] = _SafeOpenForSlices
