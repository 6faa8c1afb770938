"""Tells the pool of the program's own waits for a whole GPU.

After one, the memory that a stream has freed may serve any other stream.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

import torch


def observe(library: str) -> None:
    """`library` is the path of the loaded plug-in."""
    extension = ctypes.PyDLL(library)  # The calls are too short to let go of the GIL for.
    begin, end = extension.memlane_begin_wait, extension.memlane_end_wait
    begin.argtypes, begin.restype = [ctypes.c_int], ctypes.c_void_p
    end.argtypes, end.restype = [ctypes.c_void_p, ctypes.c_bool], None

    def observed(wait: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(wait)
        def synchronize(*device: int) -> None:
            if "pycuda" in sys.modules:
                # The wait leaves out its contexts, which need never be current when memlane looks.
                return wait(*device)
            index = device[0] if device else -1
            if index < 0 and torch.cuda.is_initialized():
                index = torch._C._cuda_getDevice()
            token, has_succeeded = begin(index), False
            try:
                wait(*device)
                has_succeeded = True
            finally:
                end(token, has_succeeded)

        return synchronize

    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        setattr(torch._C, name, observed(getattr(torch._C, name)))
