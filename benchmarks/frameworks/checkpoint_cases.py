"""What each contender of torch_checkpoints.py does, in a process of its own."""

import gc
import hashlib
import importlib
import mmap
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from checkpoint_files import PICKLED, WEIGHTS
from torch.utils.dlpack import from_dlpack

import memlane.torch
from memlane.torch import _checkpoints
from memlane.torch._checkpoints import link

_CHUNK = 1 << 25


def _digest_tensors(tensors: Mapping[str, Any]) -> str:
    """Of names, types, shapes and bits. Each 16 bits count with a weight that is their place's."""
    ordered = [
        (name, each if torch.is_tensor(each) else from_dlpack(each))
        for name, each in sorted(tensors.items())
    ]
    longest = min(_CHUNK, max(each.nbytes for _, each in ordered))
    weights = torch.arange(longest, device=ordered[0][1].device) * 0x1E3779B97F4A7C15
    weights = (weights ^ (weights >> 29)) | 1
    sums = [
        (part * weights[: len(part)]).sum()
        for _, tensor in ordered
        for part in tensor.reshape(-1).view(torch.int16).split(_CHUNK)
    ]
    facts = [(name, each.dtype, each.shape, each.device) for name, each in ordered]
    return hashlib.sha256(repr((facts, torch.stack(sums).tolist())).encode()).hexdigest()


def _digest_file(path: Path) -> str:
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
        memoryview(mapped) as data,
        ThreadPoolExecutor() as threads,
    ):
        sums = threads.map(
            lambda at: zlib.crc32(data[at : at + _CHUNK]), range(0, len(data), _CHUNK)
        )
        return hashlib.sha256(repr(list(sums)).encode()).hexdigest()


class Cases:
    """Each case gives its time, and a digest of its result if `checks`."""

    def __init__(self, contender: str, device: str) -> None:
        self._device = device
        self._kept: tuple[Any, Any] = (None, None)
        if contender == "memlane" and device == "cpu":
            link.device_type = "cpu"
            _checkpoints.install()
        elif contender == "memlane":
            memlane.torch.install()
            if not memlane.torch.is_installed():
                raise RuntimeError("the plug-in could not be installed")
        if contender in ("pytorch", "memlane"):
            self._hf = importlib.import_module("transformers")
            self._hf.logging.disable_progress_bar()
            # These are imported at their first use.
            _ = (
                self._hf.AutoModelForCausalLM,
                self._hf.LlamaForCausalLM,
                self._hf.Qwen3MoeForCausalLM,
            )
        else:
            self._loader = importlib.import_module(
                "memlane.safetensors" if contender == "own" else contender
            )
        self._load = getattr(self, f"_load_{contender}", self._load_file)
        torch.ones(1, device=device).cpu()
        gc.freeze()  # Or each collection would go through all of the libraries' objects.

    def _settle(self) -> None:
        if self._device != "cpu":
            torch.cuda.synchronize()

    def _time(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """From an empty cache, so that getting the memory is counted too."""
        self.clear(keep=True)
        start = time.perf_counter()
        result = work()
        self._settle()
        return time.perf_counter() - start, result

    def _keep(self, key: object, make: Callable[[], Any]) -> Any:
        if self._kept[0] != key:
            self._kept = (None, None)
            self._kept = (key, make())
        return self._kept[1]

    def clear(self, keep: bool = False) -> None:
        if not keep:
            self._kept = (None, None)
        gc.collect()
        self._settle()
        torch.cuda.empty_cache()
        if self._load == self._load_own:
            memlane.Device.parse(self._device).pool().trim()

    def make(self, kind: str, folder: Path, is_small: bool) -> None:
        torch.manual_seed(0)
        folder.mkdir()
        if kind == "many":
            count, rows = (300, 2) if is_small else (15_000, 176)
            weights = torch.randn(count, rows, 1024, dtype=torch.bfloat16, device=self._device)
            tensors = {
                f"experts.{index}.weight": each for index, each in enumerate(weights.unbind())
            }
            safetensors.torch.save_file(
                {k: v.clone() for k, v in tensors.items()}, folder / WEIGHTS
            )
            return
        if kind == "dense":
            sizes = {"intermediate_size": 14336, "num_hidden_layers": 12, "num_key_value_heads": 8}
            small = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 100}
            config = self._hf.LlamaConfig(**sizes | (small if is_small else {}))
        else:
            sizes = {"num_hidden_layers": 4, "vocab_size": 32000}
            small = {"hidden_size": 64, "moe_intermediate_size": 8, "vocab_size": 100}
            config = self._hf.Qwen3MoeConfig(**sizes | (small if is_small else {}))
        with torch.device(self._device):
            model = self._hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(folder)
        if kind == "dense":
            torch.save(model.state_dict(), folder / PICKLED)

    def _load_file(self, file: str, place: str) -> Any:
        return safetensors.torch.load_file(file, device=self._device)

    def _load_own(self, file: str, place: str) -> Any:
        return self._loader.load(file, self._device, progress=False)

    def _load_instanttensor(self, file: str, place: str) -> Any:
        """By default it reads a disk directly, and so past the page cache."""
        backend = self._loader.BackendPolicy.BUFFERED if place == "cached" else None
        with self._loader.safe_open(file, "pt", self._device, backend=backend) as opened:
            return dict(opened.tensors())

    def _load_fastsafetensors(self, file: str, place: str) -> Any:
        """GPUDirect Storage reads neither tmpfs nor the page cache, and needs its own driver."""
        has_gds = place == "cold" and Path("/proc/driver/nvidia-fs").exists()
        with self._loader.fastsafe_open([file], device=self._device, nogds=not has_gds) as opened:
            return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118

    def _model(self, folder: Path) -> Any:
        return self._hf.AutoModelForCausalLM.from_pretrained(folder, device_map=self._device)

    def load_file(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        seconds, tensors = self._time(lambda: self._load(str(folder / WEIGHTS), place))
        return seconds, _digest_tensors(tensors) if checks else ""

    def from_pretrained(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        seconds, model = self._time(lambda: self._model(folder))
        return seconds, _digest_tensors(model.state_dict()) if checks else ""

    def torch_load(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        seconds, tensors = self._time(lambda: torch.load(folder / PICKLED))
        return seconds, _digest_tensors(tensors) if checks else ""

    def _save(
        self, folder: Path, name: str, checks: bool, save: Callable[[Any, Path], object]
    ) -> tuple[float, str]:
        model = self._keep(folder, lambda: self._model(folder))
        output = folder / "saved"
        output.mkdir()
        try:
            seconds, _ = self._time(lambda: save(model, output))
            return seconds, _digest_file(output / name) if checks else ""
        finally:
            shutil.rmtree(output)

    def save_pretrained(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        return self._save(folder, WEIGHTS, checks, lambda model, to: model.save_pretrained(to))

    def torch_save(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        return self._save(
            folder, PICKLED, checks, lambda model, to: torch.save(model.state_dict(), to / PICKLED)
        )

    def module_to(self, folder: Path, place: str, checks: bool) -> tuple[float, str]:
        def on_host() -> list[torch.Tensor]:
            return [each.clone() for each in safetensors.torch.load_file(folder / WEIGHTS).values()]

        module = torch.nn.ParameterList(self._keep((folder, "host"), on_host))
        seconds, _ = self._time(lambda: module.to(self._device))
        return seconds, _digest_tensors(module.state_dict()) if checks else ""
