"""The damped Gauss–Newton step of a CP model, by preconditioned conjugate gradients.

With J the model's Jacobian, the step solves ``(JᵀJ + damping·diag(JᵀJ))·step = slopes``. A product
with JᵀJ needs only the factors and their Gram matrices, so the data are never read. Weights enter
as a scale for each row, which is exact when they are an outer product.

Vectors here hold each mode's (R, I) block in turn, so that loops run along the long side.
"""

from typing import NamedTuple

from ...._compiler.arrays import (
    ConstIntegers,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import inline, routine
from ...._kernels.linalg import add_scaled, dot, weigh_rows, whiten
from ...._kernels.matmul import cross, matmul, matmul_into
from .contraction import rows_of
from .equations import Problem, gram_without

# Stop when the latest gain, if every step had made it, would be this share of the whole gain.
_STALLED = 0.003
_STEPS_PER_COMPONENT = 15
_MOST_WORK = 2e9  # Multiplications for one step, so that Ctrl-C stays prompt at high ranks.


class Curvature(NamedTuple):
    """What a product with JᵀJ needs. Each row of the last three is an (R, R) matrix."""

    starts: Integers
    factors: Matrix  # (Σ I, R), with scaled rows.
    turned: Vector  # The same, in blocks.
    own: Matrix  # For each mode, its damped diagonal block.
    inverses: Matrix  # Of those.
    couplings: Matrix  # For each pair of modes, the product of the others' Gram matrices.


@inline
def _block(vector: Vector, starts: ConstIntegers, rank: int, mode: int) -> Matrix:
    return matrix_at(vector, starts[mode] * rank, rank, starts[mode + 1] - starts[mode])


@inline
def _square(matrices: Matrix, rank: int, index: int) -> Matrix:
    return matrix_at(matrices, index * rank * rank, rank, rank)


@routine
def _in_blocks(stacked: Matrix, starts: ConstIntegers) -> Vector:
    rank, vector = stacked.shape[1], new_vector(stacked.size)
    for mode in range(starts.size - 1):
        turned = transpose(rows_of(stacked, starts, mode))
        assign(flat(_block(vector, starts, rank, mode)), flat(turned))
    return vector


@routine
def _curvature(problem: Problem, factors: Matrix, damping: float) -> Curvature:
    starts, modes, rank = problem.starts, problem.order.size, factors.shape[1]
    scaled = weigh_rows(factors, problem.row_scales)
    grams, own = new_matrix(modes, rank * rank), new_matrix(modes, rank * rank)
    inverses, couplings = new_matrix(modes, rank * rank), new_matrix(modes * modes, rank * rank)
    for mode in range(modes):
        factor = rows_of(scaled, starts, mode)
        assign(grams[mode], flat(cross(factor, factor)))
    for mode in range(modes):
        for other in range(modes):
            assign(couplings[mode * modes + other], flat(gram_without(grams, rank, mode, other)))
        block = gram_without(grams, rank, mode, mode)
        for r in range(rank):
            block[r, r] += damping * block[r, r] + problem.ridge
        assign(own[mode], flat(block))
        root = whiten(block)[0]
        assign(inverses[mode], flat(matmul(root, transpose(root))))
    return Curvature(starts, scaled, _in_blocks(scaled, starts), own, inverses, couplings)


@routine
def _by_blocks(matrices: Matrix, starts: ConstIntegers, rank: int, v: Vector, out: Vector) -> None:
    for mode in range(len(matrices)):
        block, target = _block(v, starts, rank, mode), _block(out, starts, rank, mode)
        matmul_into(_square(matrices, rank, mode), block, target)


@routine
def _couple(curvature: Curvature, v: Vector, room: Matrix, out: Vector) -> None:
    """The part of ``JᵀJ·v`` that ties one mode to another. ``room`` is (2N, R²)."""
    starts, modes, rank = curvature.starts, len(curvature.own), curvature.factors.shape[1]
    for mode in range(modes):
        factor = rows_of(curvature.factors, starts, mode)
        matmul_into(_block(v, starts, rank, mode), factor, _square(room, rank, mode))
    for mode in range(modes):
        mixing = room[modes + mode]
        for k in range(mixing.size):
            mixing[k] = 0.0
        for other in range(modes):
            for k in range(mixing.size if other != mode else 0):
                mixing[k] += curvature.couplings[mode * modes + other, k] * room[other, k]
        square = _square(room, rank, modes + mode)
        for r in range(rank):
            for s in range(r):
                square[r, s], square[s, r] = square[s, r], square[r, s]
        matmul_into(
            square, _block(curvature.turned, starts, rank, mode), _block(out, starts, rank, mode)
        )


@routine
def _mask(v: Vector, movable: ConstVector) -> None:
    for k in range(v.size):
        v[k] *= movable[k]


@routine
def _solve(curvature: Curvature, residual: Vector, movable: ConstVector, step: Vector) -> float:
    """Add the solution to ``step``, and return the gain that it predicts."""
    starts, rank, size = curvature.starts, curvature.factors.shape[1], step.size
    direction, image, spare = flat(zeros(1, size)), new_vector(size), new_vector(size)
    room = new_matrix(2 * len(curvature.own), rank * rank)
    predicted, previous = 0.0, 1.0
    most = min(_STEPS_PER_COMPONENT * rank, 1 + int(_MOST_WORK / (4 * rank * size)))
    for count in range(1, most + 1):
        _mask(residual, movable)
        _by_blocks(curvature.inverses, starts, rank, residual, spare)
        energy = dot(residual, spare)
        for k in range(size):
            direction[k] = spare[k] * movable[k] + energy / previous * direction[k]
        _by_blocks(curvature.own, starts, rank, direction, image)
        _couple(curvature, direction, room, spare)
        add_scaled(image, 1.0, spare)
        bend = dot(direction, image)
        if not (bend > 0.0 and energy > 0.0):
            break
        length, previous = energy / bend, energy
        add_scaled(step, length, direction)
        add_scaled(residual, -length, image)
        predicted += length * energy
        if count * length * energy < _STALLED * predicted:
            break
    return predicted


@routine
def add_newton_step(
    problem: Problem, factors: Matrix, slopes: Matrix, movable: Matrix, damping: float, out: Matrix
) -> float:
    """Add the step to ``out``, and return the gain that it predicts.

    All are (Σ I, R). Loadings move only where ``movable`` is 1, and not 0.
    """
    starts, rank, scales = problem.starts, factors.shape[1], problem.row_scales
    shrink = new_vector(len(factors))
    for i in range(shrink.size):
        shrink[i] = 1.0 if scales.size == 0 else 1.0 / scales[i] if scales[i] > 0.0 else 0.0
    residual, step = _in_blocks(weigh_rows(slopes, shrink), starts), flat(zeros(1, factors.size))
    curvature = _curvature(problem, factors, damping)
    predicted = _solve(curvature, residual, _in_blocks(movable, starts), step)
    for mode in range(starts.size - 1):
        block = _block(step, starts, rank, mode)
        for i in range(block.shape[1]):
            for r in range(rank):
                out[starts[mode] + i, r] += block[r, i] * shrink[starts[mode] + i]
    return predicted
