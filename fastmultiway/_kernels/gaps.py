"""Missing cells: finding them, and filling them from a model."""

import math
from typing import NamedTuple

import numpy as np

from .arrays import (
    ConstVector,
    Integers,
    Vector,
    as_int,
    flat,
    matrix_at,
    new_matrix,
    pointer,
    transpose,
)
from .compiler import kernel, routine
from .matmul import matmul_into
from .products import Tensor
from .projection import ALL_MODES, Workspace, core_shape, factor_of, multiply, project

SHRINKAGE = 0.1  # Imputed cells are the model times 1 - SHRINKAGE * (1 - explained).
_BLOCK_CELLS = 1 << 11


class Gaps(NamedTuple):
    places: Integers  # Flat indices, rising.
    targets: Vector  # What filled them last, before extrapolation.
    peak: float  # The largest observed magnitude.


@kernel
def clear_gaps(source: ConstVector, cells: Vector, places: Integers) -> tuple[int, float]:
    """Copy cells with 0 for NaN, and list those. Return their count and the largest magnitude."""
    count, peak = 0, 0.0
    for start in range(0, source.size, _BLOCK_CELLS):
        given, copied = source[start : start + _BLOCK_CELLS], cells[start:]
        for i in range(given.size):
            places[np.uint64(count)] = start + i
            count += given[i] != given[i]
        bits = 0  # Integers order as magnitudes do, and their maximum vectorises.
        for i in range(given.size):
            copied[i] = value = given[i] if given[i] == given[i] else 0.0
            bits = max(bits, int(np.float64(abs(value)).view(np.int64)))
        peak = max(peak, np.int64(bits).view(np.float64))
    return count, peak


@routine
def _fill(
    x: Tensor,
    gaps: Gaps,
    model: ConstVector,
    start: int,
    first: int,
    steps: tuple[float, float, float],
) -> tuple[int, float, float, float]:
    """Fill the gaps from number ``first`` on that lie in a block of the model."""
    (places, targets, peak), (keep, relaxation, momentum) = gaps, steps
    # Shrinkage toward zero is too weak to hold uncentred data, so cap what an inexact fit imputes.
    limit = peak * (1.2 + 1e-4 / (1.0 - keep))
    cells, k, end = pointer(x.address, np.float64), np.uint64(first), start + model.size
    fitted = surplus = distance = 0.0
    while k < np.uint64(places.size) and places[k] < end:
        place = places[k]
        value, old = model[np.uint64(place - start)], cells[place]
        target = keep * value
        if abs(target) > limit:
            fitted += (abs(target) - limit) ** 2 / (keep * (1.0 - keep))
            target = math.copysign(limit, target)
        fitted += value * value
        surplus += value * (value - 2.0 * old)
        distance += (target - old) * (target - old)
        target += relaxation * (target - old)
        cells[place], targets[k] = target + momentum * (target - targets[k]), target
        k += np.uint64(1)
    return as_int(k), fitted, surplus, distance


@kernel
def impute(
    x: Tensor, work: Workspace, bases: Vector, gaps: Gaps, keep: float, momentum: float
) -> tuple[float, float, float]:
    """Fill the gaps with ``keep`` times the model, extrapolated. The model is never formed whole.

    Returns three sums of squares over the gaps: of the model, of the residuals less that of the
    imputed cells, and of the distance that those cells had left to go.
    """
    modes, last = work.modes, work.modes.size - 1
    shape, rest = core_shape(modes), flat(project(x, work, ALL_MODES))
    for k in range(modes.size):
        m = modes[last - k].cheapest
        if modes[m].rank > 0 and m != last:
            rest = multiply(rest, shape, m, transpose(factor_of(bases, modes, m)), 0)
    size, rank = modes[last].length, shape[last]
    profiles, rows = transpose(factor_of(bases, modes, last)), rest.size // rank
    block = new_matrix(min(rows, max(4, _BLOCK_CELLS // size)), size)
    # A plain step closes only the observed share of the distance. Much more would be unstable.
    steps = keep, min(0.3, gaps.places.size / (rows * size - gaps.places.size)), momentum
    done, fitted, surplus, distance = 0, 0.0, 0.0, 0.0
    for row in range(0, rows, len(block)):
        model = matrix_at(rest, row * rank, min(len(block), rows - row), rank)
        if profiles.size:
            matmul_into(model, profiles, block[: len(model)])
            model = block[: len(model)]
        done, more, extra, moved = _fill(x, gaps, flat(model), row * size, done, steps)
        fitted, surplus, distance = fitted + more, surplus + extra, distance + moved
    work.partial[-1] = -1.0
    return fitted, surplus, distance
