"""Models past the limit, each against the same work with all of it on the GPU."""

import copy
import ctypes
import importlib.util
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest
from isolation import stall
from under_limit import LAYERS, LIMIT, MIB, WIDTH, agree, is_on_host, make_model, spilling, start

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
@spilling
def test_inference_is_fetched_once_a_pass_and_leaves_nothing(mode):
    pool = start()

    def program():
        with getattr(torch, mode)():
            model, batch = make_model()
            results = [model(batch) for _ in range(4)]
            before = pool.stats()
            results.append(model(batch))
        fetched = pool.stats().fetched_bytes - before.fetched_bytes
        assert 0.8 * before.spilled_bytes <= fetched <= 1.2 * before.spilled_bytes, before
        return results

    assert agree(pool, program).fetched_bytes > 0
    torch.cuda.empty_cache()
    assert pool.stats().spilled_bytes == 0


@spilling
def test_the_workspace_of_cublas_stays_on_the_gpu():
    pool = start(CUBLAS_WORKSPACE_CONFIG=":4096:4")  # As large as a weight.
    rows = torch.ones(64, 64, device="cuda")
    assert (rows @ rows).sum() == 64**3
    (workspace,) = [block.pointer for block in pool.snapshot() if block.size_bytes == 16 * MIB]
    model, _ = make_model(4 * LAYERS)
    assert sum(is_on_host(pool, each.weight) for each in model) > 3 * LAYERS
    assert [block.spilled_bytes for block in pool.snapshot() if block.pointer == workspace] == [0]


@spilling
def test_a_model_moves_to_the_gpu_and_its_state_comes_back():
    pool = start()
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH + 1) for _ in range(LAYERS)))
    wanted = copy.deepcopy(model.state_dict())
    model.to("cuda")
    assert pool.stats().spilled_bytes > 0
    assert all(torch.equal(each.cpu(), wanted[name]) for name, each in model.state_dict().items())
    model.load_state_dict({name: -each for name, each in wanted.items()})
    for name, each in model.state_dict().items():
        assert torch.equal(each.clone().cpu(), -wanted[name])
        assert torch.equal(each[-300:].cpu(), -wanted[name][-300:])
    segments = torch.cuda.memory_snapshot()
    assert sum(each["allocated_size"] for each in segments) == torch.cuda.memory_allocated()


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
def test_quantised_weights():
    width = 2 * WIDTH

    def program():
        torch.manual_seed(0)
        weights = [
            torch.randint(-127, 128, (width, width), dtype=torch.int8, device="cuda")
            for _ in range(LAYERS)
        ]
        results = [torch.randint(-127, 128, (32, width), dtype=torch.int8, device="cuda")]
        for _ in range(4):
            inputs = results[-1]
            for at, weight in enumerate(weights):
                if at % 4:
                    sums = torch._int_mm(inputs, weight.t()).float()
                else:
                    sums = inputs.bfloat16() @ weight.bfloat16().t()
                inputs = (sums / sums.abs().max() * 127).to(torch.int8)
            results.append(inputs)
            weights[5][len(results)].neg_()
        assert bool(results[-1].any())
        return results

    assert agree(start(), program).fetched_bytes > 0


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
def test_a_model_that_has_long_fitted_goes_before_other_tensors():
    pool = start()
    with torch.no_grad():
        model, batch = make_model(20)
        wanted = [model(batch) for _ in range(30)][-1]
        caches = [torch.zeros(WIDTH, WIDTH, device="cuda") for _ in range(16)]
        assert all(torch.equal(model(batch), wanted) for _ in range(3))
    assert pool.stats().fetched_bytes > 0
    assert not any(is_on_host(pool, each) for each in caches)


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


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@spilling
def test_a_compiled_model(backend):
    class Shifted(torch.nn.Linear):
        def forward(self, inputs):
            return (super().forward(inputs) + self.weight[WIDTH // 2]).tanh()

    def program():
        model, batch = make_model(layer=Shifted)
        for each in model:
            each.compile(backend=backend, fullgraph=True)
        with torch.no_grad():
            return [model(batch) for _ in range(4)]

    assert agree(start(), program).fetched_bytes > 0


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


def train(model, batch, forward, steps=4):
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], 1e-5, fused=True
    )
    losses = []
    for _ in range(steps):
        losses.append(forward(batch).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [*losses, *(each.sum() for each in model.parameters())]


@spilling
def test_a_frozen_base_with_checkpoints():
    from torch.utils.checkpoint import checkpoint_sequential

    def program():
        model, batch = make_model()
        for each in model:
            each.weight.requires_grad_(False)
        return train(
            model, batch, lambda x: checkpoint_sequential(model, 8, x, use_reentrant=False)
        )

    assert agree(start(), program).fetched_bytes > 0


@spilling
def test_full_training_ends_with_its_weights_on_the_gpu():
    pool = start()

    def program():
        model, batch = make_model(10)
        results = train(model, batch, model, steps=6)
        assert sum(is_on_host(pool, each.weight) for each in model) <= 2
        return results

    agree(pool, program)


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "amsgrad", "SGD", "scaled"])
@spilling
def test_a_fused_step_in_slices_gives_the_same_bits(kind):
    dtype = getattr(torch, kind, torch.float32)
    shapes = [(WIDTH, WIDTH + 3), (7,), (0,), (64, 128, 21, 21), (5 * MIB + 1,), (8, 8, 1, 1)]
    shapes *= 16 // dtype.itemsize
    make = {
        "SGD": lambda each: torch.optim.SGD(each, lr=0.1, momentum=0.9, fused=True),
        "amsgrad": lambda each: torch.optim.Adam(each, amsgrad=True, fused=True),
    }.get(
        kind, lambda each: torch.optim.AdamW(each, torch.tensor(0.1).cuda(), eps=1e-3, fused=True)
    )

    def program():
        torch.manual_seed(0)
        weights = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
        weights[3] = weights[3].to(memory_format=torch.channels_last)
        optimizer = make(weights)
        for step in range(4):
            for each in weights:
                each.grad = torch.randn_like(each)
            weights[5].grad = weights[5].grad.as_strided((8, 8, 1, 1), (8, 1, 8, 8))
            if kind == "scaled":
                optimizer.grad_scale = torch.tensor(4.0).cuda()
                optimizer.found_inf = torch.tensor(float(step == 2)).cuda()
            activations = torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
            del activations
            optimizer.step()
        state = [each for entry in optimizer.state.values() for each in entry.values()]
        return [*weights, *(each.grad for each in weights), *state]

    assert agree(start(), program).fetched_bytes > 0


