"""From the JSON of memlane_replay."""

from collections.abc import Iterator
from statistics import geometric_mean

from suite.reading import Node
from suite.tables.markdown import MIB, fixed, size_text, table

#: Each figure's field, title and decimals.
FIGURES = (
    ("warm_ns_per_call", "Warm, ns per call", 0),
    ("cold_ns_per_call", "Cold, ns per call", 0),
    ("reserved_over_live", "Peak reserved / peak live", 3),
)
CUT_SHORT = "† A time limit cut this short, so it covers fewer calls."


def allocators(report: Node) -> dict[str, Node]:
    """Those that ran, memlane among them."""
    report.check_format("memlane_replay", 2)
    found = {
        each["name"].text(): each for each in report["allocators"] if each["missing"].is_null()
    }
    if "memlane" not in found:
        raise report["allocators"].error("lacks memlane")
    return found


def _rows(report: Node, field: str) -> Iterator[tuple[Node, ...]]:
    """The items of that list, side by side for all allocators."""
    lists = [list(each[field]) for each in allocators(report).values()]
    if len(set(map(len, lists))) != 1 or not lists[0]:
        raise report["allocators"].error(f'should all have the same number of "{field}", and some')
    return zip(*lists, strict=True)


def _peers(report: Node) -> str:
    ran = [each["version"].text() for name, each in allocators(report).items() if name != "memlane"]
    absent = [each["name"].text() for each in report["allocators"] if not each["missing"].is_null()]
    text = f"Peers: {'; '.join(dict.fromkeys(ran)) or 'none'}."
    return f"{text} **Not run: {', '.join(absent)}.**" if absent else text


def _by_trace(report: Node, field: str, decimals: int) -> str:
    rows = [
        [replays[0]["trace"].text(), *(fixed(each[field].measured(), decimals) for each in replays)]
        for replays in _rows(report, "replays")
    ]
    ran = allocators(report)
    mean = [fixed(each["geometric_means"][field].measured(), decimals) for each in ran.values()]
    rows.append([f"**{cell}**" if cell != "-" else cell for cell in ("Geometric mean", *mean)])
    return table(["Trace", *ran], rows)


def _on_one_stream(report: Node) -> str:
    """Under PyTorch's rules several streams hold the sum of their peaks, which swamps the mean."""
    is_alone = [each["streams"].number() == 1 for each in report["traces"]]
    ran, means = allocators(report), []
    for allocator in ran.values():
        ratios = [each["reserved_over_live"].measured() for each in allocator["replays"]]
        known = [ratio for ratio, keeps in zip(ratios, is_alone, strict=False) if keeps and ratio]
        is_whole = known and len(known) == sum(is_alone)
        means.append(fixed(geometric_mean(known) if is_whole else None, 3))
    return table(["Traces with one stream", *ran], [["Geometric mean", *means]])


def _threads(report: Node) -> str:
    rates = {name: each["million_calls_per_second"] for name, each in allocators(report).items()}
    rows = [
        [count, *(fixed(rate[count].positive(), 2) for rate in rates.values())]
        for count in rates["memlane"].names()
    ]
    return table(["Threads, on their own streams", *rates], rows)


def _under_limit(report: Node) -> str:
    runs = [each["under_limit"] for each in allocators(report)["memlane"]["replays"]]
    done = sum(not run.is_null() and run["completes"].flag() for run in runs)
    return f"Under a limit of 1.01 × peak live + 96 MiB, memlane completes {done} of {len(runs)}."


def replay(report: Node) -> list[str]:
    blocks = [_peers(report)]
    for field, title, decimals in FIGURES:
        blocks += [f"### {title}", _by_trace(report, field, decimals)]
    blocks.append(_on_one_stream(report))
    own = list(allocators(report)["memlane"]["replays"])
    moves = ", ".join(fixed(each["details"]["page_moves_per_warm_pass"].number()) for each in own)
    blocks.append(f"memlane's page moves in a warm pass, in the same order: {moves}.")
    if mismatches := [
        f"{name} on {each['trace'].text()}"
        for name, allocator in allocators(report).items()
        for each in allocator["replays"]
        if not each["details"]["reserved_check"]["agrees"].flag()
    ]:
        blocks.append(f"**Reserved differs from the system's figure** for {', '.join(mismatches)}.")
    return [*blocks, _under_limit(report), "### Million calls a second", _threads(report)]


def means(report: Node) -> list[str]:
    ran = allocators(report)
    rows = [
        [
            title,
            *(fixed(each["geometric_means"][field].measured(), decimals) for each in ran.values()),
        ]
        for field, title, decimals in FIGURES
    ]
    return [_peers(report), table(["Geometric mean", *ran], rows), _under_limit(report)]


def least_limit(report: Node) -> list[str]:
    return [_by_trace(report, "least_limit_over_live", 2)]


def verified(report: Node) -> list[str]:
    rows = []
    for each in allocators(report)["memlane"]["replays"]:
        runs = (each["verified"], each["verified_under_limit"])
        tags = sum(run["tags_checked"].number() for run in runs)
        peaks = [fixed(run["peak_reserved_bytes"].number() / MIB) for run in runs]
        rows.append([each["trace"].text(), fixed(tags), *peaks])
    return [table(["Trace", "Tags checked", "Peak reserved, MiB", "Under the limit"], rows)]


def _time(point: Node) -> str:
    return fixed(point["ns_per_call"].measured()) + ("" if point["complete"].flag() else " †")


def _time_and_tightness(point: Node) -> str:
    ratio = point["reserved_over_live"].measured()
    return _time(point) + ("" if ratio is None else f" ({ratio:.2f})")


def _with_footnote(text: str) -> list[str]:
    return [text, CUT_SHORT if "†" in text else ""]


def live_blocks(report: Node) -> list[str]:
    rows = []
    sources, gaps = set(), set()
    for points in _rows(report, "live_blocks"):
        rows.append([fixed(points[0]["blocks"].positive())])
        for point in points:
            count, source = point["instructions_per_call"].measured(), point["instructions_from"]
            rows[-1].append(_time(point) + (f" ({fixed(count)})" if count else ""))
            if count:
                sources.add(f"Instructions per call are in brackets, from {source.text()}.")
            elif not source.is_null():
                gaps.add(f"They are missing where {source.text()}.")
    times = table(["Live blocks; ns per call", *allocators(report)], rows)
    return [*_with_footnote(times), " ".join([*sorted(sources), *sorted(gaps)] if sources else [])]


def random_sizes(report: Node) -> list[str]:
    rows = []
    for points in _rows(report, "random_sizes"):
        shape = points[0]
        case = [
            fixed(shape["allocations"].positive()),
            size_text(shape["largest_bytes"].positive()),
        ]
        rows.append([*case, *map(_time_and_tightness, points)])
    most = fixed(shape["most_live_bytes"].positive() / MIB)
    times = table(["Allocations", "Largest", *allocators(report)], rows, 0)
    caption = f"ns per call, and in brackets reserved / live, with up to {most} MiB live:"
    return [caption, *_with_footnote(times)]
