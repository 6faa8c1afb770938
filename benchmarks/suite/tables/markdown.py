"""Tables, and the figures in them."""

from collections.abc import Iterable, Sequence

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
