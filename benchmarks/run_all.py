"""Runs every benchmark beside its peers, and writes one JSON file.

It builds nothing and needs no network. An existing file is added to. The exit status is 1 if a part
failed or one named in --only could not run, and 2 for bad input.
"""

import argparse
import math
import sys
import time
from pathlib import Path

from suite.parts import FOLDER, GROUPS, PARTS, Part
from suite.reading import BadInput, Node
from suite.results import merge, read_records, write_records
from suite.running import Runner, stop_parts_on_signals

NAMES = [*(part.name for part in PARTS), *GROUPS]


def parts_named(text: str) -> list[Part]:
    parts = {part.name: part for part in PARTS}
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"there is no '{name}'; there are {', '.join(NAMES)}")
    return list(dict.fromkeys(parts[each] for name in names for each in GROUPS.get(name, [name])))


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time above zero")
    return float(text)


def outcome(record: Node) -> str:
    line = f"{record['part'].text():<17}{record['status'].text():<8}{record['seconds'].number():6.1f} s"
    return line if record["reason"].is_null() else f"{line}  {record['reason'].text()}"


def run(options: argparse.Namespace) -> int:
    deadline = time.monotonic() + options.budget
    runner = Runner(options.build, options.device)
    path = options.json or options.build / "results.json"
    records = read_records(path) if path.exists() else []
    write_records(path, records)
    news = []
    for part in options.only or PARTS:
        if part in options.skip:
            continue
        print(f"==> {part.name}", flush=True)
        record = runner.run(
            part, min(options.timeout or part.timeout_s, deadline - time.monotonic())
        )
        news.append(record)
        records = merge(records, record)
        write_records(path, records)
        print(record["output"].text(), outcome(record), "\n", sep="", flush=True)
    print(f"==> {path}", *map(outcome, news), sep="\n")
    accepted = {"ok"} if options.only else {"ok", "skipped"}
    return 0 if all(record["status"].text() in accepted for record in news) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Parts: {', '.join(NAMES)}")
    add = parser.add_argument
    add("--build", type=Path, default=FOLDER.parent / "build/bench", help="default: build/bench")
    add("--json", type=Path, help="default: results.json in the build folder")
    add("--device", help="cpu, cuda or cuda:N; default: the best there is")
    add("--only", type=parts_named, metavar="A,B", help="these parts, in this order")
    add("--skip", type=parts_named, metavar="A,B", default=[], help="all but these")
    add("--budget", type=seconds, metavar="SECONDS", default=math.inf, help="for the whole run")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each part, in place of its own")
    options = parser.parse_args()
    stop_parts_on_signals()
    try:
        return run(options)
    except (BadInput, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
