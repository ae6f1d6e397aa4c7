"""The result of resampling sparse STATIS-dual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.checks import Array
from ..._data.notices import optional, warn
from ..._data.results import Report, percent
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import Stability, percentiles, stable_loadings
from ..._stability.metrics import SupportStability
from .fit import shared_fields
from .sparse_fit import SparseStatisFit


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
        """A pandas frame with each axis's ``loading`` and ``frequency``, and the ``p_value``."""
        frequency = self.fit.labels.frame(0, self.loading_frequency(), "axis")
        parts = {"loading": self.fit.loadings(), "frequency": frequency}
        parts["p_value"] = self.fit.labels.table(0, {"": self.fit.p_values().copy()})[[""]]
        return optional("pandas").concat(parts, axis=1, names=[None, "axis"])

    def false_selection_bound(self, assumption: str = "none") -> float:
        """The most false variables to expect among the stable ones. It needs ``"pairs"``."""
        return self._bound(self.variables, assumption)

    def refit(self, tables: Any = None) -> SparseStatisFit:
        """The dense axes of the compromise's stable variables, with zeros for all others.

        ``tables`` defaults to those that were resampled. With too few stable variables, there
        are fewer axes than in `fit`.
        """
        study, stable = self.fit.study, self.variables.stable
        count, shares, axes = self.fit.axes.shape[1], np.empty(0), np.empty((stable.sum(), 0))
        with serial_blas():
            if tables is not None:
                study = study.with_tables(tables)
            compromise = study.compromise(Runner())
            if (part := compromise.on(stable)).root.any():
                shares, axes = part.axes(count)
        if len(shares) < count:
            warn(
                f"The {stable.sum()} stable variables carry only {len(shares)} of the {count} "
                "axes. A lower threshold keeps more."
            )
        padded = np.zeros((len(stable), len(shares)))
        padded[stable] = axes
        return SparseStatisFit(
            **shared_fields(study, compromise),
            axes=padded,
            explained=shares,
            l1=self.fit.l1[: len(shares)],
            l2=self.fit.l2,
            converged=True,
            n_iter=0,
            tested=self.fit.tested if tables is None else None,
        )

    def _brief(self) -> str:
        return f"{super()._brief()}, stable={self.variables.ssi} of {len(self.fit.axes)}"

    def _report(self) -> Report:
        model = f"{self.fit.axes.shape[1]} axes, explaining {percent(self.fit.explained.sum())}"
        name = self.fit.labels.name(0)
        tables = self._tables({name: self.variables}, [name])
        stable, names = self.loading_frequency() >= self.threshold, self.fit.labels.rows(0)
        tables.insert(0, stable_loadings("Stable loadings", "axis", names, self.fit.axes, stable))
        return Report("Stability of sparse STATIS-dual", {"Model": model, **self._facts()}, tables)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = self.fit._dataset()
        variables["loading_frequency"] = (self.fit.labels.name(0), "axis"), self.loading_frequency()
        return variables | self._variables_of(self.variables), coords
