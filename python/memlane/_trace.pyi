from collections.abc import Callable
from typing import Protocol

from memlane._core import Device
from memlane._report import measures

class BadTrace(ValueError): ...

class _Source(Protocol):
    """`read` raises ValueError with the cause if the file is damaged."""

    @property
    def stored_bytes(self) -> int: ...
    def read(self, count: int, /) -> bytes: ...

class PoolTrace:
    device: str
    kind: str
    label: str
    streams: int
    events: int
    inherited_blocks: int
    duration_ns: int
    peak_live_bytes: int
    peak_reserved_bytes: int | None
    failed_requests: list[int]
    def describe_event(self, event: int, /) -> str: ...
    def line_of(self, event: int, /) -> int | None: ...

class Trace:
    file: str
    format: str
    has_times: bool
    notes: list[str]
    pools: list[PoolTrace]

class ReplayFailure:
    event: int
    requested_bytes: int
    live_bytes: int
    reserved_bytes: int

class ReplayResult:
    used_device: bool
    peak_live_bytes: int
    peak_reserved_bytes: int
    page_moves: int
    driver_calls: int
    seconds: float
    failure: ReplayFailure | None

def Analysis(trace: Trace, /) -> measures.Analysis: ...
def read(source: _Source, file: str, /) -> Trace: ...
def replay(
    pool: PoolTrace, device: Device, limit: int | None, show: Callable[[int], None], /
) -> ReplayResult: ...
def find_least_limit(
    pool: PoolTrace, device: Device, show: Callable[[int], None], /
) -> int | None: ...
