"""Reads tensors in batches, so that reads span tensors and run beside the Python work."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import torch

from memlane.torch._checkpoints.files import File
from memlane.torch._checkpoints.link import Link, Range, in_bulk

#: They take turns, and one keeps the link busy while the other waits for the GIL.
READERS = 2
#: The first batch is small, so that the link starts early. The link pauses between any two.
_FIRST_BATCH = 16 << 20
_LARGEST_BATCH = 1 << 30
#: The Python work on a batch starts only when it has been read, so one of many tensors ends sooner.
_MANY_TENSORS = 64
_AMPLE_BATCH = 256 << 20

_Item = TypeVar("_Item")


class Source(NamedTuple):
    """Where a contiguous tensor lies in a file."""

    file: File
    offset: int
    nbytes: int
    shape: Sequence[int]
    dtype: torch.dtype


class Batches(Generic[_Item]):
    def __init__(self, largest: int | None = None) -> None:
        self._largest = largest or _LARGEST_BATCH
        self._items: list[_Item] = []
        self._bytes = 0
        self._limit = _FIRST_BATCH

    def add(self, item: _Item, nbytes: int) -> bool:
        """True when the batch is full."""
        self._items.append(item)
        self._bytes += nbytes
        has_many = len(self._items) >= _MANY_TENSORS
        return self._bytes >= (min(self._limit, _AMPLE_BATCH) if has_many else self._limit)

    def take(self) -> list[_Item]:
        items, self._items, self._bytes = self._items, [], 0
        if items:
            self._limit = min(2 * self._limit, self._largest)
        return items


def in_batches(
    sized_items: Iterable[tuple[_Item, int]], largest: int | None = None
) -> Iterator[list[_Item]]:
    batches: Batches[_Item] = Batches(largest)
    for item, nbytes in sized_items:
        if batches.add(item, nbytes):
            yield batches.take()
    if last := batches.take():
        yield last


def allocate(link: Link, sources: Sequence[Source]) -> list[torch.Tensor] | None:
    """None on any failure: the library's own code then meets it, and raises its own error."""
    try:
        with in_bulk():
            return [
                torch.empty(each.shape, dtype=each.dtype, device=link.device) for each in sources
            ]
    except Exception:  # noqa: BLE001
        return None


def _ranges(sources: Sequence[Source], tensors: Sequence[torch.Tensor]) -> list[Range]:
    return [
        (source.file.descriptor, source.offset, tensor.data_ptr(), source.nbytes)
        for source, tensor in zip(sources, tensors, strict=True)
    ]


def _read(link: Link, ranges: list[Range]) -> bool:
    """False on any failure. A future that held the error would keep the tensors alive."""
    try:
        link.read(ranges)
    except Exception:  # noqa: BLE001
        return False
    return True


def fill(link: Link, sources: Sequence[Source], tensors: Sequence[torch.Tensor]) -> bool:
    """False on any failure."""
    return _read(link, _ranges(sources, tensors))


def read_all(link: Link, sources: Iterable[Source]) -> list[torch.Tensor] | None:
    """None on any failure, with nothing left allocated.

    Each read takes all that was allocated during the last, so the link seldom has to start again.
    """
    result = []
    ready: deque[list[Range]] = deque()

    def read_ready() -> bool:
        ranges = [each for _ in range(len(ready)) for each in ready.popleft()]
        return not ranges or _read(link, ranges)

    reads = []
    reader = ThreadPoolExecutor(1, "memlane-read")
    try:
        for batch in in_batches(((each, each.nbytes) for each in sources), _FIRST_BATCH):
            tensors = allocate(link, batch)
            if tensors is None:
                return None
            result += tensors
            ready.append(_ranges(batch, tensors))
            reads.append(reader.submit(read_ready))
        return result if all(each.result() for each in reads) else None
    except RuntimeError:  # No thread can start, as when Python is exiting.
        return None
    finally:
        reader.shutdown(cancel_futures=True)


def read_one(link: Link, source: Source) -> torch.Tensor | None:
    tensors = allocate(link, [source])
    return tensors[0] if tensors and fill(link, [source], tensors) else None
