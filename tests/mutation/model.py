"""What the table is made of, and how its entries are found in the sources."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE_SUFFIXES = {".cpp", ".hpp", ".py", ".txt"}


class StaleEntry(Exception):
    """The table names something that the sources do not have exactly once."""


@functools.cache
def _sources_under(place: str) -> dict[Path, str]:
    files = [ROOT / place, *sorted((ROOT / place).rglob("*"))]
    return {
        file.relative_to(ROOT): file.read_text()
        for file in files
        if file.suffix in SOURCE_SUFFIXES and file.is_file()
    }


def _only_file_with(pattern: re.Pattern[str], place: str, what: str) -> Path:
    found = [file for file, text in _sources_under(place).items() for _ in pattern.finditer(text)]
    if len(found) != 1:
        raise StaleEntry(f"{place} has {what} {len(found)} times, and not once")
    return found[0]


@dataclass(frozen=True)
class Edit:
    """Replaces `old`, however it is wrapped. In `new`, `@` stands for `old`."""

    place: str  # A file or a folder.
    old: str
    new: str = ""

    @property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(r"\s*".join(map(re.escape, self.old.split())))

    def file(self) -> Path:
        return _only_file_with(self._pattern, self.place, repr(self.old))

    def apply(self, text: str) -> str:
        return self._pattern.sub(lambda match: self.new.replace("@", match[0]), text)


@dataclass(frozen=True)
class GoogleTest:
    name: str  # "Suite.Test", or "Suite.Test/parameter" for one of its parameters.

    def file(self) -> Path:
        suite, test = self.name.split("/")[0].split(".")
        pattern = re.compile(rf"\bTEST(_F|_P)?\({suite},\s*{test}\)")
        return _only_file_with(pattern, "tests", f"the test {self.name}")


@dataclass(frozen=True)
class PythonTest:
    name: str

    def file(self) -> Path:
        pattern = re.compile(rf"\bdef {self.name}\(")
        return _only_file_with(pattern, "tests/python", f"the test {self.name}")


@dataclass(frozen=True)
class Soak:
    on: str

    @property
    def name(self) -> str:
        return f"memlane_soak --on={self.on}"

    def file(self) -> Path:
        return _only_file_with(re.compile(f"COMMAND {self.name} "), "tests/soak", self.name)


Test = GoogleTest | PythonTest | Soak


@dataclass(frozen=True)
class Guard:
    """Code that upholds `rule`; it has nothing to do with guard mode. Each of `tests` fails once
    `edits` are made. Several edits mean that the lines which they take out cover for each other."""

    rule: str
    edits: list[Edit]
    tests: list[Test]


@dataclass(frozen=True)
class Scenario:
    name: str
    hazard: str
    guards: list[Guard]
