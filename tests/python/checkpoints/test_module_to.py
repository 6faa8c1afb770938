import copy

import pytest

torch = pytest.importorskip("torch")

from comparing import check_same, describe


class Stays(torch.nn.Linear):
    def _apply(self, function, recurse=True):
        return self


def make_model():
    torch.manual_seed(1)
    layers = [torch.nn.Linear(300, 300), torch.nn.Linear(300, 300), torch.nn.BatchNorm1d(300)]
    model = torch.nn.Sequential(*layers)
    model[1].weight = model[0].weight
    model(torch.ones(2, 300)).sum().backward()
    model.extend([Stays(2, 2), torch.nn.GRU(3, 3)])
    model.turned = torch.nn.Parameter(torch.rand(3, 5).t())
    model.frozen = torch.nn.Parameter(torch.arange(4), requires_grad=False)
    return model


def moved(move):
    model = make_model()
    before = list(model.parameters())
    assert move(model) is model and model[1].weight is model[0].weight
    assert all(old is new for old, new in zip(before, model.parameters(), strict=True))
    return model.state_dict(keep_vars=True), [each.grad for each in before]


def test_small_parameters_go_in_batches(hooks):
    check_same(hooks, lambda: moved(lambda model: model.to(hooks.device)))
    assert hooks.moved() == 4 * (300 * 300 + 4 * 300) + 32 and len(hooks.calls) <= 2


def test_other_arguments_keep_their_meaning(hooks):
    for move in (
        lambda model: model.to(hooks.device, torch.float16),
        lambda model: model.to(device=hooks.device, dtype=torch.float32, non_blocking=True),
        lambda model: model.to(torch.ones(1, device=hooks.device)),
        lambda model: model.to(hooks.device, memory_format=torch.channels_last),
        lambda model: model.to(hooks.device, torch.complex64),
        lambda model: model.to(hooks.device, torch.int32),
        lambda model: model.to("cuda:99"),
        lambda model: model.to("nowhere"),
        lambda model: model.cuda(),
    ):
        check_same(hooks, lambda move=move: moved(move), raises=None)


def test_a_scripted_module_moves(hooks):
    scripted = torch.jit.script(torch.nn.Linear(3, 3))
    expected = describe(copy.deepcopy(scripted).to(hooks.device).state_dict())
    with hooks:
        assert describe(scripted.to(hooks.device).state_dict()) == expected


def test_pytorch_moves_what_memlane_cannot(hooks):
    hooks.failure = RuntimeError("a test")
    check_same(hooks, lambda: moved(lambda model: model.to(hooks.device)))
