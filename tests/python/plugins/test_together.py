"""Memory that one framework frees serves the next."""

import pytest
from own_process import in_own_process, needs
from rigs import MIB

import memlane


@pytest.mark.gpu
@needs("cupy")
@needs("numba_cuda")
@needs("torch")
@in_own_process(MEMLANE_LIMIT="640MiB")
def test_three_frameworks_take_turns_under_one_limit():
    import cupy
    import torch
    from numba import cuda

    for plugin in (memlane.torch, memlane.cupy, memlane.numba):
        plugin.install()
    size = 512 * MIB
    makers = (
        lambda: torch.empty(size, dtype=torch.uint8, device="cuda"),
        lambda: cupy.empty(size, "uint8"),
        lambda: cuda.device_array(size, "uint8"),
    )
    for value, make in enumerate(makers * 2):
        array = torch.as_tensor(make(), device="cuda").fill_(value)
        assert (array.min().item(), array.max().item()) == (value, value)
        del array
    assert memlane.Device.cuda(0).pool().stats().peak_live_bytes >= size
