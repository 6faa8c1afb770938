"""How the plug-ins tell of what they cannot do."""

import os
import threading

LEGACY_IPC_CURE = "memlane's pages move, so sharing one by CUDA IPC needs MEMLANE_MOVE_PAGES=0"

_lock = threading.Lock()


def is_news(variable: str, obstacle: str) -> bool:
    """True once for each cause, in this process and those that it starts from now on.

    The environment's `variable` holds the cause that was last told of.
    """
    cause = obstacle.partition("\n")[0]
    with _lock:
        is_new = os.environ.get(variable) != cause
        os.environ[variable] = cause
    return is_new
