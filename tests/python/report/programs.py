"""Made-up programs whose faults are known, saved in each format that the report reads."""

import pickle
import random
from collections import namedtuple

MIB = 1 << 20
Call = namedtuple("Call", "action address size line operation name scope", defaults=(0, "", "", ""))


class Program:
    """One device, whose allocator reserves `slack` more than the most that has been live."""

    def __init__(self, slack=0, file="train.py"):
        self.calls, self.live, self.slack, self.file = [], {}, slack, file
        self._next_address = 1 << 40
        self._spare = {}

    def allocate(self, size, line=0, operation="empty", name="", scope=""):
        if self._spare.get(size):
            address = self._spare[size].pop()
        else:
            address, self._next_address = self._next_address, self._next_address + size
        self.live[address] = Call("allocate", address, size, line, operation, name, scope)
        self.calls.append(self.live[address])
        return address

    def free(self, *addresses):
        for address in addresses:
            call = self.live.pop(address)
            self._spare.setdefault(call.size, []).append(address)
            self.calls.append(call._replace(action="free"))

    def fail(self, size, line=0):
        self.calls.append(Call("fail", 0, size, line))
        return self

    def with_reserved(self):
        live = peak = 0
        for call in self.calls:
            live += {"allocate": call.size, "free": -call.size, "fail": 0}[call.action]
            peak = max(peak, live)
            yield call, peak + self.slack


def training(steps=30, each_step=None, seed=0, **options):
    """Weights, optimizer state made in the first step, and activations of varying size."""
    program, sizes = Program(**options), random.Random(seed)
    weights = [(3 + layer % 4) * MIB for layer in range(12)]
    for size in weights:
        program.allocate(size, 8)
    for step in range(steps):
        batch = sizes.randint(20, 40) * MIB + 512
        held = [program.allocate(batch, 13, f"op{layer % 3}") for layer in range(6)]
        program.free(*reversed(held))
        for size in weights if step == 0 else ():
            program.free(program.allocate(size, 14))
            program.allocate(size, 14)
        if each_step:
            each_step(program, step)
    return program


def leaking(size=9 * MIB, steps=30, **options):
    return training(steps, lambda program, _: program.allocate(size, 15), **options)


def _number(value):
    return bytes([value & 127 | 128]) + _number(value >> 7) if value > 127 else bytes([value])


def _record(kind, *fields):
    texts = (each.encode() if isinstance(each, str) else each for each in fields)
    body = b"".join(_number(len(t)) + t if isinstance(t, bytes) else _number(t) for t in texts)
    return bytes([kind]) + len(body).to_bytes(2, "little") + body


def recording(*programs):
    records, ids = [b"\x89memlane\r\n\x1a\x01", _record(1, 7, 0, 0, "made up")], {}

    def define(kind, *fields):
        if (kind, fields) not in ids:
            ids[kind, fields] = len(ids) + 1
            records.append(_record(kind, len(ids), 0, *fields))
        return ids[kind, fields]

    for pool, program in enumerate(programs, 1):
        records += [_record(2, pool, 0, f"cuda:{pool - 1}", "device"), _record(6, pool, 1, 1)]
        before = held = 0
        for call, reserved in program.with_reserved():
            if reserved != held:
                records.append(_record(11, held := reserved))
            scope = call.scope and define(3, call.scope) or 0
            site = call.line and define(4, call.line, program.file, "main")
            if call.action == "fail":
                records.append(_record(10, call.size, 8, scope, site, call.name, 0))
                continue
            step, before = call.address - before, call.address
            address = 2 * step if step >= 0 else -2 * step - 1
            if call.action == "free":
                records.append(_record(8, address))
            else:
                records.append(_record(7, address, call.size, 8, scope, site, call.name))
    return b"".join([*records, _record(15)])


def snapshot(program, history=10**9):
    """PyTorch's, with the last `history` calls. It tells nothing of what was reserved before."""

    def frames(call):
        inner = {"filename": "/env/site-packages/torch/ops.py", "line": 9, "name": call.operation}
        native = {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "c10::malloc"}
        return [native, inner, {"filename": program.file, "line": call.line, "name": "main"}]

    def entries(call):
        entry = {"size": call.size, "stream": 0, "time_us": 0, "frames": frames(call)}
        if call.action == "fail":
            return [entry | {"action": "oom", "device_free": 0}]
        actions = ["alloc"] if call.action == "allocate" else ["free_requested", "free_completed"]
        return [entry | {"action": action, "addr": call.address} for action in actions]

    def segment(address, size, state, stack):
        block = {"address": address, "size": size, "requested_size": size, "state": state}
        place = {"device": 0, "address": address, "total_size": size, "stream": 0}
        return place | {"blocks": [block | {"frames": stack}]}

    segments = [
        segment(call.address, call.size, "active_allocated", frames(call))
        for call in program.live.values()
    ]
    segments += [
        segment((2 << 40) + at, MIB, "inactive", []) for at in range(0, program.slack, MIB)
    ]
    calls = program.calls[max(len(program.calls) - history, 0) :]
    trace = [entry for call in calls for entry in entries(call)]
    return pickle.dumps({"segments": segments, "device_traces": [trace]})


def rmm_log(program):
    actions = {"allocate": "allocate", "free": "free", "fail": "allocate failure"}
    rows = [
        f"1,10:00:00.{at:06},{actions[call.action]},"
        f"{hex(call.address) if call.address else '(nil)'},{call.size},0x0"
        for at, call in enumerate(program.calls)
    ]
    return "\n".join(["Thread,Time,Action,Pointer,Size,Stream", *rows, ""]).encode()
