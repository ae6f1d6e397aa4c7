"""The elastic net, given a Gram matrix."""

from typing import Any

import numpy as np

from ._data import checks
from ._data.arrays import as_floats, as_matrix
from ._data.checks import Array
from ._data.notices import ConvergenceWarning, warn
from ._kernels.elastic_net import BLOCK, is_gram, solve_in_parallel, solve_range
from ._runtime.tasks import SLICE_WORK, slices
from ._runtime.threads import team

_ROUNDS = 12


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
    penalties = checks.real(l1, "l1") / 2.0, checks.real(l2, "l2")
    matrix, given = as_matrix(gram, "gram"), as_floats(rhs, "rhs")
    problems, size = as_matrix(given[None] if given.ndim == 1 else given, "rhs"), len(matrix)
    if matrix.shape != (size, size) or problems.shape[1] != size or not size:
        raise ValueError(
            f"gram must have shape (p, p) and rhs (n, p), not {matrix.shape} and {given.shape}."
        )
    if not is_gram(matrix, penalties[1]):
        raise ValueError("gram must be symmetric and positive semi-definite, as X.T @ X is.")
    solution, n_blocks = np.zeros(problems.shape), -(-len(problems) // BLOCK)
    budget = min(1e6 + 20.0 * size**3, SLICE_WORK / min(BLOCK, len(problems) or 1))
    with team(workers, n_blocks > 1 and problems.size * size > 2e4) as parallel:
        solve = solve_in_parallel if parallel else solve_range
        for blocks in slices(n_blocks, 300.0 * BLOCK * size * size):
            # Each round resumes the last. Large problems get more rounds, as theirs are cut short.
            for _ in range(max(_ROUNDS, int(20.0 * size**3 / budget))):
                if not solve(
                    matrix, problems, solution, penalties, budget, blocks.start, blocks.stop
                ):
                    break
            else:
                warn(
                    "The elastic net did not converge. If gram is singular it may have no "
                    "minimum: raise l2.",
                    ConvergenceWarning,
                )
    if not np.isfinite(solution).all():
        raise ValueError(
            "The elastic net has no minimum. gram must be positive definite here: raise l2."
        )
    return solution.reshape(given.shape)
