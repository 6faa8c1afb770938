"""Growing a buffer, pausing PyTorch's tensors and spilling, each beside its peer. Needs a GPU."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils.dlpack import from_dlpack

import memlane
import memlane.torch

MIB = 1 << 20
GIB = 1 << 30
STEP = 64 * MIB
ROUNDS = 3

Figures = dict[str, float | list[float]]

# It starts CUDA before the pause, so that its own context is no part of the figure.
NEIGHBOUR = """
import sys, memlane
device = memlane.Device.cuda(0)
print(device.mem_info().free, flush=True)
wanted = int(input())
print(device.mem_info().free, flush=True)
memlane.DeviceMemory(wanted, device).fill(255)
"""


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_growing(device: memlane.Device, final: int) -> Figures:
    def in_place(pool: memlane.Pool) -> memlane.MemoryView:
        cache = memlane.GrowableMemory(STEP, pool=pool)
        cache.view().fill(7)
        for size in range(2 * STEP, final + 1, STEP):
            cache.resize(size)
        return cache.view()

    def by_doubling(pool: memlane.Pool) -> memlane.MemoryView:
        cache = memlane.DeviceMemory(STEP, pool=pool)
        cache.fill(7)
        while len(cache) < final:
            larger = memlane.DeviceMemory(min(2 * len(cache), final), pool=pool)
            cache.copy_into(larger.view(0, len(cache)))
            cache = larger
        return cache.view()

    figures: Figures = {}
    for grow in (in_place, by_doubling):
        pool = memlane.Pool(device)
        start = time.perf_counter()
        grown = grow(pool)
        figures[f"{grow.__name__}_s"] = time.perf_counter() - start
        figures[f"{grow.__name__}_peak_over_final"] = pool.stats().peak_reserved_bytes / final
        if len(grown) != final or bytes(grown.view(0, STEP)) != b"\7" * STEP:
            raise RuntimeError("growing changed the contents")
        del grown, pool
    return figures


def pinned_rates(device: memlane.Device) -> tuple[float, float]:
    """The best of several copies down and up, in bytes a second."""
    on_gpu = memlane.DeviceMemory(GIB, pool=memlane.Pool(device))
    pinned = memlane.DeviceMemory(GIB, device, kind=memlane.MemoryKind.pinned)
    down = min(seconds(lambda: on_gpu.copy_into(pinned)) for _ in range(ROUNDS))
    up = min(seconds(lambda: pinned.copy_into(on_gpu)) for _ in range(ROUNDS))
    return GIB / down, GIB / up


def measure_pausing(device: memlane.Device, total: int) -> Figures:
    command = [sys.executable, "-c", NEIGHBOUR]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdout is not None
        peer.stdout.readline()
        pool, graph = device.pool(), torch.cuda.CUDAGraph()
        with memlane.scope("engine"):
            layers = [torch.rand(STEP // 4, device="cuda") for _ in range(total // STEP)]
            with torch.cuda.graph(graph):
                sums = torch.stack([layer.view(torch.int32).sum() for layer in layers])
        graph.replay()
        expected = sums.cpu()

        pauses, resumes, rates, same = [], [], [], True
        for turn in range(ROUNDS):
            # In every turn, as the rate is low while the driver clears memory that was just freed.
            rates.append(pinned_rates(device))
            sums.zero_()
            free_before = device.mem_info().free
            pauses.append(seconds(lambda: pool.pause("engine")))
            paused = pool.stats().paused_bytes
            if turn == ROUNDS - 1:
                # It takes all that was free before, and 95% of what was paused.
                wanted = free_before + total * 95 // 100
                freed = int(peer.communicate(f"{wanted}\n")[0]) - free_before
            resumes.append(seconds(lambda: pool.resume("engine")))
            graph.replay()
            same = same and torch.equal(sums.cpu(), expected)
    down, up = map(max, zip(*rates, strict=True))
    return {
        "paused_gib": paused / GIB,
        "pinned_down_gb_s": down / 1e9,
        "pinned_up_gb_s": up / 1e9,
        "pause_s": pauses,
        "resume_s": resumes,
        "pause_over_pinned": [paused / each / down for each in pauses],
        "resume_over_pinned": [paused / each / up for each in resumes],
        "share_free_to_another_process": freed / total,
        "another_process_took_95_percent": peer.returncode == 0,
        "graph_gives_same_bits": same,
    }


def measure_spilling(device: memlane.Device, limit: int) -> Figures:
    def workload(pool: memlane.Pool) -> list[int]:
        torch.manual_seed(0)
        count = -(-limit * 11 // 10 // STEP)
        buffers = [memlane.DeviceMemory(STEP, pool=pool) for _ in range(count)]
        parts = [from_dlpack(buffer).view(torch.int32).random_() for buffer in buffers]
        for part, following in zip(parts, parts[1:] + parts[:1], strict=True):
            part.mul_(31).add_(following)
        return [int(part.sum()) for part in parts]

    workload(memlane.Pool(device))  # It loads the kernels.
    figures: Figures = {}
    results = []
    spilling = memlane.Pool(device, limit=limit, spill=True)
    for name, pool in (("unlimited_s", memlane.Pool(device)), ("spilling_s", spilling)):
        start = time.perf_counter()
        results.append(workload(pool))
        figures[name] = time.perf_counter() - start
    stats = spilling.stats()
    return figures | {
        "peak_live_over_limit": stats.peak_live_bytes / limit,
        "peak_reserved_over_limit": stats.peak_reserved_bytes / limit,
        "spills": stats.spills,
        "same_result": results[0] == results[1],
    }


def main() -> None:
    cases = {
        "grow": (measure_growing, 32),
        "pause": (measure_pausing, 16),
        "spill": (measure_spilling, 10),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    for name, (_, gib) in cases.items():
        parser.add_argument(f"--{name}-gib", type=int, default=gib, help="0 leaves it out")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()

    memlane.torch.install()
    device = memlane.Device.cuda(0)
    results = {}
    for name, (measure, _) in cases.items():
        if gib := getattr(arguments, f"{name}_gib"):
            results[name] = measure(device, gib * GIB)
            print(name, json.dumps(results[name], indent=2), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    for name, check in (("pause", "graph_gives_same_bits"), ("spill", "same_result")):
        if name in results and not results[name][check]:
            raise SystemExit(f"{name}: the result is not the same as without it")


if __name__ == "__main__":
    main()
