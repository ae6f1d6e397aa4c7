"""The elastic net solved to optimality, however ill-conditioned its Gram matrix is."""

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
from .coordinate_descent import as_problems, descend, soft_threshold, store_solutions
from .linalg import add_scaled, dot, whiten
from .matmul import cross, matmul

BLOCK = 48
_TOLERANCE = 1e-11


@routine
def _newton_step(gram: ConstMatrix, slope: Vector, b: Vector, threshold: float, l2: float) -> bool:
    """Move toward the minimum with the present signs. Return whether no sign stopped the move."""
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
        system[i, i] = (system[i, i] + l2) * (1.0 + 1e-11)  # A singular system gets a long step.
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
        moved, active = 0.0, 0
        for j in range(size):
            curvature = gram[j, j] + l2
            new = soft_threshold(slope[j] + gram[j, j] * b[j], threshold)
            new = new / curvature if new != 0.0 else 0.0
            if new != b[j]:
                add_scaled(slope, b[j] - new, gram[j])
                moved = max(moved, abs(new - b[j]) * math.sqrt(curvature))
                b[j] = new
                active += 1
        if moved <= _TOLERANCE * reach:
            return math.isfinite(dot(b, slope) * 0.0)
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
    size, room = gram.shape[0], 1e-5  # For float32 rounding.
    roots = new_vector(size)
    for i in range(size):
        roots[i] = math.sqrt(gram[i, i])
    faults = 0
    for start in range(0, size, 32):  # Bands keep the transposed reads in cache.
        for j in range(min(size, start + 32)):
            for i in range(start, min(size, start + 32)):
                bound, cell = roots[i] * roots[j], gram[j, i]
                fits = (
                    abs(cell) <= (1.0 + room) * bound + l2
                    and abs(cell - gram[i, j]) <= room * bound
                )
                faults += 0 if fits else 1
    if faults or size > 64:
        return faults == 0
    work = copy(gram)
    for j in range(size):
        work[j, j] = work[j, j] * (1.0 + room) + l2 + 1e-280
    return whiten(work)[1] > 0.0


@kernel
def solve_range(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    out: Matrix,
    penalties: tuple[float, float],
    budget: float,
    first: int,
    last: int,
) -> int:
    """Solve these blocks of rows from the starts in ``out``. Count the rows left unsolved."""
    threshold, l2 = penalties
    size, unsolved = gram.shape[0], 0
    thresholds = new_vector(size)
    fill(thresholds, threshold)
    for start in range(first * BLOCK, min(last * BLOCK, rhs.shape[0]), BLOCK):
        rows = min(BLOCK, rhs.shape[0] - start)
        if rows >= 8 and size <= 64:
            block = matrix_at(out, start * size, rows, size)
            problems, b = as_problems(matrix_at(rhs, start * size, rows, size)), as_problems(block)
            # The block shares a tolerance, so the smallest problem sets it.
            reach = math.inf
            for i in range(rows):
                own = 0.0
                for j in range(size):
                    own = max(own, problems[j, i] * problems[j, i] / (gram[j, j] + l2))
                reach = min(reach, own) if own > 0.0 else reach
            tolerance = 10.0 * _TOLERANCE * math.sqrt(reach)
            solved = descend(gram, problems, b, thresholds, l2, 0, tolerance, 150)
            store_solutions(b, block)
            if solved and 1e-140 < tolerance < 1e140:
                continue
        for i in range(start, start + rows):
            unsolved += 0 if solve_one(gram, rhs[i], out[i], threshold, l2, budget) else 1
    return unsolved


@parallel_kernel
def solve_in_parallel(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    out: Matrix,
    penalties: tuple[float, float],
    budget: float,
    first: int,
    last: int,
) -> int:
    threshold, l2 = penalties
    unsolved = 0
    for block in prange(first, last):
        at = as_int(block)
        unsolved += solve_range(gram, rhs, out, (threshold, l2), budget, at, at + 1)
    return unsolved
