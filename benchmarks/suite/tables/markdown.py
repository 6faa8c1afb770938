"""Tables, and the figures in them."""

from collections.abc import Iterable, Sequence

from suite.reading import Node

MIB = 1 << 20
GIB = 1 << 30


def table(head: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The first `text_columns` are aligned left. With no rows there is no table."""
    if not (body := list(rows)):
        return ""
    rule = ["---" if at < text_columns else "---:" for at in range(len(head))]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (head, rule, *body)
    )


def fixed(figure: float | None, decimals: int = 0) -> str:
    return "-" if figure is None else f"{figure:,.{decimals}f}"


def size_text(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size:g} B"


def targets(report: Node) -> str:
    """As the program judged them, without those that do not apply to the CPU."""
    rows = []
    for target in report["targets"]:
        figure, goal, measured, verdict = (
            target[name].text().replace(" x", " ×")
            for name in ("figure", "goal", "measured", "verdict")
        )
        if "GPU" not in verdict:
            verdict = "**missed**" if verdict == "missed" else verdict
            rows.append([figure[:1].upper() + figure[1:], goal, measured, verdict])
    return table(["Figure", "Target", "Measured", "Verdict"], rows, 4)
