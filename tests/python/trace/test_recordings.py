"""memlane's own format."""

import pytest
from trace_samples import MIB, SAMPLES, Recording, figures, read

from memlane._trace import BadTrace

EVERY_RECORD = (SAMPLES / "every_record.memlane").read_bytes()


def test_a_file_from_the_first_writer_reads():
    trace = read((SAMPLES / "version_1.memlane").read_bytes())
    assert figures(trace) == [(50, 3, 31 * MIB + 1000, [3 * MIB])]
    assert (trace.pools[0].peak_reserved_bytes, trace.pools[0].inherited_blocks) == (32 * MIB, 1)


def test_every_kind_of_record_reads():
    trace = read(EVERY_RECORD)
    assert figures(trace) == [(4, 2, 5 * MIB, [1 << 33]), (2, 1, 4096, [])]
    assert [(pool.label, pool.peak_reserved_bytes) for pool in trace.pools] == [
        ("cuda:0", 8 * MIB),
        ("cuda:0 pinned", None),
    ]
    assert (trace.format, trace.notes, trace.pools[0].inherited_blocks) == ("memlane", [], 1)


@pytest.mark.parametrize("zeros", [0, 5000])
def test_a_file_that_stops_reads_up_to_its_last_whole_record(zeros):
    recording = Recording().open_pool(1)
    ends = [len(recording.allocate(block << 20, 1000).data) for block in range(5)]
    for length in ends if zeros else range(ends[0], ends[-1] + 1):
        trace = read(bytes(recording.data[:length]) + bytes(zeros))
        whole = sum(end <= length for end in ends)
        assert figures(trace) == [(whole, 1, 1000 * whole, [])]
        assert "killed" in trace.notes[0]


def test_what_later_releases_add_is_skipped():
    recording = Recording().open_pool(1).add(99, 1, "new").allocate(256, 10).add("free", 256, 7)
    assert figures(read(recording.end())) == [(2, 1, 10, [])]


def test_calls_that_raced_with_the_start_do_no_harm():
    recording = Recording().open_pool(1).add("free", 512).allocate(256, 10, "live")
    trace = read(recording.allocate(256, 10).end())
    assert trace.pools[0].peak_live_bytes == 10
    assert "1 call" in trace.notes[0]


def test_pools_of_one_device_have_their_own_addresses_and_labels():
    recording = Recording().open_pool(1, "cpu", "host").allocate(256, 10)
    trace = read(recording.open_pool(7, "cpu", "host").allocate(256, 20).end())
    assert [(p.label, p.peak_live_bytes) for p in trace.pools] == [("cpu", 10), ("cpu #2", 20)]


BROKEN = {
    "t: the recording is of version 2, and this memlane reads version 1; upgrade": Recording(
        2
    ).end(),
    "t: the recording holds no events": Recording().end(),
    "t: byte 23: pool 0 is not defined": Recording().allocate(256, 1).end(),
    "site 4 is not defined": Recording().open_pool(1).allocate(256, 1, site=4).end(),
    "t: byte 23: the record is damaged": Recording().add("pool", 1).end(),
    "a copy that took it for text": EVERY_RECORD.replace(b"\r\n", b"\n"),
    "more after the recording's end": 2 * EVERY_RECORD,
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_recording_gets_its_place_and_cause(message):
    with pytest.raises(BadTrace) as refusal:
        read(BROKEN[message])
    assert message in str(refusal.value)
