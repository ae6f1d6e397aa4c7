"""One page for any result.

The panels follow from what a result offers, so a new model needs no edit here. A result that wants
others lists them in a method ``_panels()``, as pairs of a figure's name and its options.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.layout_engine import ConstrainedLayoutEngine

from .._data.checks import Array
from .._data.labels import Mode
from .._stability.metrics import SupportStability
from .._views import factors_of, fit_in
from ._canvas import heat_map
from ._choices import path, scree
from ._halves import is_split, shared_modes, split_half
from ._loadings import loadings, profiles
from ._models import biplot, core, shares
from ._modes import ModeView, component_shares, sample_mode
from ._scores import scores
from ._stability import (
    frequencies,
    intervals,
    jaccard_histogram,
    jaccard_matrix,
    loading_frequencies,
    mode_of,
    stable_shares,
    support_sizes,
)
from ._statis import compromise, individuals, rv, trajectories
from ._text import caption

Panel = Callable[..., Any]

_PANEL_INCHES = 4.8
_FEWEST_SAMPLES = 13  # For a cloud of scores. Fewer read better as a table of loadings.


def _truth(title: str, cells: Array, across: str, _: Any, *, ax: Any) -> None:
    heat_map(ax, cells, np.arange(len(cells)), np.arange(cells.shape[1]), "Value")
    caption(ax, across, "Row", title)


def _simulation_panels(sim: Any) -> list[Panel]:
    if hasattr(sim, "tables"):
        tables = [
            partial(_truth, f"Table {k}", t, "Variable") for k, t in enumerate(sim.tables[:2])
        ]
        return [partial(_truth, "True axes", sim.axes, "Axis"), *tables]
    panels = [partial(_truth, f"Factor {m}", f, "Component") for m, f in enumerate(sim.factors)]
    first = sim.x.reshape(*sim.x.shape[:2], -1)[..., 0]
    return [*panels, partial(_truth, "First slice of x", first, "Row of mode 1")]


def _sample_mode(result: Any) -> int:
    """The mode that was resampled, or else centred across, or else the first."""
    if hasattr(result, "loading_frequency"):
        return getattr(result, "mode", 0)
    return sample_mode(fit_in(result))


def _reduced_views(result: Any) -> list[ModeView]:
    factors = factors_of(fit_in(result))
    return [ModeView.of(result, m) for m, factor in enumerate(factors) if factor is not None]


def _mode_panels(result: Any, color: Any) -> list[Panel]:
    """Scores for the samples, and loadings for every other mode that has components."""
    if hasattr(fit_in(result), "rv"):
        return [loadings, partial(individuals, color=color)]
    panels: list[Panel] = []
    for view in _reduced_views(result):
        cloud = view.scale is None and len(view.loadings) >= _FEWEST_SAMPLES
        if view.at == _sample_mode(result) and (cloud or color is not None):
            panels.append(partial(scores, color=color, mode=view.at))
        else:
            panels.append(partial(loadings, mode=view.at))
    return panels


def _fit_panels(fit: Any, color: Any) -> list[Panel]:
    if hasattr(fit, "rv"):
        return [rv, scree, *_mode_panels(fit, color), compromise, trajectories]
    panels: list[Panel] = _mode_panels(fit, color) + [profiles] * hasattr(fit, "row_labels")
    panels += [shares] * (component_shares(fit) is not None)
    if hasattr(fit, "core"):
        panels.append(core)
        unordered = [view.at for view in _reduced_views(fit) if view.scale is None]
        if len(unordered) > 1:
            panels.append(partial(biplot, modes=unordered[:2]))
        elif len(panels) < 3:
            panels.append(partial(core, mode=-1))
    return panels


def _selection_panels(result: Any, at: int) -> list[Panel]:
    """What resampling says of the rows that one mode selects."""
    view = ModeView.of(result, at)
    figures: list[Panel] = [loading_frequencies] * view.has_frequency
    figures += [partial(frequencies, sort=view.scale is None), jaccard_histogram]
    return [partial(figure, mode=at) for figure in figures]


def _stability_panels(result: Any, panels: list[Panel]) -> list[Panel]:
    """Each penalised mode's frequencies, and then more on the longest, until the page is full."""
    views, first = _reduced_views(result), mode_of(result, None)
    penalised = getattr(result.fit, "penalised", [True] * len(result.fit.labels.shape))
    views = [
        v for v in views if v.at == first or (penalised[v.at] and v.at != _sample_mode(result))
    ]
    if not views:
        return [*panels, *_selection_panels(result, first)]
    panels = panels + [partial(loading_frequencies, mode=view.at) for view in views]
    main = max(views, key=lambda view: len(view.loadings))
    rows = _selection_panels(result, main.at)[1:]
    spans: list[Panel] = [partial(intervals, mode=main.at)] * main.has_intervals
    # Where every row is always selected, its frequency says nothing.
    always = main.frequency.size and main.frequency.max(1).min() >= result.threshold
    more = [*spans, *rows] if always else [*rows, *spans]
    return panels + [*more, stable_shares][: max(6 - len(panels), -len(panels) % 3)]


