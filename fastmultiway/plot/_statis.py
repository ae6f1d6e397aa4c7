"""Figures of STATIS and STATIS-dual."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from .._covariates import Covariate, as_covariate, read_covariate
from .._data.checks import Array
from .._data.labels import match_key, mention
from .._data.matching import per_row_frame
from .._data.notices import optional
from ._canvas import (
    BLUE,
    GREY,
    INK,
    axis_titles,
    bars,
    canvas,
    colour_bar,
    cross_hairs,
    marker,
    offering,
    palette,
    plane,
    print_cells,
    rays,
    say,
)
from ._modes import leading_rows
from ._order import scale_of
from ._scores import coloured_points
from ._text import caption, legend, name_points, name_ticks

_TRAJECTORIES, _CANDIDATES = 8, 40
_LEGEND_ROWS = 12


def _statis(result: Any) -> Any:
    return offering(result, "rv", "a StatisFit")


def _kept(fit: Any, axes: Any) -> Array:
    """Whether each variable loads on either axis."""
    return np.asarray(plane(fit.axes, axes).any(1) | (not hasattr(fit, "support")))


def _map(ax: Any, shares: Array, axes: Any, title: str) -> Any:
    cross_hairs(ax)
    x, y = axis_titles("Axis", shares, axes)
    return caption(ax, x, y, title)


def rv(result: Any, *, ax: Any = None) -> Any:
    """The RV coefficient of each pair of tables, as a heat map.

    Parameters
    ----------
    result : StatisFit
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.rv(fm.statis_dual(x))
    """
    fit = _statis(result)
    ax, tables = canvas(ax, 5.2, 4.4), fit.table_labels
    lowest = min(0.9, np.floor(10.0 * fit.rv.min()) / 10.0)
    image = ax.imshow(fit.rv, "Blues", vmin=lowest, vmax=1.0, aspect="auto")
    colour_bar(ax, image, "RV coefficient")
    print_cells(ax)
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, tables.rows(0))
    return caption(ax, tables.name(0), tables.name(0), "Agreement of the tables")


def interstructure(result: Any, *, axes: Any = (1, 2), ax: Any = None) -> Any:
    """The tables as rays. A small angle means a high RV coefficient.

    Parameters
    ----------
    result : StatisFit
    axes : two ints
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.interstructure(fm.statis_dual(x))
    """
    fit = _statis(result)
    points, ax = plane(fit.interstructure, axes), canvas(ax, 5.5, 5.0)
    rays(ax, points, BLUE)
    name_points(ax, (points, fit.table_labels.rows(0), INK))
    return _map(ax, fit.interstructure_shares, axes, "Interstructure")


def weights(result: Any, *, ax: Any = None) -> Any:
    """Each table's weight in the compromise.

    Parameters
    ----------
    result : StatisFit
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.weights(fm.statis_dual(x))
    """
    fit = _statis(result)
    ax = bars(canvas(ax), fit.weights, fit.table_labels.rows(0))
    return caption(ax, fit.table_labels.name(0), "Weight in the compromise")


def compromise(result: Any, *, axes: Any = (1, 2), ax: Any = None) -> Any:
    """The shared variables, or individuals, on two axes. Those on neither are left out.

    Each loading is multiplied by the root of its axis's variance.

    Parameters
    ----------
    result : StatisFit
    axes : two ints
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.compromise(fm.statis_dual(x))
    """
    fit = _statis(result)
    if not fit.axes.size:
        return say(ax, "Axis 1", "Axis 2")
    used, ax = _kept(fit, axes), canvas(ax, 6.0, 5.5)
    points = plane(fit.axes * np.sqrt(fit.eigenvalues), axes)[used]
    rays(ax, points, BLUE)
    name_points(ax, (points, fit.labels.rows(0)[used], INK))
    part = "" if used.all() else f": the {used.sum()} of {len(used):,} on these axes"
    return _map(ax, fit.explained, axes, f"Compromise{part}")


def _colour_of_rows(fit: Any, color: Any) -> Covariate:
    """For the rows of all tables, end to end: their table, or a covariate matched in each."""
    tables, own = fit.table_labels, fit.study.own
    if color is None:
        which = np.repeat(np.arange(len(own), dtype=float), [rows.shape[0] for rows in own])
        return Covariate(tables.name(0), which, tables.rows(0), scale_of(tables) is not None)
    frame = optional("pandas").concat([per_row_frame(color, rows, "color") for rows in own])
    if frame.shape[1] != 1:
        raise ValueError(f"color takes one column, not {mention(frame.columns)}.")
    return as_covariate(frame.columns[0], frame.iloc[:, 0], "color")


def individuals(result: Any, color: Any = None, *, axes: Any = (1, 2), ax: Any = None) -> Any:
    """The individuals on two axes. In STATIS-dual, each table has its own, in its own colour.

    Parameters
    ----------
    result : StatisFit
    color : Series, array or name of a coordinate, optional
        A covariate to colour by, matched by label to the rows of each table.
    axes : two ints
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.individuals(fm.statis_dual(x))
    """
    fit = _statis(result)
    if not fit.axes.size:
        return say(ax, "Axis 1", "Axis 2")
    if fit.study.dual:
        points, rows = plane(np.vstack(fit.scores), axes), fit.study.own
        covariate: Covariate | None = _colour_of_rows(fit, color)
    else:
        points, rows = plane(fit.coordinates, axes), [fit.labels]
        covariate = None if color is None else read_covariate(color, fit.labels, "color")
    ax = canvas(ax, 6.0, 5.5)
    coloured_points(ax, points, covariate)
    if all(part.given(0) is not None for part in rows):
        names = np.concatenate([part.rows(0).astype(object) for part in rows])
        outward = np.argsort(np.square(points).sum(1))
        once = list({match_key(names[k]): k for k in outward}.values())  # Where it is furthest out.
        name_points(ax, (points[once], names[once], INK))
    return _map(ax, fit.explained, axes, "Individuals")


def _followed(fit: Any, places: Array, rows: Any, axes: Any) -> Array:
    """The positions of the rows asked for, or of the leading ones that move the most."""
    if rows is None:
        leading = leading_rows(np.abs(plane(fit.axes, axes)), _CANDIDATES)
        return leading[np.argsort(-places[:, leading].var(0).sum(1), kind="stable")[:_TRAJECTORIES]]
    index = {match_key(name): at for at, name in enumerate(fit.labels.rows(0))}
    wanted = [match_key(row) for row in ([rows] if np.isscalar(rows) else rows)]
    if unknown := [row for row in wanted if row not in index]:
        raise ValueError(f"rows names {mention(unknown)}, which the fit does not have.")
    return np.array([index[row] for row in wanted], int)


def trajectories(result: Any, *, rows: Any = None, axes: Any = (1, 2), ax: Any = None) -> Any:
    """Where each table places a variable.

    Tables with an order, such as years, are joined in it. Otherwise each place is tied to their
    weighted mean. ``rows`` lists the labels to draw. The default is the eight that move the most,
    of the forty with the largest loadings.

    Parameters
    ----------
    result : StatisFit
    rows : sequence of labels, optional
    axes : two ints
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.trajectories(fm.statis_dual(x))
    """
    fit = _statis(result)
    if not fit.axes.size:
        return say(ax, "Axis 1", "Axis 2")
    places = np.array([plane(part, axes) for part in fit.partial_coordinates])
    chosen, tables = _followed(fit, places, rows, axes), fit.table_labels
    scale, ax = scale_of(tables), canvas(ax, 6.0, 5.5)
    order = np.arange(tables.shape[0]) if scale is None else np.argsort(scale.places)
    centres, places = np.tensordot(fit.weights, places[:, chosen], 1), places[order][:, chosen]
    if scale is None:
        spokes = np.stack(np.broadcast_arrays(centres, places), 2).reshape(-1, 2, 2)
        ax.add_collection(LineCollection(list(spokes), colors=GREY, linewidths=0.5, zorder=1))
    else:
        ax.plot(places[..., 0], places[..., 1], color=GREY, linewidth=0.8, zorder=1)
    marks = [
        ax.scatter(*place.T, s=20, color=colour, marker=marker(k), zorder=2)
        for k, (place, colour) in enumerate(
            zip(places, palette(len(order), scale is not None), strict=True)
        )
    ]
    listed = np.unique(np.linspace(0, len(order) - 1, _LEGEND_ROWS).round().astype(int))
    lines = "Lines meet at the tables' mean" if scale is None else "Lines follow the tables' order"
    legend(ax, [marks[k] for k in listed], tables.rows(0)[order[listed]], lines)
    name_points(ax, (centres if scale is None else places[-1], fit.labels.rows(0)[chosen], INK))
    return _map(ax, fit.explained, axes, "Trajectories" if scale else "Places in each table")
