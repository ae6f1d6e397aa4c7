"""How stable a support is across resamples."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data import checks
from .._data.arrays import labels_of
from .._data.checks import Array
from .._data.labels import Labels
from .._data.results import Report, Result, freeze, percent
from .jaccard import mean_jaccard, pairwise_jaccard, read_supports

HIGH, LOW = 0.8, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class SupportStability(Result):
    """The stability of one set of rows.

    Attributes
    ----------
    supports : boolean ndarray of shape (B, p)
        Each resample's support.
    threshold : float
    """

    supports: Array
    threshold: float
    labels: Labels  # Of the p rows, as one mode.
    p_values: Array | None = None  # Of the fit to the full data, if it tested these rows.

    @cached_property
    def frequency(self) -> Array:
        """The share of resamples that select each row."""
        frequency = self.supports.mean(0)
        freeze(frequency)
        return frequency

    @property
    def sizes(self) -> Array:
        """The size of each support."""
        return self.supports.sum(1)

    @property
    def size_sd(self) -> float:
        """The standard deviation of the sizes, dividing by B."""
        return float(self.sizes.std())

    @property
    def stable(self) -> Array:
        """Whether each row's frequency reaches the threshold."""
        return self.frequency >= self.threshold

    @property
    def ssi(self) -> int:
        """The Stable Selection Index: the number of stable rows."""
        return int(self.stable.sum())

    @property
    def stable_share(self) -> float:
        """The share of rows that are stable."""
        return self.ssi / len(self.frequency)

    @cached_property
    def jaccard(self) -> float:
        """The mean Jaccard index over pairs of resamples; NaN for a single one."""
        return mean_jaccard(self.supports)

    def jaccard_matrix(self) -> Array:
        """The Jaccard index of every pair of resamples."""
        return pairwise_jaccard(self.supports)

    def table(self) -> Any:
        """A pandas frame of each row's ``frequency``, ``stable`` and any ``p_value``."""
        columns = {"frequency": self.frequency.copy(), "stable": self.stable}
        tested = {} if self.p_values is None else {"p_value": self.p_values.copy()}
        return self.labels.table(0, columns | tested)

    def figures(self) -> dict[str, str]:
        frequency = self.frequency
        return {
            "Rows": str(len(frequency)),
            f"Stable rows (SSI), frequency >= {self.threshold:g}": str(self.ssi),
            "Stable share": percent(self.stable_share),
            "Mean Jaccard index": f"{self.jaccard:.3f}",
            "Support size, mean": f"{self.sizes.mean():.2f}",
            "Support size, SD": f"{self.size_sd:.2f}",
            "Frequency, mean": f"{frequency.mean():.3f}",
            "Frequency, variance": f"{frequency.var():.3f}",
            f"High inclusion, >= {HIGH}": percent((frequency >= HIGH).mean()),
            f"Low inclusion, <= {LOW}": percent((frequency <= LOW).mean()),
        }

    def _brief(self) -> str:
        return f"{len(self.supports)} resamples, {self.ssi} of {len(self.frequency)} rows stable"

    def _report(self) -> Report:
        return Report(f"Stability of {len(self.supports)} supports", self.figures())

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        name = self.labels.name(0)
        variables: dict[str, Any] = {
            "supports": (("resample", name), self.supports),
            "sizes": ("resample", self.sizes),
            "frequency": ([name], self.frequency),
            "stable": ([name], self.stable),
        }
        variables |= {
            key: getattr(self, key) for key in ("ssi", "stable_share", "size_sd", "jaccard")
        }
        return variables, self.labels.coords()


class ByMode(tuple[SupportStability, ...]):
    """Each mode's stability, by position or name."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            names: Iterable[str] = (metrics.labels.name(0) for metrics in self)
            key = Labels((0,) * len(self), tuple(names)).mode(key)
        return super().__getitem__(key)


def read_threshold(threshold: Any) -> float:
    return checks.real(threshold, "threshold", 1.0, positive=True)


def support_stability(supports: Any, *, threshold: float = 0.8) -> SupportStability:
    """Measure the stability of any collection of supports.

    Parameters
    ----------
    supports : boolean array-like of shape (B, p)
        One row for each resample or run.
    threshold : float
        The inclusion frequency from which a row counts as stable.

    Returns
    -------
    SupportStability

    Examples
    --------
    >>> import fastmultiway as fm
    >>> metrics = fm.support_stability([[1, 1, 0], [1, 0, 0]])
    >>> metrics.frequency, metrics.ssi, metrics.jaccard
    (array([1. , 0.5, 0. ]), 1, 0.5)
    """
    booleans, labels = np.array(read_supports(supports)), labels_of(supports)
    rows = labels.only(1) if labels else Labels(booleans.shape[1:], ("row",))
    return SupportStability(booleans, read_threshold(threshold), rows)
