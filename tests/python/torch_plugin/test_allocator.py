import os
import pickle
import threading

import pytest
from isolation import isolated, stall

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def block(mebibytes, value=0):
    return torch.full((int(mebibytes * MIB),), value, dtype=torch.uint8, device="cuda")


def pool_stats():
    return memlane.Device.cuda(0).pool().stats()


@isolated
def test_statistics_follow_tensors():
    assert torch.cuda.memory_allocated() == 0
    small, large = torch.empty(100, dtype=torch.uint8, device="cuda"), block(64)
    assert torch.empty(0, device="cuda").data_ptr() == 0
    assert torch.cuda.memory_allocated() == 64 * MIB + 512
    assert pool_stats().live_bytes == 64 * MIB + 100
    stats = torch.cuda.memory_stats()
    assert stats["requested_bytes.small_pool.current"] == 100
    assert stats["allocation.all.current"] == 2
    assert torch.cuda.memory_reserved() == pool_stats().reserved_bytes
    assert torch.accelerator.memory_allocated() == 64 * MIB + 512
    assert "Allocated memory" in torch.cuda.memory_summary()

    del large
    assert torch.cuda.max_memory_allocated() == 64 * MIB + 512
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.max_memory_allocated() == 512
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0
    del small
    stall()
    block(32)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def check_record_stream(side):
    for mebibytes in (0.01, 24):
        # Loading a kernel waits for the device, which would end the stall.
        block(mebibytes).clone()
        source = block(mebibytes, 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copy = torch.empty_like(source)
            source.record_stream(side)
            stall(1500)
            copy.copy_(source)
        del source
        later = [block(mebibytes, 2) for _ in range(4)]
        assert not side.query()
        torch.cuda.synchronize()
        assert bool((copy == 1).all())
        assert all(bool((each == 2).all()) for each in later)


@isolated
def test_record_stream_holds_a_block_back():
    check_record_stream(torch.cuda.Stream())
    foreign = memlane.Stream(memlane.Device.cuda(0))
    check_record_stream(torch.cuda.ExternalStream(foreign.__cuda_stream__()[1]))


@isolated
def test_a_tensor_freed_under_another_stream_does_not_pass_to_a_third():
    own, third = torch.cuda.Stream(), torch.cuda.Stream()
    copy = block(24)
    with torch.cuda.stream(own):
        source = block(24, 1)
    torch.cuda.synchronize()
    stall(3000)
    copy.copy_(source)
    del source
    with torch.cuda.stream(third):
        later = [block(24, 2) for _ in range(4)]
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert (int(copy.max()), int(later[0].min())) == (1, 2)


@isolated
def test_a_tensor_outlives_its_external_stream():
    foreign = memlane.Stream(memlane.Device.cuda(0))
    with torch.cuda.stream(torch.cuda.ExternalStream(foreign.__cuda_stream__()[1])):
        tensor = block(8, 3)
    torch.cuda.synchronize()
    del foreign
    assert bool((tensor == 3).all())
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@isolated
def test_streams_and_threads_share_memory_without_mixing_bytes():
    wrong = []

    def work(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            errors = torch.zeros((), dtype=torch.int64, device="cuda")
            for step in range(300):
                tensor = block((step * 7 + value) % 40 + 0.3, value)
                errors += (tensor != value).any()
            wrong.append(int(errors))

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0] * 4


@isolated
def test_running_out_is_pytorchs_error_and_can_be_survived():
    fraction = 256 * MIB / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(fraction)
    assert torch.cuda.get_per_process_memory_fraction() == fraction
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: observed.append(figures[1]))
    kept = [block(16, value) for value in range(14)]
    with pytest.raises(torch.OutOfMemoryError, match="^CUDA out of memory. Tried to allocate 100"):
        block(100)
    assert observed == [100 * MIB]
    assert torch.cuda.memory_stats()["num_ooms"] == 1

    del kept[::2]
    assert int(block(100, 9).min()) == 9
    assert [int(each.max()) for each in kept] == list(range(1, 14, 2))
    torch.cuda.set_per_process_memory_fraction(1.0)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, dtype=torch.uint8, device="cuda")
    assert int(block(512, 5).min()) == 5


@isolated
def test_cudnn_benchmark_picks_an_algorithm():
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    layer, images = torch.nn.Conv2d(8, 16, 3), torch.randn(4, 8, 32, 32)
    expected = layer(images)
    torch.testing.assert_close(layer.cuda()(images.cuda()).cpu(), expected, atol=1e-3, rtol=1e-3)


@isolated
def test_raw_allocations_and_switching_the_cache_off():
    pointer = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == 1024
    torch.cuda.caching_allocator_delete(pointer)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(pointer)
    torch.cuda.caching_allocator_enable(False)
    tensor = block(4, 6)
    assert pool_stats().live_bytes < 4 * MIB
    assert int(tensor.min()) == 6


@isolated
def test_history_and_the_profiler_see_allocations(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = block(3)
    block(5)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    trace = [entry for entry in snapshot["device_traces"][0] if "segment" not in entry["action"]]
    assert [(entry["action"], entry["size"]) for entry in trace] == [
        ("alloc", 3 * MIB),
        ("alloc", 5 * MIB),
        ("free_requested", 5 * MIB),
        ("free_completed", 5 * MIB),
    ]
    blocks = [each for segment in snapshot["segments"] for each in segment["blocks"]]
    (live,) = (each for each in blocks if each["state"] == "active_allocated")
    assert live["address"] == kept.data_ptr()
    assert live["frames"][0]["name"] == "block"

    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = block(7)
    assert max(event.device_memory_usage for event in profile.events()) == 7 * MIB


@isolated(installs=False)
def test_a_stream_does_not_wait_for_another_while_there_is_room():
    os.environ.update(PYTORCH_CUDA_ALLOC_CONF="backend:native")
    memlane.torch.install()
    with pytest.warns(RuntimeWarning, match="copies=False has no effect"):
        memlane.torch.install(copies=False)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    block(2)
    with torch.cuda.stream(first):
        stall(1000)
        block(64)
    with torch.cuda.stream(second):
        block(64)
    second.synchronize()
    assert not first.query()


@isolated(installs=False)
def test_installing_too_late_is_an_error():
    tensor = block(1, 4)
    with pytest.raises(RuntimeError, match="too late"):
        memlane.torch.install()
    assert not memlane.torch.is_installed()
    assert int(tensor.min()) == 4
