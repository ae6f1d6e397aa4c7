"""Comparing the columns of factors, whatever their lengths."""

import math

from .._compiler.arrays import ConstIntegers, ConstMatrix, Matrix, Vector, flat, new_matrix, zeros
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
def signed_columns(units: ConstMatrix, scores: ConstMatrix, match: ConstIntegers) -> Matrix:
    """Column r is ``units[:, match[r]]`` times the sign of ``scores[r, match[r]]``."""
    matched = new_matrix(len(units), match.size)
    for r in range(match.size):
        sign = -1.0 if scores[r, match[r]] < 0.0 else 1.0
        for i in range(len(units)):
            matched[i, r] = sign * units[i, match[r]]
    return matched
