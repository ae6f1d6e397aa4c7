"""STATIS-dual and classical STATIS."""

from typing import Any

from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .fit import StatisFit, shared_fields
from .study import Study, refuse_too_many


def _fit(
    tables: Any,
    n_components: int,
    runner: Runner,
    dual: bool,
    scale: bool,
    normalize: bool,
    masses: Any,
) -> StatisFit:
    with serial_blas():
        study = Study.read(tables, dual, scale, normalize, masses, runner)
        count, compromise = study.read_count(n_components), study.compromise(runner)
        shares, axes = compromise.axes(count)
    refuse_too_many(count, len(shares))
    return StatisFit(**shared_fields(study, compromise), axes=axes, explained=shares)


def statis_dual(
    tables: Any,
    n_components: int = 2,
    *,
    scale: bool = True,
    normalize: bool = False,
    masses: Any = None,
    workers: int | None = None,
) -> StatisFit:
    """Compare tables that share their variables, and find the structure that they share.

    With ``S_h = Y_hᵀY_h / n_h``, the weights w maximise the agreement of ``Σ w_h S_h`` with the
    tables, and the axes are the leading eigenvectors of that compromise.

    Parameters
    ----------
    tables : sequence or mapping of (I_h, J) tables, pandas groupby, or (I, J, H) array
        Data frames are matched by column name. Gaps are imputed from each table's own low-rank
        structure, and rows with no observed cell are dropped.
    n_components : int
    scale : bool
        Give each column of each table variance 1. Columns are always centred.
    normalize : bool
        Divide each ``S_h`` by its Frobenius norm.
    masses : array-like of shape (J,), dict or Series, optional
        Relative weights of the variables.
    workers : int, optional
        Threads for large tables. It never changes the result.

    Returns
    -------
    StatisFit

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fit = fm.statis_dual(fm.simulate_tables((30, 40, 50), 20, rng=0).tables)
    >>> fit.rv.shape, fit.axes.shape
    ((3, 3), (20, 2))
    """
    return _fit(tables, n_components, Runner(workers), True, scale, normalize, masses)


def statis(
    tables: Any,
    n_components: int = 2,
    *,
    scale: bool = True,
    normalize: bool = True,
    workers: int | None = None,
) -> StatisFit:
    """Compare tables that share their individuals: `statis_dual` on ``Y_h Y_hᵀ / n``.

    Parameters
    ----------
    tables : sequence or mapping of (I, J_h) tables, pandas groupby, or (I, J, H) array
        Data frames are matched by row label.
    n_components, scale, workers
        As for `statis_dual`.
    normalize : bool
        Divide each cross-product by its Frobenius norm. Without that, a table counts in
        proportion to its number of variables, and one wide table makes the axes alone.

    Returns
    -------
    StatisFit
        Its ``axes`` have a row for each individual, and its ``scores`` for each variable.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.statis(fm.simulate_tucker((12, 6, 4), (2, 2, 2), rng=0).x).axes.shape
    (12, 2)
    """
    return _fit(tables, n_components, Runner(workers), False, scale, normalize, None)
