"""Loadings, in the form that suits their mode: curves, named bars or a heat map."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .._data import checks
from .._data.checks import Array
from .._data.labels import Mode, positions
from ._canvas import (
    GREY,
    INK,
    canvas,
    heat_map,
    length_for,
    marker,
    offering,
    palette,
    print_cells,
    room,
    say,
)
from ._modes import ModeView, count_rows, leading_rows, part_title
from ._order import Scale, any_scale, scale_of
from ._text import caption, legend, name_ticks

_KINDS = "auto", "curves", "bars", "heatmap"
_MOST_MARKED = 30  # Points on a curve, beyond which markers only thicken it.
_MOST_BARS = 30


def draw_curves(
    ax: Any, scale: Scale, values: Array, colours: list[Any], **style: Any
) -> list[Any]:
    """One line for each column, in the order of the scale. Rows of NaN are passed over."""
    order = np.argsort(scale.places, kind="stable")
    order = order[~np.isnan(values[order]).all(1)]
    style = {"linewidth": 1.6, "markersize": 4 * (len(order) <= _MOST_MARKED), **style}
    lines = [
        ax.plot(scale.places[order], column, color=colour, marker=marker(k), **style)[0]
        for k, (column, colour) in enumerate(zip(values[order].T, colours, strict=True))
    ]
    scale.mark(ax.xaxis)
    return lines


def zero_line(ax: Any) -> None:
    ax.axhline(0.0, color=GREY, linewidth=0.6, zorder=0.5)


def _kind_of_fit(view: ModeView) -> str:
    return "sparse" if hasattr(view.fit, "l1") else "dense"


def _beside(view: ModeView, other: ModeView) -> tuple[Array, tuple[str, str]]:
    """The other fit's loadings in this one's order of rows, and what to call the two."""
    order = positions(view.labels.rows(0), other.labels.rows(0), "other")
    names = _kind_of_fit(view), _kind_of_fit(other)
    second = other.loadings if order is None else other.loadings[order]
    return second, ("first", "second") if names[0] == names[1] else names


def _curves(
    view: ModeView, other: ModeView | None, columns: list[int], level: float, ax: Any
) -> Any:
    ax, scale = canvas(ax, 6.0, 3.8), view.scale or any_scale(view.labels)
    every = palette(max(v.loadings.shape[1] for v in (view, other or view)))
    colours, seen = [every[k] for k in columns], view.observed
    values = np.where(seen[:, None], view.loadings[:, columns], np.nan)
    marks = draw_curves(ax, scale, values, colours)
    names = [f"{view.heading} {k + 1}" for k in columns]
    if view.has_intervals:
        order = np.flatnonzero(seen)[np.argsort(scale.places[seen], kind="stable")]
        limits = view.intervals(level)[:, order]
        for k in columns:
            ax.fill_between(scale.places[order], *limits[..., k], color=every[k], alpha=0.2, lw=0)
        marks.append(Patch(color=GREY, alpha=0.4, linewidth=0))
        names.append(f"{100 * level:g}% interval")
    if other is not None:
        second, fits = _beside(view, other)
        whole = len(columns) == view.loadings.shape[1]
        shown = [k for k in range(second.shape[1]) if whole or k in columns]
        values = np.where(seen[:, None], second[:, shown], np.nan)
        draw_curves(ax, scale, values, [every[k] for k in shown], linestyle="--", markersize=0)
        marks += [Line2D([], [], color=INK, linestyle=style) for style in ("-", "--")]
        names += [f"{fit.capitalize()} fit" for fit in fits]
    zero_line(ax)
    legend(ax, marks, names)
    return caption(ax, view.name + scale.unit, "Loading", f"Loadings of {view.name}")


def _strongest(view: ModeView, columns: list[int], count: int) -> tuple[Array, Array]:
    """The rows and columns of the leading loadings. Stable ones come first, and zeros never."""
    sizes = np.abs(view.loadings[:, columns])
    order = np.lexsort((-sizes, view.unstable[:, columns]), axis=0)
    turns, places = np.nonzero(np.take_along_axis(sizes, order, 0))
    turns, places = turns[:count], places[:count]
    rows, chosen = order[turns, places], np.array(columns)[places]
    by_value = np.lexsort((-view.loadings[rows, chosen], places))
    return rows[by_value], chosen[by_value]


def _bars(view: ModeView, columns: list[int], count: int, level: float, ax: Any) -> Any:
    rows, of = _strongest(view, columns, count)
    if not len(rows):
        return say(ax, "Loading", view.name, "Every loading is zero")
    ax, places = canvas(ax, 5.5, length_for(len(rows))), np.arange(len(rows))
    colours, hollow = palette(view.loadings.shape[1]), view.unstable[rows, of]
    faces = ["white" if empty else colours[k] for k, empty in zip(of, hollow, strict=True)]
    edges = [colours[k] for k in of]
    ax.barh(places, view.loadings[rows, of], 0.7, color=faces, edgecolor=edges, linewidth=0.8)
    shown = list(dict.fromkeys(of))
    marks: list[Any] = [Patch(color=colours[k]) for k in shown]
    names = [f"{view.heading} {k + 1}" for k in shown]
    if view.has_intervals:
        marks.append(ax.hlines(places, *view.intervals(level)[:, rows, of], color=INK, lw=0.9))
        names.append(f"{100 * level:g}% interval")
    if hollow.any():
        marks.append(Patch(facecolor="white", edgecolor=INK))
        names.append("Not stable")
    ax.axvline(0.0, color=GREY, linewidth=0.6)
    ax.use_sticky_edges = False
    ax.set_ylim(len(rows) - 0.3, -0.7)
    name_ticks(ax.yaxis, view.labels.rows(0)[rows])
    legend(ax, marks, names)
    counted = view.loadings[:, columns] != 0.0
    kind = "loadings" if counted.all() else "non-zero loadings"
    if view.has_frequency and not hollow.any():
        counted, kind = counted & ~view.unstable[:, columns], "stable loadings"
    part = f"The leading {len(rows)} of" if len(rows) < counted.sum() else "All"
    return caption(ax, "Loading", view.name, f"{part} {counted.sum():,} {kind}")


def _heat_map(
    view: ModeView, other: ModeView | None, columns: list[int], count: int, ax: Any
) -> Any:
    cells, heading = view.loadings[:, columns], view.heading
    names = [str(k + 1) for k in columns]
    if other is not None:
        second, fits = _beside(view, other)
        names += ["", *(str(k + 1) for k in range(second.shape[1]))]
        cells = np.hstack([cells, np.zeros((len(cells), 1)), second])
        heading += ": {} (left), {} (right)".format(*fits)
    rows = np.arange(len(cells)) if len(cells) <= count else leading_rows(np.abs(cells), count)
    ax = canvas(ax, min(10.0, 3.0 + 0.45 * len(names)), length_for(len(rows)))
    heat_map(ax, cells[rows], view.labels.rows(0)[rows], names, "Loading")
    print_cells(ax)
    if other is not None:
        ax.axvline(len(columns), color=INK, linewidth=0.8)
    title = part_title(len(rows), len(cells)) or f"Loadings of {view.name}"
    return caption(ax, heading, view.name, title)


def loadings(
    result: Any,
    other: Any = None,
    *,
    mode: Mode = 0,
    component: Any = None,
    kind: str = "auto",
    n_rows: int | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """A mode's loadings, in the form that suits it. For STATIS they are the axes.

    An ordered mode gets curves on its own axis. A mode with too many rows to name gets bars for
    each component's leading rows. Any other gets a heat map, with zeros white. A stability result
    adds intervals to curves and bars, and puts stable loadings first.

    Parameters
    ----------
    result : a fitted model, or a result that holds one
    other : the same, optional
        A second fit: dashed among curves, and otherwise to the right in a heat map.
    mode : int or str
    component : int or sequence of ints, optional
        Those to draw, numbered from 1. The default is all.
    kind : {"auto", "curves", "bars", "heatmap"}
    n_rows : int, optional
        How many rows to name. The default is as many as fit, or all under ``kind="heatmap"``.
    level : float
        Of the intervals.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.loadings(fm.tucker(x, 2))
    """
    view, kind = ModeView.of(result, mode), checks.choice(kind, "kind", _KINDS)
    second = None if other is None else ModeView.of(other, mode)
    if kind == "bars" and second is not None:
        raise ValueError('Bars show one fit. To compare two, use kind="heatmap" or "curves".')
    if not view.loadings.size and (second is None or not second.loadings.size):
        return say(ax, view.heading, view.name)
    columns, size = view.columns(component), len(view.loadings)
    if kind == "curves" or (kind == "auto" and view.scale is not None and n_rows is None):
        return _curves(view, second, columns, level, ax)
    count = count_rows(n_rows, size if kind == "heatmap" else room(ax))
    if kind == "bars" or (kind == "auto" and size > count and second is None):
        return _bars(view, columns, count_rows(n_rows, min(count, _MOST_BARS)), level, ax)
    return _heat_map(view, second, columns, count, ax)


def profiles(result: Any, *, component: Any = None, ax: Any = None) -> Any:
    """Each table's scores times its weights, along its own rows: curves if they have an order.

    Parameters
    ----------
    result : Parafac2Fit
    component : int or sequence of ints, optional
        Those to draw, numbered from 1. The default is all.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> tables = fm.simulate_tables((12, 15, 13), 6, 2, rng=0).tables
    >>> ax = fm.plot.profiles(fm.parafac2(tables, 1))
    """
    fit = offering(result, "row_labels", "a model whose tables have their own rows, as PARAFAC2")
    view, ax = ModeView.of(fit, 0), canvas(ax, 6.0, 3.8)
    columns, every = view.columns(component), palette(view.loadings.shape[1])
    colours = [every[k] for k in columns]
    found = [scale_of(*table) for table in zip(fit.row_labels, fit.scores, strict=True)]
    scales = [scale for scale in found if scale and scale.names is None]
    style = {"linewidth": 1.0, "markersize": 0, "alpha": float(np.clip(8.0 / len(found), 0.2, 0.9))}
    if len(scales) == len(found):
        across, title = fit.row_labels[0].name(0) + scales[0].unit, f"A curve for each {view.name}"
    else:
        scales = [Scale(np.arange(len(scores)) + 1) for scores in fit.scores]
        across, title = "Position in its table", f"A point for each row of each {view.name}"
        style |= {"linewidth": 0.0, "markersize": 3}
    for scale, scores, weights in zip(scales, fit.scores, view.loadings, strict=True):
        draw_curves(ax, scale, (scores * weights)[:, columns], colours, **style)
    zero_line(ax)
    marks = [Line2D([], [], color=colour) for colour in colours]
    legend(ax, marks, [f"Component {k + 1}" for k in columns])
    return caption(ax, across, "Score × weight", title)
