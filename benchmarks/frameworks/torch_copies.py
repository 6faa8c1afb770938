"""PyTorch's copies and pinning with memlane, beside its own."""

import argparse
import contextlib
import importlib
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch_contenders import Contenders

GIB = 1 << 30
NAMES = ("memlane", "default")
CASES = ("tensor_to_gpu", "model_to_gpu", "tensor_to_cpu", "pin_memory")


def _seconds(work: Callable[[], object]) -> float:
    """From an empty cache, so that getting the memory is counted too."""
    torch.cuda.empty_cache()
    torch._C._host_emptyCache()
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


class Copies:
    def __init__(self) -> None:
        self._on_gpu = torch.randint(256, (GIB,), dtype=torch.uint8, device="cuda")
        # Made by `clone`, so that both contenders start from the same kind of pages.
        self._on_host = self._on_gpu.cpu().clone()
        with torch.device("cuda"):
            self._model = importlib.import_module("torch_models").llama(width=2560, layers=24)
        self._weights = [each.data.cpu().clone() for each in self._model.parameters()]
        self._unload()

    def _unload(self) -> None:
        for parameter, weight in zip(self._model.parameters(), self._weights, strict=True):
            parameter.data = weight

    def model_bytes(self) -> int:
        return sum(weight.nbytes for weight in self._weights)

    def tensor_to_gpu(self) -> float:
        return _seconds(lambda: self._on_host.to("cuda"))

    def tensor_to_cpu(self) -> float:
        return _seconds(self._on_gpu.cpu)

    def pin_memory(self) -> float:
        return _seconds(self._on_host.pin_memory)

    def model_to_gpu(self) -> float:
        elapsed = _seconds(lambda: self._model.to("cuda"))
        self._unload()
        return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    results = {}
    with contextlib.closing(Contenders(Copies, NAMES)) as copies:
        copies.wait_until_started()
        model_bytes = copies.together("model_bytes")["memlane"]
        print(f"Median ms for 1 GiB, or for a model of {model_bytes / GIB:.2f} GiB")
        print(f"{'':<16}", *(f"{name:>9}" for name in NAMES))
        for case in CASES:
            runs = [copies.in_turn(turn, case) for turn in range(max(1, options.repeats))]
            results[case] = {name: [run[name] for run in runs] for name in NAMES}
            ours, theirs = (statistics.median(results[case][name]) for name in NAMES)
            print(f"{case:<16} {1e3 * ours:9.1f} {1e3 * theirs:9.1f} {theirs / ours:6.1f} x")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
