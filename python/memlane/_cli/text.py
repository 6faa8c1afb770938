"""Figures and messages as plain text."""


class CommandError(Exception):
    """A failure with an exit status of its own."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def one_line(text: str) -> str:
    """Joins the lines, and spells out what a terminal would act on."""
    joined = " ".join(line.strip() for line in text.splitlines() if line.strip())
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in joined)


def format_bytes(size: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{size / (1 << power):.2f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{size} B"
