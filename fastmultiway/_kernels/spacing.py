"""Finding a column whose values are evenly spaced, as row numbers and wavelengths are."""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from .._compiler.arrays import Integers, new_integers
from .._compiler.decorators import inline, kernel

Table = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "A", readonly=True)]

FEWEST_ROWS = 10
# In steps, since rounded wavelengths stray from their grid. Ten uniform random values all fall
# this near one in 8! · (0.2 / 9)^8 of columns, which is two in a billion.
_OFF_GRID = 0.1


@inline
def _fills_grid(values: Table, column: int, low: float, step: float, taken: Integers) -> bool:
    for row in range(values.shape[0]):
        place = (values[row, column] - low) / step
        if not math.isnan(place):
            nearest = int(place + 0.5)
            if abs(place - nearest) > _OFF_GRID or taken[nearest] == column:
                return False
            taken[nearest] = column
    return True


@kernel
def next_even_column(values: Table, first: int) -> int:
    """The next column of ``values`` (n, p) whose m numbers are ``low + step · (0, ..., m − 1)``.

    They may come in any order, and NaN is skipped. Returns p if none from ``first`` on is.
    """
    taken = new_integers(values.shape[0])  # The last column to have filled each place.
    for row in range(values.shape[0]):
        taken[row] = -1
    for column in range(first, values.shape[1]):
        low, high, count = math.inf, -math.inf, 0
        for row in range(values.shape[0]):
            value = values[row, column]
            low, high = value if value < low else low, value if value > high else high
            count += not math.isnan(value)
        if count >= FEWEST_ROWS and 1e-300 < high - low < math.inf:
            step = (high - low) / (count - 1)
            if _fills_grid(values, column, low, step, taken):
                return column
    return values.shape[1]
