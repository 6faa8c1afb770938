"""Both directions against the `safetensors` package, and a model from the hub."""

import pytest

import memlane.safetensors as ours

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")
theirs = pytest.importorskip("safetensors.torch")

DTYPE_NAMES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
float64 complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float4_e2m1fn_x2"""


def every_dtype(device):
    generator = torch.Generator().manual_seed(1)
    tensors = {"scalar": torch.tensor(2.5), "empty": torch.empty(0, 3)}
    for name in DTYPE_NAMES.split():
        dtype, top = getattr(torch, name), 2 if name == "bool" else 256
        bits = torch.randint(top, (3, 5 * dtype.itemsize), generator=generator, dtype=torch.uint8)
        tensors[name] = bits.to(str(device)).view(dtype)
    return tensors


def bits_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).cpu()


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        found = torch.from_dlpack(actual[name])
        assert (found.dtype, found.shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(bits_of(found), bits_of(tensor)), name


def test_it_loads_what_the_package_saves(tmp_path, device):
    tensors = every_dtype("cpu")
    theirs.save_file(tensors, tmp_path / "file", metadata={"format": "pt"})
    assert_same(ours.load(tmp_path / "file", device), tensors)
    assert ours.Checkpoint(tmp_path / "file").metadata == {"format": "pt"}


def test_the_package_loads_what_it_saves(tmp_path, device):
    tensors = every_dtype(device)
    ours.save(tensors, tmp_path / "file", metadata={"a\n": "é"})
    assert_same(theirs.load_file(tmp_path / "file"), tensors)
    with safetensors.safe_open(tmp_path / "file", "pt") as opened:
        assert opened.metadata() == {"a\n": "é"}


def test_views_and_parameters_are_saved_by_value(tmp_path, device):
    weight = torch.nn.Parameter(torch.arange(12.0, device=str(device)).view(3, 4))
    wave = torch.complex(weight, weight + 1)
    tensors = {"w": weight, "tied": weight, "t": weight.T, "c": wave.conj(), "n": wave.conj().imag}
    ours.save(tensors, tmp_path / "file")
    for name, tensor in theirs.load_file(tmp_path / "file").items():
        assert torch.equal(tensor, tensors[name].cpu()), name


def test_the_package_accepts_packed_bytes(tmp_path):
    forms = {"F6_E2M3": [2, 4], "F6_E3M2": [8], "F4": [4, 3]}
    packed = {dtype: ours.Packed(b"abcdef", dtype, shape) for dtype, shape in forms.items()}
    ours.save(packed, tmp_path / "file")
    assert dict(safetensors.deserialize((tmp_path / "file").read_bytes())) == {
        dtype: {"dtype": dtype, "shape": shape, "data": b"abcdef"} for dtype, shape in forms.items()
    }


@pytest.mark.gpu
def test_cupy_both_ways(tmp_path):
    cupy = pytest.importorskip("cupy")
    array = cupy.arange(12, dtype=cupy.int32).reshape(3, 4)[::-1].T
    ours.save({"w": array}, tmp_path / "file")
    loaded = cupy.from_dlpack(ours.load(tmp_path / "file", "cuda:0")["w"])
    assert loaded.get().tolist() == array.get().tolist()


def test_shards_pass_to_and_from_transformers(tmp_path, device):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=16, n_positions=8, vocab_size=50)
    model = transformers.GPT2Model(config)
    model.save_pretrained(tmp_path, max_shard_size="8KB")
    assert len(ours.Checkpoint(tmp_path).files) > 2
    assert_same(ours.load(tmp_path, device), model.state_dict())

    changed = {name: tensor + 1 for name, tensor in model.state_dict().items()}
    ours.save(changed, tmp_path, metadata={"format": "pt"}, max_shard_bytes=9000)
    assert_same(transformers.GPT2Model.from_pretrained(tmp_path).state_dict(), changed)


def test_a_model_from_the_hub(tmp_path, device):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the model could not be downloaded: {error}")
    expected = theirs.load_file(path)
    tensors = ours.load(path.removesuffix("model.safetensors"), device)
    assert_same(tensors, expected)

    layer = {name: tensor for name, tensor in tensors.items() if ".h.0." in name}
    ours.save(layer, tmp_path / "layer")
    assert layer
    assert_same(theirs.load_file(tmp_path / "layer"), {name: expected[name] for name in layer})
