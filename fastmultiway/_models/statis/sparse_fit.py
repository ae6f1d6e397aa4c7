"""The result of sparse STATIS-dual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.checks import Array
from ..._data.results import Report, convergence, freeze, percent
from ..._data.storage import Fields, migration
from ..._runtime.threads import serial_blas
from .fit import StatisFit
from .normal_scores import NormalScores
from .significance import NoiseTest


@migration("SparseStatisFit", 1)
def _untested(fields: Fields) -> Fields:
    return fields | {"tested": None}


@dataclass(frozen=True, eq=False, repr=False)
class SparseStatisFit(StatisFit):
    """A STATIS-dual fit with exact zeros in its axes. It has none if nothing exceeds the noise.

    The axes are correlated, so `explained` and `eigenvalues` count only what each adds to those
    before it.

    Attributes
    ----------
    l1 : ndarray of shape (K,)
        As resolved for each axis.
    l2 : float
    converged : bool
    n_iter : int
    """

    l1: Array
    l2: float
    converged: bool
    n_iter: int
    tested: Array | None  # The p-values, if they selected the variables.

    @property
    def support(self) -> Array:
        """Whether each variable loads on any axis."""
        return np.asarray(self.axes.any(1))

    @property
    def coordinates(self) -> Array:
        """Each variable's covariance with each axis's standardised scores, of shape ``(J, K)``.

        It is the weighted mean of `partial_coordinates`. A variable has a place here even on an
        axis that does not use it.
        """
        return np.asarray(np.einsum("h,hjk->jk", self.weights, self.partial_coordinates))

    @property
    def projected_share(self) -> float:
        """The share of the trace in the projection on the axes (Camacho et al.).

        Where the axes' scores are correlated, ``explained.sum()`` understates it.
        """
        if not self.axes.size:
            return 0.0
        parts = zip(self._masses / self.trace, self.scores, strict=True)
        scores = np.vstack([np.sqrt(mass) * scores for mass, scores in parts])
        inverse = np.linalg.pinv(self.axes.T @ self.axes, hermitian=True)
        return float(np.vdot(scores @ inverse, scores))

    @cached_property
    def _p_values(self) -> Array:
        if self.tested is not None:
            return self.tested
        with serial_blas():
            test = NoiseTest(NormalScores.of(self.study))
            if self.axes.size and (signal := test.signal(self.axes.shape[1], None)).axes.size:
                p_values = signal.p_values
            else:
                # The variables' own shapes split them, so that their order does not matter.
                shapes = sum(np.abs(table).sum(0) for table in self.study.tables)
                p_values = test.p_values_by_halves(np.argsort(np.argsort(shapes)) % 2 == 0)
        freeze(p_values)
        return p_values

    def p_values(self) -> Array:
        """For each variable, the chance that noise would follow the other variables as closely.

        The test is on ranks, and is the one that ``l1="auto"`` selects by, however this fit was
        made. The p-values, of shape ``(J,)``, are not adjusted for their number.
        """
        return self._p_values

    def variable_table(self) -> Any:
        """Each variable's loadings, ``p_value`` and whether it is ``selected``, in a frame."""
        columns = {f"axis_{k + 1}": axis.copy() for k, axis in enumerate(self.axes.T)}
        columns |= {"p_value": self.p_values().copy(), "selected": self.support}
        return self.labels.table(0, columns)

    def _brief(self) -> str:
        return f"{super()._brief()}, selected={self.support.sum()}"

    def _report(self) -> Report:
        report = super()._report()
        more = {
            "Variables kept": str(self.support.sum()),
            "Explained": f"{percent(self.explained.sum())} adjusted, "
            f"{percent(self.projected_share)} by projection",
            "Penalties": f"l1 = {', '.join(f'{l1:.4g}' for l1 in self.l1)}; l2 = {self.l2:.4g}",
            "Converged": convergence(self.converged, self.n_iter),
        }
        if not self.axes.size:
            more = {"Variables kept": "0: no axis stands above the noise"}
        return Report(f"Sparse {report.title}", {**report.facts, **more}, report.tables)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = super()._dataset()
        name = self.labels.name(0)
        variables |= {"support": ([name], self.support), "p_value": ([name], self.p_values())}
        variables |= {"l1": ("axis", self.l1), "l2": self.l2, "converged": self.converged}
        return variables | {"projected_share": self.projected_share}, coords
