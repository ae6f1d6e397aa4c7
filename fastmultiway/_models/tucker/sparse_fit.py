"""The result of a sparse Tucker fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._algebra.tensors import contracted, project_on
from ..._data.checks import Array
from ..._data.labels import mention
from ..._data.results import Report, Table, freeze
from ..._kernels.linalg import orthonormalize
from .fit import TuckerFit
from .scores import Scorer


@dataclass(frozen=True, eq=False, repr=False)
class SparseTuckerFit(TuckerFit):
    """A Tucker model with exact zeros in its unit-length factor columns.

    With ``penalty="loadings"`` the columns are oblique. Each share is then what a component adds
    to those before it, so that shares still add up to `explained`.

    Attributes
    ----------
    noise_sd : float
        Estimated from the dense fit's residual, in preprocessed units.
    l1, l2 : tuple of float
        Per mode, as resolved. Under ``n_nonzero``, ``l1`` is the mean over the components.
    penalty : str
    refitted : bool
    """

    noise_sd: float
    l1: tuple[float, ...]
    l2: tuple[float, ...]
    penalty: str
    refitted: bool
    penalised: tuple[bool, ...]
    imputed_share: float  # Of the model, in a gap. The dense fit sets it.
    scorers: tuple[Scorer | None, ...]

    @cached_property
    def supports(self) -> tuple[Array, ...]:
        """Per mode, whether each row has a non-zero loading."""
        pairs = zip(self.reduced, self.labels.shape, strict=True)
        supports = tuple(np.full(size, f is None or f.any(1)) for f, size in pairs)
        freeze(*supports)
        return supports

    def _orthogonal_form(self) -> tuple[Array, tuple[Array | None, ...]]:
        bases = tuple(
            f if f is None or not f.size else orthonormalize(np.ascontiguousarray(f))
            for f in self.reduced
        )
        pairs = zip(self.reduced, bases, strict=True)
        triangles = [f if f is None or q is None else contracted(f, q, 0).T for f, q in pairs]
        return project_on(self.core, triangles), bases

    def _gap_share(self) -> float:
        return self.imputed_share

    def _scores(self, cells: Array, mode: int) -> Array:
        if not self.core.size:
            return np.zeros((cells.shape[mode], 0))
        if (scorer := self.scorers[mode]) is None:
            return super()._scores(cells, mode)
        return scorer.score(cells, mode, self._gap_share())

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

    def _brief(self) -> str:
        return f"{super()._brief()}, selected={tuple(int(s.sum()) for s in self.supports)}"

    def _report(self) -> Report:
        _, facts, tables = super()._report()
        rows = [
            [
                self.labels.title(mode),
                f"{self.supports[mode].sum()} of {len(self.supports[mode])}",
                "unreduced" if factor is None else f"{np.count_nonzero(factor)} of {factor.size}",
                f"{self.l1[mode]:.4g}",
                f"{self.l2[mode]:.4g}",
            ]
            for mode, factor in enumerate(self.reduced)
        ]
        more = {
            "Penalty": f"on {self.penalty}, {'refitted' if self.refitted else 'not refitted'}",
            "Noise SD": f"{self.noise_sd:.4g}",
        }
        sparsity = Table("Sparsity", ["mode", "rows kept", "non-zero loadings", "l1", "l2"], rows)
        return Report("Sparse Tucker model", {**facts, **more}, [sparsity, *tables])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = super()._dataset()
        variables["noise_sd"] = self.noise_sd
        for mode, support in enumerate(self.supports):
            name = self.labels.name(mode)
            variables[f"{name}_support"] = [name], support
            variables[f"{name}_l1"], variables[f"{name}_l2"] = self.l1[mode], self.l2[mode]
        return variables, coords
