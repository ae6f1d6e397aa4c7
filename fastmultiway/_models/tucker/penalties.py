"""Reading the penalties of a sparse Tucker model, and setting them from the noise."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._data import checks
from ..._data.labels import Labels
from ..._data.observed import Observed
from .dense_fitter import Effort
from .ranks import Ranks, degrees_of_freedom
from .search import best_fit
from .workspace import Solution

L2 = 0.02
_FALSE_ALARM = 0.05
_ROUNDING = 1e-11  # Noise below this share of the data's size is rounding error.


class Penalties(NamedTuple):
    """Per mode, at most one of ``l1``, ``quantiles`` and ``counts`` is asked for."""

    whole_rows: bool
    l1: tuple[float, ...]
    l2: tuple[float, ...]
    quantiles: tuple[float, ...]  # An automatic l1 / 2, in noise SDs.
    counts: tuple[int, ...]

    @property
    def penalised(self) -> tuple[bool, ...]:
        return tuple(map(any, zip(self.l1, self.quantiles, self.counts, strict=True)))

    def tuned(self, noise_sd: float) -> "Penalties":
        if any(self.quantiles) and math.isnan(noise_sd):
            raise ValueError(
                'l1="auto" estimates the noise from the residual, but these ranks leave it no '
                "degrees of freedom. Lower the ranks, or give l1 or n_nonzero."
            )
        pairs = zip(self.quantiles, self.l1, strict=True)
        return self._replace(l1=tuple(2.0 * noise_sd * z if z else l1 for z, l1 in pairs))


def noise_quantile(rows: int, rank: int, whole_rows: bool) -> float:
    """The size, in noise SDs, that noise reaches anywhere in a mode with probability 5%."""
    if whole_rows:
        from scipy.special import chdtri

        return math.sqrt(chdtri(rank, _FALSE_ALARM / rows))
    return -statistics.NormalDist().inv_cdf(_FALSE_ALARM / (2 * rows * rank))


def _by_mode(option: Any, name: str, labels: Labels, ranks: Ranks) -> list[Any]:
    values = labels.per_mode(option, name)
    if isinstance(option, Mapping) or checks.is_sequence(option):
        return values
    # One value for all means all that have components to penalise.
    return [v if r < size else None for v, r, size in zip(values, ranks, labels.shape, strict=True)]


def read_penalties(
    labels: Labels, ranks: Ranks, l1: Any, l2: Any, n_nonzero: Any, penalty: Any
) -> Penalties:
    whole_rows = checks.choice(penalty, "penalty", ("loadings", "rows")) == "rows"
    if not checks.is_sequence(l1) and not isinstance(l1, Mapping | str | None):
        checks.real(l1, "l1")
    lassos = _by_mode(
        None if n_nonzero is not None and checks.is_auto(l1) else l1, "l1", labels, ranks
    )
    counts, ridges = _by_mode(n_nonzero, "n_nonzero", labels, ranks), labels.per_mode(l2, "l2", L2)
    quantiles = [0.0] * len(ranks)
    for mode, (size, rank) in enumerate(zip(labels.shape, ranks, strict=True)):
        where = labels.phrase(mode)
        if isinstance(lassos[mode], str):
            checks.choice(lassos[mode], f"l1 for {where}, unless a number,", ("auto",))
            lassos[mode], quantiles[mode] = None, noise_quantile(size, rank, whole_rows)
        lassos[mode] = 0.0 if lassos[mode] is None else checks.real(lassos[mode], f"l1 for {where}")
        if counts[mode] is None:
            counts[mode] = 0
        elif lassos[mode] or quantiles[mode]:
            raise ValueError(f"Both l1 and n_nonzero are given for {where}. Give only one.")
        else:
            fewest = rank if whole_rows else 1
            counts[mode] = checks.whole(counts[mode], f"n_nonzero for {where}", fewest, size)
        ridge = checks.real(ridges[mode], f"l2 for {where}", 1e12)
        ridges[mode] = ridge if lassos[mode] or quantiles[mode] or counts[mode] else 0.0
    return Penalties(whole_rows, tuple(lassos), tuple(ridges), tuple(quantiles), tuple(counts))


def estimate_noise(data: Observed, ranks: Ranks, sse: float) -> float:
    """The noise SD, from a dense fit's residual; NaN if that has no degrees of freedom."""
    freedom = degrees_of_freedom(data, ranks)
    if freedom < 0.5:
        return math.nan
    # Imputation stops short of rounding error.
    floor = (1e-6 if data.gaps.size else _ROUNDING) * math.sqrt(data.total / data.n_observed)
    return max(math.sqrt(sse / freedom), floor)


def is_pure_noise(
    data: Observed, dense: Solution, noise_sd: float, effort: Effort, parallel: bool
) -> bool:
    """Whether the best rank-one term is weaker than the strongest that noise gives."""
    shape = data.labels.shape
    # Imputed cells repeat the fit, so with gaps the term must be that much stronger.
    bar = noise_sd * sum(map(math.sqrt, shape)) * math.sqrt(data.values.size / data.n_observed)
    if np.abs(dense.core).max() >= bar:  # Each cell of the core is a rank-one term.
        return False
    rough = effort._replace(tol=max(effort.tol, 1e-6))
    return bool(abs(best_fit(data, (1,) * len(shape), rough, None, parallel).core.item()) < bar)
