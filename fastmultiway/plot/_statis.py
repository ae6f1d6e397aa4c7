"""Figures of STATIS and STATIS-dual."""

from typing import Any

import numpy as np
from matplotlib import colormaps

from .._data.checks import Array
from .._data.labels import match_key, mention
from .._models.statis.fit import StatisFit
from ._canvas import BLUE, GREY, INK, bars, canvas, cross_hairs, held_by, plane, rays
from ._text import caption, legend, name_points

_TRAJECTORIES, _LEGEND_ROWS = 12, 8


def _map(ax: Any, shares: Array, axes: Any, title: str) -> Any:
    cross_hairs(ax)
    pairs = zip(axes, plane(shares[None], axes)[0], strict=True)
    x, y = (f"Axis {k} ({share:.1%})" for k, share in pairs)
    return caption(ax, x, y, title)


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
    fit = held_by(result, StatisFit)
    points, ax = plane(fit.interstructure, axes), canvas(ax, 5.5, 5.0)
    rays(ax, points, BLUE)
    name_points(ax, (points, fit.study.names.rows(0), INK))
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
    fit = held_by(result, StatisFit)
    ax = bars(canvas(ax), fit.weights, fit.study.names.rows(0))
    return caption(ax, fit.study.names.name(0), "Weight in the compromise")


def compromise(result: Any, *, axes: Any = (1, 2), ax: Any = None) -> Any:
    """The shared variables, or individuals, on two axes. Those at the origin are left out.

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
    fit = held_by(result, StatisFit)
    points, ax = plane(fit.coordinates, axes), canvas(ax, 6.5, 5.5)
    used = points.any(1)
    rays(ax, points[used], BLUE)
    name_points(ax, (points[used], fit.labels.rows(0)[used], INK))
    return _map(ax, fit.explained, axes, "Compromise")


def trajectories(result: Any, *, rows: Any = None, axes: Any = (1, 2), ax: Any = None) -> Any:
    """Where each table places a variable, joined in the order of the tables.

    ``rows`` lists the labels to draw. The default is the twelve furthest from the origin.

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
    fit = held_by(result, StatisFit)
    names, tables = fit.labels.rows(0), fit.study.names.rows(0)
    places = np.array([plane(part, axes) for part in fit.partial_coordinates])
    chosen = np.argsort(-np.square(plane(fit.coordinates, axes)).sum(1))[:_TRAJECTORIES]
    if rows is not None:
        index = {match_key(name): at for at, name in enumerate(names)}
        wanted = [match_key(row) for row in ([rows] if np.isscalar(rows) else rows)]
        if unknown := [row for row in wanted if row not in index]:
            raise ValueError(f"rows names {mention(unknown)}, which the fit does not have.")
        chosen = np.array([index[row] for row in wanted], int)
    places, ax = places[:, chosen], canvas(ax, 6.5, 5.5)
    ax.plot(places[..., 0], places[..., 1], color=GREY, linewidth=0.8, zorder=1)
    colours = colormaps["viridis"](np.linspace(0.9, 0.0, len(tables)))
    marks = [
        ax.scatter(*place.T, s=20, color=colour, marker="os^Dv"[k % 5], zorder=2)
        for k, (place, colour) in enumerate(zip(places, colours, strict=True))
    ]
    listed = np.unique(np.linspace(0, len(tables) - 1, _LEGEND_ROWS).round().astype(int))
    legend(ax, [marks[k] for k in listed], tables[listed])
    name_points(ax, (places[-1], names[chosen], INK))
    return _map(ax, fit.explained, axes, "Trajectories")
