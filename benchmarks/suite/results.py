"""The file that run_all.py writes: a record for each part on each model of device."""

import json
from pathlib import Path

from suite.reading import Node, read_json

FORMAT = "memlane_benchmarks"
#: Goes up when a field is removed or changes its meaning.
VERSION = 1
STATUSES = ("ok", "failed", "skipped")


def is_ok(record: Node) -> bool:
    if record["status"].text() not in STATUSES:
        raise record["status"].error(f"should be one of {', '.join(STATUSES)}")
    return record["status"].text() == "ok"


def on_cpu(record: Node) -> bool:
    return record["machine"]["device"].text() == "cpu"


def _subject(record: Node) -> tuple[str, bool, str]:
    return record["part"].text(), on_cpu(record), record["machine"]["model"].text()


def read_records(path: Path) -> list[Node]:
    """Oldest first."""
    results = read_json(path)
    results.check_format(FORMAT, VERSION)
    records = list(results["records"])
    for record in records:  # So that a bad file is refused before any time is spent.
        is_ok(record)
        _subject(record)
    return records


def merge(records: list[Node], new: Node) -> list[Node]:
    """An attempt that did not succeed is noted beside earlier figures, and does not replace them."""
    return [
        *(old for old in records if _subject(old) != _subject(new) or is_ok(old) > is_ok(new)),
        new,
    ]


def write_records(path: Path, records: list[Node]) -> None:
    """In one step, so that a run that is killed leaves a whole file."""
    results = {"format": FORMAT, "version": VERSION, "records": [each.value for each in records]}
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)