@spilling
def test_a_parameter_that_is_listed_twice_is_not_sliced():
    pool = start()
    weights = [torch.zeros(WIDTH, WIDTH, device="cuda") for _ in range(24)]
    gradients = [torch.ones_like(each) for each in weights]
    torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
    options = {"weight_decay": 0, "momentum": 0, "lr": 1, "dampening": 0}
    options |= {"nesterov": False, "maximize": False, "is_first_step": False}
    torch._fused_sgd_([*weights, weights[0]], [*gradients, gradients[0]], [], **options)
    assert pool.stats().fetched_bytes == 0
    torch._fused_sgd_(weights, gradients, [], **options)
    assert pool.stats().fetched_bytes > 0
    assert all(bool((each == -2).all()) for each in weights[1:])


@spilling
def test_activations_past_the_limit():
    def program():
        model, _ = make_model(2)
        model.requires_grad_(False)[0].bias.requires_grad_(True)

        def forward(inputs):
            for _ in range(20):
                inputs = model(inputs).tanh()
            return inputs

        return train(model, torch.randn(4096, WIDTH, device="cuda"), forward, steps=2)

    agree(start(), program)


@spilling
def test_an_embedding_goes_before_any_weight():
    pool = start()
    table = torch.nn.Embedding(8192, WIDTH, device="cuda")
    model, _ = make_model(24)
    tokens = torch.arange(0, 8192, 128, device="cuda")
    with torch.no_grad():
        wanted = model(table(tokens))
        kept = torch.empty(
            LIMIT + 16 * MIB - pool.stats().live_bytes, dtype=torch.uint8, device="cuda"
        )
        assert [is_on_host(pool, each.weight) for each in (table, *model)] == [True] + 24 * [False]
        assert torch.equal(model(table(tokens)), wanted) and not is_on_host(pool, kept)


@spilling
def test_weights_come_back_after_a_spike():
    pool = start()
    model, batch = make_model(20)
    with torch.no_grad():
        wanted = model(batch)
        torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
        assert pool.stats().spilled_bytes > 0
        assert all(torch.equal(model(batch), wanted) for _ in range(30))
    assert pool.stats().spilled_bytes == 0


@spilling
def test_threads_run_a_model_while_another_makes_it_move():
    pool = start()
    model, batch = make_model(24)
    wrong, is_over = [], threading.Event()

    @torch.no_grad()
    def serve():
        with torch.cuda.stream(torch.cuda.Stream()):
            wanted = model(batch)
            while not is_over.is_set():
                wrong.append(not torch.equal(model(batch), wanted))

    torch.cuda.synchronize()
    threads = [threading.Thread(target=serve) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        while len(wrong) < 4 and all(thread.is_alive() for thread in threads):
            time.sleep(0.01)
        kept = [torch.ones(20 * MIB, dtype=torch.uint8, device="cuda") for _ in range(16)]
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    assert wrong and not any(wrong)
    assert all(int(each.min()) == 1 for each in kept)
    assert any(is_on_host(pool, each.weight) for each in model)


@spilling
def test_past_the_spill_limit_the_program_can_go_on():
    pool = start(MEMLANE_SPILL_LIMIT="64MiB")
    with pytest.raises(torch.OutOfMemoryError, match="spill limit of 64"):
        make_model()
    assert pool.stats().peak_spilled_bytes <= 64 * MIB
    assert int(torch.ones(4, device="cuda").sum()) == 4


@spilling
def test_paused_weights_can_be_used():
    pool = start()
    with memlane.scope("model"):
        model, batch = make_model(4)
    with torch.no_grad():
        wanted, weight = model(batch), model[0].weight.cpu()
        assert pool.pause("model") >= 60 * MIB
        assert torch.equal(model(batch), wanted) and torch.equal(model[0].weight.cpu(), weight)
        pool.resume("model")
        assert torch.equal(model(batch), wanted)


@spilling
def test_without_spill_the_error_suggests_it():
    start(MEMLANE_SPILL="0")
    with pytest.raises(torch.OutOfMemoryError, match="--spill"):
        make_model()


@spilling
def test_from_pretrained_and_generate(tmp_path):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=WIDTH, intermediate_size=2 * WIDTH, num_hidden_layers=9, vocab_size=4096
    )
    pool = start()
    with torch.device("cuda"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
            tmp_path
        )

    def program():
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="cuda")
        prompt = torch.arange(8, device="cuda")[None]
        return [model.generate(prompt, max_new_tokens=6, do_sample=False), model(prompt).logits]

    assert agree(pool, program).fetched_bytes > 0


@spilling
def test_distributed_data_parallel(tmp_path):
    pool = start(NCCL_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)

    def program():
        model, batch = make_model(8)
        return train(model, batch, torch.nn.parallel.DistributedDataParallel(model))

    agree(pool, program)
    torch.distributed.destroy_process_group()
