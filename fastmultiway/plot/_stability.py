"""Figures of stability.

``mode`` defaults to the first penalised mode that was not resampled, whose stability is the
usual question. Results of STATIS-dual and `support_stability` have only one.
"""

from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from .._data import checks
from .._data.checks import Array
from .._data.labels import Mode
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
    length_for,
    offering,
    palette,
    percent_ticks,
    room,
    say,
    whole_ticks,
)
from ._loadings import draw_curves, loadings
from ._modes import ModeView, count_rows, leading_rows, part_title
from ._order import Scale, scale_of
from ._text import SMALL, caption, legend, name_ticks

_MOST_RESAMPLES = 2000  # Whose pairs are drawn: more than a figure has pixels.
NOTHING_SELECTED = "The model is empty:\nno resample selects anything"
_RESAMPLED = "the result of resampling a model, such as a TuckerStability"


def _all_metrics(result: Any) -> tuple[SupportStability, ...]:
    if isinstance(result, SupportStability):
        return (result,)
    held = offering(result, "loading_frequency", _RESAMPLED)
    return held.modes if hasattr(held, "modes") else (held.variables,)


def mode_of(result: Any, mode: Mode | None) -> int:
    metrics = _all_metrics(result)
    if len(metrics) == 1:
        return metrics[0].labels.mode(mode or 0)
    if mode is not None:
        return result.fit.labels.mode(mode)
    penalised = getattr(result.fit, "penalised", [True] * len(metrics))
    return min(range(len(metrics)), key=lambda m: (not penalised[m], m == result.mode))


def _metrics(result: Any, mode: Mode | None) -> SupportStability:
    return _all_metrics(result)[mode_of(result, mode)]


def _view(result: Any, mode: Mode | None) -> ModeView:
    return ModeView.of(offering(result, "loading_frequency", _RESAMPLED), mode_of(result, mode))


def _threshold(rule: Any, threshold: float) -> tuple[Any, str]:
    return rule(threshold, color=INK, linestyle="--", linewidth=0.9), f"Threshold {threshold:g}"


def _by_frequency(metrics: SupportStability, view: ModeView | None, count: int) -> Array:
    """Some rows, from the most often selected. Of too many stable ones, the largest are taken."""
    sizes = metrics.frequency if view is None else np.abs(view.loadings).max(1, initial=0.0)
    rows = np.lexsort((-sizes, -np.minimum(metrics.frequency, metrics.threshold)))[:count]
    return rows[np.argsort(-metrics.frequency[rows], kind="stable")]


