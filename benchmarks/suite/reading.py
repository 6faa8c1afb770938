"""Reads JSON so that a value of the wrong kind is an error that says where it is."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class BadInput(Exception):
    """The message names the file, the place in it and the cause."""


@dataclass(frozen=True)
class Node:
    value: Any
    file: str = ""
    place: str = ""

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.file}: {self.place.lstrip('.') or 'the whole file'} {problem}")

    def _expect(self, holds: bool, wanted: str) -> None:
        if not holds:
            raise self.error(f"should be {wanted}, not {json.dumps(self.value)[:60]}")

    def names(self) -> list[str]:
        self._expect(isinstance(self.value, dict), "an object")
        return list(self.value)

    def __getitem__(self, name: str) -> "Node":
        if name not in self.names():
            raise self.error(f'has no "{name}"')
        return Node(self.value[name], self.file, f"{self.place}.{name}")

    def __iter__(self) -> Iterator["Node"]:
        self._expect(isinstance(self.value, list), "a list")
        return (Node(item, self.file, f"{self.place}[{at}]") for at, item in enumerate(self.value))

    def is_null(self) -> bool:
        return self.value is None

    def text(self) -> str:
        self._expect(isinstance(self.value, str), "text")
        return str(self.value)

    def flag(self) -> bool:
        self._expect(isinstance(self.value, bool), "true or false")
        return bool(self.value)

    def number(self) -> float:
        self._expect(type(self.value) in (int, float), "a number without quotes")
        self._expect(abs(self.value) <= sys.float_info.max, "a finite number")
        return float(self.value)

    def positive(self) -> float:
        """For a figure that is divided by, or drawn on a logarithmic axis."""
        self._expect(self.number() > 0, "above zero")
        return self.number()

    def measured(self) -> float | None:
        """A positive figure, or None for one that was not measured."""
        return None if self.is_null() else self.positive()

    def positives(self) -> list[float]:
        figures = [item.positive() for item in self]
        self._expect(bool(figures), "at least one number")
        return figures

    def check_format(self, name: str, version: int) -> None:
        if "format" not in self.names() or self["format"].value != name:
            raise self.error(f'is not in the format "{name}"')
        self["version"]._expect(self["version"].number() == version, f"{version}")


def read_json(path: Path) -> Node:
    try:
        return Node(json.loads(path.read_bytes()), str(path))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: it is not JSON: {error}") from None
