"""The result of resampling sparse STATIS-dual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.checks import Array
from ..._data.notices import optional
from ..._data.results import Report, percent
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import Stability, percentiles
from ..._stability.metrics import SupportStability
from .compromise import leading_axes
from .fit import SparseStatisFit


@dataclass(frozen=True, eq=False, repr=False)
class StatisStability(Stability):
    """A sparse STATIS-dual fit, and how its variables vary over resamples.

    Attributes
    ----------
    fit : SparseStatisFit
        The fit to the full data.
    loadings : ndarray of shape (B, J, K)
        Each resample's axes, in the order and sign of ``fit``'s.
    """

    fit: SparseStatisFit
    loadings: Array

    @cached_property
    def variables(self) -> SupportStability:
        """The stability of the variables."""
        return SupportStability(np.asarray(self.loadings.any(2)), self.threshold, self.fit.labels)

    def loading_frequency(self) -> Array:
        """The share of resamples in which each loading is not zero, of shape ``(J, K)``."""
        return np.count_nonzero(self.loadings, axis=0) / self.n_resamples

    def intervals(self, *, level: float = 0.95) -> Array:
        """Percentile intervals of the aligned loadings, of shape ``(2, J, K)``."""
        return percentiles(self.loadings, level)

    def table(self) -> Any:
        """A pandas frame with each axis's ``loading`` and ``frequency``."""
        frequency = self.fit.labels.frame(0, self.loading_frequency(), "axis")
        return optional("pandas").concat(
            {"loading": self.fit.loadings(), "frequency": frequency}, axis=1
        )

    def false_selection_bound(self, assumption: str = "none") -> float:
        """The most false variables to expect among the stable ones. It needs ``"pairs"``."""
        return self._bound(self.variables, assumption)

    def refit(self, tables: Any = None) -> SparseStatisFit:
        """The dense axes of the compromise's stable variables, with zeros for all others.

        ``tables`` defaults to those that were resampled.
        """
        study, stable = self.fit.study, self.variables.stable
        count = self.fit.axes.shape[1]
        with serial_blas():
            if tables is not None:
                study = study.with_tables(tables)
            compromise = study.compromise(Runner())
            root = compromise.root[:, stable]
            part = compromise._replace(root=root, outer=None, inner=None)
            shares, axes = (
                leading_axes(part, count) if stable.sum() >= count else (np.empty(0), root)
            )
        if len(shares) < count:
            raise ValueError(
                f"The {stable.sum()} stable variables cannot carry {count} axes. Lower threshold."
            )
        padded = np.zeros_like(self.fit.axes)
        padded[stable] = axes
        return SparseStatisFit.of(
            study,
            compromise,
            shares,
            padded,
            l1=self.fit.l1,
            l2=self.fit.l2,
            converged=True,
            n_iter=0,
        )

    def _brief(self) -> str:
        return f"{super()._brief()}, stable={self.variables.ssi} of {len(self.fit.axes)}"

    def _report(self) -> Report:
        model = f"{self.fit.axes.shape[1]} axes, explaining {percent(self.fit.explained.sum())}"
        name = self.fit.labels.name(0)
        tables = self._tables({name: self.variables}, [name])
        return Report("Stability of sparse STATIS-dual", {"Model": model, **self._facts()}, tables)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = self.fit._dataset()
        variables["loading_frequency"] = (self.fit.labels.name(0), "axis"), self.loading_frequency()
        return variables | self._variables_of(self.variables), coords
