"""Figures that show how ranks or penalties were chosen."""

from typing import Any

import numpy as np
from matplotlib.patches import Patch
from scipy.optimize import isotonic_regression

from .._data import checks
from .._data.checks import Array
from .._selection.folds import mean_and_error
from ._canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    bars,
    canvas,
    marker,
    offering,
    palette,
    percent_ticks,
    whole_ticks,
)
from ._text import caption, legend, name_points

_RING = {"s": 150, "facecolor": "none", "edgecolor": RED, "linewidth": 2, "zorder": 3}
_AXES_PAST_THE_KEPT = 10
_SHARES_BY_RANK = {
    "explained": "Explained",
    "core_consistency": "Core consistency",
    "split_half": "Split-half agreement",
}


def _hull(sizes: Array, gains: Array) -> Array:
    """The models on the upper convex hull: along it, the slopes only fall."""
    order = np.lexsort((-gains, sizes))
    best = order[np.unique(sizes[order], return_index=True)[1]]
    if len(best) == 1:
        return best
    steps = np.diff(sizes[best])
    slopes = np.diff(gains[best]) / steps
    return best[isotonic_regression(slopes, weights=steps, increasing=False).blocks]


def _grid_scree(choice: Any, by_fit: bool, ax: Any) -> Any:
    sizes = choice.candidates.sum(1)
    points = np.column_stack([sizes, choice.explained if by_fit else choice.sse])
    hull, picked = _hull(sizes, choice.explained), (choice.candidates == choice.ranks).all(1)
    marks = [
        ax.scatter(*points.T, s=9, color=GREY, linewidth=0),
        ax.plot(*points[hull].T, color=BLUE, marker="o", markersize=4)[0],
        ax.scatter(*points[picked].T, **_RING),
    ]
    legend(ax, marks, ["Models", "Convex hull", f"Chosen: {choice.ranks}"])
    hull = hull[sizes[hull] < sum(choice.ranks)]  # Beyond the choice, the hull is too flat to name.
    name_points(ax, (points[hull], [str(tuple(r)) for r in choice.candidates[hull].tolist()], INK))
    ax.margins(0.1)
    if by_fit:
        percent_ticks(ax.yaxis)
    return caption(ax, "Sum of the ranks", "Explained" if by_fit else "Residual sum of squares")


def _rank_scree(choice: Any, by_fit: bool, ax: Any) -> Any:
    """For a model with one rank: each share that speaks for or against it."""
    ranks = choice.candidates[:, 0]
    fields = _SHARES_BY_RANK if by_fit else {"sse": "Residual sum of squares"}
    offered = {name: getattr(choice, field, np.nan) for field, name in fields.items()}
    series = {name: values for name, values in offered.items() if np.isfinite(values).any()}
    marks = [
        ax.plot(ranks, np.maximum(values, 0.0), c=colour, marker=marker(k), ms=4, clip_on=False)[0]
        for k, (values, colour) in enumerate(
            zip(series.values(), palette(len(series)), strict=True)
        )
    ]
    marks.append(ax.axvline(choice.ranks[0], color=INK, linestyle="--", linewidth=0.9))
    names = [*series, f"Chosen: {choice.ranks[0]}"]
    if len(degenerate := ranks[getattr(choice, "degenerate", [])]):
        spans = [ax.axvspan(r - 0.5, r + 0.5, color=GREY, alpha=0.2, lw=0) for r in degenerate]
        marks, names = [*marks, spans[0]], [*names, "Degenerate"]
    legend(ax, marks, names)
    if not by_fit:
        return caption(ax, "Rank", "Residual sum of squares")
    ax.set_ylim(0.0, 1.03)
    percent_ticks(ax.yaxis)
    negative = any((np.asarray(values) < 0.0).any() for values in series.values())
    return caption(ax, "Rank", "Share" + ", with negative values at 0" * negative)


