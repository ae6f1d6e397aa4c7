"""Drawing users' labels as typed, and only as many as fit."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.ticker import FuncFormatter, Locator

from .._data.checks import Array
from .._data.labels import show

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SMALL = 8

_LONGEST, _MOST_TICKS, _MOST_NAMES = 40, 80, 100
_SIDES = [(1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)]


def text_of(label: Any) -> str:
    text = show(label)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def caption(ax: Any, x: str, y: str, title: str = "") -> Any:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    ax.set_title(title, fontsize="medium", **LITERAL)
    return ax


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
    turned = across and longest > 2 and longest * len(texts) > 36
    points = 0.7 * SMALL * longest + 4 if across and not turned else 1.3 * SMALL
    axis.set_major_locator(_RoomyLocator(len(texts), points))
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: texts[round(at)] if 0 <= round(at) < len(texts) else "")
    )
    axis.set_tick_params(labelsize=SMALL, labelrotation=90 * turned)
    for tick in axis.get_major_ticks(min(len(texts), _MOST_TICKS)):
        tick.label1.update(LITERAL)


class _Placer(Artist):
    """Just before names are drawn, moves each to a free side of its point, or hides it."""

    zorder = 0

    def __init__(self, names: list[Any]) -> None:
        super().__init__()
        self.names = names
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        legend = ax.get_legend()
        taken = [legend.get_window_extent(renderer)] if legend else []
        marks = np.vstack([np.asarray(group.get_offsets()) for group in ax.collections])
        marks = ax.transData.transform(marks)
        for name in self.names:
            name.set_visible(True)
            outward = ax.transData.transform(name.xy) - np.median(marks, 0)
            for right, up in sorted(_SIDES, key=lambda side: -outward @ side / math.hypot(*side)):
                name.xyann = (4 if up else 6) * right, (3 if right else 6) * up
                name.set(ha=("center", "left", "right")[right], va=("center", "bottom", "top")[up])
                box = name.get_window_extent(renderer).padded(1.0)
                covers = box.count_overlaps(taken) or box.padded(1.0).count_contains(marks)
                if not covers and ax.bbox.count_contains(box.corners()) == 4:
                    taken.append(box)
                    break
            else:
                name.set_visible(False)


def name_points(ax: Any, *groups: tuple[Array, Sequence[Any] | Array, str]) -> None:
    """Name the outermost points of each group of ``(points, labels, colour)``."""
    queues = []
    for points, labels, colour in groups:
        spread = points - points.sum(0) / max(len(points), 1)
        spread /= np.abs(spread).max(0, initial=1e-300)
        order = np.argsort(-np.square(spread).sum(1), kind="stable")
        most = _MOST_NAMES if len(points) <= _MOST_NAMES else _MOST_NAMES // 4
        queues.append([(text_of(labels[k]), points[k], colour) for k in order[:most]])
    style = {"textcoords": "offset points", "fontsize": SMALL, "in_layout": False, **LITERAL}
    turns = filter(None, itertools.chain(*itertools.zip_longest(*queues)))
    names = [ax.annotate(text, at, (4, 3), color=colour, **style) for text, at, colour in turns]
    ax.add_artist(_Placer(names))


def legend(ax: Any, handles: Sequence[Any], labels: Iterable[Any]) -> None:
    # Matplotlib drops a label that starts with an underscore, so the text goes in afterwards.
    box = ax.legend(handles, ["-"] * len(handles), fontsize=SMALL)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=text_of(label), **LITERAL)
