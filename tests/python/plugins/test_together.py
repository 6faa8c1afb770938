"""Memory that one framework frees serves the next, but only when that is safe."""

import ctypes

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


@pytest.mark.gpu
@needs("cupy")
@needs("torch")
@in_own_process()
def test_a_graph_of_pytorchs_keeps_cupys_workspace_from_other_streams():
    import cupy
    import torch

    memlane.torch.install()
    memlane.cupy.install()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with cupy.cuda.ExternalStream(stream.cuda_stream):
        workspace = cupy.empty(6 * MIB, "uint8")
        with torch.cuda.graph(graph, stream=stream):
            workspace.data.memset_async(1, workspace.nbytes)
            del workspace
    torch.cuda.synchronize()
    later = [torch.full((6 * MIB,), 2, dtype=torch.uint8, device="cuda") for _ in range(4)]
    graph.replay()
    assert all(bool((each == 2).all()) for each in later)


@pytest.mark.gpu
@needs("cupy")
@needs("numba_cuda")
@needs("torch")
@in_own_process()
def test_only_pytorch_gives_up_a_workspace_that_a_third_librarys_graph_uses():
    import cupy
    import torch
    from numba import cuda

    for plugin in (memlane.torch, memlane.cupy, memlane.numba):
        plugin.install()
    driver, own = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream()
    stream, graph, ready = ctypes.c_void_p(own.cuda_stream), ctypes.c_void_p(), ctypes.c_void_p()
    with torch.cuda.stream(own):
        workspace = torch.zeros(64 * MIB, dtype=torch.uint8, device="cuda")
        assert driver.cuStreamBeginCapture_v2(stream, 0) == 0
        workspace.fill_(1)
        assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert driver.cuGraphInstantiateWithFlags(ctypes.byref(ready), graph, ctypes.c_uint64(0)) == 0
    del workspace

    for _ in range(2):
        cuda.device_array(512 * MIB, "uint8")  # Enough for Numba to wait for the device.
    cupy.empty(64 * MIB, "uint8")
    cupy.get_default_memory_pool().free_all_blocks()
    later = cupy.full(64 * MIB, 2, "uint8")
    torch.cuda.synchronize()
    assert driver.cuGraphLaunch(ready, stream) == 0
    own.synchronize()
    assert bool((later == 2).all())
