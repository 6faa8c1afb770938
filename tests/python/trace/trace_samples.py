"""Makes files of each format, and reads them as the commands do."""

import io
import pickle
from pathlib import Path

from memlane import _trace

ROOT = Path(__file__).resolve().parents[3]
SAMPLES = ROOT / "tests/trace/samples"
OOM_SNAPSHOT = Path(__file__).with_name("torch_snapshot_oom.pickle")
MIB = 1 << 20


class _Bytes(io.BytesIO):
    stored_bytes = property(io.BytesIO.tell)


def read(data):
    return _trace.read(_Bytes(data.encode() if isinstance(data, str) else data), "t")


def figures(trace):
    return [(p.events, p.streams, p.peak_live_bytes, p.failed_requests) for p in trace.pools]


def entry(action, address, size, **more):
    return {"action": action, "addr": address, "size": size, "stream": 0} | more


def segment(address, size, *live, device=0):
    """`live` has the sizes of the blocks at its start."""
    blocks = [{"size": each, "requested_size": each, "state": "active_allocated"} for each in live]
    blocks.append({"size": size - sum(live), "requested_size": 7, "state": "inactive"})
    return {"device": device, "address": address, "total_size": size, "blocks": blocks}


def snapshot(segments, *histories, protocol=4):
    return pickle.dumps({"segments": segments, "device_traces": list(histories)}, protocol)


def _number(value):
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


class Recording:
    """Writes version 1 from its description in docs/trace-format.md."""

    KINDS = "process pool scope site time context allocate free use fail reserved rename live"
    WITH_ADDRESS = ("allocate", "free", "use", "rename", "live")

    def __init__(self, version=1):
        self.data = bytearray(b"\x89memlane\r\n\x1a" + bytes([version]))
        self._address = 0
        self.add("process", 1, 0, 0, "test")

    def add(self, kind, *fields):
        if kind in self.WITH_ADDRESS:
            step, self._address = fields[0] - self._address, fields[0]
            fields = (2 * step if step >= 0 else -2 * step - 1, *fields[1:])
        elif kind == "context":
            self._address = 0
        body = b"".join(
            _number(len(each.encode())) + each.encode() if isinstance(each, str) else _number(each)
            for each in fields
        )
        kinds = [None, *self.KINDS.split(), "close", "end"]
        code = kind if isinstance(kind, int) else kinds.index(kind)
        self.data += bytes([code]) + len(body).to_bytes(2, "little") + body
        return self

    def open_pool(self, pool, device="cuda:0", kind="device"):
        return self.add("pool", pool, 0, device, kind).add("context", pool, 1, 1)

    def allocate(self, address, size, kind="allocate", scope=0, site=0, name=""):
        return self.add(kind, address, size, 8, scope, site, name)

    def end(self):
        return bytes(self.add("end").data)
