"""What programs and other libraries count on in PyTorch's allocator, written down or not."""

import contextlib
import ctypes
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from isolation import isolated, stall

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def empty(mebibytes):
    return torch.empty(int(mebibytes * MIB), dtype=torch.uint8, device="cuda")


def limit_to(mebibytes):
    torch.cuda.set_per_process_memory_fraction(mebibytes * MIB / torch.cuda.mem_get_info()[1])


def allocation_around(address):
    """Its start, as the driver knows it."""
    start, size = ctypes.c_uint64(), ctypes.c_size_t()
    find = ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2
    assert find(ctypes.byref(start), ctypes.byref(size), ctypes.c_uint64(address)) == 0
    return start


@isolated
def test_emptying_an_empty_cache_waits_for_nothing():
    kept = empty(4).fill_(1)
    torch.cuda.empty_cache()
    stall(2000)
    torch.cuda.empty_cache()
    assert not torch.cuda.current_stream().query()
    assert int(kept.min()) == 1


@isolated
def test_a_prefetcher_that_runs_ahead_reuses_its_memory():
    loader, sizes = torch.cuda.Stream(), random.Random(1)
    for _ in range(50):
        loader.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(loader):
            batch = empty(sizes.uniform(40, 64)).fill_(1)
        torch.cuda.current_stream().wait_stream(loader)
        stall(5)
        del batch
    assert torch.cuda.max_memory_reserved() <= 4 * 64 * MIB


@isolated
def test_threads_that_run_short_together_are_all_served():
    limit_to(512)
    for _ in range(10):
        with torch.cuda.stream(torch.cuda.Stream()):
            empty(480)
            stall(5)
        start, served = threading.Barrier(4), []

        def ask(start=start, served=served):
            start.wait()
            served.append(empty(100))

        threads = [threading.Thread(target=ask) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len(served) == 4
        served.clear()


@isolated
def test_a_green_contexts_streams_allocate_and_order_downloads():
    from torch.cuda.green_contexts import GreenContext

    tensor, green = empty(32), GreenContext.create(32, 0)
    green.set_context()
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for value in (1, 2):
                stall(50)
                assert bool((tensor.copy_(empty(32).fill_(value)).cpu() == value).all())
    green.pop_context()


@contextlib.contextmanager
def in_a_created_context(on_a_side_stream):
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == 0 and driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        assert (
            driver.cuCtxSetCurrent(context) == 0
        )  # Making a stream leaves the primary one current.
        yield
        current = ctypes.c_void_p()
        assert driver.cuCtxGetCurrent(ctypes.byref(current)) == 0 and current.value == context.value


@pytest.mark.parametrize("on_a_side_stream", [False, True])
@isolated
def test_checkpoints_follow_a_created_contexts_work(on_a_side_stream, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    with in_a_created_context(on_a_side_stream):
        for value in (1, 2):  # The first round loads the kernels, which waits.
            state = {"weight": empty(32)}
            stall(200)
            state["weight"].fill_(value)
            torch.save(state, tmp_path / "saved.pt")
            safetensors.save_file(state, tmp_path / "saved.safetensors")
            for load in (
                lambda: torch.load(tmp_path / "saved.pt"),
                lambda: safetensors.load_file(tmp_path / "saved.safetensors", device="cuda"),
            ):
                stall(200)
                empty(32).fill_(9)
                assert bool((load()["weight"] == value).all())


@pytest.mark.parametrize("on_a_side_stream", [False, True])
@isolated
def test_a_context_that_the_program_created_is_waited_for(on_a_side_stream):
    with in_a_created_context(on_a_side_stream), ThreadPoolExecutor(1) as outside:
        for value in (1, 2):  # The first round loads the kernels, which waits.
            source = torch.full((32 * MIB,), value, dtype=torch.uint8).pin_memory()
            stall(200)
            uploaded = source.cuda(non_blocking=True)
            largest, smallest = uploaded.max(), uploaded.min()
            del source, uploaded
            torch.zeros(32 * MIB, dtype=torch.uint8, pin_memory=True)
            outside.submit(torch.cuda.empty_cache).result()
            assert int(largest) == int(smallest) == value
    torch._C._host_emptyCache()
    assert memlane.Device.cuda(0).pool(memlane.MemoryKind.pinned).stats().live_bytes == 0


@isolated
def test_a_host_function_may_drop_a_tensor():
    driver, held = ctypes.CDLL("libcuda.so.1"), [empty(64), empty(0.01)]
    drop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: held.clear())
    assert driver.cuLaunchHostFunc(None, drop, None) == 0 and driver.cuCtxSynchronize() == 0
    assert not held and torch.cuda.memory_allocated() == 0


@isolated
def test_synchronize_gives_no_other_stream_what_another_librarys_graph_uses():
    driver, own = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream()
    stream, graph, ready = ctypes.c_void_p(own.cuda_stream), ctypes.c_void_p(), ctypes.c_void_p()
    with torch.cuda.stream(own):
        workspace = empty(6).fill_(0)
        assert driver.cuStreamBeginCapture_v2(stream, 0) == 0
        workspace.fill_(1)
        assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert driver.cuGraphInstantiateWithFlags(ctypes.byref(ready), graph, ctypes.c_uint64(0)) == 0
    del workspace
    torch.cuda.synchronize()
    later = empty(6).fill_(2)
    torch.cuda.synchronize()
    assert driver.cuGraphLaunch(ready, stream) == 0
    own.synchronize()
    assert bool((later == 2).all())


@isolated
def test_pinned_tensors_suit_direct_io():
    sizes = [100, 70_000, 2 * MIB + 200, 16 * MIB, 3 * MIB + 1]
    tensors = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for size in sizes * 2]
    assert [each.data_ptr() % 512 for each in tensors] == [0] * len(tensors)


