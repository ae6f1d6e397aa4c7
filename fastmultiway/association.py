"""Permutation tests of which components go with which covariates."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._covariates import Covariate, read_covariates, read_groups
from ._data import checks
from ._data.checks import Array, Seed
from ._data.labels import Mode, mention
from ._data.notices import optional, warn
from ._runtime.threads import serial_blas
from ._views import fit_in, observed_rows, scores_in

JOINT = "all"
_ROUNDING = 1e-10  # Relative differences below this are ties, or no variation at all.
_BATCH_CELLS = 2**20  # Of permuted scores at a time, to bound memory and the wait for Ctrl-C.
_USUAL_LEVEL = 0.05


class _Comparison(NamedTuple):
    """What is compared. Rows may swap only within their block."""

    scores: Array
    design: Array
    blocks: Array


def _block_means(values: Array, blocks: Array) -> Array:
    sums = np.zeros((blocks.max() + 1, values.shape[1]))
    np.add.at(sums, blocks, values)
    return sums / np.bincount(blocks)[:, None]


def _unit_deviations(values: Array, blocks: Array) -> Array:
    """Columns less their block means, at length 1, or zero where nothing but rounding is left."""
    deviations = values - _block_means(values, blocks)[blocks]
    lengths = np.linalg.norm(deviations, axis=0)
    varies = lengths > _ROUNDING * np.linalg.norm(values, axis=0)
    return np.divide(deviations, lengths, out=np.zeros_like(deviations), where=varies)


def _basis(columns: Array) -> Array:
    vectors, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular > math.sqrt(_ROUNDING)]


class _Shares:
    """Each component's r², and then Pillai's trace over its largest value, for any row order."""

    def __init__(self, comparison: _Comparison) -> None:
        scores, design, blocks = comparison
        units = _unit_deviations(scores, blocks)
        span = _basis(units)
        self.design = _basis(_unit_deviations(design, blocks))
        self.columns, self.rank = np.hstack([units, span]), scores.shape[1]
        self.largest_trace = max(1, min(span.shape[1], self.design.shape[1]))

    def __call__(self, orders: Array) -> Array:
        """From orders of shape (B, n) to shares of shape (B, R + 1)."""
        squares = np.square(self.design.T @ self.columns[orders]).sum(1)
        joint = squares[:, self.rank :].sum(1) / self.largest_trace
        return np.column_stack([squares[:, : self.rank], joint])

    def observed(self) -> Array:
        return np.minimum(self(np.arange(len(self.columns))[None])[0], 1.0)


def _respecting(groups: Array, rows: _Comparison) -> _Comparison:
    """Compare whole groups if the covariate is constant in each, and otherwise rows within them."""
    _, first, blocks = np.unique(groups, return_index=True, return_inverse=True)
    if _unit_deviations(rows.design, blocks).any():
        return rows._replace(blocks=blocks)
    return _Comparison(_block_means(rows.scores, blocks), rows.design[first], 0 * first)


def _p_values(comparison: _Comparison, count: int, seed: int) -> Array:
    """Every covariate starts from the same seed, so that none depends on the others."""
    by_block = np.argsort(comparison.blocks, kind="stable")
    comparison = _Comparison(*(part[by_block] for part in comparison))
    shares, rng = _Shares(comparison), np.random.default_rng(seed)
    bar = shares.observed() - _ROUNDING
    reached = np.ones(len(bar))  # The observed order is one of the permutations.
    batch = max(1, _BATCH_CELLS // max(1, shares.columns.size))
    for done in range(0, count, batch):
        keys = comparison.blocks + rng.random((min(batch, count - done), len(by_block)))
        reached += (shares(keys.argsort(1)) >= bar).sum(0)
    return reached / (count + 1)


def _test(
    scores: Array,
    covariate: Covariate,
    observed: Array,
    groups: Array | None,
    count: int,
    seed: int,
) -> tuple[Array, Array] | None:
    """The r² and p-values of one covariate, or None if it can tell no rows apart."""
    used = np.flatnonzero(covariate.present & observed)
    values = covariate.values[used]
    distinct = np.unique(values)
    if len(distinct) < 2 or (covariate.levels is not None and len(distinct) == len(used)):
        return None
    if covariate.levels is None:
        design = ((values - distinct[0]) / (distinct[-1] - distinct[0]))[:, None]
    else:
        design = np.equal.outer(values, distinct).astype(float)
    rows = _Comparison(scores[used], design, 0 * used)
    tested = rows if groups is None else _respecting(groups[used], rows)
    return _Shares(rows).observed(), _p_values(tested, count, seed)


def _holm(p_values: Array) -> Array:
    """Holm's adjustment of a family, which NaN is no member of."""
    flat = p_values.ravel()
    members = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    adjusted = np.full(flat.shape, np.nan)
    adjusted[members] = np.maximum.accumulate(flat[members] * np.arange(len(members), 0, -1))
    return np.minimum(adjusted, 1.0).reshape(p_values.shape)