def _spectrum_scree(fit: Any, ax: Any) -> Any:
    kept = fit.axes.shape[1]
    spectrum = fit.spectrum[: kept + _AXES_PAST_THE_KEPT]
    numbers = np.arange(len(spectrum)) + 1
    bars(ax, spectrum, numbers, np.where(numbers <= kept, BLUE, GREY))
    marks = {"Kept": Patch(color=BLUE)} if kept else {}
    if len(spectrum) > kept:
        marks["Not kept"] = Patch(color=GREY)
    if kept and hasattr(fit, "support"):
        marks["Sparse axis"] = ax.plot(fit.explained, "D", color=RED, markersize=4)[0]
    legend(ax, list(marks.values()), marks)
    percent_ticks(ax.yaxis)
    title = "" if kept else "The model is empty: no axis is kept"
    return caption(ax, "Axis of the compromise", "Share of the variance", title)


def scree(result: Any, *, by: str = "explained", ax: Any = None) -> Any:
    """How the fit grows with the model, and where the model stops.

    For Tucker ranks, every model against its component sum, with the convex hull. For a CP rank,
    the fit, core consistency and split halves. For STATIS, the kept axes and the next ten.
    ``by`` is "explained" or "sse".

    Parameters
    ----------
    result : a rank selection, or a StatisFit
    by : str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.scree(fm.select_ranks(x, 3))
    """
    by_fit = checks.choice(by, "by", ("explained", "sse")) == "explained"
    if hasattr(result, "candidates"):
        ax = canvas(ax)
        whole_ticks(ax.xaxis)
        one_rank = not np.ptp(result.candidates, axis=1).any()
        return (_rank_scree if one_rank else _grid_scree)(result, by_fit, ax)
    fit = offering(result, "spectrum", "the axes of STATIS, or else shows a RankSelection")
    return _spectrum_scree(fit, canvas(ax))


def _path_by_mode(steps: Any, by: str, ax: Any) -> Any:
    first = steps.fits[0]
    modes = [mode for mode, held in enumerate(first.penalised) if held]
    l1, best = steps.l1[:, modes[0]], steps.best_index
    if by == "size":
        sizes = np.array([[fit.supports[m].mean() for fit in steps.fits] for m in modes])
        styles = zip(sizes, palette(len(modes)), map(marker, modes), strict=True)
        lines = [ax.plot(l1, s, color=c, marker=m, markersize=3)[0] for s, c, m in styles]
        lines.append(ax.axvline(l1[best], color=INK, linestyle="--", linewidth=1))
        legend(ax, lines, [*map(first.labels.name, modes), "Best"])
        percent_ticks(ax.yaxis)
        unit = "Rows kept"
    else:
        unit, score, error = "BIC", steps.bic, None
        if steps.cv_errors is not None:
            unit, (score, error) = "Held-out mean squared error", mean_and_error(steps.cv_errors)
        ax.errorbar(l1, score, error, color=BLUE, marker="o", markersize=3)
        if error is not None:
            unit += " ± standard error"
        legend(ax, [ax.scatter(l1[best], score[best], **_RING)], ["Best"])
    if l1.min() > 0.0 and l1.max() > 20.0 * l1.min():
        ax.set_xscale("log")
    return caption(ax, f"l1 of {first.labels.name(modes[0])}", unit)


def _path_of_axes(steps: Any, by: str, ax: Any) -> Any:
    sizes = np.count_nonzero(steps.axes, axis=(1, 2))
    x, y = steps.l1, sizes
    names = "l1", "Non-zero loadings"
    if by == "fit":
        x, y = sizes, steps.explained.sum(1) / steps.dense_explained
        names = "Non-zero loadings", "Share of the dense axes' variance"
        percent_ticks(ax.yaxis)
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
    if not hasattr(result, "best_index"):
        raise TypeError(f"This figure shows a path of penalties, not a {type(result).__name__}.")
    by = checks.choice(by, "by", ("fit", "size"))
    draw = _path_of_axes if hasattr(result, "axes") else _path_by_mode
    return draw(result, by, canvas(ax))
