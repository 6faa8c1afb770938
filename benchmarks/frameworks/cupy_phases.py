"""What alternating PyTorch and CuPy phases cost, in one pool and in their own two."""

import argparse
import gc
import json
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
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
LIMIT_OVER_LIVE = 1.1
TURNS = 9
ARRAYS_PER_TURN = 64
TURN_BYTES = 4 * GIB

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


def run(program: str, after_phase: Callable[[], None]) -> None:
    for seed, phase in enumerate(PROGRAMS[program] * ROUNDS):
        phase(seed)
        gc.collect()  # A model has cycles, and would else live on into the next phase.
        after_phase()


def empty_both() -> None:
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def install(limit: int | None) -> memlane.Pool:
    memlane.torch.install()
    memlane.cupy.install()
    pool = memlane.Device.cuda(0).pool()
    pool.set_limit(limit)
    return pool


def in_new_process() -> ProcessPoolExecutor:
    """PyTorch's allocator can be chosen only once."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def on_memlane(program: str, after_phase: Callable[[], None], limit: int | None = None) -> int:
    """Gives the peak of the reserved bytes."""
    pool = install(limit)
    run(program, after_phase)
    return pool.stats().peak_reserved_bytes


def on_memlane_alone(program: str) -> dict[str, int]:
    peak = on_memlane(program, torch.cuda.synchronize)
    pool = memlane.Device.cuda(0).pool()
    reserved, free_before = pool.stats().reserved_bytes, torch.cuda.mem_get_info()[0]
    empty_both()
    released = reserved - pool.stats().reserved_bytes
    return {
        "peak_reserved_bytes": peak,
        # What the pool says that it gave back, less what the driver saw come back.
        "unconfirmed_bytes": released - (torch.cuda.mem_get_info()[0] - free_before),
    }


def on_own_pools(program: str) -> dict[str, int]:
    run(program, torch.cuda.synchronize)
    cached = cupy.get_default_memory_pool().total_bytes()
    return {
        "own_peak_reserved_bytes": torch.cuda.max_memory_reserved() + cached,
        # PyTorch's phase is the larger one, and this count owes nothing to memlane.
        "larger_phase_bytes": torch.cuda.memory_stats()["requested_bytes.all.peak"],
    }


def on_emptied_pools(program: str) -> dict[str, int]:
    """The most that a program can do by itself: expandable segments, and emptying both caches."""
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    pool, peaks = cupy.get_default_memory_pool(), []

    def empty() -> None:
        peaks.append(torch.cuda.max_memory_reserved() + pool.total_bytes())
        empty_both()
        torch.cuda.reset_peak_memory_stats()

    run(program, empty)
    return {"emptied_peak_reserved_bytes": max(peaks)}


def compare(program: str) -> dict[str, int]:
    with in_new_process() as first, in_new_process() as second:
        own, emptied = first.submit(on_own_pools, program), second.submit(on_emptied_pools, program)
    peers = own.result() | emptied.result()
    limit = int(LIMIT_OVER_LIVE * peers["larger_phase_bytes"])
    with in_new_process() as first, in_new_process() as second:
        ours = {
            "memlane_emptied_bytes": first.submit(on_memlane, program, empty_both),
            "memlane_limited_bytes": second.submit(
                on_memlane, program, torch.cuda.synchronize, limit
            ),
        }
    with in_new_process() as alone:  # It reads the GPU's free memory.
        figures = peers | alone.submit(on_memlane_alone, program).result()
    return figures | {name: each.result() for name, each in ours.items()}


def time_turns(way: str) -> dict[str, float]:
    """Gives the median milliseconds in which each framework fills its arrays and drops them."""
    if way != "own_emptied":
        install(int(LIMIT_OVER_LIVE * TURN_BYTES) if way == "limited" else None)
    times: dict[str, list[float]] = {"torch": [], "cupy": []}
    for _ in range(TURNS):
        for framework, make in (("torch", make_tensor), ("cupy", make_array)):
            start = time.perf_counter()
            arrays = [make(TURN_BYTES // ARRAYS_PER_TURN, 1) for _ in range(ARRAYS_PER_TURN)]
            arrays.clear()
            if way.endswith("emptied"):
                empty_both()
            torch.cuda.synchronize()
            times[framework].append(1e3 * (time.perf_counter() - start))
    return {framework: statistics.median(each) for framework, each in times.items()}


def compare_turns() -> dict[str, dict[str, float]]:
    times = {}
    for way in ("roomy", "limited", "emptied", "own_emptied"):
        with in_new_process() as alone:
            times[way] = alone.submit(time_turns, way).result()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    arguments = parser.parse_args()
    results = {program: compare(program) for program in PROGRAMS}
    for program, figures in results.items():
        print(
            program,
            *(f"  {name:<30}{size / GIB:6.2f} GiB" for name, size in figures.items()),
            sep="\n",
        )
    turns = compare_turns()
    for way, times in turns.items():
        print(f"A turn, {way}:", *(f"{name} {each:.1f} ms" for name, each in times.items()))
    if arguments.json:
        arguments.json.write_text(json.dumps({**results, "turn_ms": turns}, indent=2) + "\n")


if __name__ == "__main__":
    main()
