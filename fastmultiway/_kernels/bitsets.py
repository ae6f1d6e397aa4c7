"""Jaccard indices between sets that are packed 64 members to a word.

``words[w, s]`` is word ``w`` of set ``s``, so the inner loop runs across sets and vectorises
for short sets as well as long ones.
"""

from typing import Annotated, Any

import numpy as np
from numba import prange, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from .._compiler.arrays import ConstVector, Matrix, Vector, as_int, new_integers
from .._compiler.decorators import kernel, parallel_kernel, routine

Words = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]

WORD_GROUP = 4  # The number of words must be a multiple of this.
BAND = 64


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.ctpop(values[0])


@routine
def _band_overlaps(words: Words, start: int, row: int, shared: Words) -> None:
    """Count what set ``row`` shares with each set of the band from ``start``."""
    count = min(BAND, words.shape[1] - start)
    for j in range(count):
        shared[0, j] = 0
    for w in range(0, words.shape[0], WORD_GROUP):
        a, b, c, d = words[w, row], words[w + 1, row], words[w + 2, row], words[w + 3, row]
        first, second = words[w, start:], words[w + 1, start:]
        third, fourth = words[w + 2, start:], words[w + 3, start:]
        for j in range(count):
            pair = _popcount(a & first[j]) + _popcount(b & second[j])
            shared[0, j] += pair + _popcount(c & third[j]) + _popcount(d & fourth[j])


@kernel
def compare_bands(
    words: Words,
    sizes: ConstVector,
    repeats: ConstVector,
    matrix: Matrix,
    sums: Vector,
    first: int,
    last: int,
) -> None:
    """Compare each band of sets with itself and with all earlier sets.

    Fills ``matrix`` unless it is empty. ``sums[band]`` adds up the indices of the band's distinct
    pairs, each as often as its sets are repeated.
    """
    n_sets = words.shape[1]
    shared = new_integers(BAND).reshape(1, BAND)
    for band in range(first, last):
        start = band * BAND
        count, total = min(BAND, n_sets - start), 0.0
        for row in range(start + count):
            _band_overlaps(words, start, row, shared)
            for j in range(max(0, row - start), count):
                other = start + j
                union = sizes[row] + sizes[other] - shared[0, j]
                index = shared[0, j] / union if union > 0.0 else 1.0
                total += index * repeats[row] * repeats[other] if other != row else 0.0
                if matrix.size:
                    matrix[row, other] = matrix[other, row] = index
        sums[band] = total


@parallel_kernel
def compare_bands_in_parallel(
    words: Words,
    sizes: ConstVector,
    repeats: ConstVector,
    matrix: Matrix,
    sums: Vector,
    first: int,
    last: int,
) -> None:
    for turn in prange(last - first):
        # Later bands cost more, so alternate between the ends to give threads equal shares.
        step = as_int(turn)
        band = first + step // 2 if step % 2 == 0 else last - 1 - step // 2
        compare_bands(words, sizes, repeats, matrix, sums, band, band + 1)
