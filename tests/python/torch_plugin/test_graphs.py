import copy
import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from isolation import isolated

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def floats(mebibytes, value):
    return torch.full((mebibytes * MIB // 4,), float(value), device="cuda")


def network():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)]
    return torch.nn.Sequential(*layers).cuda()


@isolated
def test_a_graph_keeps_its_scratch_while_pages_move():
    source, graph = floats(16, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ((source + 1) * 2).cumsum(0)[:4].clone()
    torch.cuda.empty_cache()
    pieces = [floats(32, 5) for _ in range(16)]
    del pieces[::2]
    pieces.append(floats(250, 5))
    assert memlane.Device.cuda(0).pool().stats().page_moves > 0
    source.fill_(2)
    graph.replay()
    assert result.tolist() == [6, 12, 18, 24]
    assert all(bool((each == 5).all()) for each in pieces)

    del source, graph, result, pieces
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB


@isolated
def test_graphs_that_share_a_pool_share_their_scratch():
    source, pool = floats(64, 1), torch.cuda.graph_pool_handle()
    graphs, results, reserved = [torch.cuda.CUDAGraph() for _ in range(3)], [], []
    for factor, graph in enumerate(graphs):
        with torch.cuda.graph(graph, pool=pool):
            results.append((source * factor + 1).max())
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] == reserved[0]
    for factor, graph in enumerate(graphs):
        graph.replay()
        assert float(results[factor]) == factor + 1


@isolated
def test_a_capture_may_fork_pin_and_run_out():
    source, side, graph = floats(8, 1), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = source * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            branch = doubled + 1
        doubled.record_stream(side)
        del doubled
        trunk = source * 5
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
        torch.cuda.current_stream().wait_stream(side)
        on_host = torch.empty(4, pin_memory=True)
        on_host.copy_((branch + trunk)[:4], non_blocking=True)
    graph.replay()
    torch.cuda.synchronize()
    assert on_host.tolist() == [8] * 4


@isolated
def test_a_graph_keeps_the_pinned_memory_that_its_capture_frees():
    target, graph = floats(3, 0), torch.cuda.CUDAGraph()
    source = torch.full_like(target, 7, device="cpu").pin_memory()
    with torch.cuda.graph(graph):
        target.copy_(source, non_blocking=True)
        del source
    torch._C._host_emptyCache()
    other = torch.zeros_like(target, device="cpu").pin_memory()
    graph.replay()
    assert target.unique().tolist() == [7] and not other.any()


@isolated
def test_another_thread_may_record_the_stream_that_is_being_captured():
    total, side, stop = floats(1, 0), torch.cuda.Stream(), threading.Event()

    def produce():
        while not stop.is_set():
            torch.empty(256, device="cuda").record_stream(side)

    total.add_(0)
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as thread, torch.cuda.stream(side):
        producer = thread.submit(produce)
        try:
            for _ in range(300):
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(capture_error_mode="thread_local")
                total.add_(1)
                graph.capture_end()
                graph.replay()
        finally:
            stop.set()
        producer.result()
        assert total.unique().tolist() == [300]


@isolated
def test_graphed_callables_train_as_eager_code_does():
    eager = network()
    graphed = torch.cuda.make_graphed_callables(
        copy.deepcopy(eager), (torch.randn(64, 256, device="cuda"),)
    )
    for _ in range(3):
        batch = torch.randn(64, 256, device="cuda")
        for model in (eager, graphed):
            model.zero_grad()
            model(batch).square().mean().backward()
        assert torch.equal(eager[0].weight.grad, graphed[0].weight.grad)


