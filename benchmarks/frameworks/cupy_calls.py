"""What allocating and freeing costs CuPy from Python, in memlane's pool and in its own."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy

import memlane.cupy

SIZES = (256, 64 << 10, 4 << 20, 256 << 20)
CALLS_PER_TURN = 500
# The two pools take many short turns, so that a busy moment on the host falls on both.
TURNS = 150

Allocate = Callable[[int], Any]


def time_alloc(size: int) -> float:
    alloc = cupy.cuda.alloc
    start = time.perf_counter_ns()
    for _ in itertools.repeat(None, CALLS_PER_TURN):
        alloc(size)
    return (time.perf_counter_ns() - start) / CALLS_PER_TURN


def time_empty(size: int) -> float:
    """With four arrays live, as in an expression."""
    empty, dtype = cupy.empty, cupy.dtype("uint8")
    arrays = [None] * 4
    start = time.perf_counter_ns()
    for step in range(CALLS_PER_TURN):
        arrays[step & 3] = empty(size, dtype)
    return (time.perf_counter_ns() - start) / CALLS_PER_TURN


def compare(
    pools: dict[str, Allocate], timer: Callable[[int], float], size: int
) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in pools}
    for _ in range(TURNS):
        for name, allocate in pools.items():
            cupy.cuda.set_allocator(allocate)
            samples[name].append(timer(size))
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    arguments = parser.parse_args()

    memlane.cupy.install()
    pools = {"memlane": cupy.cuda.get_allocator(), "cupy": cupy.cuda.MemoryPool().malloc}
    streams = {"default": cupy.cuda.Stream.null, "side": cupy.cuda.Stream(non_blocking=True)}
    timers = {"cuda.alloc": time_alloc, "empty": time_empty}

    print(f"{'call':<12}{'stream':<9}{'bytes':>12}{'memlane ns':>12}{'CuPy ns':>10}{'ratio':>7}")
    results = []
    for stream, call, size in itertools.product(streams, timers, SIZES):
        with streams[stream]:
            times = compare(pools, timers[call], size)
        ours, theirs = times["memlane"], times["cupy"]
        print(f"{call:<12}{stream:<9}{size:>12,}{ours:>12.0f}{theirs:>10.0f}{ours / theirs:>7.2f}")
        results.append({"call": call, "stream": stream, "size_bytes": size, "nanoseconds": times})
    if arguments.json:
        report = {"model": memlane.Device.best().model(), "results": results}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
