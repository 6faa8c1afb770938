# What buffers, views and tensors share.

from typing import Any, SupportsIndex

from typing_extensions import Buffer

from memlane._stubs.arguments import ArrayLike, File, Size, StreamLike
from memlane._stubs.buffers import MemoryView
from memlane._stubs.devices import Device, MemoryKind, Stream
from memlane._stubs.transfers import Task

class _Memory:
    def data(self) -> int: ...
    def device(self) -> Device: ...
    def kind(self) -> MemoryKind: ...
    def name(self) -> str: ...
    def stream(self) -> Stream: ...
    def is_host_accessible(self) -> bool: ...
    def is_device_accessible(self) -> bool: ...
    def is_read_only(self) -> bool: ...
    def __bytes__(self) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

class _Bytes(_Memory):
    def size_bytes(self) -> int: ...
    def __len__(self) -> int: ...
    def empty(self) -> bool: ...
    def view(self, offset: SupportsIndex = 0, size_bytes: Size = None) -> MemoryView: ...
    def reset(self) -> None: ...
    def copy_from_host(
        self,
        host: ArrayLike,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def copy_from_host_async(
        self,
        host: ArrayLike,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def copy_to_host(
        self,
        host: ArrayLike,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def copy_to_host_async(
        self,
        host: ArrayLike,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def copy_from(
        self,
        source: ArrayLike,
        source_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def copy_from_async(
        self,
        source: ArrayLike,
        source_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def copy_into(self, destination: ArrayLike, *, stream: StreamLike | None = None) -> None: ...
    def copy_into_async(
        self, destination: ArrayLike, *, stream: StreamLike | None = None, background: bool = False
    ) -> Task: ...
    def fill(
        self,
        value: SupportsIndex,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def fill_async(
        self,
        value: SupportsIndex,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def fill_pattern(
        self,
        value: Buffer,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def fill_pattern_async(
        self,
        value: Buffer,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def copy_from_file(
        self,
        file: File,
        file_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def copy_from_file_async(
        self,
        file: File,
        file_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
    def copy_to_file(
        self,
        file: File,
        file_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
    ) -> None: ...
    def copy_to_file_async(
        self,
        file: File,
        file_offset: Size = None,
        offset: Size = None,
        size_bytes: Size = None,
        *,
        stream: StreamLike | None = None,
        background: bool = False,
    ) -> Task: ...
