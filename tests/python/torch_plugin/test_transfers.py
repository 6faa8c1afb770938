import pytest
from isolation import isolated, stall

import memlane

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def pinned_pool():
    return memlane.Device.cuda(0).pool(memlane.MemoryKind.pinned)


def overrides_copy():
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::copy_", "CUDA")


def in_small_pieces(tensor):
    """By PyTorch's own route."""
    return torch.cat([piece.cuda() for piece in tensor.split(16)])


@isolated
def test_large_copies_keep_their_meaning():
    assert overrides_copy()
    square = torch.randn(1537, 1537)
    images = torch.randn(32, 16, 64, 64).contiguous(memory_format=torch.channels_last)
    waves = torch.randn(1024, 1024, dtype=torch.complex64)
    broadcast = square[0].expand(1537, 1537)
    for host in (square, square.t(), square[1:], square[:, ::2], broadcast, images, waves.conj()):
        for non_blocking in (False, True):
            there = host.to("cuda", non_blocking=non_blocking)
            assert torch.equal(there, in_small_pieces(host))
            back = there.to("cpu", non_blocking=non_blocking)
            torch.cuda.synchronize()
            assert torch.equal(back, host)
    assert torch.equal(square.to("cuda", torch.float16).cpu(), square.half())

    target = torch.zeros(1539, 1537, device="cuda")
    target[1:-1].copy_(square.t())
    assert torch.equal(target[1:-1].cpu(), square.t())
    assert not target[0].any() and not target[-1].any()
    assert target._version == 1
    with pytest.raises(RuntimeError, match="size"):
        target.copy_(square)
    leaf = square.clone().requires_grad_()
    (leaf.cuda() * 2).sum().backward()
    assert torch.equal(leaf.grad, torch.full_like(square, 2))

    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        square.cuda()


@isolated
def test_large_copies_follow_the_current_stream():
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            there = torch.zeros(40 * MIB, dtype=torch.uint8, device="cuda")
            stall()
            there.fill_(1)
            host = there.cpu()
            assert int(host.min()) == 1
            before = torch.empty_like(there)
            stall()
            before.copy_(there)
            there.copy_(host.fill_(2), non_blocking=True)
            host.fill_(3)
            assert (int(before.max()), int(there.max()), int(there.min())) == (1, 2, 2)


@isolated
def test_a_non_blocking_upload_does_not_wait_for_a_busy_stream():
    host = torch.ones(2 * MIB, dtype=torch.uint8)
    there = torch.zeros_like(host, device="cuda")
    stall(500)
    there.copy_(host, non_blocking=True)
    assert not torch.cuda.current_stream().query()
    host.fill_(2)
    assert (int(there.min()), int(there.max())) == (1, 1)


@isolated
def test_pinned_memory_is_exact_and_outlives_its_copies():
    tensor = torch.ones(65 * MIB, dtype=torch.uint8).pin_memory()
    assert tensor.is_pinned()
    assert pinned_pool().stats().live_bytes == 65 * MIB
    there = torch.zeros(64 * MIB, dtype=torch.uint8, device="cuda")
    assert 65 * MIB <= torch.cuda.host_memory_stats()["allocated_bytes.current"] <= 66 * MIB
    stall(500)
    there.copy_(tensor[MIB:], non_blocking=True)
    del tensor
    torch.empty(65 * MIB, dtype=torch.uint8, pin_memory=True).fill_(2)
    assert not torch.cuda.current_stream().query()
    assert (int(there.min()), int(there.max())) == (1, 1)
    torch._C._host_emptyCache()
    assert pinned_pool().stats().reserved_bytes <= 2 * MIB


@isolated
def test_a_data_loader_pins_and_its_workers_read_pinned_tensors():
    rows = torch.arange(64 * 4096).view(64, 4096)
    for data in (rows, rows.pin_memory()):
        loader = torch.utils.data.DataLoader(
            data, batch_size=8, pin_memory=True, num_workers=2, multiprocessing_context="fork"
        )
        batches = [batch.cuda(non_blocking=True) for batch in loader]
        assert torch.equal(torch.cat(batches).cpu(), rows)


@isolated(installs=False)
def test_copies_and_pinning_can_be_switched_off():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMLANE_TORCH_PINNED", "0")
        memlane.torch.install(copies=False)
    tensor = torch.ones(4 * MIB).pin_memory()
    assert not overrides_copy()
    assert pinned_pool().stats().live_bytes == 0
    assert float(tensor.cuda().min()) == 1
