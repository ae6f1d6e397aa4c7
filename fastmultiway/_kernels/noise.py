"""The size of the noise in each sample and each row, unmoved by wild cells.

Cells come as (samples, rest, rows), with NaN in the gaps. See "Noise" in docs/methods.md.
"""

import math

from .._compiler.arrays import ConstMatrix, ConstVector, Matrix, Vector, fill, flat
from .._compiler.decorators import inline, kernel

CLIP = 3.0  # In SDs. Normal noise loses half a percent of its variance.
_OUTLYING = 3.5  # A log variance this many SDs from the others is no sampling error.


@kernel
def clipped_squares(
    cells: ConstMatrix, samples: ConstVector, rows: ConstVector, by_sample: Matrix, by_row: Matrix
) -> None:
    """Add up ``min(x² / (samples[i]·rows[j]), CLIP²)``, given the inverses of those variances.

    ``cells`` has a line for each sample. Each output gets a line of sums and one of counts.
    """
    fill(flat(by_row), 0.0)
    sums, counts = by_row[0], by_row[1]
    for i in range(len(cells)):
        total = count = 0.0
        for start in range(0, cells.shape[1], rows.size):
            line = cells[i, start:]
            for j in range(rows.size):
                square = line[j] * line[j] * rows[j] * samples[i]
                seen = 1.0 if square == square and rows[j] > 0.0 else 0.0
                square = (square if square < CLIP * CLIP else CLIP * CLIP) * seen
                sums[j], counts[j] = sums[j] + square, counts[j] + seen
                total, count = total + square, count + seen
        by_sample[0, i], by_sample[1, i] = total, count


@kernel
def clip_cells(cells: Matrix, samples: ConstVector, rows: ConstVector) -> None:
    """Hold each cell within `CLIP` times its sample's scale times its row's."""
    for i in range(len(cells)):
        for start in range(0, cells.shape[1], rows.size):
            line = cells[i, start:]
            for j in range(rows.size):
                limit = CLIP * samples[i] * rows[j]
                line[j] = limit if line[j] > limit else -limit if line[j] < -limit else line[j]


@kernel
def rescale_cells(cells: Matrix, samples: ConstVector, rows: ConstVector) -> None:
    """Multiply each cell by its sample's factor and its row's, and set the gaps to zero."""
    for i in range(len(cells)):
        for start in range(0, cells.shape[1], rows.size):
            line = cells[i, start:]
            for j in range(rows.size):
                line[j] = line[j] * samples[i] * rows[j] if line[j] == line[j] else 0.0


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
