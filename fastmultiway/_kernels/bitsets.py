"""Jaccard indices between sets that are packed 64 members to a word.

``panels[p, w, s]`` is word ``w`` of set ``p * PANEL + s``. So vectors run across sets, which serves
short sets as well as long ones, and a tile reads memory in order.
"""

from typing import Annotated

import numpy as np
from numba import prange, types
from numpy.typing import NDArray

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    as_int,
    matrix_at,
    new_integers,
    new_matrix,
)
from .._compiler.bits import PANEL, count_shared_bits
from .._compiler.decorators import inline, kernel, parallel_kernel
from .._compiler.lanes import LANES

Panels = Annotated[NDArray[np.int64], types.Array(types.int64, 3, "C")]

BAND = 64  # Sets that stay in cache while all earlier ones pass by. A multiple of `PANEL`.


@inline
def _score(
    shared: ConstIntegers, sizes: ConstVector, repeats: ConstVector, s: int, start: int, out: Vector
) -> float:
    """``out[j] = J(s, start + j)``. Returns ``Σ repeats[t] · J(s, t)`` over these sets t > s."""
    own, others, copies, total = sizes[s], sizes[start:], repeats[start:], 0.0
    for j in range(out.size):
        union = own + others[j] - shared[j]
        out[j] = index = shared[j] / union if union > 0.0 else 1.0
        total += index * copies[j] * (start + j > s)
    return total


@inline
def _store_tile(indices: ConstMatrix, top: int, start: int, stop: int, matrix: Matrix) -> None:
    """Write rows from ``top``, and columns ``start:stop``, on both sides of the diagonal."""
    height = min(LANES, stop - top)
    for i in range(height):
        row = matrix[top + i, start:stop]
        for j in range(row.size):
            row[j] = indices[i, j]
    for j in range(stop - start):
        row = matrix[start + j, top:]
        for i in range(height):
            row[i] = indices[i, j]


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
    indices = new_matrix(LANES, BAND)
    for band in range(first, last):
        stop, total = min((band + 1) * BAND, sizes.size), 0.0
        for top in range(0, stop, LANES):
            start = max(band * BAND, top // PANEL * PANEL)  # Earlier sets of the band are done.
            for at in range(start, stop, PANEL):
                left, right = panels[top // PANEL], panels[at // PANEL]
                count_shared_bits(left, top % PANEL, right, shared, at - start)
            for i in range(min(LANES, stop - top)):
                s, row = top + i, indices[i]
                total += repeats[s] * _score(
                    shared[i], sizes, repeats, s, start, row[: stop - start]
                )
            if matrix.size:
                _store_tile(indices, top, start, stop, matrix)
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
