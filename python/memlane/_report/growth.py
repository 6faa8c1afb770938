"""Tells memory that keeps growing from memory that comes and goes, or that was made once.

The evidence is a group's floor: the level that its live bytes never again fall below. Weights and
optimizer state raise it once, a step's temporaries and a cache that is freed do not raise it at
all, and a leak raises it all the way through the run.
"""

from dataclasses import dataclass
from itertools import pairwise

from memlane._report.measures import Group, Trend

# The floor must rise in each of this many equal parts of a span that covers at least the second
# half of the run, by no less than this share of its usual rise. Steps need not be equal.
_PARTS = 4
_LEAST_RISE = 1 / 4
# A loop frees far more than it leaks. One forward pass keeps about as much as it frees.
_LOOP_TURNOVER = 4
# Growth that is mostly of one kind of block is not a model's layers, which keep many kinds.
_UNIFORM_SHARE = 3 / 4
# Below this, next to nothing is freed, as when data is loaded.
_LEAST_TURNOVER = 1 / 10


@dataclass(frozen=True)
class Growth:
    group: Group
    bytes: int  # All that the group holds; for the group of everything, an estimate of the growth.
    gained: int  # Between the two events below.
    since: int
    until: int
    in_a_loop: bool  # Whether the program was repeating steps meanwhile.
    uniform: bool


def _steady_span(floor: list[int]) -> tuple[int, int] | None:
    """The start of the longest span through which `floor` rises steadily, and what it gains."""
    end = len(floor) - 1
    for start in range(0, end // 2 + 1):
        levels = [floor[start + (end - start) * part // _PARTS] for part in range(_PARTS + 1)]
        rises = [after - before for before, after in pairwise(levels)]
        # The first part may hold the set-up, and the last holds the step that was under way.
        usual = max(rises[1:-1])
        if min(rises) >= usual * _LEAST_RISE > 0 and rises[0] <= 2 * usual:
            mean = sum(rises[:-1]) // (_PARTS - 1)
            return start, sum(rises[:-1]) + min(rises[-1], mean)
    return None


def find_growth(trend: Trend) -> list[Growth]:
    """What grew steadily, largest first, told as exactly as the trace allows."""
    spans = [(group, span) for group in trend.groups if (span := _steady_span(group.floor))]
    all_gained = max(
        sum(gained for group, (_, gained) in spans if group.by in kinds)
        for kinds in (("site", "name", "scope"), ("size",), ("all",))
    )
    most_alike = max(
        (gained for group, (_, gained) in spans if group.by == "size" or group.alike), default=0
    )
    uniform = most_alike >= all_gained * _UNIFORM_SHARE

    found = []
    for group, (start, gained) in spans:
        turnover = (trend.freed[-1] - trend.freed[start]) / all_gained
        found.append(
            Growth(
                group=group,
                bytes=gained if group.by == "all" else group.bytes,
                gained=gained,
                since=trend.events[start],
                until=trend.events[-1],
                in_a_loop=turnover >= (_LEAST_TURNOVER if uniform else _LOOP_TURNOVER),
                uniform=uniform,
            )
        )

    # The same bytes show in up to three groups. A label says more than a size, and a size more
    # than nothing, provided that it accounts for most of the growth.
    found.sort(key=lambda growth: -growth.gained)
    labelled = [growth for growth in found if growth.group.by not in ("size", "all")]
    sized = [growth for growth in found if growth.group.by == "size"]
    mixed = [growth for growth in found if growth.group.by == "all"]
    if labelled and 2 * sum(growth.gained for growth in labelled) >= all_gained:
        return labelled
    if sized and (not mixed or sized[0].gained >= all_gained * _UNIFORM_SHARE):
        return sized
    return mixed or labelled
