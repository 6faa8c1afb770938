"""Seeded random programs that are correct under PyTorch's allocator, and no more careful than that.

They count on two things. A freed block goes only to its own stream, so a stream that has read it
need be waited for only before its own stream next writes a new block. And a new block has only its
own stream's work pending, so another may write it after a wait that came before it was made.

`python random_program.py COUNT roomy|tight` runs them on whichever allocator PyTorch has.
"""

import hashlib
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

import memlane

MIB = 1 << 20
MOST_LIVE = 48 * MIB
STEPS = 60
SAMPLES = 64
OWNERS = 3
DELAY_CYCLES = 600_000
on = torch.cuda.stream


class Limit:
    """PyTorch's allocator can fail though there is room. That request is served without the limit."""

    def __init__(self):
        self.fraction, self.failures = 1.0, 0

    def set(self, size):
        self.fraction = size / torch.cuda.get_device_properties(0).total_memory if size else 1.0
        torch.cuda.set_per_process_memory_fraction(self.fraction)

    def empty(self, size):
        while True:
            try:
                return torch.empty(size, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                self.failures += 1
                torch.cuda.set_per_process_memory_fraction(1.0)


@dataclass
class Tensor:
    data: torch.Tensor
    own: int
    value: int
    written: torch.cuda.Event
    users: set = field(default_factory=set)  # Other streams, of which the allocator was not told.


def sample(data):
    return data[:: len(data) // SAMPLES][:SAMPLES]


class Program:
    def __init__(self, seed, limit, other_thread):
        self.random, self.limit, self.other_thread = random.Random(seed), limit, other_thread
        self.foreign = memlane.Stream("cuda:0")
        first = torch.cuda.default_stream() if seed % 2 else torch.cuda.Stream()
        external = torch.cuda.ExternalStream(self.foreign.native())
        # The last stream never allocates, and the allocator never hears of it.
        self.streams = [first, torch.cuda.Stream(), external, torch.cuda.Stream()]
        self.reads = torch.zeros(2 * STEPS, SAMPLES, dtype=torch.uint8, device="cuda")
        self.expected, self.tensors, self.graph = [], [], None
        # For each stream, the uses of what it has freed, which it has yet to wait for.
        self.debts = [[] for _ in range(OWNERS)]
        torch.cuda.current_stream().synchronize()

    def capture(self, frees_workspace):
        """With `frees_workspace`, the graph writes memory that its stream has freed, as with cuBLAS."""
        self.graph, self.captured = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with on(self.captured):
            workspace = self.limit.empty(4 * MIB)
            self.graph.capture_begin()
            scratch = self.limit.empty(3 * MIB).fill_(254)
            self.output = scratch + 1
            del scratch
            workspace.fill_(255)
            self.graph.capture_end()
        self.workspace = None if frees_workspace else workspace

    def run(self):
        below = self.random.randrange
        for _ in range(STEPS):
            choice = below(100)
            if choice < 30 or not self.tensors:
                self.make()
            elif choice < 58:
                self.read(self.random.choice(self.tensors))
            elif choice < 85:
                self.free(below(len(self.tensors)))
            elif choice < 92:
                self.streams[below(OWNERS)].synchronize()
            elif choice < 94:
                torch.cuda.synchronize()
            elif self.graph:
                with on(self.captured):
                    self.graph.replay()
                    self.note(self.output, 255)
            elif choice == 99:
                torch.cuda.empty_cache()
        for tensor in self.tensors:
            self.read(tensor)
        while self.tensors:
            self.free(0)
        torch.cuda.synchronize()

    def perhaps_delay(self):
        if self.random.randrange(3) == 0:
            torch.cuda._sleep(DELAY_CYCLES)

    def note(self, data, value):
        self.reads[len(self.expected)].copy_(sample(data))
        self.expected.append(value)

    def make(self):
        below, streams = self.random.randrange, self.streams
        size = 2 * SAMPLES + below(self.random.choice((MIB, 5 * MIB, 24 * MIB)))
        while sum(len(each.data) for each in self.tensors) + size > MOST_LIVE:
            self.free(below(len(self.tensors)))
        own = below(OWNERS)
        while self.debts[own]:
            streams[own].wait_event(self.debts[own].pop())
        writer = below(len(streams)) if below(4) == 0 else own
        if writer != own:
            streams[writer].wait_stream(streams[own])
        with on(streams[own]):
            data = self.limit.empty(size)
        value = 1 + below(250)
        with on(streams[writer]):
            if writer == own:
                self.perhaps_delay()
            data.fill_(value)
        self.tensors.append(Tensor(data, own, value, streams[writer].record_event(), {writer}))

    def read(self, tensor):
        reader = self.random.randrange(len(self.streams))
        self.streams[reader].wait_event(tensor.written)
        with on(self.streams[reader]):
            self.perhaps_delay()
            self.note(tensor.data, tensor.value)
        if reader < OWNERS and self.random.randrange(4) == 0:
            tensor.data.record_stream(self.streams[reader])
        else:
            tensor.users.add(reader)

    def free(self, index):
        tensor = self.tensors.pop(index)
        others = tensor.users - {tensor.own}
        self.debts[tensor.own] += [self.streams[user].record_event() for user in others]

        def drop(current=self.streams[self.random.randrange(OWNERS)]):  # noqa: B008
            with on(current):
                tensor.data = None

        if self.random.randrange(5) == 0:
            self.other_thread.submit(drop).result()
        else:
            drop()


def run_one(seed, limit, is_tight, threads):
    """One program with a graph, or two at once. Returns what they read, and how much was wrong."""
    has_graph = seed % 3 == 0
    count = 1 if has_graph else 2
    limit.set((count * MOST_LIVE + 40 * MIB) if is_tight else None)
    programs = [Program(2 * seed + index, limit, threads) for index in range(count)]
    if has_graph:
        programs[0].capture(frees_workspace=not is_tight)
    list(threads.map(Program.run, programs))
    reads = torch.cat([each.reads.cpu()[: len(each.expected)] for each in programs])
    expected = torch.tensor([value for each in programs for value in each.expected])
    return reads.numpy().tobytes(), int((reads != expected[:, None]).any(dim=1).sum())


def main(count, is_tight):
    limit, digest, wrong = Limit(), hashlib.sha256(), []
    with ThreadPoolExecutor(4) as threads:
        for seed in range(count):
            reads, errors = run_one(seed, limit, is_tight, threads)
            digest.update(reads)
            wrong += [seed] * bool(errors)
    report = {"digest": digest.hexdigest(), "wrong": wrong, "failures": limit.failures}
    report["retries"] = torch.cuda.memory_stats()["num_alloc_retries"]
    print(json.dumps(report | {"allocator": torch.cuda.get_allocator_backend()}))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "tight")
