"""`memlane build`: compiles the PyTorch plug-in ahead of its first use."""

import importlib
import importlib.util

from rich.console import Console

from memlane._cli.text import CommandError


def build() -> None:
    """Build the PyTorch plug-in ahead of its first use."""
    if importlib.util.find_spec("torch") is None:
        raise CommandError("build: PyTorch is not installed, and only its plug-in needs building")
    with Console(stderr=True).status("Building the PyTorch plug-in"):
        path = importlib.import_module("memlane.torch").build()
    print(path)
