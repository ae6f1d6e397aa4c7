"""What makes ranks possible, and what a model of those ranks costs in parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._data.checks import whole
from .._data.labels import Labels
from .._data.observed import Observed

Ranks = tuple[int, ...]


def read_ranks(ranks: Any, labels: Labels) -> Ranks:
    """Checked ranks. An unreduced mode gets its size."""
    if ranks is None:
        raise TypeError("ranks is None. Give a rank for each mode, or choose with select_ranks.")
    found = labels.per_mode(ranks, "ranks")
    for mode, size in enumerate(labels.shape):
        rank = found[mode]
        if type(rank) is not int or not 1 <= rank <= size:
            name = f"In ranks, the rank of {labels.phrase(mode)}, which has {size} rows,"
            found[mode] = size if rank is None else whole(rank, name, 1, size)
    product = math.prod(found)
    for mode, rank in enumerate(found):
        if rank * rank > product and rank != labels.shape[mode]:
            raise ValueError(
                f"ranks {tuple(found)} are infeasible: the rank of {labels.phrase(mode)} exceeds "
                f"the product of the others. Lower it to {product // rank}, or raise another."
            )
    return tuple(found)


def make_feasible(ranks: Sequence[int]) -> Ranks:
    product = math.prod(ranks)
    return tuple(min(rank, product // rank) for rank in ranks)


def count_parameters(ranks: Sequence[Any], shape: Sequence[int]) -> Any:
    """Of a Tucker model: Σ(I·R − R²) + ΠR. Each rank may be an array, for many models at once."""
    used = [r - (r > size) * (r - size) for r, size in zip(ranks, shape, strict=True)]
    return sum(r * (size - r) for r, size in zip(used, shape, strict=True)) + math.prod(used)


def degrees_of_freedom(data: Observed, count: Callable[[Sequence[int]], float]) -> float:
    """Observed cells less parameters, which ``count`` gives for a shape.

    Centring across a mode uses up one of its rows, and a row that was never observed is no row.
    """
    shape = list(data.labels.shape)
    for mode, rows in enumerate(data.unobserved):
        shape[mode] -= rows.size
    lost = math.prod(shape) - data.n_observed
    for mode in data.preprocessing.center:
        shape[mode] -= 1
    return math.prod(shape) - lost - count(shape)
