"""From the JSON of the scripts in benchmarks/frameworks."""

import operator
import statistics
from collections.abc import Iterable

from suite.reading import Node
from suite.tables.markdown import GIB, MIB, fixed, table

CONTENDERS = ("memlane", "default", "expandable")
WORKLOADS = {
    "gpt2_train": "GPT-2 training",
    "llama_lora": "LoRA on Llama, with checkpoints",
    "resnet50_train": "ResNet-50, several image sizes",
    "gat_train": "Graph attention network",
    "llama_generate": "Llama generation",
    "bert_serve": "BERT on four streams",
}
COPIES = {
    "tensor_to_gpu": '`tensor.to("cuda")`, 1 GiB pageable',
    "model_to_gpu": '`model.to("cuda")`, 3.6 GiB',
    "tensor_to_cpu": "`tensor.cpu()`, 1 GiB",
    "pin_memory": "`tensor.pin_memory()`, 1 GiB",
}
CHECKPOINT_CASES = {
    "load_file": "Load a safetensors file",
    "ranks": "Eight processes load it at once, in all",
    "from_pretrained": "`from_pretrained`",
    "torch_load": "`torch.load`",
    "save_pretrained": "`save_pretrained`",
    "torch_save": "`torch.save`",
    "module_to": "`Module.to`",
}
CHECKPOINTS = {"dense": "dense", "experts": "mixture of experts", "many": "15,000 tensors"}
PLACES = {"tmpfs": "tmpfs", "cached": "page cache", "cold": "disk", "memory": "host memory"}
LOADERS = {
    "pytorch": "PyTorch",
    "memlane": "With memlane",
    "own": "`memlane.safetensors`",
    "instanttensor": "InstantTensor",
    "fastsafetensors": "fastsafetensors",
}
PHASES = {"models": "ResNet-50 training, and statistics on tables", "random": "Random arrays"}


def _three(figures: Iterable[float], decimals: int = 0) -> str:
    own, *peers = (f"{figure:.{decimals}f}" for figure in figures)
    return " / ".join([f"**{own}**", *peers])


def _span(figures: list[float], decimals: int = 0) -> str:
    return f"{fixed(min(figures), decimals)} to {fixed(max(figures), decimals)}"


def torch_workloads(results: Node) -> list[str]:
    rows = []
    for kind in results.names():
        result, title = results[kind], WORKLOADS.get(kind, kind)
        times = [1e3 * statistics.mean(result["step_s"][name].positives()) for name in CONTENDERS]
        peaks = result["peaks"]
        rows.append(
            [
                title,
                _three(times, 2),
                fixed(times[0] / min(times[1:]), 3),
                fixed(peaks["memlane"]["live"].positive() / MIB),
                _three(peaks[name]["reserved"].positive() / MIB for name in CONTENDERS),
                _three(result["largest_batch"][name].number() for name in CONTENDERS),
            ]
        )
    head = ["Workload", "ms a step", "Against the better peer", "Peak live, MiB"]
    return [table([*head, "Peak reserved, MiB", "Largest batch"], rows)]


def torch_copies(results: Node) -> list[str]:
    rows = []
    for case, title in COPIES.items():
        own, peer = (statistics.median(results[case][name].positives()) for name in CONTENDERS[:2])
        rows.append([title, fixed(1e3 * own, 1), fixed(1e3 * peer, 1), f"{peer / own:.1f} ×"])
    return [table(["Median, from an empty cache", "memlane, ms", "PyTorch, ms", "Faster by"], rows)]


def torch_checkpoints(results: Node) -> list[str]:
    rows = []
    for row in results["rows"]:
        seconds, size = row["seconds"], row["bytes"].positive()
        cells = dict.fromkeys(row["errors"].names(), "failed")
        cells |= {
            name: fixed(size / min(seconds[name].positives()) / 1e9, 1) for name in seconds.names()
        }
        case, kind, place = (
            titles.get(row[key].text(), row[key].text())
            for key, titles in (
                ("case", CHECKPOINT_CASES),
                ("checkpoint", CHECKPOINTS),
                ("place", PLACES),
            )
        )
        model = f"{kind}, {size / 1e9:.1f} GB"
        rows.append([case, model, place, *(cells.get(name, "-") for name in LOADERS)])
    direct = results["direct_read_gb_s"].measured()
    return [
        table(["Best run, GB/s", "Checkpoint", "From or to", *LOADERS.values()], rows, 3),
        f"The disk's own direct reads reach {direct:.1f} GB/s." if direct else "",
    ]


def cupy_calls(report: Node) -> list[str]:
    calls: dict[str, list[Node]] = {}
    for result in report["results"]:
        calls.setdefault(result["call"].text(), []).append(result["nanoseconds"])
    rows = []
    for call, times in calls.items():
        own, peer = ([time[name].positive() for time in times] for name in ("memlane", "cupy"))
        ratios = [ours / theirs for ours, theirs in zip(own, peer, strict=True)]
        rows.append([f"`cupy.{call}`", _span(own), _span(peer), _span(ratios, 2)])
    return [table(["Allocate and free", "memlane, ns", "CuPy's pool, ns", "Ratio"], rows)]


