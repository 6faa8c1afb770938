"""Spilled tensors that are written, or reached by address, by a graph or by other code."""

import ctypes
import importlib.util
import os
import subprocess
from pathlib import Path

import pytest
from isolation import stall
from under_limit import LAYERS, MIB, WIDTH, agree, is_on_host, make_model, spilling, start

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def call_driver(name, *arguments):
    function = getattr(ctypes.CDLL("libcuda.so.1"), name)
    assert function(*map(ctypes.c_uint64, arguments)) == 0, name


@spilling
def test_the_drivers_own_calls_work_on_any_part():
    pool = start()
    size = 25 * MIB + 1000
    blocks = [torch.full((size,), at, dtype=torch.uint8, device="cuda") for at in range(30)]
    first, second = [each for each in blocks if is_on_host(pool, each)][:2]
    resident = next(each for each in blocks if not is_on_host(pool, each))
    pageable = torch.empty(size, dtype=torch.uint8)
    others = (second, resident, pageable, pageable.pin_memory())
    for part in (slice(0, size), slice(1, 100), slice(size - 3 * MIB, size)):
        here, count = first[part], part.stop - part.start
        for value, other in enumerate(others, 100):
            stall(5)
            here.fill_(value)
            call_driver("cuMemcpyAsync", other.data_ptr(), here.data_ptr(), count, 0)
            call_driver("cuMemsetD8Async", here.data_ptr(), 7, count, 0)
            assert bool((here == 7).all()) and bool((other[:count] == value).all())
            call_driver("cuMemcpyAsync", here.data_ptr(), other.data_ptr(), count, 0)
            assert bool((here.cpu() == value).all())


@spilling
def test_writes_through_a_kept_address_show():
    def program():
        with torch.no_grad():
            model, batch = make_model()
            results = [model(batch) for _ in range(4)]
            addresses = [each.weight.data_ptr() for each in model]
            for row in range(4):
                inputs = batch
                for layer, address in zip(model, addresses, strict=True):
                    call_driver("cuMemsetD8Async", address + 4 * WIDTH * row, 0, 4 * WIDTH, 0)
                    inputs = layer(inputs)
                results.append(inputs)
            return results

    agree(start(), program)


@spilling
def test_a_tensor_whose_address_was_taken_stays():
    pool = start()
    model, _ = make_model(20)
    assert all(each.weight.data_ptr() for each in model[:10])
    more, _ = make_model(24)
    assert not any(is_on_host(pool, each.weight) for each in model[:10])
    assert any(is_on_host(pool, each.weight) for each in (*model[10:], *more))


@pytest.mark.parametrize("is_trusted", [False, True])
@spilling
def test_beside_an_unknown_extension_no_live_tensor_moves(tmp_path, is_trusted):
    pool = start(MEMLANE_SPILL_TRUST="other,stranger.so" if is_trusted else "")
    library, c10 = tmp_path / "stranger.so", Path(torch.__file__).parent / "lib/libc10.so"
    command = ["c++", "-shared", "-o", library, "-Wl,--no-as-needed", c10, "-xc++", os.devnull]
    subprocess.run(command, check=True)
    ctypes.CDLL(str(library))

    def program():
        model, batch = make_model()
        if pool.limit():
            assert any(is_on_host(pool, each.weight) for each in model[:24]) == is_trusted
        with torch.no_grad():
            return [model(batch) for _ in range(3)]

    agree(pool, program)


@spilling
def test_weights_that_are_tied_written_and_read_elsewhere():
    class Restless(torch.nn.Linear):
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            if self.calls % 5 == 0:
                self.weight.data[self.calls].neg_()
            return super().forward(inputs) + self.weight[0]

    def program():
        with torch.no_grad():
            model, batch = make_model(layer=Restless)
            model[-1].weight = model[0].weight
            results = [model(batch) for _ in range(11)]
            for _ in range(3):
                torch._foreach_neg_([each.weight.data for each in model[:9]])
                results.append(model(batch))
            with torch.inference_mode():
                for each in model[:9]:
                    torch.mul(each.weight, 2, out=each.weight)
                results.append(model(batch).clone())
            for at in torch.randint(LAYERS, (100,)).tolist():
                batch = model[at](batch)
            return [*results, batch]

    agree(start(), program)