def frequencies(
    result: Any,
    *,
    mode: Mode | None = None,
    sort: bool = False,
    n_rows: int | None = None,
    ax: Any = None,
) -> Any:
    """Each row's inclusion frequency against the threshold. ``sort`` puts the highest first.

    An ordered mode is drawn on its own axis. A long one names ``n_rows``: the stable rows with the
    largest loadings, then the most frequent. With ``sort`` and no ``n_rows``, it shows every row
    against its rank.

    Parameters
    ----------
    result : a model's stability result, or a SupportStability
    mode : int or str
    sort : bool
    n_rows : int, optional
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.frequencies(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    metrics, sort = _metrics(result, mode), checks.flag(sort, "sort")
    view = None if metrics is result else _view(result, mode)
    scale = scale_of(metrics.labels) if view is None else view.scale
    size, count = len(metrics.frequency), count_rows(n_rows, room(ax))
    long, name = size > count, metrics.labels.name(0)
    title = f"{metrics.ssi:,} of {size:,} rows are stable"
    if n_rows is not None or sort:
        scale = None
    if sort and long and n_rows is None:
        scale, name, count = Scale(np.arange(size) + 1), f"Rank of {name}", size
    rows = _by_frequency(metrics, view, count) if sort or (long and not scale) else np.arange(size)
    heights, colours = metrics.frequency[rows], np.where(metrics.stable[rows], BLUE, GREY)
    if scale:
        ax, width = canvas(ax), float(np.clip(200.0 / size, 1.0, 6.0))
        ax.vlines(scale.places, 0.0, heights, colours, linewidth=width)
        scale.mark(ax.xaxis)
        ax.set_ylim(0.0, 1.02)
        rule, names = ax.axhline, (name + scale.unit, "Inclusion frequency")
    else:
        ax = canvas(ax, 5.5, length_for(len(rows)))
        ax.barh(np.arange(len(rows)), heights, 0.75, color=colours, linewidth=0)
        ax.set(xlim=(0.0, 1.02), ylim=(len(rows) - 0.3, -0.7))
        name_ticks(ax.yaxis, metrics.labels.rows(0)[rows])
        rule, names = ax.axvline, ("Inclusion frequency", name)
        title += f"; the leading {len(rows)}" * long
    line, label = _threshold(rule, metrics.threshold)
    legend(ax, [Patch(color=BLUE), Patch(color=GREY), line], ["Stable", "Not stable", label])
    return caption(ax, *names, title)


def loading_frequencies(
    result: Any, *, mode: Mode | None = None, n_rows: int | None = None, ax: Any = None
) -> Any:
    """How often each loading is selected, as a heat map. Dots mark those that are stable.

    An ordered mode gets curves, and a long one its leading ``n_rows``.

    Parameters
    ----------
    result : a model's stability result
    mode : int or str
    n_rows : int, optional
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.loading_frequencies(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    view = _view(result, mode)
    cells, threshold, unit = view.frequency, result.threshold, "Selection frequency"
    if not cells.any():
        return say(ax, view.heading, view.name, NOTHING_SELECTED)
    numbers = range(1, cells.shape[1] + 1)
    if view.scale is not None and n_rows is None:
        ax = canvas(ax)
        lines = draw_curves(ax, view.scale, cells, palette(len(numbers)))
        line, label = _threshold(ax.axhline, threshold)
        legend(ax, [*lines, line], [*(f"{view.heading} {k}" for k in numbers), label])
        ax.set_ylim(-0.02, 1.02)
        return caption(ax, view.name + view.scale.unit, unit)
    rows, count = np.arange(len(cells)), count_rows(n_rows, room(ax))
    if len(cells) > count:  # Sizes only break ties between frequencies.
        rows = leading_rows(cells + 0.5 * np.abs(view.loadings) / result.n_resamples, count)
    ax = canvas(ax, 3.6 + 0.35 * len(numbers), length_for(len(rows)))
    heat_map(ax, cells[rows], view.labels.rows(0)[rows], numbers, unit, shares=True)
    dots = ax.scatter(*np.nonzero(cells[rows] >= threshold)[::-1], s=14, c="white", ec=INK, lw=0.5)
    legend(ax, [dots], [f"Stable: at least {threshold:g}"])
    return caption(ax, view.heading, view.name, part_title(len(rows), len(cells)))


def jaccard_matrix(result: Any, *, mode: Mode | None = None, ax: Any = None) -> Any:
    """The Jaccard index of every pair of the first 2,000 resamples, as a heat map.

    Parameters
    ----------
    result : a model's stability result, or a SupportStability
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
    result : a model's stability result, or a SupportStability
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.jaccard_histogram(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    metrics = _metrics(result, mode)
    names = f"Jaccard index of {metrics.labels.name(0)}", "Pairs of resamples"
    if not metrics.supports.any():
        return say(ax, *names, NOTHING_SELECTED)
    matrix, ax = pairwise_jaccard(metrics.supports[:_MOST_RESAMPLES]), canvas(ax)
    ax.hist(matrix[np.triu_indices(len(matrix), 1)], np.linspace(0.0, 1.0, 41), color=BLUE)
    mean = ax.axvline(metrics.jaccard, color=RED, linestyle="--")
    legend(ax, [mean], [f"Mean {metrics.jaccard:.2f}"])
    return caption(ax, *names)


def support_sizes(result: Any, *, ax: Any = None) -> Any:
    """Box plots of the number of rows that resamples select in each mode.

    Parameters
    ----------
    result : a model's stability result, or a SupportStability
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.support_sizes(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    modes = _all_metrics(result)
    ax = canvas(ax)
    parts = ax.boxplot(
        [metrics.sizes for metrics in modes], positions=range(len(modes)), widths=0.5,
        patch_artist=True, boxprops={"facecolor": SKY}, medianprops={"color": RED}, whis=(0, 100),
    )  # fmt: skip
    name_ticks(ax.xaxis, [metrics.labels.name(0) for metrics in modes])
    marks = [parts[key][0] for key in ("medians", "boxes", "whiskers")]
    legend(ax, marks, ["Median", "Middle half of resamples", "Range"])
    whole_ticks(ax.yaxis)
    return caption(ax, "Mode", "Rows selected")


def stable_shares(result: Any, *, ax: Any = None) -> Any:
    """The share of each mode's rows that are stable, with their number: the SSI.

    Parameters
    ----------
    result : a model's stability result, or a SupportStability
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
    percent_ticks(ax.yaxis)
    return caption(ax, "Mode", "Stable rows")


def intervals(
    result: Any,
    *,
    mode: Mode | None = None,
    component: int = 1,
    level: float = 0.95,
    n_rows: int | None = None,
    ax: Any = None,
) -> Any:
    """One component's loadings, with their intervals from resampling.

    An ordered mode gets a curve with a band, and a long one its leading ``n_rows``.

    Parameters
    ----------
    result : a model's stability result
    mode : int or str
    component : int
    level : float
    n_rows : int, optional
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.intervals(fm.tucker_stability(x, 2, n_resamples=20, rng=0))
    """
    view = _view(result, mode)
    limits = view.intervals(level)
    if not view.loadings.size:
        return say(ax, "Loading", view.name)
    column = view.columns(checks.whole(component, "component"))[0]
    if view.scale is not None and n_rows is None:
        return loadings(result, mode=view.at, component=component, level=level, ax=ax)
    values, limits = view.loadings[:, column], limits[..., column]
    rows, count = np.arange(len(values)), count_rows(n_rows, room(ax))
    if len(values) > count:
        rows = np.lexsort((-view.frequency[:, column], -np.abs(values)))[:count]
        rows = rows[np.argsort(-values[rows], kind="stable")]
    ax, places = canvas(ax, 5.5, length_for(len(rows))), np.arange(len(rows))
    ax.axvline(0.0, color=GREY, linewidth=0.6)
    spans = ax.hlines(places, *limits[:, rows], color=SKY, linewidth=2.0)
    dots = ax.plot(values[rows], places, "o", color=INK, markersize=3.5)[0]
    ax.set_ylim(len(rows) - 0.3, -0.7)
    name_ticks(ax.yaxis, view.labels.rows(0)[rows])
    legend(ax, [dots, spans], ["Full data", f"{100 * level:g}% interval"])
    across = f"Loading on {view.heading.lower()} {component}"
    return caption(ax, across, view.name, part_title(len(rows), len(values)))
