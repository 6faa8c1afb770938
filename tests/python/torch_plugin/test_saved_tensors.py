"""Which of a graph's tensors are offered for parking. It needs no GPU.

An offered storage is overwritten here until it is recalled, so any other use of it shows.
"""

import gc
import threading
import weakref

import pytest

torch = pytest.importorskip("torch", minversion="2.10")

from torch.utils.checkpoint import checkpoint

from memlane.torch._parking import SavedTensors, register_hooks

CPU = torch.device("cpu")
ROWS, WIDTH = 1024, 256
SIZE = 4 * ROWS * WIDTH


class Host:
    def __init__(self):
        self.saved, self.contents = SavedTensors(self.offer, self.recall), {}
        self.offered = []

    @staticmethod
    def bytes_of(tensor):
        return tensor.data.as_strided((ROWS * WIDTH,), (1,), 0)

    def offer(self, tensors):
        address = torch._C._storage_address(tensors[0])
        if torch._C._storage_Use_Count(address) != len(tensors):
            return 0
        data = self.bytes_of(tensors[0])
        self.offered.append(float(data[0]))
        self.contents[address] = data.clone()
        data.fill_(float("nan"))
        return SIZE

    def recall(self, tensor):
        if (contents := self.contents.pop(torch._C._storage_address(tensor), None)) is not None:
            self.bytes_of(tensor).copy_(contents)

    def gather(self, tensor, size=1 << 40, is_in_backward=False):
        self.saved.gather([tensor.grad_fn], CPU, size, is_in_backward)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        inputs.power = 3
        context.save_for_backward(inputs)
        return inputs**3

    @staticmethod
    def backward(context, gradient):
        (inputs,) = context.saved_tensors
        return inputs.power * inputs**2 * gradient


def leaves():
    torch.manual_seed(0)
    return torch.randn(ROWS, WIDTH), (torch.randn(WIDTH, WIDTH) / 16).requires_grad_()


def same_gradients(forward, **options):
    """Gives the number of storages that were offered."""
    host, gradients = Host(), []
    for parks in (False, True):
        inputs, weight = leaves()
        outputs = forward(inputs, weight, host.gather if parks else lambda _: None)
        gradients.append(torch.autograd.grad(outputs.sum(), weight, **options)[0])
        if options:
            gradients[-1] = torch.autograd.grad(gradients[-1].sum(), weight)[0]
    assert torch.equal(*gradients) and not host.contents
    return len(host.offered)


@pytest.mark.parametrize("options", [{}, {"create_graph": True}])
@pytest.mark.parametrize(
    ("layer", "count"),
    [
        (torch.tanh, 4),  # It saves its result, and so does the next product.
        (torch.sin, 8),
        (lambda x: (x.view(4, -1, WIDTH) * x.view(4, -1, WIDTH)).view(-1, WIDTH).tanh(), 8),
        (lambda x: Cube.apply(x).tanh(), 4),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=False).tanh(), 4),
    ],
)
def test_gradients_are_the_same(layer, count, options):
    def forward(inputs, weight, gather):
        for _ in range(4):
            inputs = layer(inputs @ weight)
        inputs = inputs @ weight
        gather(inputs)
        return inputs

    assert same_gradients(forward, **options) == count


def test_nothing_is_offered_to_a_compiled_backward_pass():
    import torch._dynamo.compiled_autograd

    host, (inputs, weight) = Host(), leaves()
    outputs = (inputs @ weight).sin()
    with torch._dynamo.config.patch(compiled_autograd=True):
        host.gather(outputs)
    assert not host.offered
    host.gather(outputs)
    assert host.offered


def test_a_backward_pass_that_is_compiled_after_all_stays_one_graph(monkeypatch):
    from torch._dynamo import compiled_autograd
    from torch._dynamo.utils import counters

    host, (inputs, weight) = Host(), leaves()
    wanted = torch.autograd.grad((inputs @ weight).sin().tanh().sum(), weight)[0]
    engine = host.saved.counting_engine()
    monkeypatch.setattr(torch.autograd.Variable, "_execution_engine", engine)
    monkeypatch.setitem(counters, "compiled_autograd", counters.default_factory())
    loss = (inputs @ weight).sin().tanh().sum()
    host.gather(loss)
    assert len(host.offered) == 2
    with compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert torch.equal(weight.grad, wanted)


def test_the_oldest_go_first_and_no_more_than_is_asked_for():
    host, outputs = Host(), torch.zeros(ROWS, WIDTH, requires_grad=True)
    for step in range(1, 6):
        outputs = (outputs * 0 + step).sin()
    host.gather(outputs, 2 * SIZE - 1)
    assert host.offered == [1, 2]
    host.gather(outputs, 1)
    assert host.offered == [1, 2, 3]


