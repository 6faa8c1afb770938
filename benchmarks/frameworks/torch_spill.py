"""Models that do not fit, under a limit that stands in for a small GPU.

Each row runs with no limit, with spilling and with its peers, each in a process of its own. They take
turns step by step, since the host's speed and the GPU's clock drift by more than they differ.
The floor is the longer of the time with no limit and the time that the link needs for the bytes by
which that run's peak passes the limit. It needs a GPU with 30 GiB, and 24 GiB of the host.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # So that no import starts CUDA before a fork.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import spill_jobs as jobs
import torch
from remote import Remote, in_turn

Figures = dict[str, Any]
ONE_WAY = 55e9
BOTH_WAYS = 38e9


@dataclass(frozen=True)
class Row:
    build: Callable[[jobs.Shape], jobs.Job]
    #: From the peak with no limit and the bytes of the weights. With none, the two runs differ by
    #: less than two cores do, so they share one.
    limit: Callable[[int, int], int] | None
    #: How often a step must bring what does not fit over the link, and at what rate.
    passes: int = 1
    rate: float = ONE_WAY
    warm_steps: int = 4
    timed_steps: int = 15
    small_steps: int = 0
    peers: dict[str, Callable[[jobs.Job], None]] = field(default_factory=dict)
    needs: str = "transformers"


def half_the_weights(peak: int, weights: int) -> int:
    return peak - weights // 2


def _language(build: Callable[[jobs.Shape], jobs.Job], **options: Any) -> Row:
    return Row(build, half_the_weights, peers={"accelerate": jobs.with_accelerate}, **options)


ROWS = {
    **{f"tokens-{n}": _language(partial(jobs.inference, tokens=n)) for n in (1, 4096, 16384)},
    "generate": _language(jobs.generate, passes=jobs.GENERATED_TOKENS, warm_steps=1, timed_steps=5),
    "diffusers": Row(
        jobs.diffusion,
        lambda peak, _: peak // 2,
        passes=jobs.DENOISING_STEPS,
        warm_steps=1,
        timed_steps=3,
        peers={
            "half-in-groups": jobs.with_half_in_groups,
            "groups-of-leaves": partial(jobs.with_group_offloading, offload_type="leaf_level"),
            "groups-of-blocks": partial(
                jobs.with_group_offloading, offload_type="block_level", num_blocks_per_group=1
            ),
        },
        needs="diffusers",
    ),
    "lora": Row(jobs.lora, half_the_weights, passes=2, timed_steps=40),
    "adamw": Row(
        lambda shape: jobs.full_training(shape, 2048),
        lambda peak, weights: peak - weights,
        rate=BOTH_WAYS,
        warm_steps=12,
    ),
    "activations": Row(
        lambda shape: jobs.full_training(shape, 8192, 2048),
        lambda peak, _: peak * 10 // 11,
        small_steps=12,
    ),
    "fits": Row(partial(jobs.inference, tokens=1), None, warm_steps=20, timed_steps=400),
}


def install(settings: dict[str, str]) -> None:
    os.environ.update(settings)
    import memlane.torch

    memlane.torch.install()


class Run:
    """One row's job in one process."""

    def __init__(self, row: Row, shape: jobs.Shape, peer: str) -> None:
        import memlane

        torch.manual_seed(0)
        self._row, self._job, self._digest = row, row.build(shape), hashlib.sha256()
        self._weight_bytes = sum(each.nbytes for each in self._job.model.parameters())
        if peer in row.peers:
            row.peers[peer](self._job)
        torch.cuda.reset_peak_memory_stats()
        if not row.limit:
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        self._pool = memlane.Device.cuda(0).pool()

    def warm_up(self) -> Figures:
        times = [self.step() for _ in range(self._row.warm_steps)]
        self._warm = self._pool.stats()
        peak = self._warm.peak_live_bytes
        return {"warm_ms": times, "peak_bytes": peak, "weight_bytes": self._weight_bytes}

    def step(self, is_small: bool = False) -> float:
        step = (is_small and self._job.small_step) or self._job.step
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = step()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        self._digest.update(result.cpu().flatten().view(torch.uint8).numpy().tobytes())
        return seconds * 1e3

    def memory(self) -> Figures:
        stats, count = self._pool.stats(), self._row.timed_steps
        return {
            "off_gpu_bytes": sum(block.spilled_bytes for block in self._pool.snapshot()),
            "host_bytes": stats.spilled_bytes,
            "fetched_bytes_per_step": (stats.fetched_bytes - self._warm.fetched_bytes) // count,
            "host_waits_per_step": (stats.host_waits - self._warm.host_waits) / count,
        }

    def digest(self) -> str:
        return self._digest.hexdigest()


def run_row(row: Row, shape: jobs.Shape, peers: list[str]) -> Figures:
    runs: dict[str, Remote] = {}
    figures: dict[str, Figures] = {}

    def start(name: str, **settings: str) -> None:
        runs[name] = Remote(name, partial(install, settings), partial(Run, row, shape, name))
        runs[name].answer()
        figures[name] = runs[name].call("warm_up")

    def take_turns(count: int, is_small: bool) -> dict[str, list[float]]:
        turns = [in_turn(runs, turn, "step", is_small) for turn in range(count)]
        return {name: [each[name] for each in turns] for name in runs}

    try:
        start("unlimited")
        peak, weights = (figures["unlimited"][key] for key in ("peak_bytes", "weight_bytes"))
        limit = row.limit(peak, weights) if row.limit else None
        start("spill", MEMLANE_SPILL="1", **({"MEMLANE_LIMIT": str(limit)} if limit else {}))
        for peer in peers:
            start(peer)
        for name, times in take_turns(row.timed_steps, False).items():
            figures[name] |= {"steps_ms": times, "step_ms": statistics.median(times)}
            figures[name] |= runs[name].call("memory")
        if row.small_steps:
            for name, times in take_turns(row.small_steps, True).items():
                figures[name]["small_steps_ms"] = times
        same_bits = runs["spill"].call("digest") == runs["unlimited"].call("digest")
    finally:
        for run in runs.values():
            run.close()
    link_ms = (peak - (limit or peak)) * row.passes / row.rate * 1e3
    return {
        "limit_bytes": limit,
        "floor_ms": max(figures["unlimited"]["step_ms"], link_ms),
        "same_bits": same_bits,
        "unlimited": figures["unlimited"],
        "spill": figures["spill"],
        "peers": {peer: figures[peer] for peer in peers},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    add("--layers", type=int, default=16, help="of 416 MiB each; training takes a quarter of them")
    add("--no-peers", dest="peers", action="store_false", help="leave out the other libraries")
    add("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()

    results = {}
    for name in options.rows:
        if importlib.util.find_spec(ROWS[name].needs) is None:
            print(f"{name}: skipped, since {ROWS[name].needs} is not installed", flush=True)
            continue
        peers = list(ROWS[name].peers) if options.peers else []
        results[name] = row = run_row(ROWS[name], jobs.Shape(options.layers), peers)
        times = {"floor": row["floor_ms"]}
        times |= {each: row[each]["step_ms"] for each in ("unlimited", "spill")}
        times |= {peer: figures["step_ms"] for peer, figures in row["peers"].items()}
        cells = ", ".join(f"{who} {ms:.1f} ms" for who, ms in times.items())
        print(f"{name}: {cells}; {'the same' if row['same_bits'] else 'OTHER'} bits", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    if wrong := [name for name, row in results.items() if not row["same_bits"]]:
        raise SystemExit(f"the result is not the same as with no limit: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
