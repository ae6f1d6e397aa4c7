"""Figures of a fitted model."""

import itertools
from typing import Any

import numpy as np

from .._algebra.tensors import rows_along
from .._data import checks
from .._data.labels import Mode
from .._runtime.threads import serial_blas
from .._views import factors_of, fit_in
from ._canvas import (
    BLUE,
    INK,
    RED,
    axis_titles,
    bars,
    canvas,
    cross_hairs,
    dot_size,
    heat_map,
    length_for,
    marker,
    offering,
    palette,
    percent_ticks,
    plane,
    rays,
    say,
    whole_ticks,
)
from ._modes import ModeView, component_shares
from ._text import caption, legend, name_points

_WITH_A_CORE = "a model with a core, such as a TuckerFit"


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
    fit = offering(fit_in(result), "core", _WITH_A_CORE)
    at = fit.labels.mode(mode)
    others = [m for m in range(fit.core.ndim) if m != at]
    columns = list(itertools.product(*(range(1, fit.ranks[m] + 1) for m in others)))
    across = f"Components of {', '.join(map(fit.labels.name, others))}"
    down = f"Component of {fit.labels.name(at)}"
    if not fit.core.size:
        return say(ax, across, down)
    ax = canvas(ax, max(6.0, length_for(len(columns))), length_for(fit.ranks[at]))
    heat_map(ax, rows_along(fit.core, at), range(1, fit.ranks[at] + 1), columns, "Core value")
    return caption(ax, across, down, "Core")


def shares(result: Any, *, ax: Any = None) -> Any:
    """Each component's share of the sum of squares, or each STATIS axis's share of the variance.

    Parameters
    ----------
    result : a fitted model, or a result that holds one
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.shares(fm.tucker(x, 2))
    """
    fit = fit_in(result)
    if (parts := component_shares(fit)) is None:
        raise TypeError(f"A {type(fit).__name__} has no shares for its components.")
    names = ModeView.of(fit, 0).heading, "Share of the sum of squares"
    if not all(map(len, parts)):
        return say(ax, *names)
    ax = canvas(ax)
    percent_ticks(ax.yaxis)
    if len(parts) == 1:
        return caption(bars(ax, parts[0], range(1, len(parts[0]) + 1)), *names)
    modes = [m for m, f in enumerate(factors_of(fit)) if f is not None] or [*range(len(parts))]
    lines = [
        ax.plot(np.arange(len(parts[m])) + 1, parts[m], c=colour, marker=marker(m), mfc="none")[0]
        for m, colour in zip(modes, palette(len(modes)), strict=True)
    ]
    legend(ax, lines, map(fit.labels.name, modes))
    whole_ticks(ax.xaxis)
    ax.set_ylim(bottom=0.0)
    return caption(ax, *names)


def biplot(
    result: Any, *, modes: Any = (0, 1), component: Any = 1, axes: Any = (1, 2), ax: Any = None
) -> Any:
    """Kroonenberg's joint biplot of two modes, within one ``component`` of each other mode.

    The first of ``modes`` is drawn as points and the second as rays. Over all the plot's axes,
    their inner products give that component's part of the model. Rows that a sparse model drops
    are left out.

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
    fit = offering(fit_in(result), "core", _WITH_A_CORE)
    labels, shown = fit.labels, fit.labels.modes(modes, "modes")
    if len(shown) != 2:
        raise ValueError(f"modes must name two modes, not {modes!r}.")
    views, rest = [ModeView.of(fit, m) for m in shown], sorted({*range(fit.core.ndim)} - {*shown})
    if not fit.core.size:
        return say(ax, "Axis 1", "Axis 2")
    chosen = list(component) if checks.is_sequence(component) else [component] * len(rest)
    if len(chosen) != len(rest):
        raise ValueError(f"component needs one number for each of the {len(rest)} other modes.")
    picks = dict(zip(rest, chosen, strict=True))
    where = [checks.whole(k, "component", 1, fit.ranks[m]) - 1 for m, k in picks.items()]
    with serial_blas():
        (a, left), (b, right) = (np.linalg.qr(view.loadings) for view in views)
        part = left @ fit.core.transpose(*rest, *shown)[tuple(where)] @ right.T
        u, singular, v = np.linalg.svd(part, full_matrices=False)
        balance, root = (len(a) / len(b)) ** 0.25, np.sqrt(singular)
        points, tips = plane(a @ u * root * balance, axes), plane(b @ v.T * root / balance, axes)
    ax, kept = canvas(ax, 6.0, 5.5), [np.asarray(view.loadings.any(1)) for view in views]
    points, tips = points[kept[0]], tips[kept[1]]
    dots = ax.scatter(*points.T, s=dot_size(len(points)), color=BLUE, alpha=0.6, linewidth=0)
    names = [
        view.name + ("" if used.all() else f" ({used.sum()} of {len(used)})")
        for view, used in zip(views, kept, strict=True)
    ]
    legend(ax, [dots, rays(ax, tips, RED)], names)
    named = [(tips, views[1].labels.rows(0)[kept[1]], RED)]
    if views[0].worth_naming:
        named.append((points, views[0].labels.rows(0)[kept[0]], BLUE))
    name_points(ax, *named)
    cross_hairs(ax)
    parts = np.square(singular / (singular[0] or 1.0))
    x, y = axis_titles("Axis", parts / (parts.sum() or 1.0), axes)
    within = ", ".join(f"{labels.name(m)} component {k}" for m, k in picks.items())
    return caption(ax, x, y, f"Joint biplot for {within}" if within else "Biplot")


def diagnostics(result: Any, x: Any, *, mode: Mode = 0, ax: Any = None) -> Any:
    """Each row's residual sum of squares against its leverage, with the extreme rows named.

    Parameters
    ----------
    result : a Tucker or CP fit, or a result that holds one
    x : array-like
    mode : int or str
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.diagnostics(fm.tucker(x, 2), x)
    """
    fit = offering(result, "diagnostics", "a model with diagnostics, such as a TuckerFit")
    at = fit.labels.mode(mode)
    table, ax = fit.diagnostics(x, at), canvas(ax)
    points, outlier = table[["leverage", "sse"]].to_numpy(), table["outlier"].to_numpy()
    style = {"s": dot_size(len(points)), "alpha": 0.8, "linewidth": 0}
    usual = ax.scatter(*points[~outlier].T, color=BLUE, **style)
    if outlier.any():
        flagged = ax.scatter(*points[outlier].T, color=RED, marker="s", **style)
        legend(ax, [usual, flagged], ["Usual", "Outlier"])
    ax.update_datalim([(0.0, 0.0)])
    ax.margins(0.1)
    name_points(ax, (points, fit.labels.rows(at), INK))
    return caption(ax, "Leverage", "Residual sum of squares", fit.labels.name(at))
