import enum
from collections.abc import Sequence
from typing import SupportsIndex, final

from memlane._stubs.arguments import ArrayLike, DeviceLike, Index, Shape, StreamLike
from memlane._stubs.buffers import MemoryView
from memlane._stubs.devices import MemoryKind
from memlane._stubs.memory import _Memory
from memlane._stubs.pools import Pool
from memlane._stubs.transfers import Task

class ElementType(enum.Enum):
    boolean = 0
    int8 = 1
    int16 = 2
    int32 = 3
    int64 = 4
    uint8 = 5
    uint16 = 6
    uint32 = 7
    uint64 = 8
    float8_e4m3 = 9
    float8_e5m2 = 10
    float16 = 11
    bfloat16 = 12
    float32 = 13
    float64 = 14
    complex64 = 15
    complex128 = 16
    float8_e4m3fnuz = 17
    float8_e5m2fnuz = 18
    float8_e8m0fnu = 19
    float4_e2m1fn_x2 = 20
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Tensor(_Memory):
    def __init__(
        self,
        shape: Shape,
        dtype: object,
        device: DeviceLike | None = None,
        name: str = "",
        *,
        kind: MemoryKind | None = None,
        stream: StreamLike | None = None,
        pool: Pool | None = None,
        alignment: SupportsIndex = 256,
    ) -> None: ...
    @staticmethod
    def from_memory(
        memory: ArrayLike,
        shape: Shape,
        dtype: object,
        strides: Sequence[SupportsIndex] | None = None,
    ) -> Tensor: ...
    @property
    def dtype(self) -> ElementType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    def size_bytes(self) -> int: ...
    def is_contiguous(self) -> bool: ...
    def memory(self) -> MemoryView: ...
    def set_name(self, name: str) -> None: ...
    def set_stream(self, stream: StreamLike | None) -> None: ...
    def __getitem__(self, key: Index | tuple[Index, ...], /) -> Tensor: ...
    def copy(self) -> Tensor: ...
    def copy_to(self, device: DeviceLike, name: str = "") -> Tensor: ...
    def copy_from(self, source: ArrayLike, *, stream: StreamLike | None = None) -> None: ...
    def copy_from_async(
        self, source: ArrayLike, *, stream: StreamLike | None = None, background: bool = False
    ) -> Task: ...
    def copy_into(self, destination: ArrayLike, *, stream: StreamLike | None = None) -> None: ...
    def copy_into_async(
        self, destination: ArrayLike, *, stream: StreamLike | None = None, background: bool = False
    ) -> Task: ...

def from_dlpack(
    array: object,
    /,
    *,
    stream: StreamLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor: ...
def as_tensor(array: ArrayLike, *, stream: StreamLike | None = None) -> Tensor: ...
