"""Figures of a fitted model."""

import itertools
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._algebra.tensors import rows_along
from .._data import checks
from .._data.checks import Array
from .._data.labels import Labels, Mode, positions
from .._models.statis.fit import SparseStatisFit, StatisFit
from .._models.tucker.fit import TuckerFit
from .._models.tucker.sparse_fit import SparseTuckerFit
from .._runtime.threads import serial_blas
from ._canvas import (
    BLUE,
    COLOURS,
    INK,
    RED,
    bars,
    canvas,
    cross_hairs,
    heat_map,
    held_by,
    length_for,
    plane,
    rays,
    say,
)
from ._text import caption, legend, name_points


def _factor(result: Any, mode: Mode) -> tuple[Array, Labels, str]:
    """A factor, the labels of its rows, and what kind of fit it is from."""
    fit: Any = held_by(result, TuckerFit, StatisFit)
    at = fit.labels.mode(mode)
    kind = "sparse" if isinstance(fit, SparseTuckerFit | SparseStatisFit) else "dense"
    factor = fit.axes if isinstance(fit, StatisFit) else fit.factors[at]
    checks.whole(factor.shape[1], "The number of components to draw", 0, 2000)
    return np.array(factor, order="C"), fit.labels.only(at), kind


def loadings(result: Any, other: Any = None, *, mode: Mode = 0, ax: Any = None) -> Any:
    """A mode's loadings as a heat map, with zeros blank.

    A second fit, ``other``, stands to the right. For STATIS the loadings are the axes.

    Parameters
    ----------
    result : TuckerFit or StatisFit
    other : TuckerFit or StatisFit, optional
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.loadings(fm.tucker(x, 2))
    """
    cells, rows, kind = _factor(result, mode)
    columns = [str(r + 1) for r in range(cells.shape[1])]
    heading = (
        "Axis" if isinstance(held_by(result, TuckerFit, StatisFit), StatisFit) else "Component"
    )
    if other is not None:
        second, own, other_kind = _factor(other, mode)
        order = positions(rows.rows(0), own.rows(0), "other")
        second = second if order is None else second[order]
        columns += ["", *(str(r + 1) for r in range(second.shape[1]))]
        gap, cells = cells.shape[1], np.hstack([cells, np.zeros((len(cells), 1)), second])
        names = ("first", "second") if kind == other_kind else (kind, other_kind)
        heading += ": {} (left), {} (right)".format(*names)
    ax = canvas(ax, min(10.0, 3.4 + 0.35 * len(columns)), length_for(len(cells)))
    heat_map(ax, cells, rows.rows(0), columns, "Loading")
    if other is not None:
        ax.axvline(gap, color=INK, linewidth=0.8)
    return caption(ax, heading, rows.name(0))


def core(result: Any, *, mode: Mode = 0, ax: Any = None) -> Any:
    """The core as a heat map, with a row for each component of ``mode``.

    Parameters
    ----------
    result : TuckerFit
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.core(fm.tucker(x, 2))
    """
    fit = held_by(result, TuckerFit)
    at = fit.labels.mode(mode)
    others = [m for m in range(fit.core.ndim) if m != at]
    columns = list(itertools.product(*(range(1, fit.ranks[m] + 1) for m in others)))
    ax = canvas(ax, max(6.0, length_for(len(columns))), length_for(fit.ranks[at]))
    heat_map(ax, rows_along(fit.core, at), range(1, fit.ranks[at] + 1), columns, "Core value")
    across = ", ".join(map(fit.labels.name, others))
    return caption(ax, f"Components of {across}", f"Component of {fit.labels.name(at)}")


