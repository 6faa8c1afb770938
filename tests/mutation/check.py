"""Checks, with no build, that each edit of the table fits the sources and each test exists."""

import sys

from model import StaleEntry
from table import SCENARIOS


def find_stale_entries() -> list[str]:
    problems = []
    for scenario in SCENARIOS:
        for guard in scenario.guards:
            for entry in (*guard.edits, *guard.tests):
                try:
                    entry.file()
                except StaleEntry as error:
                    problems.append(f"{scenario.name}: {error}")
    return problems


def require_fresh_table() -> None:
    if problems := find_stale_entries():
        advice = "Mend the table in tests/mutation/table, then run mutate.py on those scenarios."
        sys.exit("\n".join([*problems, advice]))


if __name__ == "__main__":
    require_fresh_table()
