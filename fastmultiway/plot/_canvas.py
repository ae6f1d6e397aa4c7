"""Axes, colours, and the kinds of chart that several figures share."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib import pyplot

from .._data import checks
from .._data.checks import Array
from .._data.results import Result
from ._text import SMALL, name_ticks

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, SKY = "#0072B2", "#D55E00", "#56B4E9"
COLOURS = BLUE, RED, "#009E73", "#E69F00", "#CC79A7", SKY
GREY, INK = "#999999", "#222222"

Kind = TypeVar("Kind", bound=Result)


def held_by(result: Any, *kinds: type[Kind]) -> Kind:
    """The result itself, or the fit inside it, if that is of a kind that the figure shows."""
    for candidate in (result, getattr(result, "fit", None), getattr(result, "best", None)):
        if isinstance(candidate, kinds):
            return candidate
    wanted = " or ".join(kind.__name__ for kind in kinds)
    raise TypeError(f"This figure shows a {wanted}, not a {type(result).__name__}.")


def canvas(ax: Any, width: float = 6.0, height: float = 4.2) -> Any:
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def length_for(rows: int) -> float:
    """Inches that give each of these rows a label, within a page."""
    return min(10.0, max(3.5, 1.4 + 0.16 * rows))


def say(ax: Any, message: str) -> Any:
    """Stand in for a chart that has nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes, color=INK)
    ax.set(xticks=[], yticks=[])
    return ax


def heat_map(
    ax: Any,
    cells: Array,
    rows: Sequence[Any] | Array,
    columns: Sequence[Any] | Array,
    unit: str,
    shares: bool = False,
) -> Any:
    """Shares, or signed values on a scale that is grey in the middle, so only zero is blank."""
    if not cells.size:
        return say(ax, "The model is empty")
    reach = np.nanmax(np.abs(cells)) or 1.0
    colours, low, high = ("Blues", 0.0, 1.0) if shares else ("coolwarm", -reach, reach)
    shown = np.ma.masked_equal(cells, 0.0)
    image = ax.imshow(shown, colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high)
    colour_bar(ax, image, unit)
    name_ticks(ax.yaxis, rows)
    name_ticks(ax.xaxis, columns)
    return ax


def colour_bar(ax: Any, image: Any, unit: str) -> None:
    ax.figure.colorbar(image, ax=ax, label=unit, aspect=30).ax.tick_params(labelsize=SMALL)


def bars(ax: Any, heights: Array, labels: Sequence[Any] | Array, colour: Any = BLUE) -> Any:
    count = len(heights)
    ax.bar(np.arange(count), heights, 0.8 if count <= 100 else 1.0, color=colour, linewidth=0)
    ax.set_xlim(-0.7, count - 0.3)
    name_ticks(ax.xaxis, labels)
    return ax


def plane(points: Array, axes: Sequence[int] = (1, 2)) -> Array:
    """Two columns, numbered from 1. The second is zero where there is only one."""
    padded = np.pad(points, ((0, 0), (0, max(0, 2 - points.shape[1]))))
    if not checks.is_sequence(axes) or len(axes) != 2:
        raise ValueError(f"axes must be two numbers, such as (1, 2), not {axes!r}.")
    return padded[:, [checks.whole(k, "Each of axes", 1, padded.shape[1]) - 1 for k in axes]]


def cross_hairs(ax: Any) -> None:
    """Make the axes a map: lines through the origin, equal scales, and room for names."""
    ax.axhline(0.0, color=GREY, linewidth=0.6, zorder=0.5)
    ax.axvline(0.0, color=GREY, linewidth=0.6, zorder=0.5)
    ax.margins(0.15)
    ax.set_aspect("equal", adjustable="datalim")


def rays(ax: Any, points: Array, colour: str) -> Any:
    """Lines from the origin, fainter where there are many."""
    x, y = (np.stack([0.0 * v, v, np.nan * v], 1).ravel() for v in points.T)
    ax.plot(x, y, color=colour, linewidth=0.7, alpha=0.8 if len(points) <= 30 else 0.25)
    return ax.scatter(*points.T, s=14 if len(points) <= 100 else 6, color=colour, marker="D")
