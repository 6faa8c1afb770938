from typing import Protocol

class BadTrace(ValueError): ...

class _Source(Protocol):
    """`read` raises ValueError with the cause if the file is damaged."""

    @property
    def stored_bytes(self) -> int: ...
    def read(self, count: int, /) -> bytes: ...

class PoolTrace:
    device: str
    label: str
    streams: int
    events: int
    inherited_blocks: int
    duration_ns: int
    peak_live_bytes: int
    peak_reserved_bytes: int | None
    failed_requests: list[int]

class Trace:
    file: str
    format: str
    has_times: bool
    notes: list[str]
    pools: list[PoolTrace]

def read(source: _Source, file: str, /) -> Trace: ...
