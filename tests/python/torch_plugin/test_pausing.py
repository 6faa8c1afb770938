import pytest
from isolation import isolated

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


@isolated
def test_tensors_and_a_graph_work_after_a_pause():
    pool, graph = memlane.Device.cuda(0).pool(), torch.cuda.CUDAGraph()
    with memlane.scope("engine"):
        source = torch.rand(64 * MIB // 4, device="cuda")
        with torch.cuda.graph(graph):
            result = ((source + 1) * 2).sqrt()
    trainer = torch.full((16 * MIB,), 3, dtype=torch.uint8, device="cuda")
    graph.replay()
    expected = result.cpu()

    assert pool.pause("engine") >= 128 * MIB
    assert bool((trainer + 1 == 4).all())
    torch.cuda.empty_cache()
    pool.resume("engine")
    assert torch.equal(result.cpu(), expected)

    result.zero_()
    pool.pause()
    assert pool.stats().reserved_bytes <= 2 * MIB  # The random generator's state stays.
    pool.resume()
    graph.replay()
    assert torch.equal(result.cpu(), expected)
    assert bool((trainer == 3).all())


@isolated
def test_a_scope_covers_the_tensors_of_a_loaders_threads():
    from concurrent.futures import ThreadPoolExecutor

    def load(value):
        return torch.full((32 * MIB,), value, dtype=torch.uint8, device="cuda")

    pool = memlane.Device.cuda(0).pool()
    with ThreadPoolExecutor(2) as threads:
        with memlane.scope("weights"):
            weights = list(threads.map(load, range(4)))
        other = threads.submit(load, 9).result()
    assert pool.pause("weights") == 128 * MIB
    assert bool((other == 9).all())
    pool.resume("weights")
    assert all(bool((each == value).all()) for value, each in enumerate(weights))
