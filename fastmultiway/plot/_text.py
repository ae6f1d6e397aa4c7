"""Drawing users' labels as typed, and only as many as fit."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, Locator

from .._data.checks import Array
from .._data.labels import show

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SMALL = 8
LINE = 1.3 * SMALL  # Points from one name to the next.
MARGIN = 1.4  # Inches that the title, legend and axis take from a panel.

_LONGEST, _MOST_TICKS = 40, 120
_ALL_NAMED, _OUTERMOST = 40, 12  # More names than these hide the points.
_FAR_ENOUGH = 0.3  # Of the cloud's radius, for two names not to compete.
_REACHES = 1.0, 2.5, 4.5  # Multiples of a name's usual distance from its point.
_CLEARANCE = 6.0  # Points between a name and any other mark, if it has no line.
_SIDES = [(1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)]


def text_of(label: Any) -> str:
    text = show(label)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def caption(ax: Any, x: str, y: str, title: str = "") -> Any:
    """Name the axes, and put the title above any legend. Call it last."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    box = ax.get_legend()
    pad = 6.0 + (box.get_window_extent().height * 72.0 / ax.figure.dpi if box else 0.0)
    ax.set_title(title, fontsize="medium", pad=pad, **LITERAL)
    ax.spines[["top", "right"]].set_visible(bool(ax.images))
    ax.tick_params(labelsize=SMALL)
    return ax


def inches(ax: Any) -> Array:
    """About the width and height that the axes will have, once the figure is laid out."""
    cell = ax.get_subplotspec()
    if cell is None or ax.figure.get_layout_engine() is None:
        return ax.bbox.size / ax.figure.dpi
    rows, columns = cell.get_gridspec().get_geometry()
    share = np.array([len(cell.colspan) / columns, len(cell.rowspan) / rows])
    return np.maximum(ax.figure.bbox.size / ax.figure.dpi * share - MARGIN, 0.5)


class _RoomyLocator(Locator):
    """Every k-th position, with k chosen when the axis is drawn and its length is known."""

    def __init__(self, count: int, points: float) -> None:
        self.count, self.points = count, points

    def __call__(self) -> Any:
        axis: Any = self.axis
        box = axis.axes.bbox
        length = (box.width if axis.axis_name == "x" else box.height) * 72.0 / axis.figure.dpi
        room = min(_MOST_TICKS, max(1.0, length / self.points))
        return np.arange(0, self.count, math.ceil(self.count / room) or 1)


def name_ticks(axis: Any, labels: Sequence[Any] | Array) -> None:
    """Label the positions 0, 1, 2, … of an axis."""
    texts = [text_of(label) for label in labels]
    longest = max(map(len, texts), default=0)
    across = axis.axis_name == "x"
    width = 0.62 * SMALL * longest + 4
    turned = across and longest > 2 and width * len(texts) > 72.0 * (inches(axis.axes)[0] - 0.3)
    points = width if across and not turned else LINE
    axis.set_major_locator(_RoomyLocator(len(texts), points))
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: texts[round(at)] if 0 <= round(at) < len(texts) else "")
    )
    axis.set_tick_params(labelsize=SMALL, labelrotation=90 * turned)
    for tick in axis.get_major_ticks(min(len(texts), _MOST_TICKS)):
        tick.label1.update(LITERAL)


def _move(name: Any, side: tuple[int, int], reach: float) -> Any:
    right, up = side
    name.xyann = reach * (4 if up else 6) * right, reach * (3 if right else 6) * up
    name.set(ha=("center", "left", "right")[right], va=("center", "bottom", "top")[up])
    return name


