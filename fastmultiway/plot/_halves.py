"""Whether two halves of the samples give the same components."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from scipy.linalg import orthogonal_procrustes

from .._algebra.components import match_components
from .._data.checks import Array
from .._data.labels import Mode
from .._views import factors_of
from ._canvas import BLUE, GREY, INK, RED, canvas, dot_size, marker, palette, say, whole_ticks
from ._loadings import draw_curves, zero_line
from ._modes import ModeView
from ._text import caption, legend


def is_split(result: Any) -> bool:
    return hasattr(result, "fits") and hasattr(result, "scores")


def shared_modes(result: Any) -> list[int]:
    """The modes in which both halves have loadings for the same rows."""
    factors = factors_of(result.fits[0])
    return [m for m, factor in enumerate(factors) if m != result.mode and factor is not None]


def _second_like_first(result: Any, at: int) -> Array:
    """The second half's loadings, turned to the first's if there is a core, or else reordered."""
    modes = shared_modes(result)
    first, second = ([fit.factors[m] for m in modes] for fit in result.fits)
    place, rank = modes.index(at), first[modes.index(at)].shape[1]
    padded = np.pad(second[place], ((0, 0), (0, max(0, rank - second[place].shape[1]))))
    if hasattr(result.fits[0], "core"):
        return padded[:, :rank] @ orthogonal_procrustes(padded[:, :rank], first[place])[0]
    partners, cosines = match_components(first, second)
    return padded[:, partners] * np.where(cosines[place] < 0.0, -1.0, 1.0)


def _scores(result: Any, ax: Any) -> Any:
    ax, median = canvas(ax), float(np.median(result.scores))
    splits = np.arange(len(result.scores)) + 1
    dots = ax.scatter(splits, result.scores, s=dot_size(len(splits)), color=BLUE, zorder=3)
    line = ax.axhline(median, color=RED, linestyle="--", linewidth=0.9)
    ax.set_ylim(0.0, 1.03)
    whole_ticks(ax.xaxis)
    legend(ax, [dots, line], ["One split", f"Median {median:.3f}"])
    return caption(ax, "Split", "Agreement of the worst component", "Split halves")


def split_half(result: Any, *, mode: Mode | None = None, ax: Any = None) -> Any:
    """Each split's score or, for a ``mode``, the loadings of the first split's two halves.

    An ordered mode gets both halves' curves. In any other, one half is drawn against the other.

    Parameters
    ----------
    result : SplitHalf
    mode : int or str, optional
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_cp((20, 9, 5), 2, rng=0).x
    >>> ax = fm.plot.split_half(fm.split_half(x, 2, n_splits=2, rng=0), mode=1)
    """
    if not is_split(result):
        raise TypeError(f"This figure shows a SplitHalf, not a {type(result).__name__}.")
    if mode is None:
        return _scores(result, ax)
    view, other = (ModeView.of(fit, mode) for fit in result.fits)
    if view.at not in shared_modes(result):
        raise ValueError(f"The halves share no loadings in {view.fit.labels.phrase(view.at)}.")
    if not view.loadings.size:
        return say(ax, "First half", "Second half")
    both = np.stack([view.loadings, _second_like_first(result, view.at)])
    both[:, ~(view.observed & other.observed)] = np.nan
    ax, colours = canvas(ax), palette(both.shape[2])
    names = [f"Component {k + 1}" for k in range(len(colours))]
    if view.scale is not None:
        marks = draw_curves(ax, view.scale, both[0], colours, markersize=0)
        draw_curves(ax, view.scale, both[1], colours, markersize=0, linestyle="--")
        zero_line(ax)
        marks += [Line2D([], [], color=INK, linestyle=style) for style in ("-", "--")]
        names += ["First half", "Second half"]
        axes = view.name + view.scale.unit, "Loading"
    else:
        style = {"s": dot_size(both[0].size), "alpha": 0.8, "linewidth": 0}
        marks = [
            ax.scatter(*both[..., k], color=colour, marker=marker(k), **style)
            for k, colour in enumerate(colours)
        ]
        marks.append(ax.axline((0.0, 0.0), slope=1.0, color=GREY, linewidth=0.8, zorder=0.5))
        names.append("Equal")
        axes = "First half", "Second half"
    legend(ax, marks, names)
    return caption(ax, *axes, f"Loadings of {view.name}")
