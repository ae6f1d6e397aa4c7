"""Figures that show how ranks or penalties were chosen."""

import itertools
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._data import checks
from .._models.statis.path import SparseStatisPath
from .._models.tucker.path import SparseTuckerPath
from .._models.tucker.selection import RankSelection
from .._selection.folds import mean_and_error
from ._canvas import BLUE, COLOURS, GREY, INK, RED, canvas, held_by
from ._text import caption, legend, name_points

_RING = {"s": 150, "facecolor": "none", "edgecolor": RED, "linewidth": 2, "zorder": 3}


def scree(result: Any, *, by: str = "explained", ax: Any = None) -> Any:
    """Every model's fit against its component sum, with the convex hull and the pick.

    ``by`` is "explained" or "sse".

    Parameters
    ----------
    result : RankSelection
    by : str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.scree(fm.select_ranks(x, 3))
    """
    choice = held_by(result, RankSelection)
    by_fit = checks.choice(by, "by", ("explained", "sse")) == "explained"
    table, ax = choice.fit_table, canvas(ax)
    points = np.column_stack([table.candidates.sum(1), choice.explained if by_fit else choice.sse])
    hull, picked = table.hull()[0], (table.candidates == choice.ranks).all(1)
    marks = [
        ax.scatter(*points.T, s=9, color=GREY, linewidth=0),
        ax.plot(*points[hull].T, color=BLUE, marker="o", markersize=4)[0],
        ax.scatter(*points[picked].T, **_RING),
    ]
    legend(ax, marks, ["Models", "Convex hull", f"{choice.ranks}, by {choice.criterion}"])
    name_points(ax, (points[hull], [str(table.ranks(k)) for k in hull], INK))
    ax.margins(0.1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if by_fit:
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    return caption(ax, "Sum of the ranks", "Explained" if by_fit else "Residual sum of squares")


def _tucker_path(steps: SparseTuckerPath, by: str, ax: Any) -> Any:
    first = steps.fits[0]
    modes = [mode for mode, held in enumerate(first.penalised) if held]
    l1, best = steps.l1[:, modes[0]], steps.best_index
    if by == "size":
        sizes = np.array([[fit.supports[m].mean() for fit in steps.fits] for m in modes])
        styles = zip(sizes, itertools.cycle(COLOURS), itertools.cycle("os^Dv"))
        lines = [ax.plot(l1, s, color=c, marker=m, markersize=3)[0] for s, c, m in styles]
        lines.append(ax.axvline(l1[best], color=INK, linestyle="--", linewidth=1))
        legend(ax, lines, [*map(first.labels.name, modes), "Best"])
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
        unit = "Rows kept"
    else:
        unit, score, error = "BIC", steps.bic, None
        if steps.cv_errors is not None:
            unit, (score, error) = "Held-out mean squared error", mean_and_error(steps.cv_errors)
        ax.errorbar(l1, score, error, color=BLUE, marker="o", markersize=3)
        legend(ax, [ax.scatter(l1[best], score[best], **_RING)], ["Best"])
    if l1.min() > 0.0 and l1.max() > 20.0 * l1.min():
        ax.set_xscale("log")
    return caption(ax, f"l1 of {first.labels.name(modes[0])}", unit)


def _statis_path(steps: SparseStatisPath, by: str, ax: Any) -> Any:
    sizes = np.count_nonzero(steps.axes, axis=(1, 2))
    x, y = steps.l1, sizes
    names = "l1", "Non-zero loadings"
    if by == "fit":
        x, y = sizes, steps.explained.sum(1) / steps.dense_explained
        names = "Non-zero loadings", "Share of the dense axes' variance"
        ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    ax.plot(x, y, color=BLUE, marker="o", markersize=3)
    legend(ax, [ax.scatter(x[steps.best_index], y[steps.best_index], **_RING)], ["Best"])
    return caption(ax, *names)


def path(result: Any, *, by: str = "fit", ax: Any = None) -> Any:
    """A path of penalties, with its best fit marked.

    ``by="fit"`` shows the criterion, or for STATIS-dual the variance against the sparsity.
    ``by="size"`` shows how much each penalty keeps.

    Parameters
    ----------
    result : SparseTuckerPath or SparseStatisPath
    by : str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.path(fm.sparse_statis_dual_path(x))
    """
    steps: Any = held_by(result, SparseTuckerPath, SparseStatisPath)
    by = checks.choice(by, "by", ("fit", "size"))
    draw = _tucker_path if isinstance(steps, SparseTuckerPath) else _statis_path
    return draw(steps, by, canvas(ax))
