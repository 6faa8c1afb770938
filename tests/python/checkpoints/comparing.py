"""Tensors to save, and what it means for two results to be the same."""

import re
import warnings

import torch

DTYPES = (
    "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 "
    "complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
)


def random_tensor(shape, dtype=torch.float32, device="cpu"):
    """Any bits, NaNs included."""
    result = torch.empty(shape, dtype=dtype)
    result.view(-1).view(torch.uint8).random_(2 if dtype == torch.bool else 256)
    return result.to(device)


def assortment(device):
    torch.manual_seed(1)
    tensors = {
        name: random_tensor((7, 11 + index), getattr(torch, name), device)
        for index, name in enumerate(DTYPES.split())
    }
    tensors["large"] = random_tensor((1031, 1025), device=device)
    tensors["scalar"] = torch.tensor(3.5, device=device)
    tensors["empty"] = torch.empty(0, 3, device=device)
    tensors['"ü"\\\n\x01\x7f😀'] = random_tensor((3,), torch.int8, device)
    return tensors


def size_of(tensors):
    return sum(each.nbytes for each in tensors.values())


def describe(value):
    if isinstance(value, torch.Tensor) and value.is_meta:
        return value.dtype, value.shape
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        flat = value.detach().resolve_conj().reshape(-1).contiguous().cpu()
        bits = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        facts = (value.device, value.dtype, value.shape, value.stride(), value.storage_offset())
        sizes = value.untyped_storage().nbytes()
        return type(value), *facts, sizes, value.requires_grad, value.is_inference(), hash(bits)
    if isinstance(value, torch.Tensor):
        return value.layout, describe(value.to_dense())
    if isinstance(value, dict):
        return type(value), [(key, describe(each)) for key, each in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [describe(each) for each in value]
    return value


def outcome(work):
    """The result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = describe(work())
        except Exception as error:  # noqa: BLE001
            text = re.sub(r"\.tmp\w+", ".tmp", str(error))
            result = ("raised", type(error), sorted(text))  # Some list a set.
    return result, [(each.category, str(each.message), each.filename) for each in caught]


def check_same(hooks, work, *, raises=False):
    """As `work` ends without the hooks, so it must with them."""
    expected = outcome(work)
    assert raises is None or raises == (isinstance(expected[0], tuple) and "raised" in expected[0])
    with hooks:
        found = outcome(work)
    assert found == expected or found == outcome(work)  # Some warnings come only once.
