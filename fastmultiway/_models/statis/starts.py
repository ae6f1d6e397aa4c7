"""Finding a few strongly related variables among many, from the largest entries of ``S = ZᵀZ``.

The dense axes of a wide table can be all noise when such a group is plain to see in S.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data.checks import Array
from ..._runtime.tasks import checkpoint

_CANDIDATES = 512  # Columns of S that are formed, so that the work is linear in the variables.
_BAND = 128  # Columns that are held at once.
_SEEDS = 8  # Pairs that are grown into an axis.
_GROWTH_STEPS = 4


class Pairs(NamedTuple):
    """Some variables, each with the partner of its largest entry of S off the diagonal."""

    first: Array
    second: Array
    entries: Array


def _candidates(root: Array) -> Array:
    """The variables whose columns of S are longest, which the rows' Gram matrix tells cheaply."""
    rows, size = root.shape
    if size <= max(_CANDIDATES, rows):
        return np.arange(size)
    outer = root @ root.T
    np.fill_diagonal(outer, 0.0)  # It holds the rows' sizes, which say nothing of relations.
    lengths = np.einsum("ij,ij->j", root, outer @ root)
    return np.sort(np.argpartition(-lengths, _CANDIDATES)[:_CANDIDATES])


def strongest_pairs(root: Array) -> Pairs:
    first = _candidates(root)
    second, entries = np.empty_like(first), np.empty(len(first))
    for start in range(0, len(first), _BAND):
        checkpoint()
        band = slice(start, start + _BAND)
        rows, at = root[:, first[band]].T @ root, np.arange(len(first[band]))
        rows[at, first[band]] = 0.0
        second[band] = np.abs(rows).argmax(1)
        entries[band] = rows[at, second[band]]
    return Pairs(first, second, entries)


def noise_variance(root: Array, count: Array) -> Array:
    """The most variance that noise gives an axis of ``count`` variables, each of variance 1.

    It is ``(1 + √(s/n) + √(2·s·log(J/s)/n))²``: the edge of one set of s variables, raised
    for the choice among all such sets. Unequal rows lower the effective number n.
    """
    sizes = np.einsum("ij,ij->i", root, root)
    share = count * (sizes @ sizes) / sizes.sum() ** 2
    return np.square(1.0 + np.sqrt(share) + np.sqrt(2.0 * share * np.log(root.shape[1] / count)))


def grown_axis(root: Array, count: int) -> Array:
    """A unit axis on ``count`` variables, by truncated power steps from the strongest pairs."""
    pairs = strongest_pairs(root)
    best = np.argsort(-np.abs(pairs.entries), kind="stable")[:_SEEDS]
    scores = root[:, pairs.first[best]] + np.sign(pairs.entries[best]) * root[:, pairs.second[best]]
    for _ in range(_GROWTH_STEPS):
        axes = root.T @ scores
        sizes = np.abs(axes)
        axes[sizes < np.partition(sizes, -count, 0)[-count]] = 0.0
        axes /= np.maximum(np.linalg.norm(axes, axis=0), math.ulp(0.0))
        scores = root @ axes
    return np.asarray(axes[:, np.square(scores).sum(0).argmax()])
