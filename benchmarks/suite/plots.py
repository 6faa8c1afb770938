"""The pool's time against its memory, and the transfers' bandwidth against size."""

import io
from dataclasses import dataclass

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from suite.reading import Node
from suite.tables.markdown import size_text
from suite.tables.pool import allocators
from suite.tables.transfers import DIRECTIONS, rates

# The colours can be told apart with any kind of colour blindness.
BLUE, SKY, RED, ORANGE, GREEN, GREY = (
    "#0072b2", "#56b4e9", "#d55e00", "#c88a00", "#009e73", "#555555",
)  # fmt: skip
#: Each allocator's label, colour and marker.
STYLES = {
    "memlane": ("memlane", BLUE, "o"),
    "torch-memlane": ("PyTorch on memlane", SKY, "P"),
    "cuda-async": ("cudaMallocAsync", GREEN, "s"),
    "torch": ("PyTorch", RED, "D"),
    "torch-expandable": ("PyTorch, expandable", ORANGE, "^"),
    "rmm": ("RMM", GREY, "v"),
    "malloc": ("malloc", GREEN, "s"),
    "pmr": ("pmr", RED, "D"),
}
#: Each line's label, group and host memory, whether it is the peer's, and its colour and style.
LINES = (
    ("driver, pinned (the ceiling)", "sweep", "pinned", True, GREY, "--"),
    ("memlane, pageable", "sweep", "pageable", False, BLUE, "o-"),
    ("memlane, pageable, two cores", "two-cores", "pageable", False, SKY, "^-"),
    ("driver, pageable", "sweep", "pageable", True, RED, "s-"),
)
#: Below this, every line is too close to zero to be told from the others.
SMALLEST_SIZE = 4096


@dataclass(frozen=True)
class Contender:
    """Each list has the geometric mean, then every trace. A pool of a chosen size has no ratios."""

    name: str
    nanoseconds: list[float]
    reserved_over_live: list[float]


def _draw_contender(axes: Axes, contender: Contender) -> None:
    name, color, marker = STYLES.get(contender.name, (contender.name, GREY, "o"))
    time, *times = contender.nanoseconds
    label = f"{name}: {time:.0f} ns, "
    if not contender.reserved_over_live:
        axes.axhline(time, color=color, linestyle="--", linewidth=1.2, label=label + "fixed size")
        return
    ratio, *ratios = contender.reserved_over_live
    axes.plot(ratios, times, marker, color=color, ms=4, alpha=0.45)
    axes.plot(ratio, time, marker, color=color, ms=10, zorder=3, label=f"{label}{ratio:.3f} ×")
    if contender.name == "memlane":
        axes.annotate(name, (ratio, time), (10, -4), "data", "offset points", color=color)


def draw_contenders(model: str, contenders: list[Contender]) -> Figure:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    times = [time for contender in contenders for time in contender.nanoseconds]
    axes.set(xscale="log", yscale="log", ylim=(min(times) / 1.3, max(times) * 1.3))
    for contender in contenders:
        _draw_contender(axes, contender)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5)))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g} ×"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:g}"))
    axes.minorticks_off()
    axes.set_xlim(0.95, max(2, axes.get_xlim()[1]))
    axes.set(xlabel="Peak reserved / peak live", ylabel="ns per call, warm")
    axes.grid(alpha=0.25)
    axes.legend(loc="upper right", labelspacing=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Allocation traces on {model}: lower left is better")
    axes.set_title(
        "Large marks are geometric means; small ones are single traces", size=9, color=GREY
    )
    return figure


def draw_pool(report: Node) -> Figure:
    contenders = []
    for name, allocator in allocators(report).items():
        figures = [allocator["geometric_means"], *allocator["replays"]]
        times = [each["warm_ns_per_call"].positive() for each in figures]
        is_chosen = figures[0]["reserved_over_live"].is_null()
        ratios = [] if is_chosen else [each["reserved_over_live"].positive() for each in figures]
        contenders.append(Contender(name, times, ratios))
    return draw_contenders(report["machine"]["model"].text(), contenders)


def draw_bandwidth(report: Node) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(report["machine"]["model"].text())
    panels = figure.subplots(1, len(DIRECTIONS), sharey=True, squeeze=False)[0]
    titles = ("Host to device", "Device to host")
    for axes, title, direction in zip(panels, titles, DIRECTIONS, strict=True):
        for label, group, memory, peer, color, style in LINES:
            found = rates(report, group, direction.format(memory), peer)
            if sizes := sorted(size for size in found if size >= SMALLEST_SIZE):
                axes.plot(
                    sizes, [found[size] for size in sizes], style, color=color, label=label, ms=4
                )
        if not axes.lines:
            raise report["points"].error("has none of the sweep or two-cores groups")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=16))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: size_text(size)))
        axes.minorticks_off()
        axes.set(title=title, xlabel="Size of one copy")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="GB/s", ylim=(0, None))
    figure.legend(handles=list(panels[0].lines), loc="outside lower center", ncols=len(LINES))
    return figure


DRAWINGS = {"memlane_replay": draw_pool, "memlane_transfers": draw_bandwidth}


def encode(figure: Figure, kind: str) -> bytes:
    """As "svg" or "png". With no date and fixed ids, the same results give the same bytes."""
    picture = io.BytesIO()
    with rc_context({"svg.hashsalt": "memlane", "svg.fonttype": "none"}):
        figure.savefig(picture, format=kind, dpi=150, metadata={"Date": None})
    return picture.getvalue()


def render(report: Node, kind: str) -> bytes:
    return encode(DRAWINGS[report["format"].text()](report), kind)
