"""What makes ranks possible, and what a model of those ranks costs in parameters."""

import math
from collections.abc import Sequence
from typing import Any

from ..._data.checks import whole
from ..._data.labels import Labels
from ..._data.observed import Observed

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


def reduced_only(ranks: Ranks, shape: Sequence[int]) -> Ranks:
    """Ranks as kernels take them, with 0 for an unreduced mode."""
    return tuple([0 if rank == size else rank for rank, size in zip(ranks, shape, strict=True)])


def make_feasible(ranks: Sequence[int]) -> Ranks:
    product = math.prod(ranks)
    return tuple(min(rank, product // rank) for rank in ranks)


def count_parameters(ranks: Sequence[int], shape: Sequence[float]) -> float:
    """Σ(I·R − R²) + ΠR."""
    used = [min(rank, size) for rank, size in zip(ranks, shape, strict=True)]
    return sum(r * (size - r) for r, size in zip(used, shape, strict=True)) + math.prod(used)


def degrees_of_freedom(
    data: Observed, ranks: Ranks, shares: Sequence[float] | None = None
) -> float:
    """Observed cells less parameters, for these shares of each mode's rows.

    Centring across a mode uses up one of its rows, and a row that was never observed is no row.
    """
    shape = [float(size) for size in data.labels.shape]
    for mode, rows in enumerate(data.unobserved):
        shape[mode] -= rows.size
    missing = 1.0 - data.n_observed / math.prod(shape)
    if shares is not None:
        shape = [size * share for size, share in zip(shape, shares, strict=True)]
    lost = missing * math.prod(shape)
    for mode in data.preprocessing.center:
        shape[mode] -= 1.0
    return math.prod(shape) - lost - count_parameters(ranks, shape)


def require_enough_cells(data: Observed, ranks: Ranks) -> None:
    if data.gaps.size and degrees_of_freedom(data, ranks) < -1e-6:
        needed = data.n_observed - round(degrees_of_freedom(data, ranks))
        raise ValueError(
            f"x has too few observed cells for ranks {ranks}: {data.n_observed:,}, where the model "
            f"has {needed:,} parameters. Lower the ranks."
        )
