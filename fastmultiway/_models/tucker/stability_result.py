"""The result of resampling a sparse Tucker model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.arrays import read_like
from ..._data.checks import Array
from ..._data.labels import Labels, Mode
from ..._data.notices import ConvergenceWarning, optional, warn
from ..._data.observed import Observed, observe
from ..._data.results import Report
from ..._stability.driver import Stability, percentiles
from ..._stability.metrics import ByMode, SupportStability
from ..._stability.schemes import REBUILDING
from .dense import MAX_ITER, TOL, read_effort, unconverged_message
from .ranks import make_feasible
from .search import best_fit
from .sparse import empty_solution
from .sparse_fit import SparseTuckerFit
from .workspace import Solution, gap_share


def _fit_on_rows(data: Observed, like: SparseTuckerFit, supports: list[Array]) -> Solution:
    """The dense fit to the block of these rows, with zeros for the rest."""
    cells, outside = data.with_nan(), np.square(data.values)
    block, outside[np.ix_(*supports)] = cells[np.ix_(*supports)], 0.0
    ranks = make_feasible([max(1, min(pair)) for pair in zip(like.ranks, block.shape, strict=True)])
    if not like.core.size or not np.nansum(np.abs(block)):
        return empty_solution(data)
    ranks = tuple(0 if f is None else rank for f, rank in zip(like.reduced, ranks, strict=True))
    effort = read_effort("auto", TOL, MAX_ITER, 0)
    inner = best_fit(observe(block, Labels(block.shape)), ranks, effort)
    factors = list(inner.factors)
    for mode, (factor, support) in enumerate(zip(inner.factors, supports, strict=True)):
        if factor is not None:
            factors[mode] = padded = np.zeros((len(support), factor.shape[1]))
            padded[support] = factor
    return inner._replace(factors=factors, sse=inner.sse + math.fsum(outside.sum(0).flat))


@dataclass(frozen=True, eq=False, repr=False)
class TuckerStability(Stability):
    """A sparse Tucker model, and how its support varies over resamples.

    Attributes
    ----------
    fit : SparseTuckerFit
        The fit to the full data.
    mode : int
        The mode that was resampled.
    loadings : tuple of ndarray of shape (B, I_n, R_n)
        Per mode, each resample's unit-length loadings, in the order and sign of ``fit``'s.
        None for an unreduced mode.
    """

    fit: SparseTuckerFit
    mode: int
    loadings: tuple[Array | None, ...]
    supports: tuple[Array, ...]

    @cached_property
    def modes(self) -> ByMode:
        """Each mode's `SupportStability`, by position or name."""
        return ByMode(
            SupportStability(supports, self.threshold, self.fit.labels.only(mode))
            for mode, supports in enumerate(self.supports)
        )

    def _aligned(self, mode: Mode) -> Array:
        mode = self.fit.labels.mode(mode)
        if (loadings := self.loadings[mode]) is None:
            raise ValueError(
                f"There are no loadings in {self.fit.labels.phrase(mode)}: it is unreduced."
            )
        return loadings

    def loading_frequency(self, mode: Mode) -> Array:
        """The share of resamples in which each loading is not zero, of shape ``(I_n, R_n)``."""
        return np.count_nonzero(self._aligned(mode), axis=0) / self.n_resamples

    def has_intervals(self, mode: Mode) -> bool:
        """Whether `intervals` applies to this mode."""
        mode = self.fit.labels.mode(mode)
        return self.loadings[mode] is not None and (
            mode != self.mode or self.resampling in REBUILDING
        )

    def intervals(self, mode: Mode, level: float = 0.95) -> Array:
        """Percentile intervals of the aligned loadings: ``low, high = result.intervals(mode)``.

        The result has shape ``(2, I_n, R_n)``. Weights on rows say nothing of one row's own error,
        so the resampled mode has intervals only under the residual and parametric schemes.
        """
        loadings = self._aligned(mode)
        if not self.has_intervals(mode):
            raise ValueError(
                f"Resampling the rows of {self.fit.labels.phrase(self.mode)} gives no intervals "
                'for them. Use resampling="residual" or "parametric".'
            )
        return percentiles(loadings, level)

    def table(self, mode: Mode) -> Any:
        """A pandas frame with each component's ``loading`` and ``frequency`` in a mode."""
        labels, frequency = self.fit.labels, self.loading_frequency(mode)
        parts = {
            "loading": self.fit.loadings(mode),
            "frequency": labels.frame(labels.mode(mode), frequency),
        }
        return optional("pandas").concat(parts, axis=1)

    def false_selection_bound(self, mode: Mode, assumption: str = "none") -> float:
        """The most false rows to expect among a mode's stable ones. It needs ``"pairs"``."""
        if self.fit.labels.mode(mode) == self.mode:
            raise ValueError("The bound does not apply to the resampled mode. Choose another.")
        return self._bound(self.modes[self.fit.labels.mode(mode)], assumption)

    def refit(self, x: Any) -> SparseTuckerFit:
        """The least-squares model of ``x`` on the stable rows, with zeros for all others.

        ``x`` is in the original units, and has the rows of the data that were resampled.
        """
        fit, steps = self.fit, self.fit.preprocessing
        data = observe(*read_like(x, fit.labels, "x"), steps.center, steps.scale)
        solution = _fit_on_rows(data, fit, [metrics.stable for metrics in self.modes])
        if solution.core.shape != fit.ranks:
            warn(f"Too few rows are stable, so ranks {fit.ranks} became {solution.core.shape}.")
        if not solution.converged:
            warn(unconverged_message(MAX_ITER), ConvergenceWarning)
        return SparseTuckerFit.of(
            data, solution, noise_sd=fit.noise_sd, l1=fit.l1, l2=fit.l2, penalty="rows",
            refitted=True, penalised=fit.penalised, scorers=(None,) * len(fit.ranks),
            imputed_share=gap_share(solution.sse, data.total),
        )  # fmt: skip

    def _brief(self) -> str:
        stable = tuple(metrics.ssi for metrics in self.modes)
        return f"{super()._brief()}, stable={stable} of {self.fit.labels.shape}"

    def _report(self) -> Report:
        labels = self.fit.labels
        facts = {
            "Model": f"ranks {self.fit.ranks}, explaining {self.fit._report().facts['Explained']}",
            "Resampled": labels.title(self.mode),
            **self._facts(),
        }
        columns = {labels.title(mode): metrics for mode, metrics in enumerate(self.modes)}
        bounded = [
            labels.title(m) for m, held in enumerate(self.fit.penalised) if held and m != self.mode
        ]
        return Report("Stability of a sparse Tucker model", facts, self._tables(columns, bounded))

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = self.fit._dataset()
        for mode, metrics in enumerate(self.modes):
            name = self.fit.labels.name(mode)
            variables |= self._variables_of(metrics)
            if self.loadings[mode] is not None:
                frequency = self.loading_frequency(mode)
                variables[f"{name}_loading_frequency"] = (name, f"{name}_component"), frequency
        return variables, coords
