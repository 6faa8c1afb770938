"""Activations past the limit, each against the same work with no limit."""

import contextlib

import pytest
from isolation import stall
from under_limit import WIDTH, agree, is_on_host, make_model, spilling, start

torch = pytest.importorskip("torch", minversion="2.10")
pytestmark = pytest.mark.gpu

ROWS = 4096  # An activation has 32 MiB.


def make_steps(pool, between=lambda inputs: inputs.tanh()):
    model, _ = make_model(1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    batch = torch.randn(ROWS, WIDTH, device="cuda")

    def step(layers):
        outputs = batch
        for _ in range(layers):
            outputs = between(model(outputs))
        loss = outputs.square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        state = optimizer.state[model[0].weight]
        kept = (model[0].weight, state["exp_avg"], state["exp_avg_sq"])
        assert not any(is_on_host(pool, each) for each in kept)
        return [loss.detach(), model[0].weight.sum()]

    return step


@pytest.mark.parametrize("stream", ["default", "side"])
@spilling
def test_spikes_move_nothing_but_activations(stream):
    pool = start()

    def program():
        side = torch.cuda.stream(torch.cuda.Stream())
        with side if stream == "side" else contextlib.nullcontext():
            step = make_steps(pool)
            results = [each for layers in (2, 14, 14, 14, 30, 30) for each in step(layers)]
            fetched = pool.stats().fetched_bytes
            results += step(2)
            assert pool.stats().fetched_bytes == fetched
            torch.cuda.synchronize()
            return results

    assert agree(pool, program).fetched_bytes > 0


@spilling
def test_a_graph_that_is_kept_or_dropped():
    pool = start()

    def program():
        model, _ = make_model(1)
        batch, results = torch.randn(ROWS, WIDTH, device="cuda"), []
        for passes in (0, 2, 0, 1):
            outputs = batch
            for _ in range(16):
                outputs = model(outputs).tanh()
            loss = outputs.mean()
            for _ in range(passes):
                results += torch.autograd.grad(loss, model[0].bias, retain_graph=True)
            del loss, outputs
        return results

    agree(pool, program)
    torch.cuda.empty_cache()
    assert pool.stats().spilled_bytes == 0


@spilling
def test_the_program_hooks_an_activation_that_is_parked():
    pool = start()

    def program():
        model, _ = make_model(1)
        outputs, nodes = torch.randn(ROWS, WIDTH, device="cuda"), []
        for _ in range(16):
            outputs = model(outputs).tanh()
            nodes.append(outputs.grad_fn)
        for node in nodes[:4]:
            node._raw_saved_result.register_hooks(torch.Tensor.cpu, torch.Tensor.cuda)
        return list(torch.autograd.grad(outputs.mean(), model[0].bias))

    assert agree(pool, program).fetched_bytes > 0


@spilling
def test_another_stream_reads_activations_that_autograd_keeps_alive():
    pool = start()

    def program():
        side, seen = torch.cuda.Stream(), []

        def log(inputs):
            outputs = inputs.tanh()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                stall(10)
                seen.append(outputs.detach().sum())
            if len(seen) % 16 == 0:
                torch.cuda.current_stream().wait_stream(side)
            return outputs

        step = make_steps(pool, log)
        return [each for _ in range(3) for each in step(16)] + seen

    assert agree(pool, program).fetched_bytes > 0
