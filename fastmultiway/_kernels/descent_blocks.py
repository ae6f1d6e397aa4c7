"""`descend` for a mode with many rows, in blocks that stay in the cache and that threads share.

Each block stops on its own, and the blocks are fixed, so results do not depend on the threads.
"""

import math
from typing import NamedTuple

from numba import prange

from .._compiler.arrays import Matrix, Vector, as_int, assign, new_matrix
from .._compiler.decorators import call_address, parallel_kernel, routine
from .coordinate_descent import descend

BLOCK_ROWS = 512  # A multiple of every width of vector.
PARALLEL_ROWS = 4 * BLOCK_ROWS  # With fewer, waking threads costs more than they save.


class Descent(NamedTuple):
    """The arguments of `descend`."""

    gram: Matrix
    rhs: Matrix
    coefficients: Matrix
    thresholds: Vector
    l2: float
    concavity: float
    n_nonzero: int
    tolerance: float
    max_passes: int
    nonnegative: bool


@routine
def _descend_on(job: Descent, rhs: Matrix, coefficients: Matrix, tolerance: float) -> None:
    """`descend` under the job's penalty."""
    descend(
        job.gram, rhs, coefficients, job.thresholds, job.l2, job.concavity, job.n_nonzero,
        tolerance, job.max_passes, job.nonnegative,
    )  # fmt: skip


@routine
def _descend_block(job: Descent, block: int) -> None:
    """Solve one block, to its share of the tolerance."""
    (size, problems), first = job.coefficients.shape, block * BLOCK_ROWS
    last = min(problems, first + BLOCK_ROWS)
    rhs, found = new_matrix(size, last - first), new_matrix(size, last - first)
    for j in range(size):
        assign(rhs[j], job.rhs[j, first:last])
        assign(found[j], job.coefficients[j, first:last])
    _descend_on(job, rhs, found, job.tolerance * math.sqrt((last - first) / problems))
    for j in range(size):
        assign(job.coefficients[j, first:last], found[j])


@parallel_kernel
def descend_in_parallel(job: Descent) -> None:
    """Solve all blocks, shared among threads."""
    for block in prange((job.coefficients.shape[1] + BLOCK_ROWS - 1) // BLOCK_ROWS):
        _descend_block(job, as_int(block))


@routine
def descend_rows(job: Descent, parallel_descent: int) -> None:
    """Run the job, through the address of `descend_in_parallel` unless that is 0.

    A count of non-zero coefficients ties all problems together, so they are then one block.
    """
    problems = job.coefficients.shape[1]
    if problems < PARALLEL_ROWS or job.n_nonzero > 0:
        _descend_on(job, job.rhs, job.coefficients, job.tolerance)
    elif parallel_descent:
        call_address(parallel_descent, job)
    else:
        for block in range((problems + BLOCK_ROWS - 1) // BLOCK_ROWS):
            _descend_block(job, block)
