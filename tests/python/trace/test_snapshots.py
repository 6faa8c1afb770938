"""PyTorch's snapshots, and the pickles that are not."""

import os
import pickle

import pytest
from trace_samples import MIB, OOM_SNAPSHOT, SAMPLES, entry, figures, read, segment, snapshot

from memlane._trace import BadTrace


def test_a_real_snapshot_reads_as_python_reads_it():
    data = pickle.loads(OOM_SNAPSHOT.read_bytes())
    blocks = [block for each in data["segments"] for block in each["blocks"]]
    live = sum(b["requested_size"] for b in blocks if b["state"] == "active_allocated")
    reserved = sum(each["total_size"] for each in data["segments"])
    assert reserved == 2_942_304_256
    peak_live, peak_reserved = live, reserved
    for past in reversed(data["device_traces"][0][1:]):  # The first only completes a free.
        live += {"alloc": -1, "free_requested": 1}.get(past["action"], 0) * past["size"]
        reserved += {"segment_alloc": -1, "segment_free": 1}.get(past["action"], 0) * past["size"]
        peak_live, peak_reserved = max(peak_live, live), max(peak_reserved, reserved)

    for protocol in range(2, 6):
        trace = read(pickle.dumps(data, protocol))
        assert figures(trace) == [(1003, 1, peak_live, [75_497_472])]
        assert trace.pools[0].peak_reserved_bytes == peak_reserved
        assert len(trace.notes) == 1


def test_each_device_is_a_pool():
    trace = read((SAMPLES / "snapshot.pickle").read_bytes())
    assert figures(trace) == [(5, 1, 4 * MIB, [64 * MIB]), (0, 1, 512, [])]
    assert [(pool.label, pool.peak_reserved_bytes) for pool in trace.pools] == [
        ("cuda:0", 24 * MIB),
        ("cuda:1", 2 * MIB),
    ]
    assert "no history for cuda:1" in trace.notes[1]


def test_a_bare_list_of_segments_reads():
    assert figures(read(pickle.dumps([segment(0, MIB, 100, 20)]))) == [(0, 1, 120, [])]


@pytest.mark.parametrize("frees", [["free_requested"], ["free_completed"]])
def test_either_entry_of_a_free_is_enough(frees):
    history = 2 * [entry("alloc", 0, 100), *(entry(action, 0, 100) for action in frees)]
    trace = read(snapshot([segment(0, MIB)], history))
    assert (figures(trace), trace.notes) == ([(4, 1, 100, [])], [])


def test_a_history_that_was_stopped_is_noted():
    trace = read(snapshot([segment(0, MIB, 300)], [entry("alloc", 0, 100)]))
    assert figures(trace) == [(3, 1, 300, [])]
    assert "has gaps" in trace.notes[0]


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_runs_no_code(tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(BadTrace, match="nothing was run" if protocol >= 2 else "no line names"):
        read(snapshot([MakesFolder()], protocol=protocol))
    assert list(tmp_path.iterdir()) == []


def test_every_prefix_is_refused():
    data = (SAMPLES / "snapshot.pickle").read_bytes()
    for length in range(2, len(data)):
        with pytest.raises(BadTrace, match=r"t: byte \d+: the pickle is truncated"):
            read(data[:length])


def nested(depth):
    return b"\x80\x04" + b"]" * depth + b"a" * (depth - 1) + b"."


BROKEN = {
    "it has no 'segments'": pickle.dumps({"weights": [1.5, True, b"x", {1}]}),
    "segments[0]: 'total_size' is missing": snapshot([{"address": 0}]),
    "device_traces[0][1]: 'size' is not a whole": snapshot(
        [], [entry("alloc", 0, 1), entry("alloc", 8, -1)]
    ),
    "more after the pickle's end": 2 * snapshot([segment(0, MIB, 1)]),
    "holds no live block": snapshot([], []),
    "segments[0]: it is not a dict": nested(64),
    "nests deeper than the limit of 64": nested(65),
    "memo jumps to 4294967295": b"\x80\x02]r\xff\xff\xff\xff.",
    "string is longer than the limit": b"\x80\x02X\xff\xff\xff\x7f",
    "values wait on the pickle's stack": b"\x80\x02" + b"N" * 1_000_001,
    "limit of 8 times its size": b"\x80\x02]" + b"]a" * 1_300_000,
    "repeats its parts": snapshot([], *[[entry("snapshot", 0, 0)] * 2000] * 2000),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_pickle_gets_its_place_and_cause(message):
    with pytest.raises(BadTrace) as refusal:
        read(BROKEN[message])
    assert message in str(refusal.value)
