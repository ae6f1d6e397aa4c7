"""The leading eigenpairs of a Gram matrix, largest first."""

import numpy as np

from .._data.checks import Array

_WHOLE_SIZE = 40  # Up to here, all the eigenpairs cost no more than a few.
_DIRECT_SIZE = 200  # Up to here, LAPACK beats Lanczos.
_LANCZOS_TOL = 1e-14
_TIED = 1e-9  # Of the largest eigenvalue.


def _direct(gram: Array, count: int) -> tuple[Array, Array]:
    if len(gram) > max(_WHOLE_SIZE, 6 * count):
        from scipy.linalg import eigh

        wanted = len(gram) - count, len(gram) - 1
        values, vectors = eigh(gram, subset_by_index=wanted, check_finite=False)
        if len(values) == count:  # LAPACK can come back short among tied eigenvalues.
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def leading_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    """The ``count`` largest eigenvalues, and their vectors as columns."""
    if len(gram) > max(_DIRECT_SIZE, 30 * count):
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(len(gram))
        values, vectors = eigsh(gram, count, which="LA", v0=start, tol=_LANCZOS_TOL)
        # Among tied or zero eigenvalues, ARPACK's vectors change from one call to the next.
        if np.diff(values, prepend=0.0).min() > _TIED * values[-1]:
            return values[::-1], vectors[:, ::-1]
    return _direct(gram, count)
