"""Models that do not fit, under a limit that stands in for a small GPU.

Each row runs with no limit, then with spilling, then with its peers, each in a process of its own.
The floor is the longer of the time with no limit and the time that the link needs for the bytes by
which that run's peak passes the limit. It needs a GPU with 30 GiB, and 16 GiB of the host.
"""

import argparse
import hashlib
import importlib.util
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # So that no import starts CUDA before a fork.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import spill_jobs as jobs
import torch

Figures = dict[str, Any]
ONE_WAY = 55e9
BOTH_WAYS = 38e9
LONGEST_TURN_S = 300
SMALL_STEPS = 12


@dataclass(frozen=True)
class Row:
    build: Callable[[jobs.Shape], jobs.Job]
    #: From the peak with no limit and the bytes of the weights. With none, the two runs differ by
    #: less than a core's speed drifts, so they take turns on one core, step by step.
    limit: Callable[[int, int], int] | None
    #: How often a step must bring what does not fit over the link, and at what rate.
    passes: int = 1
    rate: float = ONE_WAY
    warm_steps: int = 4
    timed_steps: int = 3
    peers: dict[str, Callable[[jobs.Job], None]] = field(default_factory=dict)
    needs: str = "transformers"


def half_the_weights(peak: int, weights: int) -> int:
    return peak - weights // 2


def _language(build: Callable[[jobs.Shape], jobs.Job], **options: Any) -> Row:
    return Row(build, half_the_weights, peers={"accelerate": jobs.with_accelerate}, **options)


ROWS = {
    **{f"tokens-{n}": _language(partial(jobs.inference, tokens=n)) for n in (1, 4096, 16384)},
    "generate": _language(jobs.generate, passes=jobs.GENERATED_TOKENS, warm_steps=1),
    "diffusers": Row(
        jobs.diffusion,
        lambda peak, _: peak // 2,
        passes=jobs.DENOISING_STEPS,
        warm_steps=1,
        peers={
            "half-in-groups": jobs.with_half_in_groups,
            "groups-of-leaves": partial(jobs.with_group_offloading, offload_type="leaf_level"),
            "groups-of-blocks": partial(
                jobs.with_group_offloading, offload_type="block_level", num_blocks_per_group=1
            ),
        },
        needs="diffusers",
    ),
    "lora": Row(jobs.lora, half_the_weights, passes=2, timed_steps=15),
    "adamw": Row(
        lambda shape: jobs.full_training(shape, 2048),
        lambda peak, weights: peak - weights,
        rate=BOTH_WAYS,
        warm_steps=12,
        timed_steps=6,
    ),
    "activations": Row(
        lambda shape: jobs.full_training(shape, 8192, 2048), lambda peak, _: peak * 10 // 11
    ),
    "fits": Row(partial(jobs.inference, tokens=1), None, warm_steps=20, timed_steps=200),
}


def measure(
    name: str,
    shape: jobs.Shape,
    settings: dict[str, str],
    peer: str | None = None,
    turns: Connection | None = None,
) -> Figures:
    """Runs in a process that has not started CUDA. Each step waits for a word on `turns`."""
    os.environ.update(settings)
    import memlane.torch

    memlane.torch.install()
    row, digest = ROWS[name], hashlib.sha256()

    def timed(step: jobs.Step) -> float:
        if turns:
            if not turns.poll(LONGEST_TURN_S):
                raise TimeoutError("the other run has not taken its turn")
            if failure := turns.recv():
                raise RuntimeError(f"the other run failed: {failure}")
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = step()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        digest.update(result.cpu().flatten().view(torch.uint8).numpy().tobytes())
        if turns:
            turns.send(None)
        return seconds * 1e3

    torch.manual_seed(0)
    start = time.perf_counter()
    job = row.build(shape)
    weights = sum(each.nbytes for each in job.model.parameters())
    if peer:
        row.peers[peer](job)
    torch.cuda.synchronize()
    figures: Figures = {"build_s": time.perf_counter() - start, "weight_bytes": weights}
    torch.cuda.reset_peak_memory_stats()
    if turns:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    figures["warm_ms"] = [timed(job.step) for _ in range(row.warm_steps)]
    pool = memlane.Device.cuda(0).pool()
    before = pool.stats()
    count = row.timed_steps
    figures["steps_ms"] = [timed(job.step) for _ in range(count)]
    figures["step_ms"] = statistics.median(figures["steps_ms"])
    stats = pool.stats()
    figures["off_gpu_bytes"] = sum(block.spilled_bytes for block in pool.snapshot())
    if job.small_step:
        figures["small_steps_ms"] = [timed(job.small_step) for _ in range(SMALL_STEPS)]
    return figures | {
        "peak_bytes": stats.peak_live_bytes,
        "host_bytes": stats.spilled_bytes,
        "fetched_bytes_per_step": (stats.fetched_bytes - before.fetched_bytes) // count,
        "host_waits_per_step": (stats.host_waits - before.host_waits) / count,
        "digest": digest.hexdigest(),
    }


def measure_in_turns(
    name: str, shape: jobs.Shape, settings: dict[str, str], turns: Connection
) -> Figures:
    try:
        return measure(name, shape, settings, turns=turns)
    except Exception as error:
        turns.send(repr(error))  # Or the other run would wait for its turn.
        raise


def run_row(name: str, options: argparse.Namespace) -> Figures:
    context = multiprocessing.get_context(options.start)
    shape, row = jobs.Shape(options.layers), ROWS[name]

    def apart(settings: dict[str, str], peer: str | None = None) -> Figures:
        with ProcessPoolExecutor(1, context) as process:
            return process.submit(measure, name, shape, settings, peer).result()

    if row.limit:
        unlimited = apart({})
        limit = row.limit(unlimited["peak_bytes"], unlimited["weight_bytes"])
        over = unlimited["peak_bytes"] - limit
        spill = apart({"MEMLANE_SPILL": "1", "MEMLANE_LIMIT": str(limit)})
    else:
        limit, over, ends = None, 0, context.Pipe()
        ends[1].send(None)
        with ProcessPoolExecutor(2, context) as both:
            run = partial(measure_in_turns, name, shape)
            unlimited, spill = both.map(run, [{}, {"MEMLANE_SPILL": "1"}], ends)
    return {
        "limit_bytes": limit,
        "floor_ms": max(unlimited["step_ms"], over * row.passes / row.rate * 1e3),
        "same_bits": spill["digest"] == unlimited["digest"],
        "unlimited": unlimited,
        "spill": spill,
        "peers": {peer: apart({}, peer) for peer in (row.peers if options.peers else ())},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    add("--layers", type=int, default=16, help="of 416 MiB each; training takes a quarter of them")
    add("--no-peers", dest="peers", action="store_false", help="leave out the other libraries")
    add("--start", choices=("fork", "spawn"), default="fork", help="how each process is made")
    add("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()

    results = {}
    for name in options.rows:
        if importlib.util.find_spec(ROWS[name].needs) is None:
            print(f"{name}: skipped, since {ROWS[name].needs} is not installed", flush=True)
            continue
        results[name] = row = run_row(name, options)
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
