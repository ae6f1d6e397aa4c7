"""Which of many p-values pass."""

from typing import Any

import numpy as np

from .._data import checks
from .._data.checks import Array

FALSE_ALARM = 0.05  # The chance that any row of a mode passes by noise alone.


def read_rate(false_discovery: Any) -> float | None:
    if false_discovery is None:
        return None
    return checks.real(false_discovery, "false_discovery", 0.5, positive=True)


def cutoff_for(p_values: Array, rate: float | None) -> float:
    """The largest p-value that passes: Bonferroni's, or Benjamini and Hochberg's at this rate."""
    if rate is None:
        return FALSE_ALARM / len(p_values)
    levels = rate * np.arange(1, len(p_values) + 1) / len(p_values)
    return float(levels.max(where=np.sort(p_values) <= levels, initial=levels[0]))
