"""Missing cells."""

from .._compiler.arrays import ConstVector, Vector
from .._compiler.decorators import kernel


@kernel
def clear_gaps(source: ConstVector, cells: Vector) -> None:
    """Copy cells, with 0 for NaN. The two may be the same array."""
    for i in range(source.size):
        cells[i] = source[i] if source[i] == source[i] else 0.0
