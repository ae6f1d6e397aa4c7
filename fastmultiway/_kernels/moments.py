"""The mean and the variance of every fibre along a mode, in one pass that writes no cell.

With shares w that sum to 1, and d = x − x₀ for a cell x₀ of the fibre, the mean is ``x₀ + Σ w·d``
and the variance ``Σ w·d² − (Σ w·d)²``. The shift keeps the digits however large the mean is, and
makes the variance of a constant exactly 0.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from .._compiler.arrays import as_int, pointer
from .._compiler.decorators import inline, kernel, parallel_kernel

WIDTH = 1024  # Fibres in a block. Their sums stay in the first-level cache.
_TOGETHER = 4  # Rows that are read side by side, which memory serves faster than one.


class Moments(NamedTuple):
    """A tensor of shape (before, size, after), cut into blocks of `WIDTH` along ``after``."""

    source: int  # An address, as `shares`, `means` and `variances` are.
    itemsize: int
    size: int
    after: int
    shares: int
    origin: int  # The index of x₀, which has the largest share.
    means: int  # (before, after), zero at first, as the variances are.
    variances: int


@inline
def _add_block(cells: Any, job: Moments, block: int) -> None:
    across = (job.after + WIDTH - 1) // WIDTH
    b, column = block // across, block % across * WIDTH
    width, start = min(WIDTH, job.after - column), b * job.size * job.after + column
    shares, origin = pointer(job.shares, np.float64), start + job.origin * job.after
    sums = pointer(job.means + 8 * (b * job.after + column), np.float64)
    squares = pointer(job.variances + 8 * (b * job.after + column), np.float64)
    if job.after == 1:
        first = second = 0.0
        for i in range(job.size):
            d = np.float64(cells[start + i]) - np.float64(cells[origin])
            first, second = first + shares[i] * d, second + shares[i] * d * d
        sums[0], squares[0] = first, second
    else:
        for i in range(0, job.size, _TOGETHER):
            # Past the end, the last row is read again, with no share.
            count = min(_TOGETHER, job.size - i)
            for a in range(width):
                first = second = 0.0
                for k in range(_TOGETHER):
                    row = i + min(k, count - 1)
                    share = shares[row] * (k < count)
                    d = np.float64(cells[start + row * job.after + a]) - np.float64(
                        cells[origin + a]
                    )
                    first, second = first + share * d, second + share * d * d
                sums[a] += first
                squares[a] += second
    for a in range(width):
        squares[a] -= sums[a] * sums[a]
        sums[a] += cells[origin + a]


@kernel
def add_moments(job: Moments, first: int, last: int) -> None:
    """Write the means and variances of these blocks."""
    for block in range(first, last):
        if job.itemsize == 8:
            _add_block(pointer(job.source, np.float64), job, block)
        else:
            _add_block(pointer(job.source, np.float32), job, block)


@parallel_kernel
def add_moments_in_parallel(job: Moments, first: int, last: int) -> None:
    """`add_moments`, with the blocks shared among threads."""
    for block in prange(first, last):
        add_moments(job, as_int(block), as_int(block) + 1)
