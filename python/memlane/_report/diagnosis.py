"""Decides what, if anything, is wrong with one pool. docs/report.md states these rules."""

import enum
from dataclasses import dataclass

from memlane._report.growth import Growth, find_growth
from memlane._report.measures import Analysis, Failure, Holder, Holders, Picture, ShowProgress
from memlane._trace import PoolTrace

_MOST_HOLDERS = 12
_MOST_LAYERS = 6  # The page has as many colours.
# Growth is the finding once it is this share of the peak, or this large.
_NOTABLE_SHARE = 1 / 100
_NOTABLE_BYTES = 64 << 20
# A run that ends by itself is not within a forward pass, so a holder that kept adding this many
# blocks is suspect, however little else was freed.
_MANY_BLOCKS = 32
# With no failure, an allocator is called fragmented once it wastes both this share and this much.
_WASTEFUL_RATIO = 1.5
_WASTEFUL_BYTES = 256 << 20


class Verdict(enum.Enum):
    """The gravest comes first."""

    LEAK = "leak"
    TOO_LARGE = "too_large"
    FRAGMENTATION = "fragmentation"
    GROWTH = "growth"
    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    EMPTY = "empty"


@dataclass(frozen=True)
class Diagnosis:
    pool: PoolTrace
    verdict: Verdict
    failure: Failure | None
    growth: list[Growth]  # Largest first, whatever the verdict.
    freed_at_end: bool  # Whether that growth was freed after the program's last allocation.
    segments: int
    peak_event: int
    at_peak: Holders
    at_failure: Holders | None
    layers: list[Holder]
    picture: Picture
    memlane_serves: bool  # Whether, given the same memory, it would have served the failure.

    @property
    def replayed_peak(self) -> int | None:
        return max(self.picture.replayed, default=None)


def capacity_at(failure: Failure) -> int | None:
    """The most that the allocator could have held, if the file tells."""
    if failure.reserved is None:
        return None
    free = failure.device_free
    if failure.limit is not None:
        room = max(failure.limit - failure.reserved, 0)
        return failure.reserved + (room if free is None else min(room, free))
    # If the device had room for the request, then some limit kept the allocator from it.
    return failure.reserved + (free if free is not None and free < failure.bytes else 0)


def resident_at(failure: Failure) -> int:
    """The live bytes that were on the device. Paused and spilled ones are not reserved."""
    return failure.live if failure.reserved is None else min(failure.live, failure.reserved)


def room_at(failure: Failure) -> int:
    """The bytes that are known to have been there for the request, if not in one piece."""
    capacity = capacity_at(failure)
    return max((failure.earlier_peak if capacity is None else capacity) - resident_at(failure), 0)


def _judge_failure(failure: Failure, growth: list[Growth]) -> Verdict:
    room = room_at(failure)
    # Growth is to blame if the request would have fit without it, and it outweighs the gaps.
    needed = room if room >= failure.bytes else failure.bytes - room
    if sum(each.excess for each in growth) >= needed and growth:
        if growth[0].in_a_loop and growth[0].piles_up:
            return Verdict.LEAK
        if growth[0].in_a_loop or growth[0].uniform:
            return Verdict.GROWTH
    return Verdict.FRAGMENTATION if room >= failure.bytes else Verdict.TOO_LARGE


def _is_notable(growth: list[Growth], pool: PoolTrace) -> bool:
    least = min(pool.peak_live_bytes * _NOTABLE_SHARE, _NOTABLE_BYTES)
    return bool(growth) and sum(each.excess for each in growth) >= least


def _judge_run(pool: PoolTrace, growth: list[Growth], freed_at_end: bool) -> Verdict:
    if _is_notable(growth, pool):
        if growth[0].in_a_loop and growth[0].piles_up and not freed_at_end:
            return Verdict.LEAK
        first = growth[0]
        hoards = first.amid_work and first.group.label and first.group.blocks >= _MANY_BLOCKS
        if first.in_a_loop or first.uniform or hoards:
            return Verdict.GROWTH
    live, reserved = pool.peak_live_bytes, pool.peak_reserved_bytes or 0
    if reserved >= max(live * _WASTEFUL_RATIO, live + _WASTEFUL_BYTES):
        return Verdict.FRAGMENTATION
    if not live:
        return Verdict.EMPTY
    return Verdict.HEALTHY if pool.events else Verdict.UNKNOWN


def _choose_layers(growth: list[Growth], holders: Holders) -> list[Holder]:
    layers: list[Holder] = [each.group for each in growth if each.group.by != "all"]
    chosen = {layer.id for layer in layers}
    layers += [owner for owner in holders.owners if owner.id not in chosen]
    return layers[:_MOST_LAYERS]


def diagnose(analysis: Analysis, pool: PoolTrace, show: ShowProgress) -> Diagnosis:
    marks = analysis.landmarks(pool)
    failure = marks.failure

    def growth_until(event: int) -> list[Growth]:
        return find_growth(analysis.trend(pool, event))

    freed_at_end = False
    if failure:
        growth = growth_until(failure.event)
        verdict = _judge_failure(failure, growth)
        # A program may survive a failure, as when it tries out batch sizes, and then leak.
        if verdict is not Verdict.LEAK and pool.events > 2 * failure.event:
            later = growth_until(pool.events)
            if _judge_run(pool, later, freed_at_end) is Verdict.LEAK:
                growth, verdict = later, Verdict.LEAK
    else:
        growth = growth_until(pool.events)
        if not _is_notable(growth, pool) and marks.last_allocation < pool.events:
            earlier = growth_until(marks.last_allocation)
            if _is_notable(earlier, pool):
                growth, freed_at_end = earlier, True
        verdict = _judge_run(pool, growth, freed_at_end)

    at_peak = analysis.holders(pool, marks.peak, _MOST_HOLDERS)
    at_failure = analysis.holders(pool, failure.event, _MOST_HOLDERS) if failure else None
    layers = _choose_layers([each for each in growth if each.in_a_loop or each.uniform], at_peak)
    wanted = [(layer.id, getattr(layer, "block_bytes", 0)) for layer in layers]
    memlane_serves = False
    if failure and room_at(failure) >= failure.bytes:
        memlane_serves = analysis.serves_failure(pool, failure.live + room_at(failure), show)
    return Diagnosis(
        pool=pool,
        verdict=verdict,
        failure=failure,
        growth=growth,
        freed_at_end=freed_at_end,
        segments=marks.segments,
        peak_event=marks.peak,
        at_peak=at_peak,
        at_failure=at_failure,
        layers=layers,
        picture=analysis.picture(pool, wanted, show),
        memlane_serves=memlane_serves,
    )
