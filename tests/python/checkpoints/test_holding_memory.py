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
