import errno
import gc
import os

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from comparing import check_same
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen3MoeConfig, modeling_utils

from memlane.torch._checkpoints import module_to, safetensors_load

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 99}
CONFIGS = {
    "dense": LlamaConfig(
        num_hidden_layers=2, intermediate_size=48, tie_word_embeddings=True, **SIZES
    ),
    "experts": Qwen3MoeConfig(
        num_hidden_layers=2, num_experts=12, moe_intermediate_size=8, **SIZES
    ),
}


def make(kind, folder, **options):
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(CONFIGS[kind], dtype=torch.bfloat16)
    model.save_pretrained(folder, **options)
    return model


def load(folder, device_map, **options):
    torch.manual_seed(1)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, device_map=device_map, output_loading_info=True, **options
    )
    is_tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    return model.state_dict(keep_vars=True), report, is_tied


def size_of(model):
    return sum(each.nbytes for each in model.parameters())


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("shard", ["1GB", "9KB"])
def test_from_pretrained_reads_across_tensors(hooks, tmp_path, kind, shard):
    model = make(kind, tmp_path, max_shard_size=shard)
    check_same(hooks, lambda: load(tmp_path, hooks.device))
    assert hooks.moved() == size_of(model) and len(hooks.calls) < 6
    gc.collect()
    links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
    assert not any(link.startswith(str(tmp_path)) for link in links)


def test_the_experts_share_one_converter(hooks, tmp_path, monkeypatch):
    make("experts", tmp_path)
    loading, copies = transformers.core_model_loading, []
    deepcopy = loading.deepcopy
    monkeypatch.setattr(loading, "deepcopy", lambda each: copies.append(1) or deepcopy(each))
    with hooks:
        load(tmp_path, hooks.device)
    assert len(copies) == 4 and modeling_utils.safe_open.__name__ == "safe_open"


def test_options_keep_their_meaning(hooks, tmp_path, monkeypatch):
    model = make("experts", tmp_path / "model")
    parts = ["model.embed_tokens", "model.layers.1", "model.norm", "model.rotary_emb", "lm_head"]

    def check(device_map=hooks.device, raises=False, **options):
        check_same(hooks, lambda: load(tmp_path / "model", device_map, **options), raises=raises)

    check(dtype=torch.float32)
    assert not hooks.calls
    check(num_hidden_layers=1)
    assert 0 < hooks.moved() < size_of(model)
    check(vocab_size=50, raises=True)
    check(vocab_size=50, ignore_mismatched_sizes=True)
    check(dict.fromkeys(parts, hooks.device) | {"model.layers.0": "cpu"})
    with torch.inference_mode():
        check()
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
    check()
    assert hooks.moved() == size_of(model)


def test_bad_checkpoints_give_the_same_errors(hooks, tmp_path):
    make("dense", tmp_path, max_shard_size="9KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    os.truncate(shard, shard.stat().st_size - 1)
    check_same(hooks, lambda: load(tmp_path, hooks.device), raises=True)
    shard.unlink()
    check_same(hooks, lambda: load(tmp_path, hooks.device), raises=True)


def test_transformers_reads_what_memlane_cannot(hooks, tmp_path):
    make("experts", tmp_path)
    hooks.failure = OSError(errno.EIO, "a test")
    check_same(hooks, lambda: load(tmp_path, hooks.device))


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    return {each.name: each.read_bytes() for each in sorted(folder.iterdir())}


@pytest.mark.parametrize("kind", CONFIGS)
def test_save_pretrained_writes_the_same_bytes(hooks, tmp_path, kind):
    model = make(kind, tmp_path / "first").to(hooks.device)
    check_same(hooks, lambda: saved(model, tmp_path / "second", max_shard_size="20KB"))
    assert hooks.moved() == size_of(model)


@pytest.mark.parametrize("hooks", ["cpu"], indirect=True)
def test_a_model_from_the_hub(hooks):
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"needs the model hub: {error}")
    check_same(hooks, lambda: load(folder, hooks.device))
    assert hooks.moved() > 300e6


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "20KB"}, {"safe_serialization": False}])
def test_diffusers_loads_and_saves(hooks, tmp_path, options, monkeypatch):
    diffusers = pytest.importorskip("diffusers")
    # Its calls of `load_file` for the CPU, and its last one of `to`, are as they are beside a GPU.
    monkeypatch.setattr(safetensors_load.SafeOpen, "_serves", staticmethod(lambda _: False))
    monkeypatch.setattr(module_to, "_SMALLEST_ALONE", 0)
    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4).to(hooks.device)
    check_same(hooks, lambda: saved(model, tmp_path, **options))
    assert hooks.moved() == size_of(model)

    def load_model(**options):
        loaded = type(model).from_pretrained(tmp_path, device_map={"": hooks.device}, **options)
        return loaded.state_dict(keep_vars=True)

    check_same(hooks, load_model)
    assert hooks.moved() == (0 if "safe_serialization" in options else size_of(model))
    check_same(hooks, lambda: load_model(dtype=torch.float16))
    assert not hooks.calls
    check_same(hooks, lambda: load_model(latent_channels=2), raises=True)
