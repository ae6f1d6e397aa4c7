"""The elastic net solved to optimality, however ill-conditioned its Gram matrix is.

Each problem minimises ``bᵀGb − 2cᵀb + 2t‖b‖₁ + l2‖b‖²``, for ``gram`` G (p, p) and ``threshold`` t.
"""

import math

from numba import prange

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    as_int,
    assign,
    copy,
    fill,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
)
from .._compiler.decorators import kernel, parallel_kernel, routine
from .coordinate_descent import as_problems, descend, descend_once, store_solutions
from .linalg import add_scaled, dot, whiten
from .matmul import cross, matmul

BLOCK = 48  # Problems that are solved together. It is fixed, so results do not depend on threads.
_TOLERANCE = 1e-11  # On a pass's move of the fitted values, as a share of their size.
_JITTER = 1e-11  # Added to the diagonal, so that a singular system gets a long Newton step.

_SMALL = 64  # Up to this p, work on the whole Gram matrix costs less than skipping zeros saves.
_MIN_TOGETHER = 8  # Fewer problems leave lanes empty.
_MAX_PASSES_TOGETHER = 150  # A block that needs more is ill-conditioned, and needs Newton steps.
_SQUARABLE = 1e140  # Beyond this and its reciprocal, a tolerance's square is out of range.

_FLOAT32_ERROR = 1e-5  # A Gram matrix that was formed in float32 is symmetric and convex to this.
_NEGLIGIBLE = 1e-280  # Lets a column of zeros pass as convex.
_BAND = 32  # Rows of a transposed read that stay in cache.


@routine
def _newton_step(gram: ConstMatrix, slope: Vector, b: Vector, threshold: float, l2: float) -> bool:
    """Move toward the minimum with the present signs. Return whether no sign stopped the move.

    On the support, the step solves ``(G + l2·I) d = slope − l2·b − t·sign(b)``.
    """
    active, size = new_integers(b.size), 0
    for j in range(b.size):
        if b[j] != 0.0:
            active[size] = j
            size += 1
    system, residual = new_matrix(size, size), new_matrix(size, 1)
    for i in range(size):
        j = active[i]
        for k in range(size):
            system[i, k] = gram[j, active[k]]
        system[i, i] = (system[i, i] + l2) * (1.0 + _JITTER)
        residual[i, 0] = slope[j] - l2 * b[j] - math.copysign(threshold, b[j])
    root = whiten(system)[0]
    direction = matmul(root, cross(root, residual))
    step, blocking = 1.0, -1
    for i in range(size):
        reach = -b[active[i]] / direction[i, 0]
        if threshold > 0.0 and 0.0 < reach < step:
            step, blocking = reach, i
    for i in range(size):
        j = active[i]
        change = -b[j] if i == blocking else step * direction[i, 0]
        b[j] += change
        add_scaled(slope, -change, gram[j])
    return blocking < 0


@routine
def solve_one(
    gram: ConstMatrix, rhs: ConstVector, b: Vector, threshold: float, l2: float, budget: float
) -> bool:
    """Solve one problem from the start ``b``, within about ``budget`` multiplications.

    Coordinate descent finds the support, touching only rows of non-zero coefficients. Newton
    steps on the support take over whenever descent has cost as much as one of them would.
    """
    size = b.size
    slope = new_vector(size)
    assign(slope, rhs)
    reach = 0.0
    for j in range(size):
        if b[j] != 0.0:
            add_scaled(slope, -b[j], gram[j])
        if gram[j, j] + l2 > 0.0:
            reach = max(reach, abs(rhs[j]) / math.sqrt(gram[j, j] + l2))
    credit = 0.0
    while budget > 0.0:
        moved, active = descend_once(gram, slope, b, threshold, l2)
        if moved <= _TOLERANCE * reach:
            return math.isfinite(dot(b, slope) * 0.0)
        # In multiplications, with the overheads of short loops: of this pass, and of a Newton step.
        cost, price = (active + 10.0) * (size + 30.0), 2.0 * active * active * active + 2000.0
        budget -= cost
        credit += cost
        while credit >= price and budget > 0.0:
            budget -= price
            if _newton_step(gram, slope, b, threshold, l2):
                credit = 0.0
    return False


@kernel
def is_gram(gram: ConstMatrix, l2: float) -> bool:
    """Check symmetry, and convexity: in full where that is cheap, and by pairs otherwise."""
    size, room = len(gram), _FLOAT32_ERROR
    roots = new_vector(size)
    for i in range(size):
        roots[i] = math.sqrt(gram[i, i])
    faults = 0
    for start in range(0, size, _BAND):
        for j in range(min(size, start + _BAND)):
            for i in range(start, min(size, start + _BAND)):
                bound, cell = roots[i] * roots[j], gram[j, i]
                fits = (
                    abs(cell) <= (1.0 + room) * bound + l2
                    and abs(cell - gram[i, j]) <= room * bound
                )
                faults += 0 if fits else 1
    if faults or size > _SMALL:
        return faults == 0
    work = copy(gram)
    for j in range(size):
        work[j, j] = work[j, j] * (1.0 + room) + l2 + _NEGLIGIBLE
    return whiten(work)[1] > 0.0


@routine
def _solve_together(
    gram: ConstMatrix, rhs: ConstMatrix, out: Matrix, threshold: float, l2: float
) -> bool:
    """Descend on all rows of ``rhs`` (n, p) at once, from ``out``. Return whether that sufficed."""
    # They share a tolerance on their summed moves, so the smallest problem sets it.
    reach = math.inf
    for i in range(len(rhs)):
        own = 0.0
        for j in range(len(gram)):
            own = max(own, rhs[i, j] * rhs[i, j] / (gram[j, j] + l2))
        reach = min(reach, own) if own > 0.0 else reach
    tolerance = 10.0 * _TOLERANCE * math.sqrt(reach)
    thresholds, no_scales = new_vector(len(gram)), new_vector(0)
    problems, b = as_problems(rhs, no_scales), as_problems(out, no_scales)
    fill(thresholds, threshold)
    solved = descend(
        gram, problems, b, thresholds, l2, 0.0, 0, tolerance, _MAX_PASSES_TOGETHER, False
    )
    store_solutions(b, no_scales, out)
    return solved and 1.0 / _SQUARABLE < tolerance < _SQUARABLE


@kernel
def solve_range(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    out: Matrix,
    threshold: float,
    l2: float,
    budget: float,
    first: int,
    last: int,
) -> int:
    """Solve these blocks of rows of ``rhs`` (n, p), from ``out``. Count the rows left unsolved."""
    size, unsolved = len(gram), 0
    for start in range(first * BLOCK, min(last * BLOCK, len(rhs)), BLOCK):
        rows = min(BLOCK, len(rhs) - start)
        if rows >= _MIN_TOGETHER and size <= _SMALL:
            given = matrix_at(rhs, start * size, rows, size)
            if _solve_together(
                gram, given, matrix_at(out, start * size, rows, size), threshold, l2
            ):
                continue
        for i in range(start, start + rows):
            unsolved += 0 if solve_one(gram, rhs[i], out[i], threshold, l2, budget) else 1
    return unsolved


@parallel_kernel
def solve_in_parallel(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    out: Matrix,
    threshold: float,
    l2: float,
    budget: float,
    first: int,
    last: int,
) -> int:
    """`solve_range`, with the blocks shared among threads."""
    unsolved = 0
    for block in prange(first, last):
        at = as_int(block)
        unsolved += solve_range(gram, rhs, out, threshold, l2, budget, at, at + 1)
    return unsolved
