"""The memory that alternating PyTorch and CuPy phases reserve, in one pool and in their own two."""

import argparse
import gc
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import torch

import memlane.cupy
import memlane.torch

GIB = 1 << 30
ROUNDS = 3
STEPS_PER_PHASE = 4
ARRAYS_PER_PHASE = 400

#: It is given a seed.
Phase = Callable[[int], None]


def train(seed: int) -> None:
    """Makes ResNet-50, and trains it on images of several sizes."""
    from torch_models import ResnetTraining

    chance = random.Random(seed)
    with torch.device("cuda"):
        workload = ResnetTraining()
    workload.run(workload.batch, [1.0, *(chance.random() for _ in range(STEPS_PER_PHASE - 1))])


def analyse(seed: int) -> None:
    """Standardizes tables of several lengths, and takes their covariances and sorted scores."""
    chance = random.Random(seed)
    for _ in range(STEPS_PER_PHASE):
        table = cupy.random.rand(chance.randrange(500_000, 1_500_000), 256, dtype="float32")
        table = (table - table.mean(axis=0)) / table.std(axis=0)
        covariance = table.T @ table / len(table)
        cupy.sort(((table @ covariance) * table).sum(axis=1))


def keep_random_arrays(make: Callable[[int, int], Any], budget: int, seed: int) -> None:
    """Fills arrays of 1 to 256 MiB, dropping random ones to fit."""
    chance = random.Random(seed)
    arrays: list[tuple[Any, int]] = []
    live = 0
    for step in range(ARRAYS_PER_PHASE):
        size = int(2 ** chance.uniform(20, 28))
        while live + size > budget:
            live -= len(arrays.pop(chance.randrange(len(arrays)))[0])
        arrays.append((make(size, step % 251), step % 251))
        live += size
    if any(int(array[end]) != value for array, value in arrays for end in (0, -1)):
        raise RuntimeError("an array was overwritten")


def make_tensor(size: int, value: int) -> Any:
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


def make_array(size: int, value: int) -> Any:
    array = cupy.empty(size, "uint8")
    array.data.memset_async(value, size)
    return array


PROGRAMS: dict[str, tuple[Phase, Phase]] = {
    "models": (train, analyse),
    "random": (
        lambda seed: keep_random_arrays(make_tensor, 6 * GIB, seed),
        lambda seed: keep_random_arrays(make_array, 5 * GIB, seed),
    ),
}


def measure(program: str, with_memlane: bool) -> dict[str, float]:
    if with_memlane:
        memlane.torch.install()
        memlane.cupy.install()
    start = time.perf_counter()
    for seed, phase in enumerate(PROGRAMS[program] * ROUNDS):
        phase(seed)
        gc.collect()  # A model has cycles, and would else live on into the next phase.
    figures = {"seconds": time.perf_counter() - start}
    if not with_memlane:
        cached = cupy.get_default_memory_pool().total_bytes()
        return figures | {"peak_reserved_bytes": torch.cuda.max_memory_reserved() + cached}
    stats = memlane.Device.cuda(0).pool().stats()
    return figures | {
        "peak_reserved_bytes": stats.peak_reserved_bytes,
        "larger_phase_bytes": stats.peak_live_bytes,
    }


def compare(program: str) -> dict[str, float]:
    def in_own_process(pools: str) -> Any:
        """A process can choose PyTorch's allocator only once."""
        command = [sys.executable, __file__, "--only", program, pools]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])

    ours, own = in_own_process("memlane"), in_own_process("own")
    return {**ours, **{f"own_{name}": figure for name, figure in own.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        program, pools = arguments.only
        print(json.dumps(measure(program, pools == "memlane")))
        return

    print(f"{'program':<9}{'larger GiB':>11}{'reserved':>10}{'ratio':>7}{'own pools':>11}")
    results = {}
    for program in PROGRAMS:
        figures = results[program] = compare(program)
        larger, reserved = figures["larger_phase_bytes"], figures["peak_reserved_bytes"]
        print(
            f"{program:<9}{larger / GIB:>11.2f}{reserved / GIB:>10.2f}{reserved / larger:>7.3f}"
            f"{figures['own_peak_reserved_bytes'] / GIB:>11.2f}"
        )
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
