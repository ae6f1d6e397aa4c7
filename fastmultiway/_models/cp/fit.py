"""The results of CP fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.checks import Array
from ..._data.results import Report, Table, freeze, percent
from ..._kernels.constraints import FIXED, NONNEGATIVE, UNIMODAL
from ..._kernels.linalg import whiten
from ..._model.protocol import Model
from ..._model.result import MultiwayFit
from ..._model.sparse_fit import SparseFit
from .components import DEGENERATE, grams_of, least_congruence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CPFit(MultiwayFit):
    """A CP model: a sum of components, each a weight times one column of every factor.

    ``(fit.weights, list(fit.factors))`` is a TensorLy CP tensor of the preprocessed data.

    Attributes
    ----------
    weights : ndarray of shape (R,)
        In falling order. The factors have unit columns, or zeros for a component that vanished.
    sse, total_ss : float
        Residual and total sums of squares of the preprocessed data, over observed cells.
    core_consistency : float
        1 if the components need no interactions, and far below it if the rank is too high or the
        data are not trilinear. Each weight is spread evenly over the modes.
    n_agreeing, n_starts : int
        How many starts reached this fit, and how many there were.
    diverging : bool
        The fit was stopped because components grew without bound, so it is no minimum.
    converged : bool
    n_iter : int
        Iterations that the winning start took on the full data.
    nonnegative, unimodal, fixed : tuple of int
        The modes under each constraint.
    """

    weights: Array
    core_consistency: float
    n_agreeing: int
    n_starts: int
    diverging: bool
    nonnegative: tuple[int, ...]
    unimodal: tuple[int, ...]
    fixed: tuple[int, ...]

    def _core(self) -> Array:
        return self.weights

    def _model(self) -> Model:
        from .model import CPModel  # Which builds this class.
        from .smooth import SmoothCP

        flags = {NONNEGATIVE: self.nonnegative, UNIMODAL: self.unimodal, FIXED: self.fixed}
        modes = range(len(self.factors))
        constraints = tuple(sum(f for f, own in flags.items() if mode in own) for mode in modes)
        fixed = {mode: self.factors[mode] for mode in self.fixed}
        if self.smooth:
            return SmoothCP(self.ranks, constraints=constraints, fixed=fixed, splines=self._splines)
        return CPModel(self.ranks, constraints=constraints, fixed=fixed)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @cached_property
    def degenerate(self) -> bool:
        """Whether two components cancel: the product of their cosines is below −0.85."""
        return least_congruence(grams_of(self.factors)) < DEGENERATE

    @cached_property
    def component_shares(self) -> Array:
        """What each component adds to those before it. The shares add up to `explained`."""
        gram = grams_of(self.factors).prod(0)
        squares = np.square(self.weights @ gram @ whiten(gram.copy())[0])
        shares = squares * (self.explained / (squares.sum() or 1.0))
        freeze(shares)
        return shares

    def _brief(self) -> str:
        return super()._brief().replace(f"ranks={self.ranks}", f"rank={self.rank}")

    def _report(self) -> Report:
        facts = dict(super()._report().facts)
        facts = {"Rank" if k == "Ranks" else k: v for k, v in facts.items()} | {
            "Rank": str(self.rank)
        }
        constraints = {
            "Non-negative": self.nonnegative,
            "Unimodal": self.unimodal,
            "Fixed": self.fixed,
        }
        facts |= {k: ", ".join(map(self.labels.title, v)) for k, v in constraints.items() if v}
        facts["Starts that agree"] = f"{self.n_agreeing} of {self.n_starts}"
        facts["Core consistency"] = f"{self.core_consistency:.3g}"
        if self.degenerate or self.diverging:
            facts["Degenerate"] = "YES: components cancel, so do not interpret them"
        pairs = enumerate(zip(self.weights, self.component_shares, strict=True))
        rows = [[r + 1, f"{weight:.5g}", percent(share)] for r, (weight, share) in pairs]
        return Report(
            "CP model", facts, [Table("Components", ["component", "weight", "share"], rows)]
        )

    def _component_axis(self, mode: int) -> str:
        return "cp_component" if "component" in (self.labels.names or ()) else "component"

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        (variables, coords), axis = super()._dataset(), self._component_axis(0)
        variables |= {"weights": (axis, self.weights), "shares": (axis, self.component_shares)}
        keys = ("core_consistency", "degenerate", "n_agreeing")
        return variables | {key: getattr(self, key) for key in keys}, coords


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseCPFit(SparseFit, CPFit):
    """A CP model with exact zeros in its loadings.

    It has all that a `CPFit` has, and the ``supports``, ``p_values``, ``noise_sd``, ``l1`` and
    ``l2`` of a sparse Tucker fit.
    """
