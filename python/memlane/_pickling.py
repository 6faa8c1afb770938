"""Pickles buffers, views and tensors by value.

A pickle is a call of `restore`, so that name and this module's stay as they are. Its arguments are
the format's version, a header of plain values, and the elements' bytes in row-major order.
"""

import pickle
import warnings
from typing import Any

from memlane._core import (
    Device,
    DeviceMemory,
    DeviceUnavailable,
    MemoryKind,
    MemoryView,
    Tensor,
)

VERSION = 1
_OUT_OF_BAND_PROTOCOL = 5

_Memory = DeviceMemory | MemoryView | Tensor


def reduce(memory: _Memory, protocol: int) -> tuple[Any, ...]:
    header: dict[str, Any] = {
        "type": type(memory).__name__,
        "name": memory.name(),
        "device": str(memory.device()),
        "kind": memory.kind().name,
    }
    if isinstance(memory, Tensor):
        header.update(dtype=memory.dtype.name, shape=memory.shape)
    in_place = memory.is_host_accessible() and (
        not isinstance(memory, Tensor) or memory.is_contiguous()
    )
    contents: Any = MemoryView(memory) if in_place else bytes(memory)
    if protocol >= _OUT_OF_BAND_PROTOCOL:
        return restore, (VERSION, header, pickle.PickleBuffer(contents))
    return restore, (VERSION, header, bytes(contents))


def restore(version: int, header: dict[str, Any], contents: Any) -> _Memory:
    if version != VERSION:
        raise pickle.UnpicklingError(
            f"the pickle is in memlane's format {version!r}, and this release reads {VERSION}"
        )
    try:
        form, name, kind = header["type"], header["name"], MemoryKind[header["kind"]]
        if form not in ("DeviceMemory", "MemoryView", "Tensor"):
            raise KeyError(form)
        layout = (header["shape"], header["dtype"]) if form == "Tensor" else None
        device = _nearest(header["device"])
    except KeyError as error:
        raise pickle.UnpicklingError(f"memlane's header lacks or cannot use {error}") from None

    source = MemoryView(contents)
    buffer = DeviceMemory(source.size_bytes(), device, name, kind=kind)
    buffer.copy_from_host(source)
    if layout is not None:
        return Tensor.from_memory(buffer, *layout)
    return buffer.view() if form == "MemoryView" else buffer


def _nearest(name: str) -> Device:
    try:
        return Device.parse(name)
    except (DeviceUnavailable, ValueError):
        device = Device.best()
    warnings.warn(
        f"memory that was pickled on {name!r} is loaded on {device}", RuntimeWarning, stacklevel=3
    )
    return device
