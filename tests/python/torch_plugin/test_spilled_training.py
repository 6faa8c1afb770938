"""Training past the limit, each against the same work with all of it on the GPU."""

import pytest
from under_limit import MIB, WIDTH, agree, is_on_host, make_model, spilling, start

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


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
def test_distributed_data_parallel(tmp_path):
    pool = start(NCCL_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)

    def program():
        model, batch = make_model(8)
        return train(model, batch, torch.nn.parallel.DistributedDataParallel(model))

    agree(pool, program)
    torch.distributed.destroy_process_group()
