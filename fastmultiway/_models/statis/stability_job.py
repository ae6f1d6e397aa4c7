"""Fitting a chunk of resamples of sparse STATIS-dual."""

from typing import NamedTuple

import numpy as np

from ..._data.checks import Array
from ..._data.preprocessing import preprocess_in_place
from ..._kernels.rotation import align
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import DEGENERATE, UNCONVERGED, Draws
from ..._stability.schemes import REBUILDING, Design
from .compromise import leading_axes, weigh
from .fit import SparseStatisFit
from .solver import AxesProblem, Settings
from .sparse import find_axes


class StatisJob(NamedTuple):
    """Each resample finds its own weights and dense axes, and starts from those."""

    fit: SparseStatisFit
    dense: Array
    designs: list[Design]
    counts: Array
    settings: Settings
    retune: bool

    def _rebuilt(self, seed: int) -> list[Array]:
        """The tables' projections on the dense axes, plus new noise for each variable."""
        rng, tables = np.random.default_rng(seed), []
        size, count = self.dense.shape
        for table, design in zip(self.fit.study.tables, self.designs, strict=True):
            signal = table @ self.dense @ self.dense.T
            residuals = table - signal
            spread = np.sqrt(np.square(residuals).mean(0))
            residuals /= np.where(spread > 0.0, spread, np.nan)
            design.noise(design.pools(residuals), residuals, int(rng.integers(2**62)))
            tables.append(signal + residuals * spread * np.sqrt(size / max(size - count, 1)))
        return tables

    def _block(self, table: Array, weights: Array) -> Array:
        """A resampled table, preprocessed afresh, with the root of each row's weight in it."""
        study, drawn = self.fit.study, weights > 0.0
        cells, weights = table[drawn], weights[drawn]
        preprocess_in_place(cells, (0,), (1,) * study.scale, weights, np.empty(2 * cells.shape[1]))
        cells *= np.sqrt(weights / weights.sum())[:, None]
        return cells * study.mass_scales if study.scale and study.mass_scales is not None else cells

    def _one(self, weights: Array, seed: int) -> tuple[Array, int]:
        fit = self.fit
        tables = self._rebuilt(seed) if self.designs[0].scheme in REBUILDING else fit.study.tables
        parts = np.split(weights, np.cumsum([len(table) for table in tables[:-1]]))
        blocks = [
            block for pair in zip(tables, parts, strict=True) if (block := self._block(*pair)).any()
        ]
        if not blocks:
            return np.zeros_like(fit.axes), DEGENERATE
        compromise = weigh(blocks, [1.0] * len(blocks), fit.study.normalize, Runner(1))
        shares, dense = leading_axes(compromise, len(self.counts))
        problem, count = AxesProblem(compromise, shares, dense), len(shares)
        thresholds = np.where(self.counts, 0.0, fit.l1 / (2.0 * problem.unit))[:count]
        settings = self.settings._replace(l2=fit.l2 / problem.unit)
        axes = find_axes(
            problem, None if self.retune else thresholds, np.array(self.counts[:count]), settings
        )
        columns = np.zeros_like(fit.axes)
        columns[:, :count] = axes.unit_length()
        lost = len(blocks) < len(tables) or not columns.any(0).all()
        return align(columns, fit.axes), UNCONVERGED * (not axes.converged) + DEGENERATE * lost

    def __call__(self, weights: Array, seeds: Array) -> Draws:
        loadings, flags = (
            np.empty((len(seeds), *self.fit.axes.shape)),
            np.empty(len(seeds), np.int64),
        )
        for index, seed in enumerate(seeds.tolist()):
            with serial_blas():
                loadings[index], flags[index] = self._one(weights[index], seed)
        return Draws(loadings, np.empty((len(seeds), 0), bool), flags)
