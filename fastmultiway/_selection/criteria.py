"""Choosing ranks from a table of fits."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._algebra.ranks import Ranks, count_parameters
from .._data import checks
from .._data.checks import Array
from .._data.matching import matched_pair

_KEPT = 0.9  # With no noise floor, the pick keeps this share of what the "noise" pick explains.
_NEAR_MISS, _EDGE_SCALES = 0.85, 3.0  # For a second look at weak components; set by simulation.
_TINY = float(np.finfo(float).tiny)


class FitTable(NamedTuple):
    candidates: Array
    sse: Array
    shape: tuple[int, ...]
    n_observed: int
    parameters: Array
    total: float  # The SSE of no model at all.

    def ranks(self, index: int) -> Ranks:
        return tuple(self.candidates[index].tolist())

    def best_by_sum(self) -> Array:
        """The best model for each component sum, in order of that sum."""
        sums = self.candidates.sum(1)
        order = np.lexsort((self.sse, sums))
        return order[np.unique(sums[order], return_index=True)[1]]

    def inside(self) -> Array:
        """Whether the grid reaches past each model in every mode that can grow."""
        ranks = self.candidates
        return ((ranks < ranks.max(0)) | (ranks == 1) | (ranks == self.shape)).all(1)

    def roomy(self) -> Array:
        """Whether each model is far from saturation, where N·log(SSE) overstates its gain."""
        return self.parameters <= self.n_observed / 4

    def hull(self) -> tuple[Array, Array]:
        """The models on the lower convex hull of SSE by sum, and the slope after each."""
        sums = self.candidates.sum(1)
        points: list[int] = []

        def slope(a: int, b: int) -> float:
            return float((self.sse[a] - self.sse[b]) / (sums[b] - sums[a]))

        for index in self.best_by_sum():
            if points and self.sse[index] > self.sse[points[-1]]:
                continue
            while len(points) > 1 and slope(points[-2], points[-1]) <= slope(points[-1], index):
                points.pop()
            points.append(index)
        return np.array(points), np.array([slope(*pair) for pair in itertools.pairwise(points)])


def _ratios(gains: Array) -> Array:
    """Each gain over the next. Where the next is nothing, the ratio beats all others."""
    return gains[:-1] / np.maximum(gains[1:], np.maximum(1e-200 * gains[:-1], _TINY))


def _elbow(table: FitTable) -> int | None:
    best = table.best_by_sum()
    return best[1 + np.argmax(np.abs(np.diff(table.sse[best], 2)))] if len(best) > 2 else None


def _hull(table: FitTable, allowed: Array | None = None) -> int | None:
    points, slopes = table.hull()
    interior, ratios = points[1:-1], _ratios(slopes)
    if allowed is not None:
        interior, ratios = interior[allowed[interior]], ratios[allowed[interior]]
    return interior[np.argmax(ratios)] if len(interior) else None


def _diffit(table: FitTable) -> int | None:
    # The first model's gain needs the total sum of squares, which a table lacks, so it is left out.
    best = table.best_by_sum()
    gains = -np.diff(np.minimum.accumulate(table.sse[best]))
    later = np.append(np.maximum.accumulate(gains[::-1])[::-1][1:], -1.0)
    peaks = np.flatnonzero(gains > later)
    return best[1 + peaks[np.argmax(_ratios(gains[peaks]))]] if len(peaks) > 1 else None


def tucker_parameters(ranks: Array, shape: Sequence[int]) -> Array:
    return np.asarray(count_parameters(list(ranks.T.astype(np.float64)), shape))


def _noise_penalty(table: FitTable) -> Array:
    """What noise alone would gain for each model, in noise variances. Infinite near saturation."""
    cells, parameters = table.n_observed, table.parameters
    roots = np.sqrt(table.candidates * np.array(table.shape, np.float64))
    pairs = np.square(roots.sum(1)) - np.square(roots).sum(1)  # Twice the sum over pairs of modes.
    return np.where(cells - parameters >= cells / 4, 1.5 * parameters + pairs, np.inf)


def _noise_scores(table: FitTable) -> Array:
    """Below zero, a model is better than none."""
    shares = np.maximum(table.sse / table.total, 1e-300)
    return table.n_observed * np.log(shares) + _noise_penalty(table)


def _noise(table: FitTable) -> int | None:
    scores = _noise_scores(table)
    return int(np.argmin(scores)) if scores.min() < np.inf else None


def above_known_noise(table: FitTable, clear: int) -> int:
    """The pick of "noise", given that only noise is left by the model ``clear``."""
    variance = table.sse[clear] / max(table.n_observed - table.parameters[clear], 1.0)
    scores = table.sse / variance + _noise_penalty(table)
    return int(np.argmin(scores)) if scores[clear] < np.inf else int(clear)


def modest_pick(table: FitTable) -> int | None:
    """The pick of "noise" among roomy models, unless it would add more if it could."""
    scores = _noise_scores(table)
    pick = int(np.argmin(np.where(table.roomy(), scores, np.inf)))
    steps = table.candidates - table.candidates[pick]
    beyond = (steps.max(1) == 1) & (steps.min(1) >= 0)
    return pick if table.roomy()[pick] and (scores[beyond] > scores[pick]).all() else None


def is_pure_noise(table: FitTable) -> bool:
    """Whether no roomy model is better than none."""
    return bool(0.0 < _noise_scores(table).min(where=table.roomy(), initial=np.inf) < np.inf)


def with_weak_components(table: FitTable, pick: int) -> int:
    """Add single components that the penalty narrowly refused, and that stand above noise's edge.

    One more component in a mode is the leading singular value of a residual matrix. For noise,
    that has a Tracy–Widom distribution (Johnstone, 2001).
    """
    penalty, inside = _noise_penalty(table), table.inside()
    while table.sse[pick] > 0.0:
        ranks, steps = table.candidates[pick], table.candidates - table.candidates[pick]
        larger = np.flatnonzero((steps.sum(1) == 1) & (steps.min(1) == 0) & inside)
        modes = steps[larger].argmax(1)
        sides = np.array([table.shape, ranks.prod() // ranks]) - ranks
        roots = np.sqrt(np.maximum(sides[:, modes], 1))
        edge, freedom = roots.sum(0), table.n_observed - table.parameters[pick]
        gains = freedom * (1.0 - table.sse[larger] / table.sse[pick])
        excess = (gains - edge**2) / (edge * np.cbrt((1.0 / roots).sum(0)))
        excess[gains < _NEAR_MISS * (penalty[larger] - penalty[pick])] = 0.0
        if not (excess > _EDGE_SCALES).any():
            break
        pick = larger[np.argmax(excess)]
    return pick


def without_floor(table: FitTable) -> tuple[int, bool]:
    """The pick where noise has no floor, and whether it is the hull's elbow.

    It keeps most of what the "noise" pick explains, with shares adjusted for degrees of freedom.
    """
    # On the edge of the grid, the hull bends only because a mode can grow no further.
    rich, elbow = _noise(table), _hull(table, table.inside())
    if rich is None:
        return (0, False) if elbow is None else (elbow, True)
    freedom, sums = np.maximum(table.n_observed - table.parameters, 1.0), table.candidates.sum(1)
    shares = 1.0 - table.sse / table.total * table.n_observed / freedom
    enough = shares >= min(_KEPT * shares[rich], shares[rich])
    if elbow is not None and enough[elbow] and sums[elbow] <= sums[rich]:
        return elbow, True
    good = np.flatnonzero(enough)
    return int(good[np.lexsort((table.sse[good], sums[good]))[0]]), False


def _auto(table: FitTable) -> int | None:
    pick = _noise(table)
    if pick is not None and table.inside()[pick]:
        return with_weak_components(table, pick)
    return without_floor(table)[0]


CRITERIA: dict[str, Callable[[FitTable], int | None]] = {
    "auto": _auto,
    "noise": _noise,
    "hull": _hull,
    "diffit": _diffit,
    "elbow": _elbow,
}
_NEEDS = {
    "noise": "a model that leaves a quarter of the cells as degrees of freedom",
    "hull": "an interior point on the convex hull",
    "diffit": "two gains that exceed all later ones",
    "elbow": "three different component sums",
}


def no_answer(criterion: str) -> ValueError:
    return ValueError(
        f"The criterion {criterion!r} has no answer for this table: it needs {_NEEDS[criterion]}. "
        "Widen the grid, or use another criterion."
    )


def pick_ranks(
    candidates: Any,
    sse: Any,
    shape: Any,
    criterion: str = "auto",
    *,
    n_observed: int | None = None,
    total_ss: float | None = None,
) -> Ranks:
    """Choose ranks from any table of Tucker fits, by the criteria of `select_ranks`.

    "auto" sees only the table here, so it cannot allow for unequal noise or look beyond the grid.

    Parameters
    ----------
    candidates : integer array-like of shape (n_models, n_modes)
    sse : array-like of shape (n_models,)
    shape : sequence of int
        The shape of the data.
    criterion : {"auto", "noise", "hull", "diffit", "elbow"}
    n_observed : int, optional
        The number of observed cells, if some were missing.
    total_ss : float, optional
        The data's sum of squares, for "auto". The default is the largest ``sse``.

    Returns
    -------
    tuple of int

    Raises
    ------
    ValueError
        If the criterion has no answer for this table.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.pick_ranks([(1, 1, 1), (2, 2, 2), (3, 3, 3)], [9.0, 2.0, 1.9], (20, 9, 8), "hull")
    (2, 2, 2)
    """
    if isinstance(criterion, str) and criterion == "cv":
        raise ValueError('"cv" needs the data, not a table. Use select_ranks(x, criterion="cv").')
    checks.choice(criterion, "criterion", CRITERIA)
    ranks, errors = matched_pair(candidates, sse, ("candidates", "sse"), numeric_ids=False)
    sizes = tuple(checks.whole(size, "Each size in shape") for size in np.atleast_1d(shape))
    if ranks.shape != (errors.size, len(sizes)) or not ranks.size:
        raise ValueError(
            f"candidates has shape {ranks.shape}. It needs a row for each of the {errors.size} "
            f"values of sse, and a column for each of the {len(sizes)} modes."
        )
    if (ranks % 1 != 0).any() or (ranks < 1).any() or (ranks > sizes).any() or (errors < 0).any():
        raise ValueError(
            f"candidates must be whole numbers from 1 to {sizes}, and sse not negative."
        )
    cells = math.prod(sizes)
    cells = cells if n_observed is None else checks.whole(n_observed, "n_observed", 1, cells)
    total = (
        errors.max() or 1.0
        if total_ss is None
        else checks.real(total_ss, "total_ss", positive=True)
    )
    parameters = tucker_parameters(ranks, sizes)
    table = FitTable(ranks.astype(np.int64), errors.ravel(), sizes, cells, parameters, total)
    if (pick := CRITERIA[criterion](table)) is None:
        raise no_answer(criterion)
    return table.ranks(pick)