class _Placer(Artist):
    """Just before names are drawn, moves each to a free side of its point, or hides it.

    A name that could be taken for another point's stands further off, with a line to its own. One
    that is ``needed`` may cover points, but never another name.
    """

    zorder = 0

    def __init__(self, names: list[Any], needed: list[Any]) -> None:
        super().__init__()
        self.names, self.needed = names, needed
        self.set_in_layout(False)

    def _place(self, name: Any, marks: Array, taken: list[Any], renderer: Any) -> float:
        """Move a name, add its box to those taken, and return its reach, or 0 if it has no room."""
        ax: Any = self.axes
        point, gap = ax.transData.transform(name.xy), renderer.points_to_pixels(_CLEARANCE)
        others, outward = marks[(marks != point).any(1)], point - np.median(marks, 0)
        sides = sorted(_SIDES, key=lambda side: -outward @ side / math.hypot(*side))
        best: tuple[float, Any] = (math.inf if name in self.needed else 1, None)
        for reach, side in itertools.product(_REACHES, sides):
            box = _move(name, side, reach).get_window_extent(renderer).padded(1.0)
            if box.count_overlaps(taken) or ax.bbox.count_contains(box.corners()) < 4:
                continue
            covered = box.padded(gap if reach == 1.0 else gap / 3.0).count_contains(others)
            if covered < best[0]:
                best = covered, (side, reach, box)
            if not covered:
                break
        if best[1] is None:
            return 0.0
        side, reach, box = best[1]
        _move(name, side, reach)
        taken.append(box)
        return reach

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        dots = [group for group in ax.collections if isinstance(group, PathCollection)]
        marks = ax.transData.transform(np.vstack([np.asarray(d.get_offsets()) for d in dots]))
        taken: list[Any] = []
        for name in self.names:
            name.set_visible(True)
            reach = self._place(name, marks, taken, renderer)
            name.set_visible(reach > 0.0)
            if reach > 1.0:
                start = ax.transData.transform(name.xy)
                end = start + renderer.points_to_pixels(1.0) * np.array(name.xyann)
                Line2D(*np.stack([start, end], 1), color=name.get_color(), lw=0.5).draw(renderer)


def _outermost(points: Array, count: int) -> list[int]:
    """Points far from the centre, and from those already taken, so that every side gets names."""
    spread = points - points.sum(0) / max(len(points), 1)
    spread /= np.abs(spread).max(0, initial=1e-300)
    reach = np.linalg.norm(spread, axis=1)
    apart, taken = np.full(len(points), _FAR_ENOUGH), []
    for _ in range(count):
        taken.append(int(np.argmax(reach * apart)))
        apart = np.minimum(apart, np.linalg.norm(spread - spread[taken[-1]], axis=1))
        reach[taken], apart[taken] = -1.0, 1.0
    return taken


def name_points(ax: Any, *groups: tuple[Array, Sequence[Any] | Array, str]) -> None:
    """Name the outermost points of each group of ``(points, labels, colour)``."""
    style = {"textcoords": "offset points", "fontsize": SMALL, "in_layout": False, **LITERAL}
    style["path_effects"] = [withStroke(linewidth=2.0, foreground="white")]
    queues = []
    for points, labels, colour in groups:
        order = _outermost(points, len(points) if len(points) <= _ALL_NAMED else _OUTERMOST)
        queues.append(
            [
                ax.annotate(text_of(labels[k]), points[k], (4, 3), color=colour, **style)
                for k in order
            ]
        )
    names = list(filter(None, itertools.chain(*itertools.zip_longest(*queues))))
    ax.add_artist(_Placer(names, queues[0] if len(groups[0][0]) <= _OUTERMOST else []))


def legend(ax: Any, handles: Sequence[Any], labels: Iterable[Any], title: str = "") -> None:
    """Explain the marks above the axes, where the legend can hide none of them."""
    texts = [text_of(label) for label in labels]
    widths = np.array([0.52 * len(text) + 2.6 for text in texts]) * SMALL / 72.0
    columns = len(texts)
    while (
        columns > 1 and sum(widths[k::columns].max() for k in range(columns)) > inches(ax)[0] + 0.7
    ):
        columns -= 1
    by_column = np.argsort(np.arange(len(texts)) % columns, kind="stable")  # To read across.
    handles, texts = [handles[k] for k in by_column], [texts[k] for k in by_column]
    # Matplotlib drops a label that starts with an underscore, so the text goes in afterwards.
    box = ax.legend(
        handles, ["-"] * len(texts), loc="lower center", bbox_to_anchor=(0.5, 1.0), ncols=columns,
        title="-" if title else None, fontsize=SMALL, title_fontsize=SMALL, frameon=False,
        borderaxespad=0.1, handlelength=1.4, handletextpad=0.4, columnspacing=1.0,
    )  # fmt: skip
    for text, label in zip([*box.get_texts(), box.get_title()], [*texts, title], strict=True):
        text.set(text=label, **LITERAL)
