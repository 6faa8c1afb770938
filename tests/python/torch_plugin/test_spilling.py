"""Models past the limit, each against the same work with all of it on the GPU."""

import copy
import threading
import time

import pytest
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
def test_a_model_that_has_long_fitted_goes_before_other_tensors():
    pool = start()
    with torch.no_grad():
        model, batch = make_model(20)
        wanted = [model(batch) for _ in range(30)][-1]
        caches = [torch.zeros(WIDTH, WIDTH, device="cuda") for _ in range(16)]
        assert all(torch.equal(model(batch), wanted) for _ in range(3))
    assert pool.stats().fetched_bytes > 0
    assert not any(is_on_host(pool, each) for each in caches)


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
