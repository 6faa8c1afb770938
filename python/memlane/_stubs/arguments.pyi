# What the calls accept in place of a device, a stream, an array and so on.

import os
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Protocol, SupportsIndex, TypeAlias

from typing_extensions import Buffer

from memlane._stubs.devices import Device, Stream
from memlane._stubs.memory import _Memory

class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

ArrayLike: TypeAlias = _Memory | Buffer | _DLPackArray | _CudaArray
File: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Index: TypeAlias = SupportsIndex | slice | EllipsisType
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Size: TypeAlias = SupportsIndex | None
StreamLike: TypeAlias = Stream | _CudaStream
DeviceLike: TypeAlias = Device | str
