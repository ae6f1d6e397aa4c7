"""One mode of any result, as figures read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data import checks
from .._data.checks import Array
from .._data.labels import Labels, Mode
from .._views import factors_of, fit_in, observed_rows
from ._order import Scale, any_scale, scale_of

_MOST_COMPONENTS = 2000
_FEW_ROWS = 30


def sample_mode(fit: Any) -> int:
    """The mode of replicates: the first that was centred across, or else the first of all."""
    return next(iter(getattr(getattr(fit, "preprocessing", None), "center", ())), 0)


def component_shares(fit: Any) -> tuple[Array, ...] | None:
    """Each mode's components' shares, or one array where all modes have the same components."""
    shares = fit.explained if hasattr(fit, "axes") else getattr(fit, "component_shares", None)
    return (shares,) if isinstance(shares, np.ndarray) else shares


@dataclass
class ModeView:
    """A mode's loadings, with what resampling says of them if the result has any."""

    result: Any
    fit: Any
    at: int

    @classmethod
    def of(cls, result: Any, mode: Mode) -> "ModeView":
        fit = fit_in(result)
        return cls(result, fit, fit.labels.mode(mode))

    @cached_property
    def labels(self) -> Labels:
        return self.fit.labels.only(self.at)

    @property
    def name(self) -> str:
        return self.labels.name(0)

    @property
    def heading(self) -> str:
        return "Axis" if hasattr(self.fit, "axes") else "Component"

    @cached_property
    def loadings(self) -> Array:
        factor = factors_of(self.fit)[self.at]
        factor = self.fit.factors[self.at] if factor is None else factor
        checks.whole(factor.shape[1], "The number of components to draw", 0, _MOST_COMPONENTS)
        return np.array(factor, order="C")

    @property
    def observed(self) -> Array:
        return observed_rows(self.fit, self.at)

    @property
    def worth_naming(self) -> bool:
        """Positions in a long mode mean nothing to a reader."""
        return self.labels.given(0) is not None or self.labels.shape[0] <= _FEW_ROWS

    @property
    def shares(self) -> Array | None:
        shares = component_shares(self.fit)
        return None if shares is None else shares[min(self.at, len(shares) - 1)]

    @property
    def smooth(self) -> bool:
        return self.at in getattr(self.fit, "smooth", ())

    @cached_property
    def scale(self) -> Scale | None:
        if self.smooth:
            return any_scale(self.labels)
        samples = self.at == sample_mode(self.fit) and len(self.fit.labels.shape) > 1
        return scale_of(self.labels, factors_of(self.fit)[self.at], samples)

    @property
    def _mode_argument(self) -> tuple[int, ...]:
        """A stability result with one mode takes none in its methods."""
        return (self.at,) if hasattr(self.result, "modes") else ()

    @property
    def has_frequency(self) -> bool:
        reduced = factors_of(self.fit)[self.at] is not None
        return reduced and hasattr(self.result, "loading_frequency")

    @cached_property
    def frequency(self) -> Array:
        return self.result.loading_frequency(*self._mode_argument)

    @property
    def has_intervals(self) -> bool:
        if not self.has_frequency:
            return False
        return not self._mode_argument or bool(self.result.has_intervals(self.at))

    def intervals(self, level: float) -> Array:
        return self.result.intervals(*self._mode_argument, level=level)

    @property
    def unstable(self) -> Array:
        """Whether each loading is selected less often than the threshold."""
        if not self.has_frequency:
            return np.zeros(self.loadings.shape, bool)
        return self.frequency < self.result.threshold

    def columns(self, component: Any) -> list[int]:
        """The positions of one or several components numbered from 1, or of all."""
        rank = self.loadings.shape[1]
        if component is None:
            return list(range(rank))
        chosen = component if checks.is_sequence(component) else [component]
        checks.whole(len(chosen), "The number of components")
        return [checks.whole(k, "component", 1, rank) - 1 for k in chosen]


def leading_rows(strength: Array, count: int) -> Array:
    """Rows that the columns pick in turn, strongest first, and then grouped by their column."""
    ranks = np.argsort(np.argsort(-strength, axis=0, kind="stable"), axis=0, kind="stable")
    ranks = np.where(strength > 0.0, ranks, len(strength))
    turn = ranks.min(1)
    chosen = np.argsort(turn, kind="stable")[: min(count, np.count_nonzero(strength.any(1)))]
    return chosen[np.argsort(ranks[chosen].argmin(1), kind="stable")]


def count_rows(n_rows: Any, default: int) -> int:
    return default if n_rows is None else checks.whole(n_rows, "n_rows")


def part_title(shown: int, total: int) -> str:
    return f"The leading {shown} of {total:,} rows" if shown < total else ""