@isolated
def test_reduce_overhead_records_branches_from_checkpoints():
    from torch._inductor import config, cudagraph_trees

    config.compile_threads = 1
    config.triton.slow_path_cudagraph_asserts = True
    model = network()

    def branching(batch, flag):
        hidden = model(batch)
        torch._dynamo.graph_break()
        return (hidden * hidden).mean() if flag else (hidden + 1).mean()

    compiled = torch.compile(branching, mode="reduce-overhead")
    for step in range(12):
        torch.compiler.cudagraph_mark_step_begin()
        batch, outcomes = torch.randn(64, 256, device="cuda"), []
        for function in (compiled, branching):
            model.zero_grad()
            loss = function(batch, step % 8 < 4)
            loss.backward()
            outcomes.append((loss.detach().clone(), model[0].weight.grad.clone()))
            del loss
        torch.testing.assert_close(*outcomes)
    assert cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter > 0


@isolated
def test_a_mem_pool_keeps_its_tensors_apart():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = floats(4, 1)
    outside = floats(4, 2)
    (segment,) = pool.snapshot()
    assert (segment["address"], segment["allocated_size"]) == (inside.data_ptr(), 4 * MIB)
    assert float((inside + outside).min()) == 3
    del inside, outside, pool
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@isolated
def test_a_mem_pool_takes_memory_from_the_users_allocator():
    theirs = memlane.Pool(memlane.Device.cuda(0))
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    allocate = ctypes.CFUNCTYPE(pointer, size, ctypes.c_int, pointer)(
        lambda count, *_: theirs.allocate(count)
    )
    free = ctypes.CFUNCTYPE(None, pointer, size, ctypes.c_int, pointer)(
        lambda address, *_: theirs.deallocate(address)
    )
    addresses = (ctypes.cast(function, pointer).value for function in (allocate, free))
    pool = torch.cuda.MemPool(torch._C._cuda_customAllocator(*addresses))
    with torch.cuda.use_mem_pool(pool):
        tensor = floats(4, 3)
    assert theirs.owns(tensor.data_ptr())
    assert float(tensor.min()) == 3
    del tensor, pool
    assert theirs.stats().live_bytes == 0


@isolated
def test_only_a_mem_pool_that_offers_its_memory_serves_a_request_past_the_limit():
    def upload(mebibytes, value):
        return torch.full((mebibytes * MIB,), value, dtype=torch.uint8).cuda()

    torch.cuda.set_per_process_memory_fraction(81 * MIB / torch.cuda.mem_get_info()[1])
    withholding, offering = torch.cuda.MemPool(), torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(withholding):
        upload(40, 1)
    with torch.cuda.use_mem_pool(offering):
        offered = upload(40, 2).data_ptr()
    borrowed = upload(30, 3)
    assert borrowed.data_ptr() == offered
    assert torch.cuda.memory_allocated() == 30 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        upload(30, 4)
    assert bool((borrowed.cpu() == 3).all())
    del borrowed
    with torch.cuda.use_mem_pool(offering):
        assert upload(40, 5).data_ptr() == offered


@isolated
def test_nccl_reduces_eagerly_and_in_a_graph(tmp_path):
    from torch import distributed

    store = distributed.FileStore(str(tmp_path / "store"), 1)
    gpu = torch.device("cuda", 0)
    distributed.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=gpu)
    source, gathered, graph = floats(8, 2), floats(8, 0), torch.cuda.CUDAGraph()
    distributed.all_gather_into_tensor(gathered, source)
    assert float(gathered.min()) == 2
    with torch.cuda.graph(graph):
        distributed.all_gather_into_tensor(gathered, source * 3)
    graph.replay()
    assert float(gathered.min()) == 6
    backend = distributed.group.WORLD._get_backend(gpu)
    source_of_pages = backend.mem_allocator if backend.supports_tensor_alloc(gpu) else None
    for pool in (torch.cuda.MemPool(source_of_pages), torch.cuda.MemPool()):
        with torch.cuda.use_mem_pool(pool):
            registered = [floats(4, 5), floats(4, 0)]
        backend.register_mem_pool(pool)
        distributed.all_gather_into_tensor(registered[1], registered[0])
        assert float(registered[1].min()) == 5
        backend.deregister_mem_pool(pool)
    del graph, registered, pool
    distributed.destroy_process_group()
