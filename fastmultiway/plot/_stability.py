"""Figures of stability.

``mode`` defaults to the first penalised mode that was not resampled, whose stability is the
usual question. Results of STATIS-dual and `support_stability` have only one.
"""

from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._data import checks
from .._data.labels import Mode
from .._models.statis.stability_result import StatisStability
from .._models.tucker.stability_result import TuckerStability
from .._stability.jaccard import pairwise_jaccard
from .._stability.metrics import SupportStability
from ._canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    SKY,
    bars,
    canvas,
    colour_bar,
    heat_map,
    held_by,
    length_for,
    say,
)
from ._text import SMALL, caption, name_ticks

_MOST_RESAMPLES = 2000  # Whose pairs are drawn: more than a figure has pixels.


def _all_metrics(result: Any) -> tuple[SupportStability, ...]:
    held: Any = held_by(result, TuckerStability, StatisStability, SupportStability)
    if isinstance(held, TuckerStability):
        return held.modes
    return (held.variables if isinstance(held, StatisStability) else held,)


def mode_of(result: Any, mode: Mode | None) -> int:
    if not isinstance(result, TuckerStability):
        return _all_metrics(result)[0].labels.mode(mode or 0)
    if mode is not None:
        return result.fit.labels.mode(mode)
    penalised = result.fit.penalised
    return min(range(len(penalised)), key=lambda m: (not penalised[m], m == result.mode))


def _metrics(result: Any, mode: Mode | None) -> SupportStability:
    return _all_metrics(result)[mode_of(result, mode)]


def _legend_above(ax: Any, handles: list[Any]) -> None:
    ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1.0), ncols=len(handles),
        fontsize=SMALL, frameon=False, borderaxespad=0.0,
    )  # fmt: skip


