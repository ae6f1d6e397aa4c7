"""Products with the unfolding X of a long mode, which has a row for each of its J indices.

`U = X·V` and `Z = Xᵀ·U` are found together, a block of rows at a time, so the tensor is read from
memory once for both. See "A long mode" in docs/methods.md.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from .._compiler.arrays import (
    ConstMatrix,
    Matrix,
    Vector,
    address,
    as_int,
    assign,
    copy,
    fill,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
    pointer,
    transpose,
    zeros,
)
from .._compiler.decorators import call_address, inline, kernel, parallel_kernel, routine
from .linalg import add_scaled, independent_basis, orthonormalize, outside, whiten
from .matmul import cross, gemm, matmul
from .pending import Step, apply_along, count_patched, count_steps, fold_into, patched_cell, step_at
from .products import Tensor, widen
from .projection import Workspace, core_shape, factor_of, multiply, project
from .starts import power_step, randomize

_BLOCK_CELLS = 1 << 16  # Two blocks stay in the second-level cache.
_SHORTEST_RUN = 256  # Cells in a row. Memory streams poorly in shorter runs.
_STREAMS = 8  # Where the long mode is the last, this many lines are read side by side.
_GROUP_ROWS, _MOST_GROUPS = 64, 64  # Rows for each column of V, so that the groups' Z stay small.
_SPARE_STEPS = 2  # Power steps for the columns beyond the rank, which need not be exact.
_NOTHING_NEW = 1e-24  # Of a unit direction's square. Less is rounding error.


class Pass(NamedTuple):
    """The cells are (before, size, after), and ``X = diag(factors)·(cells − means)``."""

    source: int  # An address, as the last five are.
    itemsize: int
    before: int
    size: int
    after: int
    width: int  # The columns of V.
    height: int  # The rows of a block.
    spacing: int  # From one block to the next. Above the height, it samples the rows.
    n_groups: int  # Of blocks. Each has a Z of its own, so results do not depend on threads.
    directions: int  # V, (before · after, width).
    offsets: int  # meansᵀ·V.
    factors: int
    scores: int  # U, (size, width). The cells' product with V is added to it.
    images: int  # (n_groups, before · after, width). They sum to cellsᵀ·diag(factors)·U.


@routine
def _through_block(job: Pass, first: int, images: int, weighted: Vector, stage: Vector) -> None:
    """Write the scores of the block that starts at this row, and add to its group's ``images``."""
    rows, line = min(job.height, job.size - first), 8 * job.width
    source, stride = job.source + first * job.after * job.itemsize, 8 * job.size * job.after
    if job.itemsize == 4:
        widen(source, stride // 2, job.before, rows * job.after, address(stage))
        source, stride = address(stage), 8 * rows * job.after
    # A panel is the block's cells in a few columns of X that lie together.
    span, across = (_STREAMS, stride) if job.after == 1 else (job.after, 8)
    count, down, hop = job.before * job.after, 8 * job.after, stride * span // job.after
    scores, own = job.scores + first * line, pointer(job.scores + first * line, np.float64)
    offsets, factors = pointer(job.offsets, np.float64), pointer(job.factors, np.float64)
    for j in range(rows):
        for s in range(job.width):
            own[j * job.width + s] -= offsets[s]
    for panel in range((count + span - 1) // span):
        size = (rows, job.width, min(span, count - panel * span))
        right = (job.directions + panel * span * line, line)
        gemm(size, (source + panel * hop, down, across), right, (scores, line), True, 2 * hop)
    for j in range(rows):
        for s in range(job.width):
            own[j * job.width + s] *= factors[first + j]
            weighted[j * job.width + s] = own[j * job.width + s] * factors[first + j]
    for panel in range((count + span - 1) // span):
        size = (min(span, count - panel * span), job.width, rows)
        left, out = (source + panel * hop, across, down), (images + panel * span * line, line)
        gemm(size, left, (address(weighted), line), out, True, job.spacing * down)


@routine
def _through_group(job: Pass, group: int) -> None:
    """Work through one group of blocks."""
    count, n_blocks = job.before * job.after, (job.size + job.spacing - 1) // job.spacing
    weighted = new_vector(job.height * job.width)
    stage = new_vector(job.height * count if job.itemsize == 4 else 0)
    images = job.images + 8 * group * count * job.width
    for block in range(group * n_blocks // job.n_groups, (group + 1) * n_blocks // job.n_groups):
        _through_block(job, block * job.spacing, images, weighted, stage)


@parallel_kernel
def pass_in_parallel(job: Pass) -> None:
    """Work through all groups, shared among threads."""
    for group in prange(job.n_groups):
        _through_group(job, as_int(group))


@routine
def _run_pass(job: Pass, in_parallel: int) -> None:
    if in_parallel:
        call_address(in_parallel, job)
    else:
        for group in range(job.n_groups):
            _through_group(job, group)


@routine
def _multiply_raw(
    x: Tensor,
    view: tuple[int, int, int],
    directions: Matrix,
    offsets: Matrix,
    factors: Matrix,
    every: int,
    in_parallel: int,
) -> tuple[Matrix, Matrix]:
    """U, and ``cellsᵀ·diag(factors)·U``."""
    (before, size, after), (count, width) = view, directions.shape
    # A sample has thin blocks, so that it misses no run of like rows.
    rows = max(_BLOCK_CELLS // count, _SHORTEST_RUN // after) if every == 1 else 1
    height = (max(rows, 1) + 7) // 8 * 8
    n_groups = max(2, min(size // (every * _GROUP_ROWS * width), _MOST_GROUPS) // 2 * 2)
    scores, sums = zeros(size, width), zeros(n_groups, count * width)
    for index in range(count_patched(x.steps)):
        b, j, a, value = patched_cell(x.steps, index, size, after)
        if j % (every * height) < height:
            add_scaled(scores[j], value, directions[b * after + a])
    job = Pass(
        x.address, x.itemsize, before, size, after, width, height, every * height, n_groups,
        address(directions), address(offsets), address(factors), address(scores), address(sums),
    )  # fmt: skip
    _run_pass(job, in_parallel)
    images = zeros(count, width)
    for group in range(n_groups):
        add_scaled(flat(images), 1.0, sums[group])
    for index in range(count_patched(x.steps)):
        b, j, a, value = patched_cell(x.steps, index, size, after)
        add_scaled(images[b * after + a], value * factors[j, 0], scores[j])
    return scores, images


@inline
def _around(step: Step, view: tuple[int, int, int], width: int) -> tuple[int, int]:
    """The cells of V before and after the mode of a step that is not on the long mode."""
    if step.before * step.size <= view[0]:
        return step.before, step.after // view[1] * width
    return step.before // view[1], step.after * width


@kernel
def multiply_twice(
    x: Tensor, view: tuple[int, int, int], directions: ConstMatrix, every: int, in_parallel: int
) -> tuple[Matrix, Matrix]:
    """U and Z, from one block of rows in ``every``, with any pending steps folded in.

    ``in_parallel`` is the address of `pass_in_parallel`, or 0 for serial.
    """
    (before, size, _), (count, width), own = view, directions.shape, -1
    folded, factors, means = copy(directions), new_matrix(size, 1), zeros(1, count)
    fill(flat(factors), 1.0)
    for k in range(count_steps(x.steps)):
        step = step_at(x.steps, k)
        if step.before == before and step.size == size:
            own = k
            for j in range(size):
                factors[j, 0] = pointer(step.factors, np.float64)[j]
            for n in range(count if step.shares else 0):
                means[0, n] = pointer(step.means, np.float64)[n]
        else:
            outer, inner = _around(step, view, width)
            for b in range(outer):
                fold_into(step, matrix_at(folded, b * step.size * inner, step.size, inner))
    offsets = matmul(means, folded)
    scores, images = _multiply_raw(x, view, folded, offsets, factors, every, in_parallel)
    if own >= 0 and step_at(x.steps, own).shares:
        add_scaled(flat(images), -1.0, flat(cross(means, cross(factors, scores))))
    for k in range(count_steps(x.steps)):
        if k != own:
            outer, inner = _around(step_at(x.steps, k), view, width)
            apply_along(step_at(x.steps, k), flat(images), outer, inner)
    return scores, images


@kernel
def widened(columns: ConstMatrix, width: int, seed: int) -> Matrix:
    """An orthonormal basis of these columns, and of random ones up to this width."""
    basis = new_matrix(len(columns), width)
    randomize(basis, columns.shape[1], seed)
    for i in range(len(basis)):
        assign(basis[i], columns[i])
    return orthonormalize(basis)


@kernel
def add_product(a: ConstMatrix, b: ConstMatrix, out: Matrix) -> None:
    """``out += a @ b``, for a tall ``a``."""
    left, row = (address(a), 8 * a.shape[1], 8), 8 * b.shape[1]
    gemm((len(a), b.shape[1], len(b)), left, (address(b), row), (address(out), row), True, 0)


@routine
def _side_by_side(first: ConstMatrix, second: ConstMatrix) -> Matrix:
    both = new_matrix(len(first), first.shape[1] + second.shape[1])
    for i in range(len(both)):
        assign(both[i], first[i])
        assign(both[i, first.shape[1] :], second[i])
    return both


@kernel
def compressed(
    known: ConstMatrix, images: ConstMatrix, directions: ConstMatrix, more_images: ConstMatrix
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Join new columns to V and to ``Z = XᵀX·V``.

    Returns both, the T that makes ``X·V·T`` orthonormal, and Xᵀ times that.
    """
    all_known, all_images = _side_by_side(known, directions), _side_by_side(images, more_images)
    change = whiten(cross(all_images, all_known))[0]
    return all_known, all_images, change, matmul(all_images, change)


@kernel
def wanted_directions(x: Tensor, work: Workspace, width: int, seed: int) -> tuple[Matrix, Matrix]:
    """What a Tucker model's last loadings multiply, made orthonormal; and those loadings.

    Columns beyond its rank cost nothing in a vector's spare lanes, and speed up the others.
    """
    modes, last = work.modes, work.modes.size - 1
    y, loadings = project(x, work, last), widened(factor_of(work.factors, modes, last), width, seed)
    for _ in range(_SPARE_STEPS if width > modes[last].rank else 0):
        loadings = power_step(y, loadings)[0]
    cells, shape = flat(independent_basis(cross(y, loadings), new_vector(0))), core_shape(modes)
    shape[last] = width
    for m in range(last):
        if modes[m].rank > 0:
            cells = multiply(cells, shape, m, transpose(factor_of(work.factors, modes, m)), 0)
    return matrix_at(cells, 0, cells.size // width, width), loadings


@kernel
def unknown_part(wanted: ConstMatrix, known: ConstMatrix, rank: int) -> tuple[Matrix, float]:
    """An orthonormal basis of what is new in ``wanted``, and how much is in its first columns."""
    new = outside(wanted, known)
    gram, novelty = cross(new, new), 0.0
    for s in range(len(gram)):
        novelty += gram[s, s] if s < rank else 0.0
        gram[s, s] *= 1.0 if gram[s, s] > _NOTHING_NEW else 0.0
    # What is left is small, so its rounding error must be taken out again.
    return independent_basis(outside(matmul(new, whiten(gram)[0]), known), new_vector(0)), novelty
