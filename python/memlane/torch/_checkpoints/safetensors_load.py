"""`safetensors.safe_open`, and through it `load_file` and `load_model`.

The real `safe_open` checks every file first, and does whatever is not a whole tensor for a GPU.
"""

import functools
import json
import math
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, ClassVar

import torch

from memlane.torch._checkpoints.files import File, open_regular
from memlane.torch._checkpoints.link import Link, link_to, parse_device
from memlane.torch._checkpoints.reading import Source, read_all, read_one

LARGEST_HEADER = 100_000_000  # The format's own limit.

#: Those with whole bytes to an element.
DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "U16": torch.uint16,
    "I16": torch.int16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


class Header:
    """Of a file that safetensors has accepted. It is parsed at its first use."""

    def __init__(self, file: File) -> None:
        self._file = file

    @functools.cached_property
    def _parsed(self) -> tuple[int, Any]:
        descriptor = self._file.descriptor
        try:
            length = int.from_bytes(os.pread(descriptor, 8, 0), "little")
            return 8 + length, json.loads(os.pread(descriptor, min(length, LARGEST_HEADER), 8))
        except (OSError, ValueError, RecursionError):
            return 0, {}

    def source(self, name: str) -> Source | None:
        """None for a tensor that is empty, unknown or in doubt: the file may have changed."""
        data_offset, entries = self._parsed
        try:
            entry = entries[name]
            shape, dtype, (begin, end) = (
                entry["shape"],
                DTYPES[entry["dtype"]],
                entry["data_offsets"],
            )
            if not 0 < end - begin == math.prod(shape) * dtype.itemsize:
                return None
        except (KeyError, TypeError, ValueError):
            return None
        return Source(self._file, data_offset + begin, end - begin, shape, dtype)


def _known_call(
    filename: Any, framework: Any, device: Any = "cpu", *, backend: Any = "mmap"
) -> tuple[Any, Any] | None:
    is_known = framework in ("pt", "torch", "pytorch") and backend in ("mmap", "pread")
    return (filename, device) if is_known else None


def _is_still_at(path: Any, file: File) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.descriptor))
    except OSError:
        return False


class _LikeOriginal(type):
    original: Any

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original) or super().__instancecheck__(instance)


class SafeOpen(metaclass=_LikeOriginal):
    """Stands in for `safe_open`, and gives the real one for a call that it cannot speed up."""

    original: ClassVar[Any] = None
    _real: Any
    _device: Any
    _header: Header | None

    @staticmethod
    def _serves(device: Any) -> bool:
        return parse_device(device) is not None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        try:
            path, device = _known_call(*arguments, **keywords) or (None, None)
        except TypeError:
            path = device = None
        file = open_regular(path) if path is not None and cls._serves(device) else None
        real = cls.original(*arguments, **keywords)
        if file is None or not _is_still_at(path, file):
            return real
        self = super().__new__(cls)
        self._real, self._device, self._header = real, device, Header(file)
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __enter__(self) -> Any:
        self._real.__enter__()
        return self

    def __exit__(self, *exception: object) -> Any:
        self._header = None
        return self._real.__exit__(*exception)

    def _link(self) -> Link | None:
        link = link_to(self._device)
        # To safetensors, a bare "cuda" may be the first GPU and not the current one.
        return None if link and self._device == "cuda" and link.device.index else link

    def get_tensor(self, name: str) -> Any:
        header, link = self._header, self._link()
        source = header.source(name) if header and link and type(name) is str else None
        tensor = read_one(link, source) if link and source else None
        return self._real.get_tensor(name) if tensor is None else tensor

    def get_tensors(self) -> Any:
        header, link = self._header, self._link()
        if header is None or link is None:
            return self._real.get_tensors()
        names = self._real.offset_keys()
        found = []

        def sources() -> Iterator[Source]:
            for name in names:
                if source := header.source(name):
                    found.append(name)
                    yield source

        tensors = read_all(link, sources())
        if tensors is None:
            return self._real.get_tensors()
        read = dict(zip(found, tensors, strict=True))
        return {name: read[name] if name in read else self._real.get_tensor(name) for name in names}


def hook(safetensors: ModuleType) -> None:
    original = SafeOpen.original = safetensors.safe_open
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and name != "safetensors._safetensors_rust":
            # `vars` would make a lazy module run.
            names = object.__getattribute__(module, "__dict__")
            if names.get("safe_open") is original:
                names["safe_open"] = SafeOpen
