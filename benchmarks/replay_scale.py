"""Time and peak memory of `memlane replay`, on traces of one and ten million events.

Each trace is a real one, run again and again with new ids.
"""

import argparse
import collections
import csv
import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import memlane

Call = tuple[bool, int, int, int]

MIB = 1 << 20
WORKLOAD = Path(__file__).with_name("traces") / "gpt2_train_varlen.csv.gz"


def endless_calls(workload: Path) -> Iterator[Call]:
    with gzip.open(workload, "rt") as file:
        calls = [
            (row["op"] == "alloc", int(row["id"]), int(row["bytes"]), int(row["stream"]))
            for row in csv.DictReader(file)
        ]
    freed = {block for allocates, block, _, _ in calls if not allocates}
    calls += [(False, *call[1:]) for call in calls if call[1] not in freed]
    ids = 1 + max(block for _, block, _, _ in calls)
    for first in itertools.count(0, ids):
        for allocates, block, size, stream in calls:
            yield allocates, first + block, size, stream


def write_csv(path: Path, calls: Iterator[Call]) -> None:
    with path.open("w") as file:
        file.write("op,id,bytes,stream\n")
        file.writelines(
            f"{'alloc' if allocates else 'free'},{block},{size},{stream}\n"
            for allocates, block, size, stream in calls
        )


def write_rmm_log(path: Path, calls: Iterator[Call]) -> None:
    with path.open("w") as file:
        file.write("Thread,Time,Action,Pointer,Size,Stream\n")
        file.writelines(
            f"4182,12:00:{at // 1_000_000 % 60:02}.{at % 1_000_000:06},"
            f"{'allocate' if allocates else 'free'},{0x7F << 40 | block << 8:#x},{size},{stream}\n"
            for at, (allocates, block, size, stream) in enumerate(calls)
        )


def write_recording(path: Path, calls: Iterator[Call]) -> None:
    """The CPU's pool does not touch its blocks either."""
    pool = memlane.Pool(memlane.Device.cpu())
    streams = collections.defaultdict[int, memlane.Stream](lambda: memlane.Stream(pool.device()))
    addresses = {}
    memlane.start_recording(path)
    for allocates, block, size, stream in calls:
        if allocates:
            addresses[block] = pool.allocate(size, streams[stream])
        else:
            pool.deallocate(addresses.pop(block), streams[stream])
    memlane.stop_recording()


def make_traces(folder: Path, workload: Path, events: int) -> Iterator[tuple[str, Path]]:
    plain, packed, log = folder / "trace.csv", folder / "trace.csv.gz", folder / "rmm.log"
    write_csv(plain, itertools.islice(endless_calls(workload), events))
    yield "CSV", plain
    with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    yield "CSV, gzipped", packed
    write_rmm_log(log, itertools.islice(endless_calls(workload), events))
    yield "RMM's log", log
    write_recording(folder / "recording", itertools.islice(endless_calls(workload), events))
    yield "Recording", folder / "recording"


def measure(trace: Path, events: int) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "memlane", "replay", "--json", str(trace)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
    wall = time.perf_counter() - start
    if status != 0 or json.loads(output)["pools"][0]["events"] != events:
        sys.exit(f"{trace.name}: the replay failed, or missed events")
    return {
        "file_bytes": trace.stat().st_size,
        "wall_s": wall,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_memory_bytes": usage.ru_maxrss << 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--workload", type=Path, default=WORKLOAD, help="a gzipped CSV trace")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    runs = []
    print("| Format | Events | File, MiB | Wall, s | CPU, s | Peak memory, MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for events in options.events:
        with tempfile.TemporaryDirectory() as folder:
            for name, trace in make_traces(Path(folder), options.workload, events):
                run = measure(trace, events)
                runs.append({"format": name, "events": events, **run})
                print(
                    f"| {name} | {events:,} | {run['file_bytes'] / MIB:.0f} | {run['wall_s']:.2f} "
                    f"| {run['cpu_s']:.2f} | {run['peak_memory_bytes'] / MIB:.0f} |",
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps(runs, indent=2) + "\n")


if __name__ == "__main__":
    main()
