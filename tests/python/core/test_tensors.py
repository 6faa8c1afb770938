import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from samples import buffer_of, tensor_of, values_of

import memlane

NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_shares_every_type_both_ways(dtype):
    array = np.arange(6).astype(dtype).reshape(2, 3)
    for tensor in (memlane.as_tensor(array), memlane.from_dlpack(array)):
        assert (tensor.shape, tensor.strides) == (array.shape, array.strides)
        assert tensor.dtype == memlane.Tensor(1, array.dtype, "cpu").dtype
        for back in (np.asarray(tensor), np.from_dlpack(tensor)):
            assert (back.dtype, back.ctypes.data) == (array.dtype, array.ctypes.data)
            assert np.array_equal(back, array)


def test_a_dtype_equals_all_that_names_it():
    dtype = memlane.Tensor(1, "float32", "cpu").dtype
    for name in ("float32", np.float32, np.dtype("f4"), memlane.ElementType.float32):
        assert dtype == name and name == dtype and not dtype != name  # noqa: SIM202
    for other in ("float64", np.int32, memlane.ElementType.int32, dtype.value, None, "nothing"):
        assert dtype != other and not dtype == other  # noqa: SIM201
    assert dtype in {"float32"} and {dtype: 1}[memlane.ElementType["float32"]] == 1


def test_slices_and_their_copies_match_numpy(device):
    def forward(index):
        parts = index if isinstance(index, tuple) else (index,)
        return all(not isinstance(part, slice) or (part.step or 1) > 0 for part in parts)

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(data):
        shape = data.draw(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
        index = data.draw(basic_indices(shape).filter(forward))
        array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        tensor = tensor_of(array, device)
        part, expected = tensor[index], np.asarray(array[index])
        assert np.array_equal(values_of(part), expected)
        assert np.array_equal(values_of(part.copy()), expected)
        assert part.is_contiguous() == expected.flags.c_contiguous

        replacement = np.asarray(-expected)
        part.copy_from(replacement)
        array[index] = replacement
        assert np.array_equal(values_of(tensor), array)

    check()


def test_host_arrays_may_have_strides(device):
    array = np.arange(24.0).reshape(4, 6)
    tensor = tensor_of(array.T[::2], device)
    back = np.zeros((3, 8))
    tensor.copy_into_async(back[:, ::2]).wait()
    assert np.array_equal(back[:, ::2], array.T[::2]) and not back[:, 1::2].any()
    tensor.copy_from(np.broadcast_to(np.arange(4.0), (3, 4)))
    assert values_of(tensor).tolist() == [[0, 1, 2, 3]] * 3


def test_a_tensor_can_lie_over_pitched_bytes(device):
    buffer = buffer_of(b"ab..cd..ef", device, name="image")
    image = memlane.Tensor.from_memory(buffer, (3, 2), "uint8", strides=(4, 1))
    assert bytes(image) == b"abcdef" and len(image.memory()) == 10
    assert repr(image) == f"Tensor('image', uint8[3, 2] on {device})"


def test_the_buffer_protocol_refuses_what_it_cannot_give():
    tensor = tensor_of(np.arange(6, dtype="u1").reshape(2, 3), "cpu")
    assert memoryview(tensor[:, 1:]).tolist() == [[1, 2], [4, 5]]
    assert hashlib.sha1(tensor).digest() == hashlib.sha1(bytes(range(6))).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha1(tensor[:, 1:])
    with pytest.raises(BufferError, match="bfloat16"):
        np.asarray(memlane.Tensor(2, "bfloat16", "cpu"))
    assert not np.asarray(memlane.as_tensor(b"fixed")).flags.writeable


@pytest.mark.gpu
def test_the_host_gets_no_pointer_to_a_gpus_memory(gpu):
    buffer = memlane.DeviceMemory(8, gpu)
    for export in (memoryview, np.asarray):
        with pytest.raises(BufferError, match="cannot be touched by the host"):
            export(buffer)
    with pytest.raises(ValueError, match="host is"):
        buffer.copy_to_host(buffer.copy())


def over(*arguments):
    return lambda tensor: memlane.Tensor.from_memory(tensor, *arguments)


BAD_CALLS = {
    "dtype": (lambda t: t.copy_from(np.zeros((2, 3), "i4")), TypeError, "int32.*float32"),
    "byte order": (lambda t: t.copy_from(np.zeros((2, 3), ">f4")), TypeError, ">f"),
    "strings": (lambda t: memlane.as_tensor(np.array(["a"])), TypeError, "ElementType"),
    "unknown dtype": (lambda t: memlane.Tensor(1, "float"), TypeError, "'float'"),
    "shape": (lambda t: t.copy_from(np.zeros((3, 2), "f4")), ValueError, r"\(3, 2\)"),
    "negative extent": (lambda t: memlane.Tensor((2, -1), "int8"), ValueError, "negative"),
    "vast shape": (lambda t: memlane.Tensor((2**40, 2**40), "int8"), ValueError, "more bytes"),
    "vast and empty": (lambda t: memlane.Tensor((0, 2**63), "int8"), ValueError, "more bytes"),
    "many axes": (lambda t: memlane.Tensor((1,) * 65, "int8"), ValueError, "65 axes"),
    "index": (lambda t: t[-3], IndexError, "-3"),
    "many indices": (lambda t: t[0, 0, 0], IndexError, "too many"),
    "backward slice": (lambda t: t[::-1], ValueError, "negative step"),
    "list index": (lambda t: t[[0]], TypeError, "list"),
    "too few bytes": (over(7, "float32"), ValueError, "28 bytes"),
    "long strides": (over(2, "float32", [24]), IndexError, "28 bytes"),
    "wrapping strides": (over(5, "uint8", [2**62]), ValueError, "more bytes"),
    "few strides": (over((2, 2), "uint8", [1]), ValueError, "1 strides"),
    "odd strides": (over(2, "float32", [6]), ValueError, "multiples of 4"),
    "repeats": (lambda t: over(2, "uint8", [0])(t).copy_from(b"ab"), ValueError, "overlap"),
    "foreign name": (lambda t: memlane.as_tensor(b"a").set_name("x"), ValueError, "another"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_input_raises_and_changes_nothing(device, case):
    call, error, words = BAD_CALLS[case]
    tensor = tensor_of(np.ones((2, 3), "f4"), device)
    with pytest.raises(error, match=words):
        call(tensor)
    assert (values_of(tensor) == 1).all()


def test_a_dtype_is_unequal_to_what_names_no_type_and_does_not_ask_for_its_text():
    class Mute:
        def __str__(self):
            raise AssertionError("asked for its text")

    assert memlane.ElementType.float32 not in [Mute(), "\udc80", None, 4]
