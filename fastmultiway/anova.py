"""The analysis of variance of a multiway array."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._algebra.tensors import view_from
from ._data.arrays import complete_total, read_array, sum_of_squares
from ._data.checks import Array
from ._kernels.preprocess import center_across
from ._runtime.tasks import checkpoint


def _effects(
    cells: Array, mode: int, within: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], float]]:
    """Split the cells, in place, into their mean across each mode and the rest."""
    if mode == cells.ndim:
        yield within, sum_of_squares(cells) / cells.size
        return
    checkpoint()
    means = np.empty((*cells.shape[:mode], 1, *cells.shape[mode + 1 :]))
    center_across(cells.reshape(-1), view_from(cells.shape, mode), np.empty(0), means.reshape(-1))
    yield from _effects(means, mode + 1, within)
    yield from _effects(cells, mode + 1, (*within, mode))


def multiway_anova(x: Any) -> dict[tuple[Any, ...], float]:
    """The sum of squares of every main effect and interaction. They add up to that about the mean.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Complete data.

    Returns
    -------
    dict
        Keyed by tuples of modes: names for labelled data, and positions otherwise.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.multiway_anova([[1.0, 2.0], [3.0, 4.0]])
    {(0,): 4.0, (1,): 1.0, (0, 1): 0.0}
    """
    values, labels = read_array(x)
    complete_total(values, labels, "multiway_anova")
    squares = dict(_effects(np.array(values, np.float64, order="C"), 0, ()))
    modes = range(values.ndim)
    keys = labels.names or modes
    effects = (effect for n in modes for effect in itertools.combinations(modes, n + 1))
    return {tuple(keys[m] for m in effect): squares[effect] * values.size for effect in effects}
