"""The lengths of columns and slices, and how columns compare whatever their lengths."""

import math

from .._compiler.arrays import ConstMatrix, ConstVector, Matrix, Vector, flat, new_matrix, zeros
from .._compiler.decorators import kernel
from .matmul import cross


@kernel
def to_unit_length(factor: ConstMatrix) -> tuple[Matrix, Vector]:
    """A factor (I, R) with columns of length 1, and their lengths before. Zeros stay zero."""
    units, lengths = new_matrix(len(factor), factor.shape[1]), flat(zeros(1, factor.shape[1]))
    for r in range(lengths.size):
        square = 0.0
        for i in range(len(factor)):
            square += factor[i, r] * factor[i, r]
        lengths[r] = math.sqrt(square)
        for i in range(len(factor)):
            units[i, r] = factor[i, r] / lengths[r] if square > 0.0 else 0.0
    return units, lengths


@kernel
def largest_cosine(factor: ConstMatrix) -> float:
    """The largest absolute cosine between two columns of a factor."""
    units = to_unit_length(factor)[0]
    cosines, largest = cross(units, units), 0.0
    for r in range(len(cosines)):
        for s in range(r):
            largest = max(largest, abs(cosines[r, s]))
    return largest


@kernel
def slice_squares(cells: ConstVector, view: tuple[int, int, int]) -> Vector:
    """``Σ cells[:, i, :]²`` for each i, without the NaN cells."""
    before, size, after = view
    sums = flat(zeros(1, size))
    for b in range(before):
        slab = cells[b * size * after :]
        if after == 1:
            for i in range(size):
                sums[i] += slab[i] * slab[i] if slab[i] == slab[i] else 0.0
            continue
        for i in range(size):
            line, total = slab[i * after :], 0.0
            for a in range(after):
                total += line[a] * line[a] if line[a] == line[a] else 0.0
            sums[i] += total
    return sums
