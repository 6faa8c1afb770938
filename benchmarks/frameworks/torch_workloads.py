"""Real models on memlane, beside PyTorch's default allocator and its expandable segments."""

import argparse
import contextlib
import functools
import gc
import hashlib
import importlib
import json
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch_contenders import NAMES, PEERS, Contenders

import memlane

#: Each workload's class in `torch_models`.
KINDS = {
    "gpt2_train": "Gpt2Training",
    "llama_lora": "LoraTuning",
    "resnet50_train": "ResnetTraining",
    "gat_train": "GraphTraining",
    "llama_generate": "Generation",
    "bert_serve": "Server",
}
MIB = 1 << 20
WARM_ROUNDS = 4
#: The batch search runs these, so that memory is cut up before the largest input comes.
SEARCH_SIZES = [0.55, 0.2, 0.8, 1.0]


def sizes_for(seed: int, count: int) -> list[float]:
    chooser = random.Random(seed)
    return [chooser.random() for _ in range(count)]


def _digest(tensors: list[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        if not tensor.isfinite().all():
            raise RuntimeError("a result is not finite, so comparing it would show nothing")
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).cpu().numpy().data)
    return digest.hexdigest()[:16]


class Trial:
    """One workload in one contender's process."""

    def __init__(self, kind: str) -> None:
        # cuDNN would build an attention kernel for every new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._make = getattr(importlib.import_module("torch_models"), KINDS[kind])
        self._workload = self._fresh()

    def _fresh(self) -> Any:
        torch.manual_seed(0)
        with torch.device("cuda"):
            return self._make()

    def time_round(self, seed: int) -> float:
        """Seconds for each step. Every round has new sizes, as in a real run."""
        workload = self._workload
        sizes = sizes_for(seed, workload.steps_per_round)
        gc.collect(0)
        start = time.perf_counter()
        workload.run(workload.batch, sizes)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / len(sizes)

    def peaks(self) -> dict[str, int]:
        stats = torch.cuda.memory_stats()
        is_ours = memlane.torch.is_installed()
        free_before = torch.cuda.mem_get_info()[0]
        torch.cuda.empty_cache()
        released = stats["reserved_bytes.all.current"] - torch.cuda.memory_reserved()
        return {
            # What the allocator says that it gave back, less what the driver saw come back.
            "unconfirmed": released - (torch.cuda.mem_get_info()[0] - free_before),
            "live": stats["requested_bytes.all.peak"],
            "reserved": stats["reserved_bytes.all.peak"],
            "page_moves": memlane.Device.cuda(0).pool().stats().page_moves if is_ours else 0,
        }

    def _fits(self, batch: int) -> bool:
        self._workload.model.zero_grad()
        torch.cuda.empty_cache()
        try:
            self._workload.run(batch, SEARCH_SIZES)
        except torch.OutOfMemoryError:
            return False
        return True

    def largest_batch(self, limit: int) -> int:
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
        fits, fails = 0, self._workload.batch
        while self._fits(fails):
            fits, fails = fails, 2 * fails
        while fails - fits > 1:
            middle = (fits + fails) // 2
            fits, fails = (middle, fails) if self._fits(middle) else (fits, middle)
        torch.cuda.set_per_process_memory_fraction(1.0)
        return fits

    def digests(self) -> dict[str, str]:
        """Of the results and the weights, from a fresh start in deterministic mode."""
        torch.use_deterministic_algorithms(True)
        workload = self._fresh()
        batch = max(1, workload.batch // 4)
        weights = list(workload.model.parameters())[-8:]
        eager = _digest(workload.run(batch, sizes_for(0, 4)) + weights)

        static = workload.inputs(batch, 0.5)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            workload.compute(static)
        with torch.cuda.graph(graph, stream=stream):
            result = workload.compute(static)
        results = []
        for _ in range(3):
            for old, new in zip(static, workload.inputs(batch, 0.5), strict=True):
                old.copy_(new)
            graph.replay()
            results.append(result.clone())
        return {"eager": eager, "graph": _digest(results + weights)}


def measure(trials: Contenders, rounds: int, parts: list[str]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    with contextlib.closing(trials):
        for seed in range(WARM_ROUNDS):
            trials.together("time_round", rounds + seed)
        times = [trials.in_turn(seed, "time_round", seed) for seed in range(rounds)]
        result["step_s"] = {name: [each[name] for each in times] for name in NAMES}
        result["peaks"] = trials.in_turn(0, "peaks")
        if "batch" in parts:
            result["limit"] = result["peaks"]["default"]["live"] * 3 // 2 // MIB * MIB
            result["largest_batch"] = trials.together("largest_batch", result["limit"])
        if "bits" in parts:
            result["digests"] = trials.together("digests")
    return result


def _row(label: str, values: dict[str, Any], form: str, remark: str) -> None:
    print(f"  {label:<16}", *(f"{values[name]:>12{form}}" for name in NAMES), f"  {remark}")


def report(kind: str, result: dict[str, Any]) -> None:
    print(f"{kind:<18}", *(f"{name:>12}" for name in NAMES))
    steps = result["step_s"]
    # A round has the same sizes for all, so its ratio is free of them and of slow drifts.
    ratio = max(
        statistics.median(ours / theirs for ours, theirs in zip(steps["memlane"], steps[peer]))
        for peer in PEERS
    )
    means = {name: 1e3 * statistics.mean(steps[name]) for name in NAMES}
    # The median would hide rare stalls, which the total shows.
    total = means["memlane"] / min(means[peer] for peer in PEERS)
    _row("ms a step", means, ".2f", f"ratio {total:.4f}, median {ratio:.4f}")

    peaks = result["peaks"]
    live = peaks["memlane"]["live"]
    reserved = {name: peaks[name]["reserved"] / MIB for name in NAMES}
    excess = (reserved["memlane"] - min(reserved[peer] for peer in PEERS)) * MIB / live
    _row("peak live, MiB", {name: peaks[name]["live"] / MIB for name in NAMES}, ".0f", "")
    moves = f"{peaks['memlane']['page_moves']} page moves"
    _row("reserved, MiB", reserved, ".0f", f"{excess:+.1%}, {moves}")
    _row("unconfirmed, MiB", {name: peaks[name]["unconfirmed"] / MIB for name in NAMES}, ".0f", "")

    if batches := result.get("largest_batch"):
        _row("largest batch", batches, "d", f"in {result['limit'] // MIB} MiB")
    for mode in ("eager", "graph") if "digests" in result else ():
        digests = {name: result["digests"][name][mode] for name in NAMES}
        _row(f"bits, {mode}", digests, ".8", "")
    sys.stdout.flush()


def has_same_bits(result: dict[str, Any]) -> bool:
    digests = result.get("digests", {})
    return all(each == digests["memlane"] for each in digests.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--rounds", type=int, default=24, help="timed rounds for each allocator")
    parser.add_argument("--parts", nargs="*", choices=["batch", "bits"], default=["batch", "bits"])
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    trials = {kind: Contenders(functools.partial(Trial, kind)) for kind in options.only}
    for each in trials.values():
        each.wait_until_started()
    results = {}
    for kind, contenders in trials.items():
        try:
            results[kind] = measure(contenders, max(1, options.rounds), options.parts)
        except (RuntimeError, EOFError) as error:
            print(f"{kind}: {error or 'a process died'}", file=sys.stderr)
            continue
        report(kind, results[kind])
        if not has_same_bits(results[kind]):
            print(f"{kind}: the allocators' results differ", file=sys.stderr)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    return 0 if len(results) == len(trials) and all(map(has_same_bits, results.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
