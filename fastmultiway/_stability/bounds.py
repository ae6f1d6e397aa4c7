"""Bounds on false selections, of Meinshausen and Bühlmann (2010) and Shah and Samworth (2013)."""

import math

import numpy as np

from .._data import checks
from .._data.checks import Array

ASSUMPTIONS = ("none", "unimodal", "r-concave")
_MAX_CONCAVE_PAIRS = 5000


def _shapes_with_mean(mean: float, tops: Array, power: float) -> Array:
    """For each k in ``tops``, the a that gives this mean to weights (a + i)^power on 0..k."""
    points = np.arange(tops.max() + 1.0)
    inside = points <= tops[:, None]
    low, high = np.full(len(tops), -40.0), np.full(len(tops), 25.0)
    for _ in range(36):  # The mean rises with a, so bisect on its logarithm.
        middle = (low + high) / 2.0
        weights = inside * (1.0 + points / np.exp(middle)[:, None]) ** power
        above = (weights * (points - mean)).sum(1) > 0.0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.exp(high)


def _concave_tail(share: float, cut: int, count: int, power: float) -> float:
    """Shah and Samworth's D: the most mass from ``cut`` up, for a mean of ``share * count``."""
    mean = share * count
    first = math.ceil(2.0 * mean) + 1
    if cut < first or first >= count:
        return 1.0
    # The tail varies smoothly with k, so a long range needs only a sample of it.
    tops = np.unique(np.linspace(max(first, min(cut, count) - 1), count - 1, 100).round())
    widest, narrowest = (_shapes_with_mean(mean, k, power) for k in (tops, tops + 1))
    points, best = np.arange(count + 1.0), 0.0
    room = np.maximum(tops[:, None] + 1.0 - points, 0.0)
    for a in np.geomspace(narrowest, widest, 9):
        weights = (1.0 + points / a[:, None]) ** power
        below = (tops + 1.0 - mean) * weights[:, :cut].sum(1) / (room * weights).sum(1)
        best = max(best, 1.0 - float(below.min()))
    return best


def false_selection_bound(
    p: int, q: float, threshold: float, *, pairs: int = 50, assumption: str = "none"
) -> float:
    """The most false selections to expect from stability selection with complementary pairs.

    Parameters
    ----------
    p : int
        The number of candidates.
    q : float
        The mean number that one fit selects.
    threshold : float
        The inclusion frequency from which a candidate is stable.
    pairs : int
        The number of pairs: half the number of fits.
    assumption : {"none", "unimodal", "r-concave"}
        On the distribution of a noise row's selection frequency. Each is stronger than the one
        before, and gives a smaller bound. With none it is ``q² / ((2·threshold − 1)·p)``.

    Returns
    -------
    float

    Raises
    ------
    ValueError
        If the bound does not apply at this threshold.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> round(fm.false_selection_bound(200, 10, 0.75), 3)
    1.0
    """
    p, pairs = checks.whole(p, "p"), checks.whole(pairs, "pairs")
    q, threshold = checks.real(q, "q", p), checks.real(threshold, "threshold", 1.0, positive=True)
    share = q / p
    if checks.choice(assumption, "assumption", ASSUMPTIONS) == "r-concave":
        checks.whole(pairs, "For the r-concave bound, pairs", 1, _MAX_CONCAVE_PAIRS)
        if q == 0.0:
            return 0.0
        cut = math.ceil(2 * pairs * threshold - 1e-9)
        together = _concave_tail(share**2, cut - pairs, pairs, -2.0)
        return p * min(1.0, together, _concave_tail(share, cut, 2 * pairs, -4.0))
    step = 0.5 / pairs
    least = 0.5 if assumption == "none" else 0.5 + min(share**2, step + 0.75 * share**2)
    if assumption == "unimodal" and threshold <= 0.75:
        least = max(least, 0.5 + step / 2.0)
    if threshold <= least:
        raise ValueError(
            f"The bound with assumption={assumption!r} does not apply: it needs a threshold "
            f"above {least:.3g}, not {threshold:g}."
        )
    if assumption == "none":
        return q * share / (2.0 * threshold - 1.0)
    if threshold <= 0.75:
        return q * share / (2.0 * (2.0 * threshold - 1.0 - step))
    return q * share * 4.0 * (1.0 - threshold + step) / (1.0 + 1.0 / pairs)
