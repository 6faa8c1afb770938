"""Turns other libraries' streams into memlane's, and finds who keeps a bare handle alive."""

from __future__ import annotations

import contextlib
import operator
import sys
import weakref
from typing import Any

from memlane._core import Device, DeviceType, Stream, _device_of_stream

_DEFAULT_HANDLES = (0, 1, 2)  # The null, legacy and per-thread streams.
_MOST_BORROWED = 128

_own: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
# Each borrow is a new stream to the pool, so recent ones are kept. They hold their owners, so
# their handles cannot be recycled meanwhile.
_borrowed: dict[int, Stream] = {}


def remember(handle: int, stream: Stream) -> None:
    """Notes one of memlane's own streams, to know it again inside another library's wrapper."""
    _own[handle] = stream


def adopt(foreign: Any, nearby: Device) -> Stream:
    """The stream behind an object with `__cuda_stream__`."""
    handle = _handle_of(foreign)
    if handle in _DEFAULT_HANDLES:
        device = nearby if nearby.type() == DeviceType.cuda else Device.best()
        return Stream.borrow(device, handle)
    known = _own.get(handle) or _borrowed.get(handle)
    if known is not None:
        return known
    if _is_only_a_wrapper(foreign, handle):
        return Stream.borrow(_device_of_stream(handle), handle)
    stream = _borrowed[handle] = Stream.borrow(_device_of_stream(handle), handle, foreign)
    for oldest in list(_borrowed)[:-_MOST_BORROWED]:
        _borrowed.pop(oldest, None)
    return stream


def kept_alive(handle: int, device: Device) -> Stream | None:
    """The stream that a DLPack consumer named, if it can be kept from being destroyed."""
    known = _own.get(handle) or _borrowed.get(handle)
    if known is not None:
        return known
    for foreign in _current_streams(device):
        if _handle_of(foreign) == handle and not _is_only_a_wrapper(foreign, handle):
            return adopt(foreign, device)
    return None


def current(device: Device) -> list[Stream | None]:
    """The frameworks' current streams but for default ones; None for one that cannot be kept."""
    handles = {_handle_of(foreign) for foreign in _current_streams(device)}
    return [kept_alive(handle, device) for handle in handles.difference(_DEFAULT_HANDLES)]


def _current_streams(device: Device) -> list[Any]:
    streams = []
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and torch.cuda.is_initialized():
        streams.append(torch.cuda.current_stream(device.index()))
    if cupy is not None:
        with contextlib.suppress(RuntimeError):  # CuPy's runtime may not suit this driver.
            streams.append(cupy.cuda.get_current_stream(device.index()))
    return [stream for stream in streams if hasattr(stream, "__cuda_stream__")]


def _handle_of(foreign: Any) -> int:
    protocol = getattr(foreign, "__cuda_stream__", None)
    if protocol is None:
        raise TypeError(
            f"stream must be a Stream or have __cuda_stream__, not {type(foreign).__name__}; "
            "Stream.borrow takes a bare handle"
        )
    version, handle = protocol()
    if version != 0:
        raise ValueError(f"__cuda_stream__ gave version {version!r}, and only 0 is known")
    return operator.index(handle)


def _is_only_a_wrapper(foreign: Any, handle: int) -> bool:
    """Whether the stream may be destroyed while `foreign` lives."""
    return (
        type(foreign).__name__ == "ExternalStream"
        or getattr(foreign, "external", False) is True  # Numba
        or getattr(foreign, "stream_id", None) == handle  # PyTorch numbers its own streams.
    )