@spilling
def test_each_write_in_place_reaches_the_next_use():
    def program():
        with torch.no_grad():
            model, batch = make_model()
            row, change = torch.tensor([3], device="cuda"), model[0].weight / 8
            writes = [
                lambda weight: weight.add_(change),
                lambda weight: weight.sub_(change.T),
                lambda weight: weight.mul_(change + 1),
                lambda weight: weight.div_(change.T + 1),
                lambda weight: weight[0].copy_(change[1]),
                lambda weight: weight[1].fill_(1 / WIDTH),
                lambda weight: weight[2].zero_(),
                lambda weight: weight[4].relu_(),
                lambda weight: weight.masked_fill_(change > 0.008, 0),
                lambda weight: weight.index_copy_(0, row, change[:1]),
                lambda weight: weight.index_put_((row,), change[1]),
                lambda weight: weight.addmm_(change, change),
            ]
            results = [model(batch) for _ in range(3)]
            for write in writes:
                hidden = batch
                for layer in model:
                    write(layer.weight)  # By now, its copy is on its way.
                    hidden = layer(hidden)
                results += [hidden, model(batch)]
            return results

    assert agree(start(), program).fetched_bytes > 0


@spilling
def test_writes_by_an_export_and_by_a_graph_show():
    def program():
        with torch.no_grad():
            model, batch = make_model()
            exported = [torch.from_dlpack(each.weight.detach()) for each in model[:6]]
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                for each in model[6:]:
                    each.weight[WIDTH // 2].neg_()
            results = []
            for step in range(10):
                results.append(model[6:](batch) + model[:6](batch))
                if step > 3:
                    graph.replay() if step % 2 else [each.neg_() for each in exported[::2]]
            return results

    agree(start(), program)


@spilling
def test_a_captured_model_follows_later_evictions():
    def program():
        with torch.no_grad():
            model, batch = make_model()
            results = [model(batch) for _ in range(4)]
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                captured = model(batch)
            spike = torch.ones(100 * MIB, dtype=torch.uint8, device="cuda")
            graph.replay()
            return [*results, captured, spike[-1]]

    agree(start(), program)


@spilling
def test_a_captured_copy_keeps_its_host_pages_while_its_graph_lives():
    pool = start()
    model, batch = make_model(20)
    model.requires_grad_(False)
    wanted, target = model(batch), torch.zeros(WIDTH, WIDTH, device="cuda")
    torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
    weight = next(each.weight for each in model if is_on_host(pool, each.weight))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(weight)
    assert all(torch.equal(model(batch), wanted) for _ in range(30))
    assert is_on_host(pool, weight)
    graph.replay()
    assert torch.equal(target, weight)
    del graph
    assert all(torch.equal(model(batch), wanted) for _ in range(30))
    assert not is_on_host(pool, weight)


@spilling
def test_a_copy_of_paused_memory_cannot_be_captured():
    pool = start()
    target = torch.zeros(WIDTH, WIDTH, device="cuda")
    with memlane.scope("source"):
        source = torch.ones(WIDTH, WIDTH, device="cuda")
    pool.pause("source")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.add_(2)
        with pytest.raises(RuntimeError, match="copy of paused memory"):
            target.copy_(source)
    pool.resume("source")
    graph.replay()
    assert bool((target + source == 3).all())


@spilling
def test_a_tensor_that_was_given_to_a_backend_stays():
    pool = start()
    model, _ = make_model(20)
    backend = torch._C._distributed_c10d.FakeProcessGroup._create_internal(0, 1)
    backend.allreduce([each.weight.detach() for each in model[:10]])
    more, _ = make_model(24)
    assert not any(is_on_host(pool, each.weight) for each in model[:10])
    assert any(is_on_host(pool, each.weight) for each in (*model[10:], *more))


@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="needs torchvision")
@spilling
def test_beside_torchvision_live_tensors_move():
    pool = start()
    importlib.import_module("torchvision")
    model, _ = make_model()
    assert any(is_on_host(pool, each.weight) for each in model[:24])


def _negate_a_slice(weight):
    signs = weight.untyped_storage()[4096:8192]
    signs.copy_(weight.flatten()[1024:2048].neg().untyped_storage())


@pytest.mark.parametrize("writer", ["compiled", "storage_slice"])
@spilling
def test_a_write_that_no_operator_reports_reaches_the_next_use(writer):
    pool = start()
    write = torch.compile(lambda w: w.mul_(-1)) if writer == "compiled" else _negate_a_slice

    def program():
        model, batch = make_model()
        with torch.no_grad():
            results = [model(batch) for _ in range(4)]
            for each in model:  # By now the next weights have been fetched.
                write(each.weight)
                batch = each(batch)
            return [*results, batch]

    assert agree(pool, program).fetched_bytes > 0
