"""Draws bandwidth against size from the JSON that memlane_transfers writes."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

# Below this, every line is too close to zero to be told from the others.
SMALLEST_SIZE = 4096


@dataclass(frozen=True)
class Line:
    label: str
    group: str
    memory: str
    peer: bool
    color: str
    style: str


LINES = (
    Line("driver, pinned (the ceiling)", "sweep", "pinned", True, "#555555", "--"),
    Line("memlane, pageable", "sweep", "pageable", False, "#0072b2", "o-"),
    Line("memlane, pageable, two cores", "two-cores", "pageable", False, "#56b4e9", "^-"),
    Line("driver, pageable", "sweep", "pageable", True, "#d55e00", "s-"),
)
PANELS = (("Host to device", "{}->device"), ("Device to host", "device->{}"))


def size_text(size: float) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size:g} B"


def rates(report: dict[str, Any], line: Line, case: str) -> dict[int, float]:
    """GB/s by size, without the points that failed."""
    return {
        point["bytes"]: point["bytes"] / route["seconds"] / 1e9
        for point in report["points"]
        if (point["group"], point["case"]) == (line.group, case) and point["bytes"] >= SMALLEST_SIZE
        for route in point["routes"]
        if route["seconds"] and (route["peer"] if line.peer else route["name"] == "memlane")
    }


def draw(report: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(report["machine"]["model"])
    panels = figure.subplots(1, len(PANELS), sharey=True, squeeze=False)[0]
    for axes, (title, case) in zip(panels, PANELS, strict=True):
        for line in LINES:
            if found := rates(report, line, case.format(line.memory)):
                sizes, values = list(found), list(found.values())
                axes.plot(sizes, values, line.style, color=line.color, label=line.label, ms=4)
        if not axes.lines:
            raise ValueError("it has no points of the sweep or two-cores groups")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=16))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: size_text(size)))
        axes.minorticks_off()
        axes.set(title=title, xlabel="Size of one copy")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="GB/s", ylim=(0, None))
    figure.legend(handles=list(panels[0].lines), loc="outside lower center", ncols=len(LINES))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by memlane_transfers --json")
    parser.add_argument("picture", type=Path, help="a .svg or .png file to write")
    arguments = parser.parse_args()
    if arguments.picture.suffix not in (".svg", ".png"):
        parser.error(f"{arguments.picture} must end in .svg or .png")
    try:
        report = json.loads(arguments.json.read_text(encoding="utf-8"))
        if not isinstance(report, dict) or report.get("format") != "memlane_transfers":
            raise ValueError("it was not written by memlane_transfers")
        # With no date and fixed ids, the same results give the same file.
        with rc_context({"svg.hashsalt": "memlane", "svg.fonttype": "none"}):
            draw(report).savefig(arguments.picture, dpi=150, metadata={"Date": None})
    except OSError as error:
        parser.error(str(error))
    except ValueError as error:
        parser.error(f"{arguments.json}: {error}")


if __name__ == "__main__":
    main()