@pytest.mark.parametrize(
    "hold", [lambda x: x, lambda x: x[1], torch.detach, lambda x: x.data, weakref.ref, torch.cos]
)
def test_what_the_program_holds_stays_until_it_lets_go(hold):
    host, (inputs, weight) = Host(), leaves()
    hidden = inputs @ weight
    outputs, held = hidden.sin(), hold(hidden)
    del hidden
    host.gather(outputs)
    assert not host.offered
    del held
    host.gather(outputs)
    assert len(host.offered) == 1


def test_new_data_for_a_saved_tensor_reaches_the_backward_pass():
    def forward(inputs, weight, gather):
        hidden = inputs @ weight
        outputs = hidden.sin()
        gather(outputs)
        hidden.data = torch.ones_like(hidden)
        del hidden
        return outputs

    assert same_gradients(forward) == 0


@pytest.mark.parametrize("is_modified_first", [False, True])
def test_a_modified_tensor_is_still_an_error(is_modified_first):
    host, (inputs, weight) = Host(), leaves()
    outputs = (inputs @ weight).sin()
    if not is_modified_first:
        host.gather(outputs)
        assert host.offered
    outputs.grad_fn._saved_self.detach().add_(1)
    host.gather(outputs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs.sum().backward()


@pytest.mark.parametrize("options", [{}, {"create_graph": True}])
def test_the_program_can_still_register_its_own_hooks(options):
    def forward(inputs, weight, gather):
        outputs = (inputs @ weight).tanh() @ weight  # Both nodes save the same tensor.
        gather(outputs)
        slot = outputs.grad_fn._raw_saved_self
        register_hooks(slot, torch.Tensor.half, torch.Tensor.float)
        with pytest.raises(RuntimeError, match="only one pair of hooks"):
            register_hooks(slot, torch.clone, torch.clone)
        return outputs

    assert same_gradients(forward, **options) == 1


def test_a_programs_hook_lets_go_of_the_tensor_and_reports_its_own_error():
    host, (inputs, weight) = Host(), leaves()
    outputs = (inputs @ weight).sin()
    host.gather(outputs)
    slot, seen = outputs.grad_fn._raw_saved_self, []
    with pytest.raises(RuntimeError, match="invalid for input"):
        register_hooks(slot, lambda tensor: tensor.view(7), torch.clone)
    register_hooks(slot, lambda tensor: seen.append(weakref.ref(tensor)), lambda _: inputs)
    assert host.offered and seen[0]() is None


def test_a_programs_hook_may_fail_on_a_tensor_that_is_not_parked():
    host, (inputs, weight) = Host(), leaves()
    outputs = (inputs @ weight).sin()
    with pytest.raises(RuntimeError, match="invalid for input"):
        register_hooks(outputs.grad_fn._raw_saved_self, lambda each: each.view(7), torch.clone)
    with pytest.raises(RuntimeError, match="only one pair of hooks"):
        register_hooks(outputs.grad_fn._raw_saved_self, torch.clone, torch.clone)
    host.gather(outputs)
    assert not host.offered


def test_a_dropped_graph_frees_its_tensors_at_once():
    gc.disable()
    try:
        kept = []
        saved = SavedTensors(lambda tensors: kept.extend(map(weakref.ref, tensors)) or 1, None)
        inputs, weight = leaves()
        outputs = (inputs @ weight).tanh().sin().cos()
        saved.gather([outputs.grad_fn], CPU, 1 << 40, False)
        assert len(kept) >= 2
        del outputs
        assert [each() for each in kept] == [None] * len(kept)
    finally:
        gc.enable()


@pytest.mark.parametrize("calls_the_engine", [False, True])
def test_a_backward_pass_can_gather_but_no_other_thread_meanwhile(monkeypatch, calls_the_engine):
    host, (inputs, weight) = Host(), leaves()
    engine = host.saved.counting_engine()
    wanted = torch.autograd.grad((inputs @ weight).sin().sin().sum(), weight)[0]
    monkeypatch.setattr(torch.autograd.Variable, "_execution_engine", engine)
    outputs, counts = (inputs @ weight).sin().sin(), []

    def in_backward(_):
        other = threading.Thread(target=host.gather, args=(outputs,))
        other.start()
        other.join()
        counts.append(len(host.offered))
        host.gather(outputs, is_in_backward=True)
        counts.append(len(host.offered))

    outputs.register_hook(in_backward)
    if calls_the_engine:  # As Megatron's pipeline does.
        (gradient,) = torch.autograd.Variable._execution_engine.run_backward(
            (outputs.sum(),), (torch.ones(()),), False, False, (weight,), False, False
        )
    else:
        (gradient,) = torch.autograd.grad(outputs.sum(), weight)
    assert torch.equal(gradient, wanted)
    assert counts == [0, 2]
