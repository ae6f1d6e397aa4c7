"""The result of resampling a sparse multiway model."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.arrays import read_like
from .._data.checks import Array
from .._data.labels import Mode
from .._data.notices import ConvergenceWarning, optional, warn
from .._data.results import Report
from .._model.options import MAX_ITER, TOL, read_effort, read_source, unconverged_message
from .._model.sparse_fit import SparseFit
from .._model.sparse_result import fit_on_rows
from .driver import Stability, percentiles, stable_loadings
from .metrics import ByMode, SupportStability
from .schemes import REBUILDING


@dataclass(frozen=True, eq=False, repr=False)
class MultiwayStability(Stability):
    """A sparse multiway model, and how its support varies over resamples."""

    fit: SparseFit
    mode: int
    loadings: tuple[Array | None, ...]
    supports: tuple[Array, ...]
    # As `loadings`, before an automatic penalty. With no entries, intervals are plain percentiles.
    unpenalised: tuple[Array | None, ...] = ()

    @cached_property
    def modes(self) -> ByMode:
        """Each mode's `SupportStability`, by position or name."""
        return ByMode(
            SupportStability(
                supports,
                self.threshold,
                self.fit.labels.only(mode),
                self.fit._row_columns(mode).get("p_value"),
            )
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
        """Intervals for the aligned loadings: ``low, high = result.intervals(mode)``.

        They are the resamples' percentiles, widened where those have a known bias. Under
        ``l1="auto"`` they take in the loadings before the penalty, since a zero only means "within
        the noise". Otherwise, the residual and parametric schemes add their mirror image round
        the estimate, since they repeat the estimate's own bias.

        The result has shape ``(2, I_n, R_n)``. Weights on rows say nothing of one row's own error,
        so the resampled mode has intervals only under the residual and parametric schemes.
        """
        loadings = self._aligned(mode)
        if not self.has_intervals(mode):
            raise ValueError(
                f"Resampling the rows of {self.fit.labels.phrase(self.mode)} gives no intervals "
                'for them. Use resampling="residual" or "parametric".'
            )
        bounds, mode = percentiles(loadings, level), self.fit.labels.mode(mode)
        has_zeros = self.fit.penalised[mode] and self.fit.penalty == "loadings"
        if not self.unpenalised:
            return bounds
        if (before := self.unpenalised[mode]) is not None:
            others = percentiles(before, level)
        elif self.resampling in REBUILDING and not has_zeros:
            others = (2.0 * self.fit.factors[mode] - bounds[::-1]).clip(-1.0, 1.0)
        else:
            return bounds
        return np.array([np.minimum(bounds[0], others[0]), np.maximum(bounds[1], others[1])])

    def table(self, mode: Mode) -> Any:
        """A pandas frame with each component's ``loading`` and ``frequency`` in a mode.

        It also has each row's ``p_value``, if the mode was tested, and its coordinates.
        """
        labels, mode = self.fit.labels, self.fit.labels.mode(mode)
        parts = {
            "loading": self.fit.loadings(mode),
            "frequency": labels.frame(mode, self.loading_frequency(mode)),
        }
        frame = optional("pandas").concat(parts, axis=1)
        for name, column in self.fit._row_columns(mode).items():
            frame[name, ""] = column
        return labels.annotate(mode, frame)

    def false_selection_bound(self, mode: Mode, assumption: str = "none") -> float:
        """The most false rows to expect among a mode's stable ones. It needs ``"pairs"``."""
        if self.fit.labels.mode(mode) == self.mode:
            raise ValueError("The bound does not apply to the resampled mode. Choose another.")
        return self._bound(self.modes[self.fit.labels.mode(mode)], assumption)

    def refit(self, x: Any, *, cell_weights: Any = None) -> Any:
        """The dense model of ``x`` on the stable rows, with zeros for all others.

        ``x`` is in the original units, and has the rows of the data that were resampled. The
        default ``cell_weights`` are the fit's, unless those varied along every mode.
        """
        fit, steps, scoring = self.fit, self.fit.preprocessing, self.fit._scoring
        source = read_source(
            *read_like(x, fit.labels, "x"), steps.center, steps.scale, cell_weights
        )
        for weights in (scoring.weights, scoring.row_weights) if cell_weights is None else ():
            source = source if weights is None else source.weighted(weights)
        stable = [metrics.stable for metrics in self.modes]
        effort = read_effort("auto", TOL, MAX_ITER, 0)
        refitted = fit_on_rows(
            fit._model(), source, stable if fit._core().size else None, fit.robust, effort
        )
        if refitted.ranks != fit.ranks:
            warn(f"Too few rows are stable, so ranks {fit.ranks} became {refitted.ranks}.")
        if not refitted.converged:
            warn(unconverged_message(MAX_ITER), ConvergenceWarning)
        kept = {key: getattr(fit, key) for key in ("noise_sd", "l1", "l2", "penalised")}
        return dataclasses.replace(refitted, **kept)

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
        named = [
            stable_loadings(
                f"Stable loadings of {labels.title(mode)}", "component", labels.rows(mode), factor,
                self.loading_frequency(mode) >= self.threshold,
            )
            for mode, factor in enumerate(self.fit.reduced)
            if factor is not None and factor.size and self.fit.penalised[mode]
        ]  # fmt: skip
        title = f"Stability of a s{self.fit._report().title[1:]}"
        return Report(title, facts, [*named, *self._tables(columns, bounded)])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = self.fit._dataset()
        for mode, metrics in enumerate(self.modes):
            name = self.fit.labels.name(mode)
            variables |= self._variables_of(metrics)
            if self.loadings[mode] is not None:
                frequency = self.loading_frequency(mode)
                variables[f"{name}_loading_frequency"] = (
                    (name, self.fit._component_axis(mode)),
                    frequency,
                )
        return variables, coords
