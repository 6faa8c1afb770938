"""Tags that say which part of a program holds memory."""

import contextlib
from collections.abc import Iterator

from memlane import _core


@contextlib.contextmanager
def scope(tag: str) -> Iterator[None]:
    """Tags what this thread allocates inside a `with` block or a decorated function.

    Scopes nest: "attention" inside "decoder" shows as "decoder/attention". Each distinct nesting is
    remembered for good, so keep counters out of tags.
    """
    opened = _core._OpenScope(tag)
    try:
        yield
    finally:
        opened.close()