def associate(
    fit: Any,
    covariates: Any,
    *,
    mode: Mode = 0,
    groups: Any = None,
    n_permutations: int = 999,
    rng: Seed = None,
) -> Any:
    """Test which components go with which covariates, by permutation.

    For one component, ``r2`` is the share of the variance of its scores that the covariate
    explains: by a line if it is a number or a date, and by the means of its levels otherwise. For
    all components together it is Pillai's trace over its largest possible value, which no rotation
    changes. With a number or two levels, that is the R² of the covariate on all the scores.

    Parameters
    ----------
    fit : a fitted model, or a selection, path or stability result that holds one
    covariates : DataFrame, Series, mapping, array, or one or more names of coordinates
        Values for the rows of ``mode``, matched by label. A row with a missing value is left out
        of that covariate's tests, and a row that had no data is left out of all.
    mode : int or str
    groups : Series, array or name of a coordinate, optional
        The subject of each row, for repeated measures. A covariate that is constant in each group
        is permuted between groups, and tested on their mean scores. Any other is permuted within
        groups, and tested on the differences from those means. ``r2`` still describes the rows.
    n_permutations : int
        No p-value is below ``1 / (n_permutations + 1)``.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    pandas.DataFrame
        ``covariate``, ``component`` (from 1, and "all"), ``r2``, ``p_value`` and ``adjusted_p``.
        The adjustment is Holm's, over all covariates and components. The rows "all" are a family
        of their own.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((40, 9, 5), 2, rng=0)
    >>> found = fm.associate(fm.tucker(sim.x, 2), {"dose": sim.factors[0][:, 0]}, rng=0)
    >>> found[found.component == "all"][["covariate", "adjusted_p"]]
      covariate  adjusted_p
    2      dose       0.001
    """
    fit = fit_in(fit)
    at = fit.labels.mode(mode)
    scores, observed = scores_in(fit, at), observed_rows(fit, at)
    count = checks.whole(n_permutations, "n_permutations", 1, checks.MAX_RESAMPLES)
    seed = checks.kernel_seed(rng)
    columns = read_covariates(covariates, fit.labels.only(at), "covariates")
    clusters = None if groups is None else read_groups(groups, fit.labels.only(at), observed)

    components = [*range(1, scores.shape[1] + 1), JOINT]
    r2, p_values = np.full((2, len(columns), len(components)), np.nan)
    with serial_blas():
        for row, column in enumerate(columns):
            if found := _test(scores, column, observed, clusters, count, seed):
                r2[row], p_values[row] = found
    adjusted = np.hstack([_holm(p_values[:, :-1]), _holm(p_values[:, -1:])])

    if untested := [c.name for c, p in zip(columns, p_values, strict=True) if np.isnan(p[0])]:
        warn(
            "Covariates with one value, or with a different category in every row, cannot be "
            f"tested, and get NaN: {mention(untested)}."
        )
    if ((p_values == 1.0 / (count + 1)) & (adjusted >= _USUAL_LEVEL)).any():
        warn(
            f"With this many tests, n_permutations={count} is too few for an adjusted p-value "
            f"below {_USUAL_LEVEL}. Raise it to {round(2 * p_values.size / _USUAL_LEVEL)} or more.",
            UserWarning,
        )
    return optional("pandas").DataFrame({
        "covariate": [column.name for column in columns for _ in components],
        "component": np.array(components * len(columns), object),
        "r2": r2.ravel(), "p_value": p_values.ravel(), "adjusted_p": adjusted.ravel(),
    })  # fmt: skip
