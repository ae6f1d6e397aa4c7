"""What every benchmark is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """A call, and how wrong its result is."""

    run: partial[Any]
    loss: Callable[[Any], float]


def unexplained(fit: Any) -> float:
    return 1.0 - float(np.sum(fit.explained))
