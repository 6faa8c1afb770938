"""memlane on the workers of a Dask cluster.

    client.register_plugin(memlane.dask.PoolPlugin(limit=8 << 30))

Importing this module teaches Dask to measure and to send buffers, views and tensors.
"""

import contextlib
import importlib
from collections.abc import Iterable
from typing import Any

from dask.sizeof import sizeof
from distributed import Worker, WorkerPlugin
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from memlane import _pickling
from memlane._core import Device, DeviceMemory, MemoryKind, MemoryView, Pool, Tensor

__all__ = ["PoolPlugin"]

_FRAMEWORKS = ("cupy", "numba", "rmm", "torch")
_FIGURES = (
    "live_bytes",
    "live_blocks",
    "reserved_bytes",
    "peak_live_bytes",
    "peak_reserved_bytes",
    "allocations",
    "failed_allocations",
    "paused_bytes",
    "spilled_bytes",
)
_OUT_OF_BAND_PROTOCOL = 5

_Memory = DeviceMemory | MemoryView | Tensor


class PoolPlugin(WorkerPlugin):
    """Sets up each worker's default pool, and reports it as the worker's metric "memlane".

    `device` is a name such as "cuda:0", by default the worker's best. `limit` is in bytes, for each
    worker. `frameworks` names those that are to allocate from the pool, such as "cupy".
    """

    name = "memlane"

    def __init__(
        self, device: str | None = None, *, limit: int | None = None, frameworks: Iterable[str] = ()
    ) -> None:
        self._device = None if device is None else str(device)
        self._limit = limit
        self._frameworks = (frameworks,) if isinstance(frameworks, str) else tuple(frameworks)
        self._earlier_limit: int | None = None
        if unknown := [name for name in self._frameworks if name not in _FRAMEWORKS]:
            raise ValueError(f"frameworks has {unknown[0]!r}, which is none of {_FRAMEWORKS}")

    def setup(self, worker: Worker) -> None:
        pool = self._pool()
        self._earlier_limit = pool.limit()
        if self._limit is not None:
            pool.set_limit(self._limit)
        for name in self._frameworks:
            importlib.import_module(f"memlane.{name}").install()
        worker.metrics[self.name] = lambda _: _figures_of(pool)

    def teardown(self, worker: Worker) -> None:
        worker.metrics.pop(self.name, None)
        if self._limit is not None:
            self._pool().set_limit(self._earlier_limit)

    def _pool(self) -> Pool:
        return (Device.best() if self._device is None else Device.parse(self._device)).pool()


def _figures_of(pool: Pool) -> dict[str, Any]:
    stats = pool.stats()
    figures = {name: getattr(stats, name) for name in _FIGURES}
    return {"device": str(pool.device()), "limit": pool.limit(), **figures}


def _serialize(memory: _Memory) -> tuple[dict[str, Any], list[Any]]:
    _, (version, header, contents) = _pickling.reduce(memory, _OUT_OF_BAND_PROTOCOL)
    return {"version": version, "memory": header}, [contents.raw()]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> _Memory:
    (frame,) = frames
    memory = header["memory"]
    can_stay = (
        header["version"] == _pickling.VERSION
        and (memory["device"], memory["kind"]) == ("cpu", MemoryKind.host.name)
        and not memory["name"]
        and not memoryview(frame).readonly
    )
    if can_stay and memory["type"] == "MemoryView":
        return MemoryView(frame)
    if can_stay and memory["type"] == "Tensor":
        with contextlib.suppress(ValueError):  # The frame is not aligned for the elements.
            return Tensor.from_memory(frame, memory["shape"], memory["dtype"])
    return _pickling.restore(header["version"], memory, frame)


def _size_of(memory: _Memory) -> int:
    return memory.size_bytes()


for _form in (DeviceMemory, MemoryView, Tensor):
    dask_serialize.register(_form, _serialize)
    dask_deserialize.register(_form, _deserialize)
    sizeof.register(_form, _size_of)
