"""Tells memory that keeps growing from memory that comes and goes, or that was made once.

The evidence is a group's floor: the level that its live bytes never again fall below. Weights and
optimizer state raise it once, a step's temporaries and a cache that is freed do not raise it at
all, and a leak raises it all the way through the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from memlane._report.measures import Group, Trend

_Figure = TypeVar("_Figure", int, float)

# The floor must rise in each of this many equal parts of a span that covers at least the second
# half of the run, by no less than this share of its usual rise. Steps need not be equal.
_PARTS = 4
_LEAST_RISE = 1 / 4
# A loop frees far more than it leaks. One forward pass keeps about as much as it frees.
_LOOP_TURNOVER = 4
# Growth that is mostly of one size of block is not a model's layers, which keep many sizes.
_UNIFORM_SHARE = 3 / 4
# Below this, next to nothing is freed, as when data is loaded.
_LEAST_TURNOVER = 1 / 10
# The working set is how far above its floor live memory stays, but for rare spikes. A step takes
# memory above the first share of it, and ends when memory is back below the second.
_WORKING_SET_QUANTILE = 0.9
_IN_A_STEP = 1 / 3
_BETWEEN_STEPS = 1 / 8
# A workspace for each of a few streams is not growth: some share must come after so many rises.
# Where the history is short, so many blocks of one holder will do instead.
_FEW_RISES = 4
_BEYOND_A_FEW = 1 / 12
_LEAST_BLOCKS = 8
# Unless its blocks multiply, a floor must rise this often: a few ever larger batches are chance.
_LEAST_REPLACEMENTS = 12


@dataclass(frozen=True)
class Growth:
    group: Group
    bytes: int  # All that the group holds; for the group of everything, an estimate of the growth.
    excess: int  # An estimate of how much of that a sound program would not hold.
    gained: int  # Between the two events below.
    since: int
    until: int
    in_a_loop: bool  # Whether the program was repeating steps meanwhile.
    uniform: bool  # Whether nearly all that it kept meanwhile is of this group and of one size.
    piles_up: bool  # Whether blocks were added, and not replaced by larger ones.
    amid_work: bool  # Whether other memory came and went meanwhile, if only a little.


def _parts(start: int, end: int) -> list[tuple[int, int]]:
    return list(pairwise(start + (end - start) * part // _PARTS for part in range(_PARTS + 1)))


def _rises(levels: Sequence[_Figure], start: int) -> list[_Figure]:
    return [levels[last] - levels[first] for first, last in _parts(start, len(levels) - 1)]


def _step_ends(trend: Trend) -> list[int]:
    """Where live memory, having been well above its floor, is back near it.

    Gradients pile up through one backward pass, but its activations are there until it ends. Once
    steps are shorter than the trend's intervals, every interval has such an end.
    """
    floor = trend.groups[0].floor
    above = [(low - at, high - at) for (low, high), at in zip(trend.range, floor, strict=True)]
    lows = sorted(low for low, _ in above)
    working_set = lows[int(len(lows) * _WORKING_SET_QUANTILE)]
    ends, in_a_step = [], False
    for place, (low, high) in enumerate(above):
        in_a_step = in_a_step or high >= working_set * _IN_A_STEP
        if in_a_step and low <= working_set * _BETWEEN_STEPS:
            ends.append(place)
            in_a_step = False
    return ends


def _keeps_rising(floor: list[int], usual: int) -> bool:
    rises = sorted((min(b - a, usual) for a, b in pairwise(floor)), reverse=True)
    return sum(rises[_FEW_RISES:]) >= sum(rises) * _BEYOND_A_FEW


def _growth_from(start: int, group: Group, trend: Trend, step_ends: list[int]) -> Growth | None:
    rises = _rises(group.floor, start)
    # The first part may hold the set-up, and the last holds the step that was under way.
    usual = max(rises[1:-1])
    if not (min(rises) >= usual * _LEAST_RISE > 0 and rises[0] * _LEAST_RISE <= usual):
        return None
    gained = sum(min(rise, usual * (_PARTS if group.label else 1)) for rise in rises)
    piles_up = min(_rises(group.block_floor, start)) > 0
    if not piles_up and len(set(group.floor[start:])) <= _LEAST_REPLACEMENTS:
        return None
    has_many_blocks = bool(group.label) and group.blocks >= _LEAST_BLOCKS
    if not has_many_blocks and not _keeps_rising(group.floor[start:], usual):
        return None

    kept = _rises(trend.groups[0].floor, start)[:-1]
    uniform = group.alike and all(
        rise >= each * _UNIFORM_SHARE for rise, each in zip(rises, kept, strict=False)
    )
    turnover = min(
        freed / max(each, rise)
        for freed, each, rise in zip(_rises(trend.freed, start), kept, rises, strict=False)
    )
    cycles = all(
        any(first < end <= last for end in step_ends)
        for first, last in _parts(start, len(group.floor) - 1)
    )
    return Growth(
        group=group,
        bytes=gained if group.by == "all" else group.bytes,
        # What a holder had before the span leaked earlier. Without one, it is the weights too.
        excess=gained + (group.floor[start] if group.label else 0),
        gained=gained,
        since=trend.events[start],
        until=trend.events[-1],
        in_a_loop=cycles and turnover >= (_LEAST_TURNOVER if uniform else _LOOP_TURNOVER),
        uniform=cycles and uniform,
        piles_up=piles_up,
        amid_work=cycles and turnover >= _LEAST_TURNOVER,
    )


def _growth_of(group: Group, trend: Trend, step_ends: list[int]) -> Growth | None:
    """Over the longest span that shows it best."""
    starts = range(len(group.floor) // 2 + 1)
    found = filter(None, (_growth_from(start, group, trend, step_ends) for start in starts))
    return max(found, key=lambda each: (each.in_a_loop, each.uniform), default=None)


def find_growth(trend: Trend) -> list[Growth]:
    """What grew steadily, largest first, told as exactly as the trace allows."""
    ends = _step_ends(trend)
    found = [growth for group in trend.groups if (growth := _growth_of(group, trend, ends))]
    found = [growth for growth in found if growth.in_a_loop] or found

    # The same bytes show in up to three groups. A label says more than a size, and a size more
    # than nothing, provided that it accounts for most of the growth.
    found.sort(key=lambda growth: -growth.gained)
    labelled = [growth for growth in found if growth.group.by not in ("size", "all")]
    sized = [growth for growth in found if growth.group.by == "size"]
    mixed = [growth for growth in found if growth.group.by == "all"]
    in_all = mixed[0].gained if mixed else 0
    if labelled and 2 * sum(growth.gained for growth in labelled) >= in_all:
        return labelled
    return sized if sized and sized[0].gained >= in_all * _UNIFORM_SHARE else mixed
