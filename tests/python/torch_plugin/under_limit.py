"""A small GPU that spills, and models for it."""

import gc
import os

import pytest
from isolation import isolated

import memlane

torch = pytest.importorskip("torch")

MIB = 1 << 20
LIMIT = 512 * MIB
WIDTH = 2048  # A layer has 16 MiB.
LAYERS = 48
spilling = isolated(installs=False)


def start(**settings):
    os.environ.update({"MEMLANE_SPILL": "1", "MEMLANE_LIMIT": str(LIMIT), **settings})
    memlane.torch.install()
    return memlane.Device.cuda(0).pool()


def make_model(layers=LAYERS, layer=None):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = torch.nn.Sequential(
            *((layer or torch.nn.Linear)(WIDTH, WIDTH) for _ in range(layers))
        )
        for each in model:
            torch.nn.init.normal_(each.weight, std=WIDTH**-0.5)
        return model, torch.randn(64, WIDTH)


def agree(pool, program):
    """Gives the pool's figures after the run under the limit."""
    under_limit = [each.detach().cpu() for each in program()]
    stats = pool.stats()
    assert stats.peak_reserved_bytes <= LIMIT < stats.peak_live_bytes, stats
    pool.set_limit(None)
    gc.collect()
    torch.cuda.empty_cache()
    wanted = [each.detach().cpu() for each in program()]
    assert all(bool(each.isfinite().all()) for each in wanted)
    assert [at for at, each in enumerate(wanted) if not torch.equal(each, under_limit[at])] == []
    return stats


def is_on_host(pool, tensor):
    address = torch._C._data_address(tensor)
    return any(block.pointer == address and block.spilled_bytes for block in pool.snapshot())
