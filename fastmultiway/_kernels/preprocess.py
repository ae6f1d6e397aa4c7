"""Centring and scaling in place, with missing cells as NaN and weights on one mode."""

import math

from .arrays import ConstIntegers, ConstVector, Vector, fill, flat, new_vector, zeros
from .compiler import kernel, routine
from .products import view_from


@kernel
def center_across(
    cells: Vector, view: tuple[int, int, int], weights: ConstVector, means: Vector
) -> None:
    """Centre each fibre along the middle axis, and write its mean. ``weights`` may be empty."""
    before, size, after = view
    work = zeros(2, after)
    sums, counts = work[0], work[1]
    fill(means, 0.0)
    for b in range(before):
        for _ in range(2):  # The second pass removes the rounding error of a large mean.
            fill(flat(work), 0.0)
            for i in range(size):
                weight, row = weights[i] if weights.size else 1.0, cells[(b * size + i) * after :]
                for a in range(after):
                    seen = row[a] == row[a]
                    sums[a] += weight * row[a] if seen else 0.0
                    counts[a] += weight if seen else 0.0
            for a in range(after):
                sums[a] = sums[a] / counts[a] if counts[a] > 0.0 else 0.0
                means[b * after + a] += sums[a]
            for i in range(size):
                row = cells[(b * size + i) * after :]
                for a in range(after):
                    row[a] -= sums[a]


@routine
def mean_squares(
    cells: ConstVector, shape: ConstIntegers, mode: int, weights: ConstVector, weighted: int
) -> Vector:
    """The mean square of each slice of a mode, under weights on the mode ``weighted``."""
    before, size, after = view_from(shape, mode)
    work = zeros(2, size)
    _, n_weights, period = view_from(shape, weighted)
    uniform = weights.size == 0 or weighted == mode
    run = after if uniform else min(after, period)  # Cells in a row that share a weight.
    position = level = 0
    for b in range(before):
        for i in range(size):
            for start in range(0, after, run):
                row, total, count = cells[(b * size + i) * after + start :], 0.0, 0.0
                for a in range(run):
                    seen = row[a] == row[a]
                    total += row[a] * row[a] if seen else 0.0
                    count += 1.0 if seen else 0.0
                weight = 1.0 if uniform else weights[level]
                work[0, i] += weight * total
                work[1, i] += weight * count
                position += run
                if position == period:
                    position, level = 0, level + 1 if level + 1 < n_weights else 0
    for i in range(size):
        work[0, i] = work[0, i] / work[1, i] if work[1, i] > 0.0 else 0.0
    return work[0]


@kernel
def preprocess(
    cells: Vector,
    shape: ConstIntegers,
    center: ConstIntegers,
    scale: ConstIntegers,
    weights: ConstVector,
    weighted: int,
    learned: Vector,
) -> None:
    """Centre across some modes, then scale the slices of others to mean square 1.

    Writes each step's means or scales end to end into ``learned``. A slice that only rounding
    error keeps from zero becomes zero, with scale 0.
    """
    floors, at = new_vector(learned.size), 0
    for k in range(scale.size):
        raw = mean_squares(cells, shape, scale[k], weights, weighted)
        for i in range(raw.size):
            floors[at + i] = 1e-29 * raw[i] if k == 0 else 1e-29
        at += raw.size
    at = 0
    for k in range(center.size):
        view = view_from(shape, center[k])
        own = weights if center[k] == weighted else weights[:0]
        center_across(cells, view, own, learned[at : at + view[0] * view[2]])
        at += view[0] * view[2]
    start = at
    for k in range(scale.size):
        before, size, after = view_from(shape, scale[k])
        inverse = mean_squares(cells, shape, scale[k], weights, weighted)
        for i in range(size):
            learned[at] = math.sqrt(inverse[i]) if inverse[i] > floors[at - start] else 0.0
            inverse[i] = 1.0 / learned[at] if learned[at] > 0.0 else 0.0
            at += 1
        for b in range(before):
            for i in range(size):
                row = cells[(b * size + i) * after :]
                for a in range(after):
                    row[a] *= inverse[i]
