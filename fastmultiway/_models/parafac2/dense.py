"""The least-squares PARAFAC2 model."""

import math
from typing import Any

import numpy as np

from ..._algebra.components import MAX_COMPONENTS
from ..._data import checks
from ..._data.arrays import check_total, refuse_infinite
from ..._data.checks import Array, Seed
from ..._data.labels import Labels, mention
from ..._data.notices import ConvergenceWarning, warn
from ..._data.sheets import axis_labels
from ..._data.tables import Tables, read_tables
from ..._kernels.constraints import FREE, NONNEGATIVE
from ..._kernels.linalg import column_signs
from ..._model.options import read_effort
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .fit import Parafac2Fit
from .kernels import Stack
from .search import Run, Search, stack_of

_PARTS = ("weights", "loadings")
_LEAST_TABLES = 3  # Two never determine the loadings, and four nearly always do.


def _read_nonnegative(option: Any) -> tuple[int, int]:
    if isinstance(option, bool | np.bool_):
        option = _PARTS if option else ()
    parts = option if checks.is_sequence(option) else [option]
    named = [checks.choice(part, "nonnegative, unless True or False,", _PARTS) for part in parts]
    weights, loadings = (NONNEGATIVE if part in named else FREE for part in _PARTS)
    return weights, loadings


def _observed_rows(given: Tables, rank: int) -> list[Array]:
    """For each table, which rows have an observed cell."""
    kept: list[Any] = []
    unseen: Any = True
    for k, sheet in enumerate(given.sheets):
        labels = Labels(sheet.values.shape, None, (sheet.rows, sheet.columns))
        refuse_infinite(sheet.values, labels, given.where(k).capitalize())
        gaps = np.isnan(sheet.values)
        kept.append(~gaps.all(1))
        unseen = unseen & gaps.all(0)
        if (count := np.count_nonzero(kept[-1])) < rank:
            raise ValueError(
                f"rank is {rank}, but {given.where(k)} has only {count} rows with data. Every "
                "table needs a row for each component: lower the rank, or drop that table."
            )
    if unseen.any():
        names = axis_labels(given.sheets[0], 1, "variable").rows(0)[unseen]
        raise ValueError(
            f"These variables are never observed, in any table: {mention(names)}. Drop them."
        )
    return kept


def _preprocess(tables: list[Array], center: bool, scale: bool) -> tuple[Array, Array]:
    """Centre and scale the tables in place. Returns the means and the scales."""
    means, scales = np.zeros((len(tables), tables[0].shape[1])), np.ones(tables[0].shape[1])
    for k, table in enumerate(tables if center else ()):
        constant = np.fmin.reduce(table) == np.fmax.reduce(table)
        means[k] = np.nansum(table, 0) / np.maximum((~np.isnan(table)).sum(0), 1)
        means[k, constant] = np.fmax.reduce(table)[constant]  # Or scaling would magnify rounding.
        table -= means[k]
    if scale:
        cells = np.concatenate(tables)
        peaks = np.maximum(np.nanmax(np.abs(cells), 0), np.finfo(float).tiny)
        scales = peaks * np.sqrt(np.nanmean(np.square(cells / peaks), 0))
        scales[scales == 0.0] = 1.0
        for table in tables:
            table /= scales
    return means, scales


def _standard_form(run: Run, stack: Stack) -> tuple[Array, Array, list[Array]]:
    """Weights, loadings and scores, with components by size and weights mostly positive."""
    order = np.argsort(-np.square(run.weights).sum(0), kind="stable")
    mixing, weights, loadings = (part.take(order, 1) for part in run[:3])
    of_loadings = column_signs(loadings)
    # Any table's weights can flip together, and so can any component's.
    of_tables = np.where(weights[:, :1] < 0.0, -1.0, 1.0)
    of_weights = np.where((of_tables * weights).sum(0) < 0.0, -1.0, 1.0)
    scores = np.split(run.bases @ (mixing * of_loadings * of_weights), stack.starts[1:-1])
    scores = [sign * own for sign, own in zip(of_tables, scores, strict=True)]
    return weights * of_tables * of_weights, loadings * of_loadings, scores


