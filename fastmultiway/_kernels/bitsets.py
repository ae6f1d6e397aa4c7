"""Jaccard indices between sets that are packed 64 members to a word.

``panels[p, w, s]`` is word ``w`` of set ``p * PANEL + s``. So vectors run across sets, which serves
short sets as well as long ones, and a tile reads memory in order.
"""

from typing import Annotated

import numpy as np
from numba import prange, types
from numpy.typing import NDArray

from .._compiler.arrays import ConstVector, Matrix, Vector, as_int, matrix_at, new_integers
from .._compiler.bits import PANEL, count_shared_bits
from .._compiler.decorators import kernel, parallel_kernel
from .._compiler.lanes import LANES

Panels = Annotated[NDArray[np.int64], types.Array(types.int64, 3, "C")]

BAND = 64  # Sets that stay in cache while all earlier ones pass by. A multiple of `PANEL`.


@kernel
def compare_bands(
    panels: Panels,
    sizes: ConstVector,
    repeats: ConstVector,
    matrix: Matrix,
    sums: Vector,
    first: int,
    last: int,
) -> None:
    """``J(s, t) = |s ∩ t| / |s ∪ t|`` for each set t of these bands and each s up to it.

    ``sizes`` and ``repeats`` have a cell for each of the n sets. Fills ``matrix`` (n, n) unless it
    is empty, and sets ``sums[band] = Σ repeats[s] · repeats[t] · J(s, t)`` over s < t.
    """
    shared = matrix_at(new_integers(LANES * BAND), 0, LANES, BAND)
    for band in range(first, last):
        start, total = band * BAND, 0.0
        stop = min(start + BAND, sizes.size)
        for top in range(0, stop, LANES):
            for at in range(max(start, top // PANEL * PANEL), stop, PANEL):
                left, right = panels[top // PANEL], panels[at // PANEL]
                count_shared_bits(left, top % PANEL, right, shared, at - start)
            for s in range(top, min(top + LANES, stop)):
                for t in range(max(start, s), stop):
                    common = shared[s - top, t - start]
                    union = sizes[s] + sizes[t] - common
                    index = common / union if union > 0.0 else 1.0
                    total += index * repeats[s] * repeats[t] if t != s else 0.0
                    if matrix.size:
                        matrix[s, t] = matrix[t, s] = index
        sums[band] = total


@parallel_kernel
def compare_bands_in_parallel(
    panels: Panels,
    sizes: ConstVector,
    repeats: ConstVector,
    matrix: Matrix,
    sums: Vector,
    first: int,
    last: int,
) -> None:
    """`compare_bands`, with the bands shared among threads."""
    for turn in prange(last - first):
        # Later bands cost more, so alternate between the ends to give threads equal shares.
        step = as_int(turn)
        band = first + step // 2 if step % 2 == 0 else last - 1 - step // 2
        compare_bands(panels, sizes, repeats, matrix, sums, band, band + 1)
