"""The least-squares problems of a mode's rows, with the other modes held.

The objective is ``Σ w·(x − model)² + ridge·‖free factors‖²``. A row's right-hand side contracts
w·x with the other factors, and its Gram matrix contracts w with their columns' products in pairs.
"""

from typing import NamedTuple

from ...._compiler.arrays import (
    ConstMatrix,
    Integers,
    Matrix,
    Vector,
    assign,
    fill,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.matmul import cross, matmul
from ...._kernels.rows import RowProblems, packed
from .contraction import (
    Cells,
    Contraction,
    contract_others,
    new_contraction,
    rows_of,
    rows_to_change,
)


class Problem(NamedTuple):
    """What a fit holds still. Factors are stacked in one matrix, of shape (Σ I, R)."""

    data: Cells  # Times the weights.
    weights: Cells  # Of size 1 along a mode where they are constant. With no modes, all are 1.
    total: float
    starts: Integers  # Where each mode's rows start in the factors, and where the last ends.
    order: Integers  # Of a sweep. It reads the data twice, however many modes there are.
    constraints: Integers
    support: Matrix  # Loadings stay zero where this is. It may have no rows.
    bases: Vector  # In turn, the (I, size) basis of each mode in which the data are compressed.
    row_scales: Vector  # (Σ I,) The squares' outer product approximates the weights.
    ridge: float
    mean_weight: float


class Equations(NamedTuple):
    """What has been computed from the present factors."""

    data: Contraction
    weights: Contraction
    grams: Matrix  # (N, R²) Each factor's unweighted Gram matrix.


@routine
def _basis_of(problem: Problem, mode: int) -> Matrix:
    """It has no columns if the mode is not compressed."""
    start = 0
    for other in range(mode):
        rows, size = problem.starts[other + 1] - problem.starts[other], problem.data.shape[other]
        start += rows * size if size < rows else 0
    rows, size = problem.starts[mode + 1] - problem.starts[mode], problem.data.shape[mode]
    return matrix_at(problem.bases, start, rows, size if size < rows else 0)


@routine
def _pair_up(factor: ConstMatrix, gram: ConstMatrix, pairs: Matrix) -> None:
    """Products of columns in pairs: for each row or, if ``pairs`` has one row, summed."""
    summed = len(pairs) == 1
    for i in range(len(pairs)):
        for r in range(len(gram)):
            for s in range(r + 1):
                pairs[i, packed(r, s)] = gram[r, s] if summed else factor[i, r] * factor[i, s]


@routine
def note_change(problem: Problem, equations: Equations, factors: Matrix, mode: int) -> None:
    """Bring the equations up to date with one mode's factor."""
    factor, basis = rows_of(factors, problem.starts, mode), _basis_of(problem, mode)
    gram = cross(factor, factor)
    assign(equations.grams[mode], flat(gram))
    loadings = cross(basis, factor) if basis.size else factor
    assign(flat(rows_to_change(equations.data, mode)), flat(loadings))
    if problem.weights.shape.size:
        _pair_up(factor, gram, rows_to_change(equations.weights, mode))


@routine
def note_all(problem: Problem, equations: Equations, factors: Matrix) -> None:
    for mode in range(problem.order.size):
        note_change(problem, equations, factors, mode)


@routine
def new_equations(problem: Problem, factors: Matrix) -> Equations:
    rank = factors.shape[1]
    data = weights = new_contraction(problem.data, rank)
    if problem.weights.shape.size:
        weights = new_contraction(problem.weights, packed(rank, 0))
    equations = Equations(data, weights, new_matrix(problem.order.size, rank * rank))
    note_all(problem, equations, factors)
    return equations


@routine
def gram_without(grams: ConstMatrix, rank: int, first: int, second: int) -> Matrix:
    """The cellwise product of the Gram matrices of all modes but these two, which may be one."""
    product = new_matrix(rank, rank)
    cells = flat(product)
    fill(cells, 1.0)
    for mode in range(len(grams)):
        if mode != first and mode != second:
            for k in range(cells.size):
                cells[k] *= grams[mode, k]
    return product


@routine
def row_problems(problem: Problem, equations: Equations, mode: int) -> RowProblems:
    rhs, basis = contract_others(equations.data, mode), _basis_of(problem, mode)
    rank = rhs.shape[1]
    if problem.weights.shape.size:
        grams = contract_others(equations.weights, mode)
    else:
        grams = new_matrix(1, packed(rank, 0))
        shared = gram_without(equations.grams, rank, mode, mode)
        _pair_up(shared, shared, grams)
    priors, diagonal = new_vector(len(grams)), new_vector(rank)
    fill(priors, problem.ridge)
    fill(diagonal, 1.0)
    return RowProblems(grams, matmul(basis, rhs) if basis.size else rhs, priors, diagonal)


@kernel
def problems_of_mode(problem: Problem, factors: Matrix, mode: int) -> RowProblems:
    """The problems of one mode's rows, from nothing but the factors."""
    return row_problems(problem, new_equations(problem, factors), mode)


@routine
def find_slopes(problems: RowProblems, factor: ConstMatrix, slopes: Matrix) -> float:
    """Set ``slopes = rhs − gram·a`` for each row a, which is minus half the gradient.

    Returns the sum of squares that the model explains, ``Σ 2·rhs·a − a·gram·a``, with no ridge.
    """
    rank, explained = factor.shape[1], 0.0
    for i in range(len(factor)):
        own = 0 if len(problems.grams) == 1 else i
        for r in range(rank):
            slope = problems.rhs[i, r]
            for s in range(rank):
                slope -= problems.grams[own, packed(max(r, s), min(r, s))] * factor[i, s]
            explained += (slope + problems.rhs[i, r]) * factor[i, r]
            slopes[i, r] = slope - problems.priors[own] * factor[i, r]
    return explained
