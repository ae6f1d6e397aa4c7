"""New data for the residual and parametric schemes: a fitted signal, plus noise like its own."""

import math
from typing import NamedTuple

import numpy as np

from .._data.checks import Array
from .._data.preprocessing import other_modes, reciprocal
from .._model.noise import Roles
from .schemes import Design


class Rebuilder(NamedTuple):
    scheme: str
    signal: Array  # In the original units, with NaN in the gaps.
    noise: Array  # The residuals, or each cell's SD.
    signs: tuple[int, ...]  # The shape of the residuals' random signs.

    @classmethod
    def from_residuals(
        cls, design: Design, roles: Roles, signal: Array, residuals: Array, precision: Array
    ) -> "Rebuilder":
        """``residuals`` have NaN in the gaps. Their variance is a multiple of 1 / ``precision``."""
        # A sample's cells of one variable share a sign, which keeps their correlation over time.
        signs = tuple(size if mode in roles else 1 for mode, size in enumerate(signal.shape))
        seen = residuals == residuals
        noise = np.where(seen, residuals, 0.0)
        if design.scheme == "parametric":
            squares = np.square(noise) * precision
            across = other_modes(roles.variables, noise.ndim)
            variables = squares.sum(across, keepdims=True) * reciprocal(
                seen.sum(across, keepdims=True)
            )
            within = other_modes(roles.samples, noise.ndim)
            sums = (squares * reciprocal(variables)).sum(within)
            counts = (seen * (variables > 0.0)).sum(within)
            for rows in design.strata:
                sums[rows] = sums[rows].sum() / max(counts[rows].sum(), 1)
            noise = np.sqrt(variables * np.expand_dims(sums, within) * reciprocal(precision))
        return cls(design.scheme, np.where(seen, signal, math.nan), noise, signs)

    def draw(self, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        if self.scheme == "residual":
            cells = self.noise * (2.0 * rng.integers(2, size=self.signs) - 1.0)
        else:
            cells = rng.standard_normal(self.signal.shape)
            cells *= self.noise
        cells += self.signal
        return cells
