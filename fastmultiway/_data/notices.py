"""Warnings, and the import of optional packages."""

import importlib
import sys
import warnings
from types import FrameType
from typing import Any

_PACKAGE = __name__.partition(".")[0]


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged. Its result has ``converged=False``."""


class DegeneracyWarning(UserWarning):
    """Part of the data or the model is empty: a constant slice, or a vanished component."""


def warn(message: str, category: type[Warning] = DegeneracyWarning) -> None:
    """Warn at the user's line, however deep the call is."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        extra = {"matplotlib": "plot", "sklearn": "sklearn"}.get(package, "labels")
        raise ImportError(
            f'This needs {package}, from the "{extra}" extra. Install it with: '
            f'pip install "fastmultiway[{extra}]"'
        ) from error


def is_from(value: Any, module: str, kind: str) -> bool:
    """``isinstance`` for a class of an optional package, without importing that package."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))
