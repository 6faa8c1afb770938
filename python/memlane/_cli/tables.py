"""What the commands print: tables for people, and JSON for programs."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from memlane._cli.text import one_line

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], figures: int = 0) -> None:
    """The last `figures` columns are set to the right. No cell is read as markup."""
    table = Table(box=None, pad_edge=False)
    for place, title in enumerate(header):
        is_figure = place >= len(header) - figures
        table.add_column(Text(title), justify="right" if is_figure else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    print()
    Console().print(table)
