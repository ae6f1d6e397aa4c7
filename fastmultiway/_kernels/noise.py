"""The size of the noise in each sample and each row, unmoved by wild cells.

Cells have NaN in the gaps. See "Noise" in docs/methods.md.
"""

import math
from typing import NamedTuple

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    new_integers,
    new_vector,
    zeros,
)
from .._compiler.decorators import inline, kernel, routine

CLIP = 3.0  # In SDs. Normal noise loses half a percent of its variance.
_OUTLYING = 3.5  # A log variance this many SDs from the others is no sampling error.


class Scales(NamedTuple):
    """A number for each row of two modes, of cells that are cut into lines after the earlier."""

    outer: ConstVector  # Line i has the number ``outer[i % outer.size]``.
    inner: ConstVector  # Along a line, these repeat,
    run: int  # and each holds for this many cells.


@routine
def _along_line(scales: Scales, length: int) -> Vector:
    """The inner number of each cell of a line."""
    line = new_vector(length)
    for start in range(0, length, scales.inner.size * scales.run):
        for j in range(scales.inner.size):
            for a in range(scales.run):
                line[start + j * scales.run + a] = scales.inner[j]
    return line


@kernel
def clipped_squares(cells: ConstMatrix, inverses: Scales, clip: float) -> tuple[Matrix, Matrix]:
    """Add up ``min(x² / variance, clip²)``, given the inverses of the variance's two factors.

    Returns a line of sums and one of counts, for the outer mode and for the inner one.
    """
    length, limit = cells.shape[1], clip * clip
    inner = _along_line(inverses, length)
    by_outer = zeros(2, inverses.outer.size)
    by_cell = zeros(2, length)
    sums, counts = by_cell[0], by_cell[1]
    for i in range(len(cells)):
        line, outer = cells[i], inverses.outer[i % inverses.outer.size]
        total = count = 0.0
        for c in range(length if outer > 0.0 else 0):
            square = line[c] * line[c] * inner[c] * outer
            seen = 1.0 if square == square and inner[c] > 0.0 else 0.0
            square = 0.0 if square != square else square if square < limit else limit
            sums[c], counts[c] = sums[c] + square, counts[c] + seen
            total, count = total + square, count + seen
        by_outer[0, i % inverses.outer.size] += total
        by_outer[1, i % inverses.outer.size] += count
    by_inner = zeros(2, inverses.inner.size)
    for start in range(0, length, inverses.inner.size * inverses.run):
        for j in range(inverses.inner.size):
            for c in range(start + j * inverses.run, start + (j + 1) * inverses.run):
                by_inner[0, j] += sums[c]
                by_inner[1, j] += counts[c]
    return by_outer, by_inner


@kernel
def clip_cells(cells: Matrix, scales: Scales) -> tuple[Integers, Vector]:
    """Hold each cell within `CLIP` times the product of its two scales.

    Returns the places of the cells that this changes, and the changes.
    """
    inner, count = _along_line(scales, cells.shape[1]), 0
    for i in range(len(cells)):
        line, outer = cells[i], CLIP * scales.outer[i % scales.outer.size]
        for c in range(line.size):
            count += 1 if abs(line[c]) > outer * inner[c] else 0
    places, changes, found = new_integers(count), new_vector(count), 0
    for i in range(len(cells)):
        line, outer = cells[i], CLIP * scales.outer[i % scales.outer.size]
        for c in range(line.size):
            if abs(line[c]) > outer * inner[c] and found < count:  # Rounding may differ.
                clipped = math.copysign(outer * inner[c], line[c])
                places[found], changes[found] = i * line.size + c, clipped - line[c]
                line[c], found = clipped, found + 1
    return places[:found], changes[:found]


@kernel
def rescale_cells(cells: Matrix, factors: Scales) -> None:
    """Multiply each cell by its two factors, and set the gaps to zero."""
    inner = _along_line(factors, cells.shape[1])
    for i in range(len(cells)):
        line, outer = cells[i], factors.outer[i % factors.outer.size]
        for c in range(line.size):
            line[c] = line[c] * outer * inner[c] if line[c] == line[c] else 0.0


@inline
def _sampling_variance(freedom: float) -> float:
    """Of the log of a variance with these degrees of freedom: the trigamma function at half."""
    return 2.0 / freedom + 2.0 / freedom**2 + 4.0 / (3.0 * freedom**3)


@kernel
def pool_variances(variances: ConstVector, freedom: float) -> tuple[float, float]:
    """The mean log of the positive variances, and the share of their spread that is real."""
    count = center = spread = 0.0
    for variance in variances:
        if variance > 0.0:
            count, center = count + 1.0, center + math.log(variance)
    if count < 2.0:
        return center, 1.0
    center /= count
    for variance in variances:
        if variance > 0.0:
            spread += (math.log(variance) - center) ** 2 / (count - 1.0)
    sampling = _sampling_variance(freedom)
    return center, max(1.0 / count, 1.0 - sampling / max(spread, sampling))


@kernel
def moderate(variances: Vector, freedom: float, center: float, share: float) -> None:
    """Keep this share of each log variance's distance from the centre."""
    reach = _OUTLYING * math.sqrt(_sampling_variance(freedom) / max(1.0 - share, 1e-12))
    for j in range(variances.size):
        distance = math.log(variances[j]) - center if variances[j] > 0.0 else math.inf
        if abs(distance) < reach:
            # The mean log of a variance lies 1/freedom below the log of its mean.
            variances[j] = math.exp(center + share * distance + (1.0 - share) / freedom)
