"""Missing cells."""

from typing import Annotated, Any

from numba import types

from .._compiler.arrays import ConstVector, Vector
from .._compiler.decorators import kernel

Flags = Annotated[Any, types.Array(types.boolean, 1, "C")]


@kernel
def clear_gaps(source: ConstVector, cells: Vector) -> None:
    """Copy cells, with 0 for NaN. The two may be the same array."""
    for i in range(source.size):
        cells[i] = source[i] if source[i] == source[i] else 0.0


@kernel
def shift_observed(
    source: ConstVector,
    seen: Flags,
    view: tuple[int, int, int],
    shift: ConstVector,
    cells: Vector,
    lines: tuple[int, int],
) -> None:
    """``cells[b, i, a] = source[b, i, a] − shift[b, a]``, or 0 in a gap. It can work in place.

    It covers this range of the pairs (b, i).
    """
    _, size, after = view
    for at in range(lines[0], lines[1]):
        own, start = shift[at // size * after :], at * after
        given, flags, line = source[start:], seen[start:], cells[start:]
        for a in range(after):
            line[a] = given[a] - own[a] if flags[a] else 0.0
