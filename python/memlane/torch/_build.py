"""Builds the plug-in for the installed PyTorch."""

from pathlib import Path

import torch

from memlane._frameworks import build_cache
from memlane.torch._compiler import SOURCE_FOLDER, recipe, require_supported_torch


def find_or_build(*, retries: bool) -> Path:
    require_supported_torch()
    facts = (torch.version.git_version, torch.version.cuda)
    plugin = build_cache.Plugin("torch", "PyTorch", torch.__version__, facts, SOURCE_FOLDER, recipe)
    return build_cache.find_or_build(plugin, retries=retries)


def build() -> Path:
    """Compiles the plug-in for the installed PyTorch, unless it is cached, and gives its path.

    It needs no GPU. Raises `BuildError`.
    """
    return find_or_build(retries=True)
