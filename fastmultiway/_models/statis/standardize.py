"""Centring and scaling one table, and filling its gaps."""

import math
from typing import NamedTuple

import numpy as np

from ..._data.arrays import check_total, refuse_infinite, sum_of_squares
from ..._data.checks import NOTHING, Array
from ..._data.labels import Labels
from ..._data.preprocessing import preprocess_in_place
from ..._kernels.linalg import orthonormalize
from ..._kernels.momentum import momentum, next_streak
from ..._runtime.tasks import checkpoint

_EDGE_MARGIN = 1.1  # Small tables overshoot the edge of noise by about this much.
_MAX_STEPS = 1000
_TOLERANCE = 1e-4  # Of a step, in SDs. An imputed cell errs by thousands of times more.


class Standardized(NamedTuple):
    values: Array
    missing: Array | None  # Which cells were imputed.
    constant: Array  # Columns that contribute nothing.


def _signal_rank(eigenvalues: Array, rows: int, columns: int) -> int:
    """Count eigenvalues above the Marchenko–Pastur edge of the noise that they leave."""
    tails, rank = np.cumsum(eigenvalues[::-1])[::-1], 1
    while rank < min(rows, columns) - 1:
        n, p = rows - rank, columns - rank
        noise = tails[rank + 1] / ((n - 1) * (p - 1))
        if (
            eigenvalues[rank]
            <= _EDGE_MARGIN * noise * (math.sqrt(n) + math.sqrt(p)) ** 2 + 1e-12 * tails[0]
        ):
            break
        rank += 1
    return rank


def _impute(table: Array, missing: Array) -> None:
    """Fill a standardised table by regularised iterative PCA (Josse and Husson, 2012)."""
    table[missing] = 0.0
    rows, columns = len(table) - 1, int(table.any(0).sum())
    if min(rows, columns) < 2:
        return
    wide = table if len(table) <= table.shape[1] else table.T
    eigenvalues, basis = np.linalg.eigh(wide @ wide.T)
    rank = _signal_rank(eigenvalues[::-1], rows, columns)
    basis, gaps = basis[:, -rank:], np.flatnonzero(missing)
    freedom = (rows - rank) * (columns - rank) * (1.0 - len(gaps) / table.size)
    filled, streak = np.zeros(len(gaps)), 0
    for _ in range(_MAX_STEPS):
        checkpoint()
        scores = basis.T @ wide
        sizes, turn = np.linalg.eigh(scores @ scores.T)
        noise = max(rows, columns) * max(sum_of_squares(table) - sizes.sum(), 0.0) / freedom
        shrunk = (turn * np.maximum(1.0 - noise / np.maximum(sizes, 1e-300), 0.0)) @ turn.T @ scores
        model = basis @ shrunk if wide is table else shrunk.T @ basis.T
        filled, before = model.take(gaps), filled
        pull, velocity = filled - table.take(gaps), filled - before
        if pull @ pull < len(gaps) * _TOLERANCE**2:
            break
        streak = next_streak(streak, bool(pull @ velocity > 0.0))
        table.put(gaps, filled + momentum(streak) * velocity)
        table -= table.sum(0) / len(table)
        basis = orthonormalize(wide @ (scores.T @ turn[:, ::-1]))


def _temper(table: Array, missing: Array) -> None:
    """Shrink imputed cells so that scaling to variance 1 does not inflate the correlations.

    Imputed cells lack noise. If a share p of a column is imputed, with mean square h, and shrunk
    by γ, its correlations keep their size when ``(1 − p + pγ)² = 1 − p + pγ²h``.
    """
    counts = missing.sum(0)
    common = np.square(table).sum(0, where=missing) / np.maximum(counts, 1)
    seen = np.maximum(1.0 - counts / len(table), 1e-12)
    np.divide(table, 1.0 + np.sqrt(np.maximum(1.0 - common, 0.0) / seen), out=table, where=missing)


def standardize(values: Array, scale: bool, where: str, labels: Labels) -> Standardized:
    """Centre, fill the gaps and scale, in a copy. Variances divide by the number of rows."""
    if len(values) < 2:
        raise ValueError(
            f"There are fewer than two observed rows in {where}, so it has no spread. Drop it."
        )
    table, gaps = np.array(values, np.float64, order="C"), None
    if not math.isfinite(total := sum_of_squares(table)):
        refuse_infinite(table, labels, where)
        gaps = np.isnan(table)
        total = sum_of_squares(np.where(gaps, 0.0, table))
    if total or (gaps is None and table.any()):
        check_total(total, table, where)
    learned = np.empty(2 * table.shape[1])
    preprocess_in_place(table, (0,), (1,), NOTHING, learned)
    spread = learned[table.shape[1] :].copy()
    if not np.count_nonzero(spread):
        raise ValueError(
            f"Every column of {where} is constant or missing, so it has no structure. Drop it."
        )
    if gaps is not None:
        _impute(table, gaps)
        table *= spread > 0.0
        if scale:
            _temper(table, gaps)
        preprocess_in_place(table, (0,), (1,) * scale, NOTHING, learned)
    if not scale:
        table *= spread
    return Standardized(table, gaps, (spread == 0.0).nonzero()[0])