def cupy_phases(results: Node) -> list[str]:
    columns = {
        "Peak live": "larger_phase",
        "Their own pools": "own_peak_reserved",
        "memlane": "peak_reserved",
        "memlane, limited": "memlane_limited",
        "Their own, emptied": "emptied_peak_reserved",
        "memlane, emptied": "memlane_emptied",
    }
    rows = []
    for name, title in PHASES.items():
        sizes = (results[name][f"{figure}_bytes"].positive() / GIB for figure in columns.values())
        rows.append([title, *(fixed(each, 2) for each in sizes)])
    ways = {
        "memlane": "roomy",
        "memlane, limited": "limited",
        "Their own, emptied": "own_emptied",
        "memlane, emptied": "emptied",
    }
    turns = [
        [title, *(fixed(results["turn_ms"][way][name].positive(), 1) for way in ways.values())]
        for name, title in (("torch", "PyTorch's"), ("cupy", "CuPy's"))
    ]
    return [table(["Phases; GiB", *columns], rows), table(["A turn; ms", *ways], turns)]


def _pausing_row(pause: Node, case: str, verb: str, way: str) -> list[str]:
    """Without the first time, which also pins the host memory."""
    shares = " and ".join(f"{each:.0%}" for each in pause[f"{verb}_over_pinned"].positives()[1:])
    times = " and ".join(f"{each:.2f}" for each in pause[f"{verb}_s"].positives()[1:])
    rate = pause[f"pinned_{way}_gb_s"].positive()
    return [case, f"{times} s: {shares} of the pinned rate ({rate:.1f} GB/s)"]


def torch_spill(results: Node) -> list[str]:
    rows, notes = [], []
    for name in results.names():
        row = results[name]
        spill, floor = row["spill"], row["floor_ms"].positive()
        peers = [
            f"{peer} {row['peers'][peer]['step_ms'].positive():,.1f}"
            for peer in row["peers"].names()
        ]
        rows.append(
            [
                name,
                "the same" if row["same_bits"].flag() else "**different**",
                "; ".join(peers) or "-",
                fixed(row["unlimited"]["step_ms"].positive(), 1),
                fixed(floor, 1),
                fixed(spill["step_ms"].positive(), 1),
                fixed(spill["step_ms"].positive() / floor, 2),
                fixed(spill["off_gpu_bytes"].number() / GIB, 2),
                fixed(spill["host_bytes"].number() / GIB, 2),
            ]
        )
        if name == "fits":
            pairs = (side["steps_ms"].positives() for side in (spill, row["unlimited"]))
            ratios = list(map(operator.truediv, *pairs))
            notes.append(
                f"Over {len(ratios)} pairs of neighbouring steps, `fits` takes a median of "
                f"{statistics.median(ratios):.3f} × its time without spilling."
            )
        if "small_steps_ms" in spill.names():
            ours, usual = (side["small_steps_ms"].positives() for side in (spill, row["unlimited"]))
            typical = statistics.median(ours) / statistics.median(usual)
            notes.append(
                f"After `{name}`, the first step that fits takes {ours[0] / usual[0]:.2f} × its time "
                f"with no limit, and the median of {len(ours)} takes {typical:.2f} ×."
            )
    head = ["Row", "Bits", "Peers, ms", "No limit, ms", "Floor, ms", "Spill, ms", "Over the floor"]
    return [table([*head, "Off the GPU, GiB", "Host, GiB"], rows, text_columns=3), *notes]


def pages(results: Node) -> list[str]:
    grow, pause, spill = (results[name] for name in ("grow", "pause", "spill"))

    def growth(way: str) -> str:
        return f"{grow[f'{way}_peak_over_final'].positive():.3f} × and {grow[f'{way}_s'].positive():.2f} s"

    def sameness(holds: Node) -> str:
        return "the same" if holds.flag() else "**different**"

    paused = f"Pausing {pause['paused_gib'].positive():.0f} GiB with contents, after the first time"
    rows = [
        [
            "Growing from 64 MiB to 32 GiB, in 64 MiB steps: peak reserved over the final size, and time",
            f"{growth('in_place')}; doubling with a copy takes {growth('by_doubling')}",
        ],
        _pausing_row(pause, paused, "pause", "down"),
        _pausing_row(pause, "Resuming it", "resume", "up"),
        [
            "Meanwhile, free to another process",
            f"{pause['share_free_to_another_process'].number():.0%}",
        ],
        [
            "The bits from a graph captured before the pause",
            sameness(pause["graph_gives_same_bits"]),
        ],
        [
            "The result of a workload that peaks 10% over its limit, with spill",
            (
                f"{sameness(spill['same_result'])}, in {spill['spilling_s'].positive():.2f} s "
                f"against {spill['unlimited_s'].positive():.2f} with no limit"
            ),
        ],
    ]
    first = f"The first pause also pins its host memory, and takes {pause['pause_s'].positives()[0]:.1f} s."
    return [table(["Case", "Measured"], rows, 2), first]
