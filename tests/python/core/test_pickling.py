import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from samples import MIB, buffer_of, noise, tensor_of, values_of

import memlane
from memlane._pickling import restore

SAMPLE = Path(__file__).with_name("version_1.pickle")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_memory_is_pickled_by_value(device, protocol):
    buffer = buffer_of(b"contents", device, name="b", kind=memlane.MemoryKind.pinned)
    tensor = tensor_of(np.arange(6, dtype="i2").reshape(2, 3), device, name="t")
    originals = [buffer, buffer.view(2, 3), tensor, tensor[:, 1:], tensor[0, 1], tensor[:0]]
    originals += [memlane.Tensor((), "bfloat16", device), memlane.DeviceMemory(0, device)]
    for original in originals:
        loaded = pickle.loads(pickle.dumps(original, protocol))
        assert (repr(loaded), bytes(loaded)) == (repr(original), bytes(original))
        assert loaded.data() != original.data()


def test_protocol_5_lends_host_memory_and_does_not_copy_it(device):
    buffer, outside = buffer_of(noise(MIB), device, kind=memlane.MemoryKind.pinned), []
    pickled = pickle.dumps(buffer, 5, buffer_callback=outside.append)
    assert len(pickled) < 300 and memlane.MemoryView(outside[0]).data() == buffer.data()
    assert bytes(pickle.loads(pickled, buffers=outside)) == noise(MIB)


def test_deepcopy_gives_memory_of_its_own(device):
    buffer = buffer_of(b"first", device)
    second = copy.deepcopy(buffer)
    buffer.fill(0)
    assert bytes(second) == b"first"


def test_version_1_loads_without_its_gpu():
    with pytest.warns(RuntimeWarning, match="cuda:63"):
        buffer, view, tensor = pickle.loads(SAMPLE.read_bytes())
    assert type(buffer) is memlane.DeviceMemory and type(view) is memlane.MemoryView
    assert (buffer.name(), bytes(buffer), bytes(view)) == ("weights", b"contents", b"nte")
    assert buffer.device() == tensor.device() == memlane.Device.best()
    assert values_of(tensor).tolist() == [[0.0, 0.5, 1.0], [1.5, 2.0, 2.5]]


def test_a_damaged_or_newer_pickle_is_refused():
    header = {"type": "Tensor", "name": "", "device": "cpu", "kind": "host", "dtype": "int32"}
    with pytest.raises(pickle.UnpicklingError, match="format 2"):
        restore(2, header, b"")
    with pytest.raises(pickle.UnpicklingError, match="shape"):
        restore(1, header, b"")
    with pytest.raises(ValueError, match="8 bytes"):
        restore(1, {**header, "shape": (2,)}, b"short")


def test_a_pools_figures():
    pool = memlane.Pool("cpu")
    buffer = memlane.DeviceMemory(1000, pool=pool)
    stats = pool.stats()
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        again = pickle.loads(pickle.dumps(stats, protocol))
        assert again.live_bytes == buffer.size_bytes() and repr(again) == repr(stats)
