"""The memory that alternating PyTorch and CuPy phases reserve, in one pool and in their own two."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

GIB = 1 << 30
PHASE_BYTES = {"torch": 6 * GIB, "cupy": 5 * GIB}
ROUNDS = 3
ARRAYS_PER_PHASE = 400


def run_phase(make: Callable[[int, int], Any], budget: int, seed: int) -> int:
    """Fills arrays of 1 to 256 MiB, dropping random ones to fit. Gives the peak live bytes."""
    chance = random.Random(seed)
    arrays: list[tuple[Any, int]] = []
    live = peak = 0
    for step in range(ARRAYS_PER_PHASE):
        size = int(2 ** chance.uniform(20, 28))
        while live + size > budget:
            live -= len(arrays.pop(chance.randrange(len(arrays)))[0])
        arrays.append((make(size, step % 251), step % 251))
        live += size
        peak = max(peak, live)
    if any(int(array[end]) != value for array, value in arrays for end in (0, -1)):
        raise RuntimeError("an array was overwritten")
    return peak


def measure(with_memlane: bool) -> dict[str, float]:
    import cupy
    import torch

    if with_memlane:
        import memlane.cupy
        import memlane.torch

        memlane.torch.install()
        memlane.cupy.install()

    def make_tensor(size: int, value: int) -> Any:
        return torch.full((size,), value, dtype=torch.uint8, device="cuda")

    def make_array(size: int, value: int) -> Any:
        array = cupy.empty(size, "uint8")
        array.data.memset_async(value, size)
        return array

    makers = {"torch": make_tensor, "cupy": make_array}
    for make in makers.values():
        int(make(1, 0)[0])  # So that contexts and kernels count as neither time nor memory.
    free_at_start = least_free = torch.cuda.mem_get_info()[0]
    larger_phase = 0
    start = time.perf_counter()
    for seed, name in enumerate([*PHASE_BYTES] * ROUNDS):
        larger_phase = max(larger_phase, run_phase(makers[name], PHASE_BYTES[name], seed))
        least_free = min(least_free, torch.cuda.mem_get_info()[0])
    seconds = time.perf_counter() - start

    if with_memlane:
        reserved = memlane.Device.cuda(0).pool().stats().peak_reserved_bytes
    else:
        reserved = torch.cuda.max_memory_reserved() + cupy.get_default_memory_pool().total_bytes()
    return {
        "larger_phase_bytes": larger_phase,
        "peak_reserved_bytes": reserved,
        "taken_from_driver_bytes": free_at_start - least_free,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--only", choices=["memlane", "own"], help="measure one, and print JSON")
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(measure(arguments.only == "memlane")))
        return

    print(f"{'pools':<9}{'larger GiB':>11}{'reserved':>10}{'by driver':>11}{'ratio':>7}{'s':>7}")
    results = {}
    for pools in ("memlane", "own"):  # A process can choose PyTorch's allocator only once.
        output = subprocess.check_output([sys.executable, __file__, "--only", pools], text=True)
        figures = results[pools] = json.loads(output.splitlines()[-1])
        larger, reserved = figures["larger_phase_bytes"], figures["peak_reserved_bytes"]
        print(
            f"{pools:<9}{larger / GIB:>11.2f}{reserved / GIB:>10.2f}"
            f"{figures['taken_from_driver_bytes'] / GIB:>11.2f}"
            f"{reserved / larger:>7.2f}{figures['seconds']:>7.2f}"
        )
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
