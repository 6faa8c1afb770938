import inspect
import os
import pickle

import pytest
from isolation import isolated

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20
PAGE = 2 * MIB


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def allocation_of(tensor):
    blocks = memlane.Device.cuda(0).pool().snapshot()
    return next(each for each in blocks if each.pointer == tensor.data_ptr())


@isolated
def test_tensors_have_the_users_line_and_scope_in_backward_too():
    memlane.set_call_sites(True)
    layer = torch.nn.Linear(64, 64, device="cuda")
    with memlane.scope("forward"):
        output = layer(torch.ones(8, 64, device="cuda"))
        line = inspect.currentframe().f_lineno - 1
    assert allocation_of(output).scope == "forward"
    assert allocation_of(output).call_stack[0].startswith(f"{__file__}:{line} in ")

    with memlane.scope("step"), memlane.scope("backward"):
        output.square().sum().backward()
    assert allocation_of(layer.weight.grad).scope == "step/backward"
    layer.zero_grad()
    layer(torch.ones(8, 64, device="cuda")).square().sum().backward()
    assert allocation_of(layer.weight.grad).scope == ""

    with pytest.raises(torch.OutOfMemoryError, match="would succeed.*Largest holders"):
        block(1 << 40)


def undo_history(snapshot):
    """As the viewer's state history does, which needs a segment round each block at each event."""

    def pages(address, size):
        return set(range(address // PAGE, (address + size - 1) // PAGE + 1))

    mapped = set().union(*(pages(at["address"], at["total_size"]) for at in snapshot["segments"]))
    blocks = {
        each["address"]: each["requested_size"]
        for segment in snapshot["segments"]
        for each in segment["blocks"]
        if each["state"] == "active_allocated"
    }
    for event in reversed(snapshot["device_traces"][0]):
        action, address, size = event["action"], event.get("addr"), event["size"]
        if action == "alloc":
            del blocks[address]
        elif action == "free_completed":
            blocks[address] = size
        elif action in ("segment_alloc", "segment_map"):
            assert pages(address, size) <= mapped
            mapped -= pages(address, size)
        elif action in ("segment_free", "segment_unmap"):
            assert not pages(address, size) & mapped
            mapped |= pages(address, size)
        assert all(pages(*each) <= mapped for each in blocks.items())
    return blocks


@isolated
def test_a_snapshot_suits_each_of_pytorchs_views(tmp_path):
    from torch.cuda import _memory_viz

    older = [block(31 * MIB), block(1000)]
    at_start = {tensor.data_ptr(): tensor.numel() for tensor in older}
    torch.cuda.memory._record_memory_history(stacks="python")
    del older[0]
    kept = [None] * 3
    for step in range(40):
        kept[step % 3] = block((step * 7 % 11 + 1) * (5 * MIB if step % 2 else 999))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept += [block(3 * MIB).fill_(1), block(5 * MIB).fill_(2)]
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 40)
    block(200 * MIB)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())

    assert undo_history(snapshot) == at_start
    assert sum(each["total_size"] for each in snapshot["segments"]) == torch.cuda.memory_reserved()
    for kind in ("small", "large"):
        reserved = (at["total_size"] for at in snapshot["segments"] if at["segment_type"] == kind)
        assert sum(reserved) == torch.cuda.memory_stats()[f"reserved_bytes.{kind}_pool.current"]
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    text = _memory_viz.trace(snapshot)
    assert "raise OutOfMemoryError" in text
    for view in (_memory_viz.memory, _memory_viz.segments):
        assert "test_diagnosis.py" in view(snapshot, format_flamegraph=str)
    for page in (_memory_viz.trace_plot, _memory_viz.segment_plot):
        assert "MemoryViz.js" in page(snapshot)


@pytest.mark.parametrize("mode", ["1", "strict"])
@isolated(installs=False)
def test_guard_mode_trains_cleanly_and_sees_one_byte_past_a_tensor(mode):
    os.environ["MEMLANE_GUARD"] = mode
    memlane.torch.install()
    model = torch.nn.Sequential(torch.nn.Linear(33, 65), torch.nn.ReLU(), torch.nn.Linear(65, 3))
    optimizer = torch.optim.Adam(model.cuda().parameters())
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.ones(7, 33).pin_memory().cuda(non_blocking=True)).square().sum()
        loss.backward()
        optimizer.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = loss.detach() * 2
    graph.replay()
    assert doubled.item() == 2 * loss.item() > 0
    pool = memlane.Device.cuda(0).pool()
    assert pool.check_guards() == []

    class OneMore:
        def __init__(self, tensor):
            data = (tensor.data_ptr(), False)
            self.__cuda_array_interface__ = {
                "shape": (tensor.numel() + 1,),
                "typestr": "|u1",
                "data": data,
                "version": 2,
            }

    tensor = block(1001)
    torch.as_tensor(OneMore(tensor), device="cuda").add_(1)
    del tensor
    (fault,) = pool.check_guards()
    assert fault.startswith("overrun")
    assert fault.endswith("at offset 1001")
