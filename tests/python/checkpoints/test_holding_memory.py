"""The hooks keep no tensor alive, even until the next collection of cycles."""

import errno
import gc
import weakref

import pytest

torch = pytest.importorskip("torch")
library = pytest.importorskip("safetensors.torch")


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def allocated(monkeypatch):
    """Weak references to what the hooks allocate to read into."""
    from memlane.torch._checkpoints import reading

    allocate, found = reading.allocate, []

    def watched(*arguments):
        tensors = allocate(*arguments)
        found.extend(weakref.ref(each.untyped_storage()) for each in tensors)
        return tensors

    monkeypatch.setattr(reading, "allocate", watched)
    return found


@pytest.mark.parametrize(
    ("save", "load"), [(torch.save, torch.load), (library.save_file, library.load_file)]
)
def test_what_was_saved_or_loaded_is_freed_with_its_last_reference(hooks, tmp_path, save, load):
    tensors = {name: torch.ones(5000, device=hooks.device) for name in "abc"}
    with hooks:
        save(tensors, tmp_path / "file")
        loaded = load(tmp_path / "file", hooks.device)
    for each in (tensors, loaded):
        for name in "abc":
            storage = weakref.ref(each.pop(name).untyped_storage())
            assert storage() is None


def test_a_failed_read_frees_its_tensors(hooks, tmp_path, allocated):
    library.save_file({name: torch.ones(5000) for name in "abc"}, tmp_path / "file")
    hooks.failure = OSError(errno.EIO, "a test")
    with hooks:
        library.load_file(tmp_path / "file", hooks.device)
    assert allocated and not any(each() is not None for each in allocated)


def test_experts_are_freed_once_they_are_merged(hooks, tmp_path, allocated):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "moe_intermediate_size": 8, "num_attention_heads": 4}
    config = hf.Qwen3MoeConfig(num_hidden_layers=2, num_experts=9, vocab_size=9, **sizes)
    hf.Qwen3MoeForCausalLM(config).save_pretrained(tmp_path)
    with hooks:
        model = hf.Qwen3MoeForCausalLM.from_pretrained(tmp_path, device_map=hooks.device)
    alive = {id(storage) for each in allocated if (storage := each()) is not None}
    assert len(allocated) > 54 and alive <= {
        id(each.untyped_storage()) for each in model.parameters()
    }


@pytest.mark.parametrize("share_that_fits", [0.1, 1, 2])
def test_a_model_that_nearly_fills_the_gpu_leaves_room_to_merge(
    hooks, tmp_path, allocated, monkeypatch, share_that_fits
):
    hf = pytest.importorskip("transformers")
    from memlane.torch._checkpoints import link, reading

    sizes = {"hidden_size": 32, "moe_intermediate_size": 8, "num_attention_heads": 4}
    config = hf.Qwen3MoeConfig(num_hidden_layers=6, num_experts=9, vocab_size=9, **sizes)
    saved = hf.Qwen3MoeForCausalLM(config)
    saved.save_pretrained(tmp_path)
    size = sum(each.nbytes for each in saved.parameters())
    monkeypatch.setattr(link.Link, "room", lambda _: size * share_that_fits)
    monkeypatch.setattr(reading, "_LARGEST_BATCH", 8192)
    stack, counts = torch.stack, []
    monkeypatch.setattr(
        torch,
        "stack",
        lambda *given, **named: counts.append(len(allocated)) or stack(*given, **named),
    )
    with hooks:
        model = hf.Qwen3MoeForCausalLM.from_pretrained(tmp_path, device_map=hooks.device)
    assert hooks.moved() == size
    assert all(
        torch.equal(each.cpu(), saved.get_parameter(name))
        for name, each in model.named_parameters()
    )
    if share_that_fits > 1:
        assert counts[0] > 0.9 * len(allocated)
    else:
        assert counts[0] < 0.8 * len(allocated)


@pytest.mark.gpu
def test_the_room_on_a_gpu_is_what_can_be_allocated():
    from memlane.torch._checkpoints.link import link_to

    link = link_to("cuda:0")
    total = torch.cuda.mem_get_info(0)[1]
    assert 0 < link.room() <= total
    torch.cuda.set_per_process_memory_fraction(0.25, 0)
    try:
        before = link.room()
        tensor = torch.empty(1 << 20, dtype=torch.uint8, device="cuda:0")
        assert (
            link.room() == pytest.approx(before - tensor.nbytes, abs=4096)
            and before <= total / 4 + 4096
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
