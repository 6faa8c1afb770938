"""From the JSON of memlane_transfers."""

from suite.reading import Node
from suite.tables.markdown import GIB, MIB, fixed, size_text, table

SIZES = (64 << 10, MIB, 16 * MIB, 256 * MIB, GIB, 4 * GIB)
#: Each column's title, group and host memory, and whether it is the peer's.
COLUMNS = (
    ("Pinned, driver", "sweep", "pinned", True),
    ("Pageable, driver", "sweep", "pageable", True),
    ("Pageable, memlane", "sweep", "pageable", False),
    ("Two cores, driver", "two-cores", "pageable", True),
    ("Two cores, memlane", "two-cores", "pageable", False),
)
DIRECTIONS = ("{}->device", "device->{}")
BATCH_ROUTES = {
    "driver loop": "Loop",
    "driver batch": "`cudaMemcpyBatchAsync`",
    "memlane": "`copy_batch`",
    "raw": "`raw::memcpy_batch_async`",
}


def _points(report: Node, group: str) -> list[Node]:
    report.check_format("memlane_transfers", 2)
    return [point for point in report["points"] if point["group"].text() == group]


def _seconds(point: Node, peer: bool) -> float | None:
    """Of the peer's fastest route, or of memlane's call on buffers."""
    times = [
        route["seconds"].measured()
        for route in point["routes"]
        if (route["peer"].flag() if peer else route["name"].text() == "memlane")
    ]
    return min(filter(None, times), default=None)


def _rate(point: Node, peer: bool) -> float | None:
    seconds = _seconds(point, peer)
    return seconds and point["bytes"].positive() / seconds / 1e9


def rates(report: Node, group: str, case: str, peer: bool) -> dict[float, float]:
    """GB/s by size, without the points that failed."""
    return {
        point["bytes"].positive(): rate
        for point in _points(report, group)
        if point["case"].text() == case and (rate := _rate(point, peer))
    }


def _case(point: Node) -> str:
    return point["case"].text().replace("->", " to ")


def _bandwidth(report: Node) -> str:
    columns = [
        [rates(report, group, direction.format(memory), peer) for direction in DIRECTIONS]
        for _, group, memory, peer in COLUMNS
    ]
    rows = [
        [
            size_text(size),
            *(" / ".join(fixed(way.get(size), 1) for way in ways) for ways in columns),
        ]
        for size in SIZES
    ]
    return table(["Size", *(column[0] for column in COLUMNS)], rows)


def _batches(report: Node) -> str:
    rows = []
    for point in _points(report, "batch"):
        times = {route["name"].text(): route["seconds"].measured() for route in point["routes"]}
        cells = [fixed(time and 1e3 * time, 2) for time in map(times.get, BATCH_ROUTES)]
        rows.append([_case(point), *cells])
    return table(["Direction", *BATCH_ROUTES.values()], rows)


def _side_by_side(points: list[Node]) -> str:
    rows = [
        [
            _case(point),
            size_text(point["bytes"].positive()),
            *(fixed(_rate(point, peer), 1) for peer in (True, False)),
        ]
        for point in points
    ]
    return table(["Case", "Size", "Driver", "memlane"], rows)


def _idle(report: Node) -> str:
    cores = report["idle_cores"]
    return (
        "" if cores.is_null() else f"While idle, the process uses {cores.number():.2%} of a core."
    )


def _losses(report: Node) -> str:
    """A row for each case that is behind at some size."""
    behind: dict[str, list[Node]] = {}
    for group, suffix in (("sweep", ""), ("two-cores", ", on two cores")):
        for point in _points(report, group):
            if point["behind"].flag():
                behind.setdefault(_case(point) + suffix, []).append(point)
    rows = []
    for case, points in behind.items():
        worst = min(points, key=lambda point: point["speedup"].positive())
        sizes = ", ".join(size_text(point["bytes"].positive()) for point in points)
        rows.append([case, sizes, f"{1 / worst['speedup'].positive():.2f} ×"])
    return table(["Case", "Behind at", "Time over the driver's, at worst"], rows, 2)


def blocks(report: Node) -> list[str]:
    others = ("strided", "fill", "idle", "pinned", "file")
    return [
        "### GB/s, up / down",
        _bandwidth(report),
        "### 10,000 copies of 4 KiB, ms",
        _batches(report),
        "### Pitched rows, fills, pinning and files, GB/s",
        _side_by_side([point for group in others for point in _points(report, group)]),
        _idle(report),
        "### Where transfers lose",
        _losses(report) or "No point of the sweep is behind.",
    ]