def shares(result: Any, *, ax: Any = None) -> Any:
    """Each component's share of the sum of squares, or each STATIS axis's share of the variance.

    Parameters
    ----------
    result : TuckerFit or StatisFit
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.shares(fm.tucker(x, 2))
    """
    fit: Any = held_by(result, TuckerFit, StatisFit)
    ax = canvas(ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    if isinstance(fit, StatisFit):
        bars(ax, fit.explained, range(1, len(fit.explained) + 1))
        return caption(ax, "Axis", "Share of the variance")
    if fit.core.size:
        styles = zip(itertools.cycle(COLOURS), itertools.cycle("os^Dv"))
        lines = [
            ax.plot(np.arange(len(s)) + 1, s, color=colour, marker=marker, fillstyle="none")[0]
            for s, (colour, marker) in zip(fit.component_shares, styles, strict=False)
        ]
        legend(ax, lines, map(fit.labels.name, range(len(lines))))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_ylim(bottom=0.0)
    else:
        say(ax, "The model is empty")
    return caption(ax, "Component", "Share of the sum of squares")


def biplot(
    result: Any, *, modes: Any = (0, 1), component: Any = 1, axes: Any = (1, 2), ax: Any = None
) -> Any:
    """Kroonenberg's joint biplot of two modes, within one ``component`` of each other mode.

    The first of ``modes`` is drawn as points and the second as rays. Over all the plot's axes,
    their inner products give that component's part of the model.

    Parameters
    ----------
    result : TuckerFit
    modes : two modes
    component : int
    axes : two ints
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.biplot(fm.tucker(x, 2))
    """
    fit = held_by(result, TuckerFit)
    labels, shown = fit.labels, fit.labels.modes(modes, "modes")
    if len(shown) != 2:
        raise ValueError(f"modes must name two modes, not {modes!r}.")
    names, rest = [labels.name(m) for m in shown], sorted({*range(fit.core.ndim)} - {*shown})
    if not fit.core.size:
        return caption(say(canvas(ax), "The model is empty"), "Axis 1", "Axis 2")
    chosen = list(component) if checks.is_sequence(component) else [component] * len(rest)
    if len(chosen) != len(rest):
        raise ValueError(f"component needs one number for each of the {len(rest)} other modes.")
    picks = dict(zip(rest, chosen, strict=True))
    where = [checks.whole(k, "component", 1, fit.ranks[m]) - 1 for m, k in picks.items()]
    with serial_blas():
        (a, left), (b, right) = (np.linalg.qr(_factor(fit, m)[0]) for m in shown)
        part = left @ fit.core.transpose(*rest, *shown)[tuple(where)] @ right.T
        u, singular, v = np.linalg.svd(part, full_matrices=False)
        balance, root = (len(a) / len(b)) ** 0.25, np.sqrt(singular)
        points, tips = plane(a @ u * root * balance, axes), plane(b @ v.T * root / balance, axes)
    ax = canvas(ax, 6.5, 5.5)
    dots = ax.scatter(*points.T, s=16 if len(points) <= 100 else 7, color=BLUE, alpha=0.7, lw=0)
    legend(ax, [dots, rays(ax, tips, RED)], names)
    name_points(ax, (tips, labels.rows(shown[1]), RED), (points, labels.rows(shown[0]), BLUE))
    cross_hairs(ax)
    parts = plane(np.square(singular / (singular[0] or 1.0))[None], axes)[0]
    parts /= np.square(singular / (singular[0] or 1.0)).sum() or 1.0
    x, y = (f"Axis {k} ({share:.1%})" for k, share in zip(axes, parts, strict=True))
    return caption(ax, x, y, ", ".join(f"{labels.name(m)} component {k}" for m, k in picks.items()))


def diagnostics(result: Any, x: Any, *, mode: Mode = 0, ax: Any = None) -> Any:
    """Each row's residual sum of squares against its leverage, with the extreme rows named.

    Parameters
    ----------
    result : TuckerFit
    x : array-like
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.diagnostics(fm.tucker(x, 2), x)
    """
    fit = held_by(result, TuckerFit)
    at = fit.labels.mode(mode)
    points = fit.diagnostics(x, at)[["leverage", "sse"]].to_numpy()
    ax = canvas(ax)
    ax.scatter(*points.T, s=16, color=BLUE, alpha=0.7, linewidth=0)
    ax.update_datalim([(0.0, 0.0)])
    ax.margins(0.1)
    name_points(ax, (points, fit.labels.rows(at), INK))
    return caption(ax, "Leverage", "Residual sum of squares", fit.labels.name(at))
