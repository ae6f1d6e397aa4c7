"""The results of Tucker fits, dense and sparse."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._algebra.ranks import count_parameters
from ..._algebra.tensors import contracted, project_on, rows_along
from ..._algebra.workspace import Solution
from ..._data import checks
from ..._data.checks import Array
from ..._data.labels import mention
from ..._data.results import Report, Table, freeze, percent
from ..._data.storage import Fields, migration
from ..._kernels.linalg import orthonormalize
from ..._model.result import MultiwayFit
from ..._model.scores import GapRule
from ..._model.scoring import Scoring, Selector
from ..._model.sparse_fit import SparseFit
from ..._runtime.threads import serial_blas
from .model import Tucker, with_sample_signs
from .nonnegative import NonnegativeTucker
from .rotation import TARGETS, simplify
from .smooth import SmoothTucker
from .weighted_fitter import row_prior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TuckerFit(MultiwayFit):
    """A Tucker model: ``core`` multiplied by one factor along each mode.

    Attributes
    ----------
    core : ndarray of shape ``ranks``
    sse, total_ss : float
        Residual and total sums of squares of the preprocessed data, over observed cells and
        under any ``cell_weights``.
    converged : bool
    n_iter : int
        Sweeps that the winning start took.
    nonnegative : tuple of int
        The modes whose loadings were kept from being negative.
    nonnegative_core : bool
    """

    core: Array
    nonnegative: tuple[int, ...] = ()
    nonnegative_core: bool = False

    def _core(self) -> Array:
        return self.core

    def _model(self) -> Tucker:
        unreduced = tuple(m for m, f in enumerate(self.reduced) if f is None)
        if self.nonnegative:
            return NonnegativeTucker(self.ranks, unreduced, self.nonnegative, self.nonnegative_core)
        if self.smooth:
            return SmoothTucker(self.ranks, unreduced, self._splines)
        return Tucker(self.ranks, unreduced)

    def _is_oblique(self) -> bool:
        return bool(self.nonnegative)

    def _orthogonal_form(self) -> tuple[Array, tuple[Array | None, ...]]:
        """The same model with orthonormal factors."""
        if not self._is_oblique():
            return self.core, self.reduced
        bases = tuple(
            f if f is None or not f.size else orthonormalize(np.ascontiguousarray(f))
            for f in self.reduced
        )
        pairs = zip(self.reduced, bases, strict=True)
        triangles = [f if f is None or q is None else contracted(f, q, 0).T for f, q in pairs]
        return project_on(self.core, triangles), bases

    @cached_property
    def core_shares(self) -> Array:
        """Each core cell's share of the total sum of squares. They add up to `explained`."""
        squares = np.square(self._orthogonal_form()[0])
        shares = squares * (self.explained / (squares.sum() or 1.0))
        freeze(shares)
        return shares

    @property
    def component_shares(self) -> tuple[Array, ...]:
        """Per mode, each component's share of the total sum of squares."""
        return tuple(rows_along(self.core_shares, m).sum(1) for m in range(self.core.ndim))

    @property
    def singular_values(self) -> tuple[Array, ...]:
        """Per mode, the singular values of the core's unfolding."""
        unfoldings = (rows_along(self.core, mode) for mode in range(self.core.ndim))
        with serial_blas():
            return tuple(np.linalg.svd(rows, compute_uv=False) for rows in unfoldings)

    def _rotatable(self, modes: tuple[int, ...] | None) -> tuple[int, ...]:
        reduced = tuple(m for m, factor in enumerate(self.reduced) if factor is not None)
        asked = reduced if modes is None else modes
        free = tuple(mode for mode in asked if mode not in self.nonnegative)
        if free != asked and (modes is not None or not free):
            held = mention(self.labels.title(mode) for mode in asked if mode not in free)
            raise ValueError(
                f"Rotation would make the loadings of a nonnegative mode negative: {held}. Rotate "
                "only modes without that constraint."
            )
        return free

    def rotate(self, target: str = "factors", *, modes: Any = None) -> Self:
        """An equivalent fit with simpler structure, by varimax.

        Parameters
        ----------
        target : {"factors", "core", "both"}
            What to simplify. The rest of the model turns to match, so the fit is unchanged.
        modes : mode or sequence of modes, optional
            The modes that may turn. The default is every reduced mode without a penalty.
        """
        target = checks.choice(target, "target", TARGETS)
        chosen = self._rotatable(None if modes is None else self.labels.modes(modes, "modes"))
        for mode in chosen:
            checks.within_square(self.ranks[mode], f"Rotating {self.labels.phrase(mode)}")
        turns = simplify(self.core, self.factors, chosen, target) if self.core.size else {}
        rotations = [turns.get(mode) for mode in range(self.core.ndim)]
        reduced = [
            kept if turn is None else project_on(factor, [None, turn])
            for kept, factor, turn in zip(self.reduced, self.factors, rotations, strict=True)
        ]
        turned = Solution(reduced, project_on(self.core, rotations), self.sse, True, 0)
        if (samples := self.preprocessing.samples) in turns:
            turned = with_sample_signs(turned, samples)
        return dataclasses.replace(
            self, core=turned.core, reduced=tuple(turned.factors), _scoring=self._turned(turned)
        )

    def _turned(self, turned: Solution) -> Scoring:
        """How to score new rows against the same model with other orthonormal factors."""
        rules = list(self._scoring.gap_rules)
        for mode, (rule, old, new) in enumerate(
            zip(rules, self.reduced, turned.factors, strict=True)
        ):
            if (
                rule
                and rule.unshrink is not None
                and old is not None
                and self._scoring.selector is None
            ):
                turn = old.T @ new
                rules[mode] = dataclasses.replace(rule, unshrink=turn.T @ rule.unshrink @ turn)
        return dataclasses.replace(self._scoring, gap_rules=tuple(rules))

    def _report(self) -> Report:
        modes, shares = range(self.core.ndim), self.component_shares
        rows = [
            [r + 1, *(percent(shares[m][r]) if r < self.ranks[m] else "" for m in modes)]
            for r in range(max(self.ranks))
        ]
        table = Table(
            "Share of the sum of squares", ["component", *map(self.labels.title, modes)], rows
        )
        facts = super()._report().facts
        if self.nonnegative:
            parts = [*map(self.labels.title, self.nonnegative), *["core"] * self.nonnegative_core]
            facts = {**facts, "Non-negative": ", ".join(parts)}
        return Report("Tucker model", facts, [table])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = super()._dataset()
        axes = [self._component_axis(mode) for mode in range(self.core.ndim)]
        variables = {"core": (axes, self.core), "core_shares": (axes, self.core_shares)} | variables
        for mode, shares in enumerate(self.component_shares):
            variables[f"{self.labels.name(mode)}_shares"] = axes[mode], shares
        return variables, coords


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseTuckerFit(SparseFit, TuckerFit):
    """A Tucker model with exact zeros in its unit-length factor columns.

    With ``penalty="loadings"`` the columns are oblique. Each share is then what a component adds
    to those before it, so that shares still add up to `explained`.

    Attributes
    ----------
    noise_sd : float
        Estimated from the dense fit's residual, in preprocessed units.
    l1, l2 : tuple of float
        Per mode, as resolved. An automatic ``l1`` is that of a typical row, and under
        ``n_nonzero`` it is the mean over the components.
    penalty : str
    refitted : bool
    """

    def _is_oblique(self) -> bool:
        return True

    def _rotatable(self, modes: tuple[int, ...] | None) -> tuple[int, ...]:
        asked = super()._rotatable(modes)
        free = tuple(mode for mode in asked if not self.penalised[mode])
        if free != asked and (modes is not None or not free):
            held = mention(self.labels.title(mode) for mode in asked if self.penalised[mode])
            raise ValueError(
                f"Rotation would destroy the zeros of a penalised mode: {held}. Rotate only "
                "modes without a penalty."
            )
        return free


@migration("TuckerFit", 1)
def _with_priors(fields: Fields) -> Fields:
    shape = fields["labels"].shape
    freedom = math.prod(shape) - fields["n_missing"] - count_parameters(fields["core"].shape, shape)
    rules = tuple(GapRule(row_prior(size, fields["sse"] / max(freedom, 1.0))) for size in shape)
    return fields | {"_scoring": Scoring(rules)}


@migration("SparseTuckerFit", 1)
def _with_selector(fields: Fields) -> Fields:
    """There is no dense model in the file, so the sparse one fills the gaps of new rows."""
    fields, nothing = _with_priors(fields), (None,) * fields["core"].ndim
    selector = Selector(
        nothing, nothing, fields["core"], fields["reduced"], nothing, fields.pop("scorers")
    )
    del fields["imputed_share"]
    return fields | {"_scoring": dataclasses.replace(fields["_scoring"], selector=selector)}
