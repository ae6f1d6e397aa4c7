"""The elastic net, given a Gram matrix."""

from typing import Any

import numpy as np

from ._data import checks
from ._data.arrays import as_matrix, read_labelled
from ._data.checks import Array
from ._data.keys import counts_from_zero
from ._data.matching import order_by_label
from ._data.notices import ConvergenceWarning, warn
from ._kernels.elastic_net import BLOCK, is_gram, solve_in_parallel, solve_range
from ._runtime.tasks import SLICE_WORK, slices
from ._runtime.threads import team

_MIN_ROUNDS = 12
_PASSES = 300.0  # Over the Gram matrix: a generous cost for a well-conditioned problem.
_PARALLEL_WORK = 2e4  # Multiplications in one pass. Below this, threads cost more than they save.


def _read_problem(gram: Any, rhs: Any) -> tuple[Array, Array]:
    """With both axes of a labelled Gram matrix in the order of the right-hand side's variables."""
    given, labels = read_labelled(rhs, "rhs", measured=False)
    matrix, own = read_labelled(gram, "gram", measured=False)
    if not own.names or matrix.ndim != 2 or not given.ndim:
        return as_matrix(matrix, "gram"), given
    last = given.ndim - 1
    variables = own.only(1) if counts_from_zero(labels.rows(last)) else labels.only(last)
    for axis in (0, 1):
        order = order_by_label(variables.given(0), own.given(axis), "Compared with rhs, gram")
        matrix = matrix if order is None else matrix.take(order, axis)
    return as_matrix(matrix, "gram"), given


def _solve(
    gram: Array, problems: Array, threshold: float, l2: float, workers: int | None
) -> tuple[Array, bool]:
    """The solutions, and whether all converged."""
    size, n_blocks = len(gram), -(-len(problems) // BLOCK)
    solution, converged = np.zeros(problems.shape), True
    # A round gives each problem ten Newton steps, unless Ctrl-C would wait too long for that.
    # Each resumes the last, and rounds that are cut short are more in number.
    newton_work = 20.0 * size**3
    budget = min(1e6 + newton_work, SLICE_WORK / min(BLOCK, len(problems) or 1))
    rounds = range(max(_MIN_ROUNDS, int(newton_work / budget)))
    with team(workers, n_blocks > 1 and problems.size * size > _PARALLEL_WORK) as parallel:
        solve = solve_in_parallel if parallel else solve_range
        for blocks in slices(n_blocks, _PASSES * BLOCK * size * size):
            job = gram, problems, solution, threshold, l2, budget, blocks.start, blocks.stop
            converged &= any(solve(*job) == 0 for _ in rounds)
    return solution, converged


def elastic_net(
    gram: Any, rhs: Any, *, l1: float, l2: float = 0.0, workers: int | None = None
) -> Array:
    """For each row c of ``rhs``, minimise ``bᵀ·gram·b − 2cᵀb + l1·‖b‖₁ + l2·‖b‖²``.

    With ``gram = XᵀX`` and ``c = Xᵀy`` this is the regression of y on X.

    Parameters
    ----------
    gram : array-like of shape (p, p)
        Symmetric and positive semi-definite.
    rhs : array-like of shape (n, p) or (p,)
        Its labels, if it and ``gram`` have them, are matched, and give the result its order.
    l1, l2 : float
    workers : int, optional

    Returns
    -------
    ndarray with the shape of ``rhs``

    Examples
    --------
    >>> import numpy as np, fastmultiway as fm
    >>> fm.elastic_net(np.eye(2), [[3.0, 0.5]], l1=2.0, l2=1.0)
    array([[1., 0.]])
    """
    l1, l2 = checks.real(l1, "l1"), checks.real(l2, "l2")
    matrix, given = _read_problem(gram, rhs)
    problems, size = as_matrix(given[None] if given.ndim == 1 else given, "rhs"), len(matrix)
    if matrix.shape != (size, size) or problems.shape[1] != size or not size:
        raise ValueError(
            f"gram must have shape (p, p) and rhs (n, p), not {matrix.shape} and {given.shape}."
        )
    if not is_gram(matrix, l2):
        raise ValueError("gram must be symmetric and positive semi-definite, as X.T @ X is.")
    solution, converged = _solve(matrix, problems, l1 / 2.0, l2, workers)
    if not converged:
        warn(
            "The elastic net did not converge. If gram is singular it may have no minimum: "
            "raise l2.",
            ConvergenceWarning,
        )
    if not np.isfinite(solution).all():
        raise ValueError(
            "The elastic net has no minimum. gram must be positive definite here: raise l2."
        )
    return solution.reshape(given.shape)
