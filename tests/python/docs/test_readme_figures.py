"""The README quotes docs/performance.md, whose tables are generated, and so may change under it."""

import re

from manual import ROOT

NUMBER = r"\d+(?:\.\d+)?"
FIGURES = (ROOT / "README.md").read_text().partition("## Figures")[2].partition("\n## ")[0]
PERFORMANCE = (ROOT / "docs/performance.md").read_text()


def test_each_row_is_from_one_line_of_that_page():
    rows = [line.split("|")[2:] for line in FIGURES.splitlines() if line.startswith("|")]
    figures = list(filter(None, (re.findall(NUMBER, " ".join(cells)) for cells in rows)))
    assert figures
    lines = [set(re.findall(NUMBER, line)) for line in PERFORMANCE.splitlines()]
    assert [row for row in figures if not any(line.issuperset(row) for line in lines)] == []
