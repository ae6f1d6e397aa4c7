"""Centring and scaling that are applied to the small side of a product, and never to the tensor.

Together they multiply a mode by ``P = diag(factors)·(I − 1·sharesᵀ)``. Contracting that mode with
A is then contracting the raw cells with PᵀA, and the other modes' P can wait for the result.
"""

from typing import NamedTuple

import numpy as np

from .._compiler.arrays import ConstMatrix, Matrix, Vector, fill, new_vector, pointer
from .._compiler.decorators import inline, routine

# A table starts with the number of steps, that of patched cells, and the addresses of the patch's
# places and values. The fields of each step follow.
_HEADER, _FIELDS = 4, 6


class Step(NamedTuple):
    """One mode's P."""

    before: int
    size: int
    after: int
    shares: int  # The address of `size` numbers that sum to 1, or 0 for no centring.
    means: int  # The address of the (before, after) means that the centring removes.
    factors: int  # The address of `size` numbers.


@inline
def count_steps(table: int) -> int:
    return pointer(table, np.int64)[0] if table else 0  # type: ignore[no-any-return]


@inline
def count_patched(table: int) -> int:
    return pointer(table, np.int64)[1] if table else 0  # type: ignore[no-any-return]


@inline
def patched_cell(table: int, index: int, size: int, after: int) -> tuple[int, int, int, float]:
    """Where a cell of the patch lies in a view (before, size, after), and what is added to it."""
    header = pointer(table, np.int64)
    row, a = divmod(pointer(header[2], np.int64)[index], after)
    b, i = divmod(row, size)
    return b, i, a, pointer(header[3], np.float64)[index]


@routine
def contract_patch(
    table: int, view: tuple[int, int, int], matrix: ConstMatrix, out: Vector
) -> None:
    """``out[b, r, a] += Σ_i patch[b, i, a] · matrix[i, r]``."""
    rank, after = matrix.shape[1], view[2]
    for index in range(count_patched(table)):
        b, i, a, value = patched_cell(table, index, view[1], after)
        for r in range(rank):
            out[(b * rank + r) * after + a] += value * matrix[i, r]


@routine
def step_at(table: int, index: int) -> Step:
    """One step of the table at an address."""
    row = pointer(table + 8 * (_HEADER + _FIELDS * index), np.int64)
    return Step(row[0], row[1], row[2], row[3], row[4], row[5])


@routine
def fold_into(step: Step, matrix: Matrix) -> None:
    """``matrix = Pᵀ·matrix``, of shape (size, R)."""
    factors, sums = pointer(step.factors, np.float64), new_vector(matrix.shape[1])
    fill(sums, 0.0)
    for i in range(step.size):
        for r in range(sums.size):
            matrix[i, r] *= factors[i]
            sums[r] += matrix[i, r]
    for i in range(step.size if step.shares else 0):
        share = pointer(step.shares, np.float64)[i]
        for r in range(sums.size):
            matrix[i, r] -= share * sums[r]


@routine
def apply_along(step: Step, cells: Vector, before: int, after: int) -> None:
    """Multiply the middle axis of cells of shape (before, size, after) by P."""
    factors, means = pointer(step.factors, np.float64), new_vector(after)
    fill(means, 0.0)
    for b in range(before):
        start = b * step.size * after
        if step.shares:
            shares = pointer(step.shares, np.float64)
            fill(means, 0.0)
            for i in range(step.size):
                share, at = shares[i], start + i * after
                for a in range(after):
                    means[a] += share * cells[np.uint64(at + a)]
        for i in range(step.size):
            factor, at = factors[i], start + i * after
            for a in range(after):
                cells[np.uint64(at + a)] = (cells[np.uint64(at + a)] - means[a]) * factor


@inline
def _mean_of(step: Step, cell: int) -> int:
    return cell // (step.size * step.after) * step.after + cell % step.after


@routine
def preprocess_fibre(table: int, start: int, stride: int, sample: Matrix, column: int) -> None:
    """Preprocess a column that holds the raw cells ``start + i·stride``, for each row i."""
    for k in range(count_steps(table)):
        step = step_at(table, k)
        if step.shares:
            means, first = pointer(step.means, np.float64), _mean_of(step, start)
            hop = _mean_of(step, start + stride) - first
            for i in range(len(sample)):
                sample[i, column] -= means[first + i * hop]
    for k in range(count_steps(table)):
        step = step_at(table, k)
        factors, first = pointer(step.factors, np.float64), start // step.after % step.size
        hop = (start + stride) // step.after % step.size - first
        for i in range(len(sample)):
            sample[i, column] *= factors[first + i * hop]
