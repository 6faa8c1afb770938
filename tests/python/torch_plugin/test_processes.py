import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from isolation import TIME_OUT_S, isolated

import memlane

pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
ALLOCATORS = ("native", "memlane")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def run_together(commands):
    def run(command):
        return subprocess.run(
            [sys.executable, *map(str, command)],
            env={**os.environ, **LOOPBACK},
            capture_output=True,
            text=True,
            timeout=TIME_OUT_S,
            check=False,
        )

    memlane.torch.build()
    with ThreadPoolExecutor() as threads:
        for ended in threads.map(run, commands):
            assert ended.returncode == 0, f"{ended.args}\n{ended.stderr}"


def torchrun(ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *place]


def test_tensors_are_shared_between_allocators():
    pairs = ["native memlane", "memlane memlane", "plain memlane", "plain native"]
    run_together([HERE / "sharing_program.py", *pair.split()] for pair in pairs)


def test_a_receiver_without_memlane_opens_pages_or_the_cure_is_named():
    memlane.torch.build()
    command = [sys.executable, HERE / "sharing_program.py", "memlane", "native"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=TIME_OUT_S, check=False)
    if ended.returncode != 0:
        assert "MEMLANE_MOVE_PAGES=0" in ended.stderr, ended.stderr
        assert "pidfd_" in ended.stderr.rpartition("AssertionError")[2], ended.stderr
        pytest.skip("this system lets no process take another's descriptors")


@isolated
def test_tensors_in_plain_memory_have_pytorchs_handle():
    import torch

    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        tensors = [torch.zeros(256, device="cuda") for _ in range(2)]
    (_, first, _, offset, *_), (_, second, _, other_offset, *_) = (
        each.untyped_storage()._share_cuda_() for each in tensors
    )
    assert first == second and first[:2] == b"\2c" and len(first) == 66, pool
    assert other_offset - offset == tensors[1].data_ptr() - tensors[0].data_ptr()


@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])
def test_ranks_have_the_same_losses_as_with_pytorchs_allocator(backend, ranks, tmp_path):
    program = HERE / "rank_program.py"
    run_together([*torchrun(ranks), program, each, backend, tmp_path / each] for each in ALLOCATORS)
    for rank in range(ranks):
        native, ours = (json.loads((tmp_path / f"{x}.{rank}").read_text()) for x in ALLOCATORS)
        assert ours == native
        assert all(losses[-1] < losses[0] for losses in ours.values())
