"""Reads another library's `__cuda_array_interface__`."""

import ctypes
import functools
import re
from typing import Any, NamedTuple

from memlane._core import Device, MemoryKind

_NEWEST_VERSION = 3

# The driver's numbers for a pointer's memory type, managed flag and device, and for two types.
_ATTRIBUTES = (2, 8, 9)
_HOST, _DEVICE = 1, 2


class Description(NamedTuple):
    address: Any
    read_only: bool
    shape: Any
    strides: Any
    typestr: str
    family: str
    element_bytes: int
    stream: Any


def describe(array: Any) -> Description:
    interface = array.__cuda_array_interface__
    if not isinstance(interface, dict):
        raise TypeError(f"__cuda_array_interface__ must be a dict, not {type(interface).__name__}")
    missing = [key for key in ("version", "shape", "typestr", "data") if key not in interface]
    if missing:
        raise ValueError(f"__cuda_array_interface__ lacks {', '.join(missing)}")
    if interface["version"] > _NEWEST_VERSION:
        raise ValueError(f"__cuda_array_interface__ has unknown version {interface['version']!r}")
    if interface.get("mask") is not None:
        raise ValueError("__cuda_array_interface__ has a mask, which memlane would lose")

    typestr = interface["typestr"]
    parts = re.fullmatch(r"([<>|=])([biufcmMSV])([0-9]+)(\[\w+\])?", typestr)
    if parts is None:
        raise TypeError(f"the array's elements, {typestr!r}, cannot be copied as bytes")
    order, family, size = parts[1], parts[2], int(parts[3])
    address, read_only = interface["data"]
    return Description(
        address=address or 0,
        read_only=bool(read_only),
        shape=interface["shape"],
        strides=interface.get("strides"),
        typestr=typestr,
        family="V" if order == ">" and size > 1 else family,
        element_bytes=size,
        stream=interface.get("stream"),
    )


def locate(address: int, size_bytes: int) -> tuple[Device, MemoryKind]:
    """The device and kind of a range, which the interface leaves for the driver to tell."""
    first_gpu = Device.cuda(0)
    if size_bytes == 0:
        return first_gpu, MemoryKind.device
    first = memory_type, is_managed, index = _attributes_of(address)
    if memory_type not in (_HOST, _DEVICE) or _attributes_of(address + size_bytes - 1) != first:
        raise ValueError(f"the {size_bytes} bytes at {address:#x} are not memory of one GPU")
    if is_managed:
        return Device.cuda(index), MemoryKind.managed
    return Device.cuda(index), MemoryKind.device if memory_type == _DEVICE else MemoryKind.pinned


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _attributes_of(address: int) -> tuple[int, ...]:
    """All zero if the driver does not know the address."""
    count = len(_ATTRIBUTES)
    values = [ctypes.c_int() for _ in _ATTRIBUTES]
    failed = _driver().cuPointerGetAttributes(
        count,
        (ctypes.c_int * count)(*_ATTRIBUTES),
        (ctypes.c_void_p * count)(*map(ctypes.addressof, values)),
        ctypes.c_uint64(address),
    )
    return tuple(0 if failed else value.value for value in values)
