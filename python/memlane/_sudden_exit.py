"""Completes a recording at `os._exit`, which is how `multiprocessing` ends its forked workers."""

import functools
import os
import threading
from typing import NoReturn

from memlane import _core

# A watchdog's exit must not hang on a recording whose pipe no one reads.
_LONGEST_WAIT_SECONDS = 2


@functools.cache
def watch() -> None:
    """Wraps `os._exit`, which has no hook. Only a process that records calls this."""
    leave = os._exit

    @functools.wraps(leave)
    def finish_and_leave(status: int) -> NoReturn:
        code = status.__index__()
        try:
            finisher = threading.Thread(target=_core.stop_recording, daemon=True)
            finisher.start()
            finisher.join(_LONGEST_WAIT_SECONDS)
        finally:
            leave(code)

    os._exit = finish_and_leave


def watch_if_traced() -> None:
    if os.environ.get("MEMLANE_TRACE"):
        watch()