def frequencies(
    result: Any, *, mode: Mode | None = None, sort: bool = False, ax: Any = None
) -> Any:
    """Each row's inclusion frequency against the threshold. ``sort`` puts the highest first.

    Parameters
    ----------
    result : TuckerStability, StatisStability or SupportStability
    mode : int or str
    sort : bool
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.frequencies(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    metrics = _metrics(result, mode)
    order = np.argsort(-metrics.frequency * checks.flag(sort, "sort"), kind="stable")
    ax = canvas(ax, max(6.0, length_for(len(order))))
    colours = np.where(metrics.stable[order], BLUE, GREY)
    bars(ax, metrics.frequency[order], metrics.labels.rows(0)[order], colours)
    line = ax.axhline(metrics.threshold, color=RED, linestyle="--", label="Threshold")
    _legend_above(ax, [Patch(color=BLUE, label="Stable"), Patch(color=GREY, label="Not"), line])
    ax.set_ylim(0.0, 1.02)
    return caption(ax, metrics.labels.name(0), "Inclusion frequency")


def loading_frequencies(result: Any, *, mode: Mode | None = None, ax: Any = None) -> Any:
    """How often each loading is selected, as a heat map. Dots mark those that are stable.

    Parameters
    ----------
    result : TuckerStability or StatisStability
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.loading_frequencies(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    held: Any = held_by(result, TuckerStability, StatisStability)
    rows, by_mode = _metrics(held, mode).labels, isinstance(held, TuckerStability)
    cells = held.loading_frequency(mode_of(held, mode)) if by_mode else held.loading_frequency()
    ax = canvas(ax, 3.6 + 0.35 * cells.shape[1], length_for(len(cells)))
    heat_map(ax, cells, rows.rows(0), range(1, cells.shape[1] + 1), "Selection frequency", True)
    if len(cells) <= 100:
        ax.scatter(*np.nonzero(cells >= held.threshold)[::-1], s=6, color="white", linewidth=0)
    return caption(ax, "Component" if by_mode else "Axis", rows.name(0))


def jaccard_matrix(result: Any, *, mode: Mode | None = None, ax: Any = None) -> Any:
    """The Jaccard index of every pair of the first 2,000 resamples, as a heat map.

    Parameters
    ----------
    result : TuckerStability, StatisStability or SupportStability
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.jaccard_matrix(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    metrics = _metrics(result, mode)
    matrix, ax = pairwise_jaccard(metrics.supports[:_MOST_RESAMPLES]), canvas(ax, 5.2)
    edge = len(matrix) + 0.5
    lowest = min(0.9, np.floor(10.0 * matrix.min()) / 10.0)
    image = ax.imshow(matrix, "viridis", vmin=lowest, vmax=1.0, extent=(0.5, edge, edge, 0.5))
    colour_bar(ax, image, "Jaccard index")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    return caption(ax, "Resample", "Resample", metrics.labels.name(0))


def jaccard_histogram(result: Any, *, mode: Mode | None = None, ax: Any = None) -> Any:
    """The distribution of the Jaccard index over pairs of the first 2,000 resamples.

    Parameters
    ----------
    result : TuckerStability, StatisStability or SupportStability
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.jaccard_histogram(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    metrics = _metrics(result, mode)
    matrix, ax = pairwise_jaccard(metrics.supports[:_MOST_RESAMPLES]), canvas(ax)
    ax.hist(matrix[np.triu_indices(len(matrix), 1)], np.linspace(0.0, 1.0, 41), color=BLUE)
    mean = ax.axvline(metrics.jaccard, color=RED, ls="--", label=f"Mean {metrics.jaccard:.2f}")
    _legend_above(ax, [mean])
    return caption(ax, f"Jaccard index of {metrics.labels.name(0)}", "Pairs of resamples")


def support_sizes(result: Any, *, ax: Any = None) -> Any:
    """Box plots of the number of rows that resamples select in each mode.

    Parameters
    ----------
    result : TuckerStability, StatisStability or SupportStability
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.support_sizes(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    modes = _all_metrics(result)
    ax = canvas(ax)
    ax.boxplot(
        [metrics.sizes for metrics in modes], positions=range(len(modes)), widths=0.5,
        patch_artist=True, boxprops={"facecolor": SKY}, medianprops={"color": INK},
    )  # fmt: skip
    name_ticks(ax.xaxis, [metrics.labels.name(0) for metrics in modes])
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return caption(ax, "Mode", "Rows selected")


def stable_shares(result: Any, *, ax: Any = None) -> Any:
    """The share of each mode's rows that are stable, with their number: the SSI.

    Parameters
    ----------
    result : TuckerStability, StatisStability or SupportStability
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.stable_shares(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    modes = _all_metrics(result)
    heights = np.array([metrics.stable_share for metrics in modes])
    ax = bars(canvas(ax), heights, [metrics.labels.name(0) for metrics in modes])
    counts = [f"{metrics.ssi} of {len(metrics.stable)}" for metrics in modes]
    ax.bar_label(ax.containers[-1], counts, fontsize=SMALL, padding=2)
    ax.set(ylim=(0.0, 1.1), yticks=np.linspace(0.0, 1.0, 6))
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    return caption(ax, "Mode", "Stable rows")


def intervals(
    result: Any,
    *,
    mode: Mode | None = None,
    component: int = 1,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """One component's loadings, with their percentile intervals.

    Parameters
    ----------
    result : TuckerStability or StatisStability
    mode : int or str
    component : int
    level : float
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.intervals(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    held: Any = held_by(result, TuckerStability, StatisStability)
    at, rows = mode_of(held, mode), _metrics(held, mode).labels
    if isinstance(held, TuckerStability):
        loadings, limits = held.fit.factors[at], held.intervals(at, level)
    else:
        loadings, limits = held.fit.axes, held.intervals(level=level)
    if not loadings.size:
        return caption(say(canvas(ax), "The model is empty"), "Loading", rows.name(0))
    column = checks.whole(component, "component", 1, loadings.shape[1]) - 1
    ax, places = canvas(ax, 5.5, length_for(len(loadings))), np.arange(len(loadings))
    thickness = 1.8 if len(places) <= 100 else 0.7
    ax.axvline(0.0, color=GREY, linewidth=0.6)
    ax.hlines(places, *limits[:, :, column], color=SKY, linewidth=thickness)
    ax.plot(loadings[:, column], places, "o", color=INK, markersize=2.0 * thickness)
    ax.set_ylim(len(places) - 0.3, -0.7)
    name_ticks(ax.yaxis, rows.rows(0))
    return caption(ax, f"Loading {component}, with {100 * level:g}% interval", rows.name(0))
