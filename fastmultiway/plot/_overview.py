"""One page for any result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import pyplot

from .._data.checks import Array
from .._data.results import Result
from .._models.statis.fit import StatisFit
from .._models.statis.path import SparseStatisPath
from .._models.statis.stability_result import StatisStability
from .._models.tucker.fit import TuckerFit
from .._models.tucker.path import SparseTuckerPath
from .._models.tucker.selection import RankSelection
from .._models.tucker.stability_result import TuckerStability
from .._stability.metrics import SupportStability
from ..simulation import TablesSimulation, TuckerSimulation
from ._canvas import heat_map, held_by
from ._choices import path, scree
from ._models import biplot, core, loadings, shares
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
from ._statis import compromise, interstructure, trajectories, weights
from ._text import caption

Panel = Callable[..., Any]


def _truth(title: str, cells: Array, across: str, _: Any, *, ax: Any) -> None:
    heat_map(ax, cells, np.arange(len(cells)), np.arange(cells.shape[1]), "Value")
    caption(ax, across, "Row", title)


def _simulation_panels(sim: TuckerSimulation | TablesSimulation) -> list[Panel]:
    if isinstance(sim, TablesSimulation):
        tables = [partial(_truth, f"Table {k}", sim.tables[k], "Variable") for k in range(2)]
        return [partial(_truth, "True axes", sim.axes, "Axis"), *tables]
    panels = [partial(_truth, f"Factor {m}", f, "Component") for m, f in enumerate(sim.factors)]
    first = sim.x.reshape(*sim.x.shape[:2], -1)[..., 0]
    return [*panels, partial(_truth, "First slice of x", first, "Row of mode 1")]


def _loading_panels(result: Any) -> list[Panel]:
    fit = held_by(result, TuckerFit)
    return [partial(loadings, mode=m) for m, f in enumerate(fit.reduced) if f is not None]


def _panels(result: Any) -> list[Panel]:
    by_size = partial(path, by="size")
    match result:
        case TuckerFit():
            modes = [m for m, f in enumerate(result.reduced) if f is not None]
            last = partial(biplot, modes=modes[:2]) if len(modes) > 1 else partial(core, mode=-1)
            return [*_loading_panels(result), shares, core, last]
        case RankSelection():
            return [scree, partial(scree, by="sse"), shares, *_loading_panels(result)]
        case SparseTuckerPath():
            return [path, by_size, shares, *_loading_panels(result)]
        case TuckerStability():
            at = mode_of(result, None)
            panels: list[Panel] = [frequencies, stable_shares, support_sizes, jaccard_histogram]
            if result.loadings[at] is not None:
                last = partial(intervals if result.has_intervals(at) else loadings, mode=at)
                panels += [loading_frequencies, last]
            return panels
        case StatisFit():
            return [interstructure, weights, shares, compromise, trajectories, loadings]
        case SparseStatisPath():
            return [path, by_size, loadings]
        case StatisStability():
            return [
                frequencies,
                support_sizes,
                jaccard_histogram,
                loadings,
                loading_frequencies,
                intervals,
            ]
        case SupportStability():
            return [frequencies, support_sizes, jaccard_histogram, jaccard_matrix]
        case TuckerSimulation() | TablesSimulation():
            return _simulation_panels(result)
    raise TypeError(f"overview shows a result of fastmultiway, not a {type(result).__name__}.")


def overview(result: Result) -> Any:
    """The main figures of any result, on one Matplotlib figure, which it returns.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fit = fm.tucker(fm.simulate_tucker((20, 9, 5), (3, 2, 2), rng=0).x, (3, 2, 2))
    >>> len(fm.plot.overview(fit).axes) >= 3
    True
    """
    panels = _panels(result)
    columns = 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    figure = pyplot.figure(figsize=(4.6 * columns, 4.2 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    for at, panel in enumerate(panels):
        panel(result, ax=figure.add_subplot(grid[divmod(at, columns)]))
    return figure
