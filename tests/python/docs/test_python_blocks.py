"""Each `python` block of the manual, run in a new process after the blocks above it on its page."""

import dataclasses
import operator
import re

import pytest
from manual import BLOCKS, blocks_in

import memlane


@dataclasses.dataclass(frozen=True)
class Context:
    """The code round a block. One that needs a GPU is left out of the later blocks' runs."""

    before: str = ""
    after: str = ""
    packages: tuple[str, ...] = ()
    needs_gpu: bool = False


DASK_CLIENT = """
import distributed, memlane
client = distributed.Client(
    host="127.0.0.1", protocol="tcp://", worker_dashboard_address="127.0.0.1:0",
    processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None,
    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=".",
)
"""

KERNEL_SOURCE = (
    """
#include <memlane/smem.hpp>
using namespace memlane::smem;
struct Values : Buffer<Array<int, 13000>> {};
using Memory = Plan<Values>;
extern "C" __global__ void kernel(int* result) {
  auto values = Memory::open().get<Values>();
  values[12999] = 7;
  *result = values[12999];
}
"""
    + BLOCKS["shared-memory/launch-2.cuda"].text
)

CONTEXTS = {
    "diagnostics/label-memory-with-scopes.python": Context(
        after="""
kept = decode()
assert [block.scope for block in kept.device().pool().snapshot()] == ["decoder/attention"]
"""
    ),
    "frameworks/cupy-numba-rmm-and-jax.python": Context(
        after="assert memlane.cupy.is_installed()", packages=("cupy",), needs_gpu=True
    ),
    "growing/grow-a-buffer-without-copying.python": Context(
        after="assert (keys.data(), len(keys)) == (cache.data(), 128 << 20)"
    ),
    "growing/pause-and-resume.python": Context(
        after="assert bytes(weights.view(0, 2)) == b'\\7\\7' and not pool.is_paused('cache')"
    ),
    "leaks/ask-a-running-program.python": Context(
        after="assert (block.name, block.scope) == ('kv', 'decoder') and block.call_stack"
    ),
    "python/exchange-arrays-2.python": Context(packages=("torch", "cupy"), needs_gpu=True),
    "pytorch/pytorch.python": Context(
        after="assert memlane.torch.is_installed()", packages=("torch",), needs_gpu=True
    ),
    "shared-memory/launch.python": Context(
        before=f"""
import cupy
source, grid, block, arguments = {KERNEL_SOURCE!r}, (1,), (1,), (cupy.zeros(1, cupy.int32),)
""",
        after="assert arguments[0].item() == 7",
        packages=("cupy",),
        needs_gpu=True,
    ),
    "sharing/multiprocessing.python": Context(
        after="""
queue.get(timeout=60).memory().fill(7)
assert bytes(image[0, :2]) == b"\\7\\7"
"""
    ),
    "sharing/dask.python": Context(
        before=DASK_CLIENT,
        after="assert memlane.Device.best().pool().limit() == 8 << 30\nclient.close()",
        packages=("distributed", "cupy"),
        needs_gpu=True,
    ),
}


def context_of(block):
    return CONTEXTS.get(block.name, Context())


def with_marks(block):
    marks = [pytest.mark.gpu] if context_of(block).needs_gpu else []
    return pytest.param(block, id=block.name, marks=marks)


@pytest.mark.parametrize("block", blocks_in("python"), ids=str)
def test_it_compiles_and_names_what_exists(block):
    compile("\n" * (block.line - 1) + block.text, block.path, "exec")
    for package in context_of(block).packages:
        pytest.importorskip(package)
    for name in re.findall(r"\bmemlane\.([\w.]*\w)", block.text):
        operator.attrgetter(name)(memlane)


@pytest.mark.parametrize("block", [with_marks(block) for block in blocks_in("python")])
def test_it_runs(block, run, tmp_path):
    context = context_of(block)
    for package in context.packages:
        pytest.importorskip(package)
    above = [
        other.text
        for other in blocks_in("python")
        if other.path == block.path and other.line < block.line and not context_of(other).needs_gpu
    ]
    parts = [*above, context.before, block.text, context.after]
    (tmp_path / "program.py").write_text("\n".join(parts))
    run("python program.py")


def test_every_context_has_its_block():
    assert CONTEXTS.keys() - BLOCKS.keys() == set()
