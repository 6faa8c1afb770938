import os
from collections.abc import Iterable
from typing import final

from memlane._stubs.arguments import DeviceLike, StreamLike
from memlane._stubs.devices import Device, MemoryKind
from memlane._stubs.pools import Pool
from memlane._stubs.tensors import Tensor
from memlane._stubs.transfers import Task

@final
class _Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None: ...
    def tensors(self) -> list[tuple[str, str, tuple[int, ...], int, int, int]]: ...
    def files(self) -> list[str]: ...
    def metadata(self) -> dict[str, str]: ...
    def loaded_shape(self, name: str) -> tuple[int, ...]: ...
    def load(
        self,
        device: DeviceLike | None,
        names: Iterable[str] | None,
        slices: dict[str, list[tuple[int, int, int]]],
        kind: MemoryKind | None,
        stream: StreamLike | None,
        pool: Pool | None,
    ) -> tuple[dict[str, Tensor], Task, Device]: ...

def _save_safetensors(
    tensors: dict[str, object],
    path: str | os.PathLike[str],
    metadata: dict[str, str],
    max_shard_bytes: int | None,
    stream: StreamLike | None,
    background: bool,
) -> Task: ...
