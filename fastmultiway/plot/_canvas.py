"""Axes, colours, and the kinds of chart that several figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, dates, pyplot
from matplotlib.ticker import MaxNLocator

from .._data import checks
from .._data.checks import Array
from ._text import LINE, LITERAL, MARGIN, SMALL, caption, inches, name_ticks

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, SKY = "#0072B2", "#D55E00", "#56B4E9"
COLOURS = BLUE, RED, "#009E73", "#E69F00", "#CC79A7", SKY, "#000000"
GREY, INK = "#999999", "#222222"
MARKERS = "os^DvPX<>"
EMPTY = "The model is empty:\nit has no components"

_ROWS_ON_A_PAGE = 40
_LUMINANCE = 0.299, 0.587, 0.114  # Of red, green and blue.


def offering(result: Any, field: str, wanted: str) -> Any:
    """The result itself, or the fit inside it, if that has the field that a figure needs."""
    for candidate in (result, getattr(result, "fit", None), getattr(result, "best", None)):
        if hasattr(candidate, field):
            return candidate
    raise TypeError(f"This figure shows {wanted}, not a {type(result).__name__}.")


def palette(count: int, ordered: bool = False) -> list[Any]:
    """Distinct colours, or a ramp where there is an order or there are too many."""
    if not ordered and count <= len(COLOURS):
        return list(COLOURS[:count])
    ramp, first, last = ("viridis", 0.82, 0.0) if ordered else ("turbo", 0.05, 0.95)
    return list(colormaps[ramp](np.linspace(first, last, count)))


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def dot_size(count: int) -> float:
    return float(np.clip(350.0 / np.sqrt(count + 1), 5.0, 32.0))


def room(ax: Any) -> int:
    """How many rows can be named down the side of these axes, or of a new figure."""
    return _ROWS_ON_A_PAGE if ax is None else max(4, int(inches(ax)[1] * 72.0 / LINE))


def percent_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda share, _: f"{100.0 * share:g}%")


def date_ticks(axis: Any) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def canvas(ax: Any, width: float = 6.0, height: float = 4.2) -> Any:
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def length_for(rows: int) -> float:
    """Inches that give each of these rows a label, within a page."""
    return min(15.0, max(3.5, MARGIN + 0.3 + 0.16 * rows))


def say(ax: Any, x: str, y: str, message: str = EMPTY) -> Any:
    """Stand in for a chart that has nothing to show."""
    ax = canvas(ax)
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes, color=INK)
    ax.set(xticks=[], yticks=[])
    return caption(ax, x, y)


def heat_map(
    ax: Any,
    cells: Array,
    rows: Sequence[Any] | Array,
    columns: Sequence[Any] | Array,
    unit: str,
    shares: bool = False,
) -> Any:
    """Shares, or signed values on a scale that is grey in the middle, so only zero is blank."""
    reach = np.nanmax(np.abs(cells)) or 1.0
    colours, low, high = ("Blues", 0.0, 1.0) if shares else ("coolwarm", -reach, reach)
    shown = np.ma.masked_equal(cells, 0.0)
    image = ax.imshow(shown, colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high)
    bar = colour_bar(ax, image, f"{unit} (white is exactly 0)" if shown.mask.any() else unit)
    bar.ax.set_ylim(low if (cells < 0.0).any() else 0.0, high)
    name_ticks(ax.yaxis, rows)
    name_ticks(ax.xaxis, columns)
    return ax


def print_cells(ax: Any) -> None:
    """Write a heat map's values in its cells, if they fit. Colour alone is read only roughly."""
    image, (width, height) = ax.images[-1], inches(ax) * 72.0
    cells = image.get_array()
    reach = image.norm.vmax
    form = "z.2f" if 0.1 <= reach < 10.0 else "z.0f" if 100.0 <= reach < 1e5 else "z.2g"
    if cells.shape[0] * 1.5 * LINE > height or cells.shape[1] * 4.0 * SMALL > width:
        return
    for row, column in np.argwhere(~np.ma.getmaskarray(cells)):
        value = cells[row, column]
        dark = np.dot(image.to_rgba(value)[:3], _LUMINANCE) < 0.5
        text, colour = format(value, form).replace("-", "−"), "white" if dark else INK
        ax.text(column, row, text, ha="center", va="center", size=SMALL, color=colour)


def colour_bar(ax: Any, image: Any, unit: str) -> Any:
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
    bar.set_label(unit, fontsize=SMALL + 1, **LITERAL)
    bar.ax.tick_params(labelsize=SMALL)
    return bar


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


def axis_titles(heading: str, shares: Array | None, axes: Sequence[int]) -> list[str]:
    """The names of a plane's two axes, with their shares where they have any."""
    if shares is None:
        return [f"{heading} {k}" for k in axes]
    pairs = zip(axes, plane(shares[None], axes)[0], strict=True)
    return [f"{heading} {k} ({share:.1%})" for k, share in pairs]


def cross_hairs(ax: Any) -> None:
    """Make the axes a map: lines through the origin, equal scales, and room for names."""
    ax.axhline(0.0, color=GREY, linewidth=0.6, zorder=0.5)
    ax.axvline(0.0, color=GREY, linewidth=0.6, zorder=0.5)
    ax.margins(0.12)
    ax.set_aspect("equal", adjustable="datalim")


def rays(ax: Any, points: Array, colour: str) -> Any:
    """Lines from the origin, fainter where there are many."""
    x, y = (np.stack([0.0 * v, v, np.nan * v], 1).ravel() for v in points.T)
    ax.plot(x, y, color=colour, linewidth=0.7, alpha=0.8 if len(points) <= 30 else 0.25)
    return ax.scatter(*points.T, s=14 if len(points) <= 100 else 6, color=colour, marker="D")
