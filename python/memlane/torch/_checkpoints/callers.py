"""Lets a hook see the library function that called it."""

import sys
from collections.abc import Mapping
from types import FrameType, ModuleType
from typing import Any


def _is_in(frame: FrameType, module: ModuleType, function: str) -> bool:
    return frame.f_globals is vars(module) and frame.f_code.co_name == function


def is_called_by(module: ModuleType, function: str) -> bool:
    return _is_in(sys._getframe(2), module, function)


def variables_of_caller(module: ModuleType, function: str) -> Mapping[str, Any]:
    """Empty if the hook was called from anywhere else."""
    frame = sys._getframe(2)
    return frame.f_locals if _is_in(frame, module, function) else {}