def parafac2(
    tables: Any,
    rank: int,
    *,
    nonnegative: Any = False,
    center: bool = False,
    scale: bool = False,
    n_starts: int | str = "auto",
    tol: float = 1e-10,
    max_iter: int = 20_000,
    rng: Seed = 0,
    workers: int | None = None,
) -> Parafac2Fit:
    """Fit PARAFAC2 to tables that share their variables, and may differ in their rows.

    Minimises ``Σ_k ‖X_k − S_k diag(c_k) Bᵀ‖²``. The loadings B are shared, each table has its own
    weights c_k and scores S_k, and ``S_kᵀS_k`` is the same for every table.

    Parameters
    ----------
    tables : sequence or mapping of (I_k, J) tables, pandas groupby, or (I, J, K) array
        Data frames are matched by column name. NaN cells are missing.
    rank : int
        At most the rows of the shortest table.
    nonnegative : bool, "loadings" or "weights"
        True constrains both. The scores stay free.
    center : bool
        Centre each column of each table.
    scale : bool
        Then give each variable a mean square of 1 over all the tables.
    n_starts : int or "auto"
        "auto" tries 41 to 81, or fewer on large data. Each also tries other signs for the weights.
    tol : float
        Stop when an iteration lowers the SSE by less than this share of it.
    max_iter : int
        The most iterations for one start.
    rng : int, Generator or None
        Seeds the starts. The default is fixed, so the same input gives the same result.
    workers : int, optional
        Threads for the starts. It never changes the result.

    Returns
    -------
    Parafac2Fit

    Examples
    --------
    >>> import fastmultiway as fm
    >>> tables = fm.simulate_tables((30, 40, 50), 20, 2, noise_sd=0.1, rng=0).tables
    >>> fit = fm.parafac2(tables, 2)
    >>> fit.weights.shape, fit.scores[1].shape, fit.loadings().shape
    ((3, 2), (40, 2), (20, 2))
    """
    rank = checks.whole(rank, "rank", 1, MAX_COMPONENTS)
    constraints = _read_nonnegative(nonnegative)
    center, scale = checks.flag(center, "center"), checks.flag(scale, "scale")
    effort = read_effort(n_starts, tol, max_iter, rng)
    given, runner = read_tables(tables).with_shared_columns(), Runner(workers)
    kept = _observed_rows(given, rank)
    cells = [
        np.asarray(s.values[rows], np.float64) for s, rows in zip(given.sheets, kept, strict=True)
    ]
    means, scales = _preprocess(cells, center, scale)
    with serial_blas():
        stack = stack_of(cells, constraints)
        total = check_total(stack.total, stack.cells, "the centred data" if center else "the data")
        # The Procrustes step takes fourth powers, which the data's own units could overflow.
        stack = stack._replace(cells=stack.cells / math.sqrt(total), total=1.0)
        search = Search(stack, rank, np.random.default_rng(effort.seed))
        run, n_agreeing, n_tried = search.best(effort.n_starts, effort.tol, effort.max_iter, runner)
        weights, loadings, scores = _standard_form(run, stack)
        weights *= math.sqrt(total)
        errors = [
            np.nansum(np.square(table - (own * sizes) @ loadings.T))
            for table, own, sizes in zip(cells, scores, weights, strict=True)
        ]
    totals = np.array([np.nansum(np.square(table)) for table in cells])
    for k, rows in enumerate(kept):
        scores[k], own = np.full((len(rows), rank), np.nan), scores[k]
        scores[k][rows] = own
    _warn_of_faults(run, weights, len(loadings), effort.max_iter)
    return Parafac2Fit(
        factors=(weights, loadings),
        scores=tuple(scores),
        sse=math.fsum(errors),
        total_ss=total,
        table_explained=1.0 - errors / np.where(totals > 0.0, totals, np.nan),
        means=means,
        scales=scales,
        converged=run.converged,
        n_iter=run.n_iter,
        n_agreeing=n_agreeing,
        n_starts=n_tried,
        n_missing=stack.gaps.size,
        labels=Labels.joined([given.labels, axis_labels(given.sheets[0], 1, "variable")]),
        row_labels=tuple(axis_labels(sheet, 0, "row") for sheet in given.sheets),
    )


def _warn_of_faults(run: Run, weights: Array, variables: int, max_iter: int) -> None:
    tables, rank = weights.shape
    if vanished := rank - np.count_nonzero(weights.any(0) & run.loadings.any(0)):
        warn(
            f"{vanished} of the {rank} components vanished, and have zero weights. Lower the rank "
            "or, if the data are mostly negative, leave out nonnegative."
        )
    elif rank > 1 and (tables < _LEAST_TABLES or rank > variables):
        warn(
            f"{rank} components of {tables} tables and {variables} variables are not unique: other "
            f"loadings fit as well. That takes {_LEAST_TABLES} tables, and a variable for each "
            "component."
        )
    if not run.converged:
        warn(
            f"The fit did not converge in max_iter={max_iter} iterations. Raise max_iter or tol, "
            "or lower the rank.",
            ConvergenceWarning,
        )
