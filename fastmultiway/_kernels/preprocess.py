"""Centring and scaling in place, with missing cells as NaN and weights on one mode."""

import math

from .._compiler.arrays import ConstIntegers, ConstVector, Vector, fill, flat, new_vector, zeros
from .._compiler.decorators import kernel, routine
from .products import view_from

_MANY_SLABS = 8  # With these, it pays to treat a slab as one long line.


@routine
def _observed_sums(values: ConstVector, weights: ConstVector) -> tuple[float, float, float]:
    """The weighted count, sum and sum of squares of the cells that are not NaN."""
    count = total = squares = 0.0
    for i in range(values.size):
        value, weight = values[i], weights[i] if weights.size else 1.0
        count += weight if value == value else 0.0
        total += weight * value if value == value else 0.0
        squares += weight * value * value if value == value else 0.0
    return count, total, squares


@routine
def _center_fibre(fibre: Vector, weights: ConstVector) -> float:
    count, total, _ = _observed_sums(fibre, weights)
    mean = total / count if count > 0.0 else 0.0
    for i in range(fibre.size):
        fibre[i] -= mean
    return mean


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
            if after == 1:
                means[b] += _center_fibre(cells[b * size : (b + 1) * size], weights)
                continue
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
    sums, counts = work[0], work[1]
    position = level = 0
    by_line = after == 1 or (before >= _MANY_SLABS and (uniform or weighted < mode))
    lines = zeros(2, size * after if by_line else 0)
    for b in range(before):
        if by_line:
            weight = 1.0 if uniform else weights[b * size * after // period % n_weights]
            row, line_sums, line_counts = cells[b * size * after :], lines[0], lines[1]
            for c in range(size * after):
                line_sums[c] += weight * row[c] * row[c] if row[c] == row[c] else 0.0
                line_counts[c] += weight if row[c] == row[c] else 0.0
            continue
        for i in range(size):
            for start in range((b * size + i) * after, (b * size + i + 1) * after, run):
                count, _, squares = _observed_sums(cells[start : start + run], weights[:0])
                weight = 1.0 if uniform else weights[level]
                sums[i] += weight * squares
                counts[i] += weight * count
                position += run
                if position == period:
                    position, level = 0, level + 1 if level + 1 < n_weights else 0
    for i in range(size):
        for c in range(i * after, (i + 1) * after if by_line else 0):
            sums[i], counts[i] = sums[i] + lines[0, c], counts[i] + lines[1, c]
        work[0, i] = work[0, i] / work[1, i] if work[1, i] > 0.0 else 0.0
    return work[0]


@routine
def scale_slices(cells: Vector, view: tuple[int, int, int], factors: ConstVector) -> None:
    """``cells[b, i, a] *= factors[i]``."""
    before, size, after = view
    if before < _MANY_SLABS:
        for row in range(before * size):
            line, factor = cells[row * after :], factors[row % size]
            for a in range(after):
                line[a] *= factor
        return
    spread = new_vector(size * after)
    for i in range(size):
        fill(spread[i * after : (i + 1) * after], factors[i])
    for b in range(before):
        slab = cells[b * spread.size :]
        for c in range(spread.size):
            slab[c] *= spread[c]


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
        scale_slices(cells, (before, size, after), inverse)