def _one_mode_panels(result: Any, mode: Mode, color: Any) -> list[Panel]:
    view = ModeView.of(result, mode)
    panels: list[Panel] = [partial(loadings, mode=view.at)]
    if factors_of(view.fit)[view.at] is not None:
        panels.append(partial(scores, color=color, mode=view.at))
    if hasattr(result, "loading_frequency"):
        last = partial(intervals, mode=view.at) if view.has_intervals else support_sizes
        return [*panels, *_selection_panels(result, view.at), last]
    if hasattr(view.fit, "core"):
        return [*panels, partial(core, mode=view.at)]
    return panels + [shares] * (component_shares(view.fit) is not None)


def _filled(panels: list[Panel], result: Any) -> list[Panel]:
    """Put the components' shares where a row of three would have a hole."""
    has_shares = component_shares(fit_in(result)) is not None
    return panels + [shares] * (has_shares and len(panels) % 3 == 2)


def _panels(result: Any, mode: Mode | None, color: Any) -> list[Panel]:
    if isinstance(result, SupportStability):
        return [partial(frequencies, mode=mode), support_sizes, jaccard_histogram, jaccard_matrix]
    if is_split(result):
        modes = shared_modes(result) if mode is None else [mode]
        return [split_half, *(partial(split_half, mode=m) for m in modes)]
    if mode is not None:
        return _one_mode_panels(result, mode, color)
    if hasattr(result, "_panels"):
        figures = importlib.import_module(str(__package__))
        return [partial(getattr(figures, name), **options) for name, options in result._panels()]
    if not hasattr(result, "labels") and (hasattr(result, "x") or hasattr(result, "tables")):
        return _simulation_panels(result)
    panels = _mode_panels(result, color)
    if hasattr(result, "loading_frequency"):
        return _stability_panels(result, panels)
    if hasattr(result, "candidates"):
        return _filled([scree, *panels], result)
    if hasattr(result, "best_index"):
        return _filled([path, partial(path, by="size"), *panels], result)
    return _fit_panels(fit_in(result), color)


def overview(result: Any, *, mode: Mode | None = None, color: Any = None) -> Any:
    """The main figures of any result, on one Matplotlib figure, which it returns.

    Parameters
    ----------
    result : any result
    mode : int or str, optional
        Show this mode in detail. The default is one panel for each mode that has components.
    color : Series, array or name of a coordinate, optional
        A covariate that colours the scores of ``mode``, or of the samples.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fit = fm.tucker(fm.simulate_tucker((20, 9, 5), (3, 2, 2), rng=0).x, (3, 2, 2))
    >>> len(fm.plot.overview(fit).axes) >= 3
    True
    """
    panels = _panels(result, mode, color)
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    size = _PANEL_INCHES * columns, _PANEL_INCHES * rows
    figure = pyplot.figure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1))
    # Each panel has a layout of its own, so that its long names squeeze no other.
    for panel, part in zip(
        panels, figure.subfigures(rows, columns, squeeze=False).flat, strict=False
    ):
        panel(result, ax=part.add_subplot())
    return figure
