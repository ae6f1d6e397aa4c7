"""Rows as points, coloured by a covariate."""

from typing import Any

import numpy as np

from .._covariates import Covariate, read_covariate
from .._data.checks import Array
from .._data.labels import Mode
from .._views import scores_in
from ._canvas import (
    BLUE,
    GREY,
    INK,
    axis_titles,
    canvas,
    colour_bar,
    date_ticks,
    dot_size,
    marker,
    palette,
    plane,
    say,
)
from ._loadings import zero_line
from ._modes import ModeView
from ._text import caption, legend, name_points, name_ticks, text_of

_MOST_LEVELS = 24  # In a legend. Beyond that, a colour bar names some of them.
_GOLDEN = 0.618  # Its multiples spread evenly over an interval, with no random numbers.


def coloured_points(ax: Any, points: Array, covariate: Covariate | None) -> None:
    """Scatter points, with a legend for a covariate's levels or a colour bar for its numbers."""
    style = {"s": dot_size(len(points)), "alpha": 0.85, "linewidth": 0, "zorder": 2}
    if covariate is None:
        ax.scatter(*points.T, color=BLUE, **style)
        return
    values, present, levels = covariate.values, covariate.present, covariate.levels
    marks, title = [], ""
    names: list[Any] = []
    if levels is None or len(levels) > _MOST_LEVELS:
        bar = colour_bar(
            ax, ax.scatter(*points[present].T, c=values[present], **style), text_of(covariate.name)
        )
        _mark_values(bar.ax.yaxis, covariate)
    else:
        colours, title = palette(len(levels), covariate.ordered), text_of(covariate.name)
        for k in np.unique(values[present]).astype(int):
            marks.append(
                ax.scatter(*points[values == k].T, color=colours[k], marker=marker(k), **style)
            )
            names.append(levels[k])
    if not present.all():
        marks.append(ax.scatter(*points[~present].T, s=style["s"], color=GREY, marker="x", lw=0.8))
        names.append("Missing")
    if marks:
        legend(ax, marks, names, title)


def _mark_values(axis: Any, covariate: Covariate) -> None:
    if covariate.levels is not None:
        name_ticks(axis, covariate.levels)
    elif covariate.dates:
        date_ticks(axis)


def _against(ax: Any, values: Array, covariate: Covariate) -> None:
    """One component against a covariate: a strip for each level, with its median."""
    values, places = values[covariate.present], covariate.values[covariate.present]
    style = {"s": dot_size(len(values)), "alpha": 0.85, "linewidth": 0}
    if covariate.levels is None:
        ax.scatter(places, values, color=BLUE, **style)
    else:
        colours = palette(len(covariate.levels), covariate.ordered)
        spread = 0.4 * (np.arange(len(values)) * _GOLDEN % 1.0 - 0.5)
        ax.scatter(places + spread, values, color=[colours[int(k)] for k in places], **style)
        seen = np.unique(places)
        medians = [np.median(values[places == k]) for k in seen]
        legend(ax, [ax.hlines(medians, seen - 0.3, seen + 0.3, color=INK)], ["Median"])
        ax.set_xlim(-0.6, len(covariate.levels) - 0.4)
    _mark_values(ax.xaxis, covariate)


def scores(
    result: Any, color: Any = None, *, mode: Mode = 0, axes: Any = (1, 2), ax: Any = None
) -> Any:
    """The rows of a mode on two components, coloured by a covariate.

    One component, or a model that has only one, is drawn against the covariate. Rows that had no
    data are left out. For STATIS-dual, whose tables have their own rows, see `individuals`.

    Parameters
    ----------
    result : a fitted model, or a result that holds one
    color : Series, array or name of a coordinate, optional
        Numbers, dates or categories, matched by label as in `associate`.
    mode : int or str
    axes : two ints, or one
        The components, numbered from 1.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.scores(fm.tucker(x, 2), ["treated", "control"] * 10)
    """
    view = ModeView.of(result, mode)
    seen = view.observed
    values, names = scores_in(view.fit, view.at)[seen], view.labels.rows(0)[seen]
    if not values.size:
        return say(ax, f"{view.heading} 1", f"{view.heading} 2")
    covariate = None if color is None else read_covariate(color, view.labels, "color")
    covariate = covariate and covariate.take(seen)
    ax = canvas(ax, 5.5, 4.8)
    if values.shape[1] == 1 or np.ndim(axes) == 0:
        column = view.columns(1 if np.ndim(axes) else axes)[0]
        covariate = covariate or Covariate(view.name, np.flatnonzero(seen).astype(float))
        _against(ax, values[:, column], covariate)
        if color is None:
            name_ticks(ax.xaxis, view.labels.rows(0))
        zero_line(ax)
        across = text_of(covariate.name)
        up = axis_titles(view.heading, view.shares, [column + 1] * 2)[0]
    else:
        points = plane(values, axes)
        coloured_points(ax, points, covariate)
        if color is None and view.worth_naming:
            name_points(ax, (points[points.any(1)], names[points.any(1)], INK))
        zero_line(ax)
        ax.axvline(0.0, color=GREY, linewidth=0.6, zorder=0.5)
        ax.margins(0.08)
        across, up = axis_titles(view.heading, view.shares, axes)
    return caption(ax, across, up, f"Scores of {view.name}")
