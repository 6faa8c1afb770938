"""`memlane build`: compiles plug-ins ahead of their first use."""

import importlib
import importlib.util

from rich.console import Console

from memlane._cli.text import CommandError

# For each package, its name in prose and the module that has its `build`.
_COMPILED = {
    "torch": ("PyTorch", "memlane.torch"),
    "rmm": ("RMM", "memlane._frameworks.rmm_resource"),
}


def build() -> None:
    """Build the plug-ins for PyTorch and RMM ahead of their first use."""
    installed = [each for package, each in _COMPILED.items() if importlib.util.find_spec(package)]
    if not installed:
        raise CommandError(
            "build: PyTorch is not installed, nor is RMM, and only their plug-ins need building"
        )
    for framework, module in installed:
        with Console(stderr=True).status(f"Building the {framework} plug-in"):
            path = importlib.import_module(module).build()
        print(path)
