"""What the result of a sparse multiway model adds to a dense one's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.checks import Array
from .._data.labels import Mode
from .._data.results import Report, Table, freeze
from .result import MultiwayFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseFit(MultiwayFit):
    """A multiway model with exact zeros in its factors. List it before the dense result's class.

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

    noise_sd: float
    l1: tuple[float, ...]
    l2: tuple[float, ...]
    penalty: str
    refitted: bool
    penalised: tuple[bool, ...]

    @cached_property
    def supports(self) -> tuple[Array, ...]:
        """Per mode, whether each row has a non-zero loading."""
        pairs = zip(self.reduced, self.labels.shape, strict=True)
        supports = tuple(np.full(size, f is None or f.any(1)) for f, size in pairs)
        freeze(*supports)
        return supports

    def _row_columns(self, mode: int) -> dict[str, Array]:
        selector = self._scoring.selector
        verdict = selector and selector.verdicts[mode]
        return {"p_value": verdict.p_values.copy()} if verdict else {}

    def p_values(self, mode: Mode) -> Array:
        """For each row, the chance that noise of its own size shares as much with the others.

        They are not adjusted for the number of rows. The mode must have had ``l1="auto"``.
        """
        mode = self.labels.mode(mode)
        if not (columns := self._row_columns(mode)):
            raise ValueError(
                f"The rows of {self.labels.phrase(mode)} were not tested, so they have no "
                'p-values. Give that mode l1="auto".'
            )
        return columns["p_value"]

    def _brief(self) -> str:
        return f"{super()._brief()}, selected={tuple(int(s.sum()) for s in self.supports)}"

    def _report(self) -> Report:
        title, facts, tables = super()._report()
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
        return Report(f"Sparse {title}", {**facts, **more}, [sparsity, *tables])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = super()._dataset()
        variables["noise_sd"] = self.noise_sd
        for mode, support in enumerate(self.supports):
            name = self.labels.name(mode)
            for key, column in {"support": support, **self._row_columns(mode)}.items():
                variables[f"{name}_{key}"] = [name], column
            variables[f"{name}_l1"], variables[f"{name}_l2"] = self.l1[mode], self.l2[mode]
        return variables, coords