@isolated
def test_the_driver_knows_every_segment_and_exports_a_graphs():
    tensors, graph = [empty(0.001), empty(30)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = tensors[1] * 2
    segments = torch.cuda.memory_snapshot()
    assert len(segments) >= 3
    for segment in segments:
        allocation_around(segment["address"])
        allocation_around(segment["address"] + segment["total_size"] - 1)
    export = ctypes.CDLL("libcuda.so.1").cuIpcGetMemHandle
    assert export(ctypes.create_string_buffer(64), allocation_around(doubled.data_ptr())) == 0


@isolated
def test_reserved_less_allocated_is_what_pytorch_could_use():
    pool = memlane.Device.cuda(0).pool()
    with memlane.scope("weights"):
        weights = empty(256).fill_(3)
    another_librarys = pool.allocate(512 * MIB)
    assert 0 <= torch.cuda.memory_reserved() - torch.cuda.memory_allocated() <= 32 * MIB
    pool.pause("weights")
    assert torch.cuda.memory_allocated() == 0
    assert torch.cuda.memory_reserved() <= 32 * MIB
    pool.resume("weights")
    assert torch.cuda.memory_allocated() == 256 * MIB
    assert int(weights.min()) == 3
    pool.deallocate(another_librarys)


@isolated
def test_a_graphs_tensor_may_be_freed_while_caching_is_off():
    source, graph = empty(2).fill_(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first, second = source + 1, source + 2
    torch.cuda.caching_allocator_enable(False)
    del first
    graph.replay()
    assert int(second.min()) == 3


@isolated
def test_a_pause_leaves_the_workspace_that_cublas_took_in_its_scope():
    def product():
        rows = torch.ones(16, 1 << 16, device="cuda")
        return (rows @ rows.t()).tolist()

    with memlane.scope("weights"):
        weights, expected = empty(64), product()
    assert memlane.Device.cuda(0).pool().pause("weights") == weights.numel()
    assert product() == expected
