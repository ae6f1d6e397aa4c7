"""Fitting a chunk of resamples of a sparse Tucker model."""

import math
from typing import NamedTuple

import numpy as np

from ..._algebra.tensors import expand
from ..._data.checks import Array
from ..._runtime.tasks import SLICE_WORK, checkpoint
from ..._stability.driver import RESAMPLE_TOL, Draws
from ..._stability.schemes import REBUILDING, Design
from .kernels.resample import CURSOR, Batch, Source, advance_resamples
from .ranks import degrees_of_freedom
from .sparse import SparseProblem
from .sparse_fitter import TIGHTER, SparseFitter
from .workspace import Factors, imputed_by

_BATCH_CELLS = 1 << 18


class TuckerJob(NamedTuple):
    problem: SparseProblem
    raw: Array  # The data before preprocessing.
    design: Design
    mode: int
    reference: Factors
    retune: bool

    def _freedom(self, weights: Array) -> Array:
        shares = [1.0] * len(self.problem.ranks)
        freedom = np.ones(len(weights))
        for index, share in enumerate(weights.mean(1) if self.retune else ()):
            shares[self.mode] = share
            freedom[index] = max(
                1.0, degrees_of_freedom(self.problem.data, self.problem.ranks, shares)
            )
        return freedom

    def _fitter(self) -> tuple[SparseFitter, Array]:
        """A fitter, and its cells if each resample must load its own."""
        problem, data = self.problem, self.problem.data
        steps = data.preprocessing
        loads = bool(steps.center or steps.scale or data.gaps.size or self.retune)
        if loads or self.design.scheme in REBUILDING:
            fitter = problem._replace(data=data._replace(values=data.values.copy())).fitter()
            return fitter, fitter.cells.reshape(-1)
        return problem.fitter(), np.empty(0)

    def _fit(self, fitter: SparseFitter, cells: Array, raw: Array, weights: Array) -> Draws:
        problem, data, count = self.problem, self.problem.data, len(weights)
        center, scale = (
            np.array(m, np.int64) for m in (data.preprocessing.center, data.preprocessing.scale)
        )
        imputed = imputed_by(problem.dense, data)
        source = Source(cells, center, scale, fitter.gaps, imputed)
        reference = np.concatenate([f.ravel() for f in self.reference if f is not None])
        batch = Batch(
            np.array(weights, order="C"), self._freedom(weights), np.empty((count, reference.size)),
            np.empty((count, sum(data.labels.shape))), np.zeros(count, np.int64),
            fitter.model.penalties["kind"].copy(), fitter.dense_bases(problem.dense), reference,
            np.array([0 if f is None else f.shape[1] for f in self.reference], np.int64),
        )  # fmt: skip
        refit = problem.refit and any(problem.penalties.penalised)
        tolerance = max(TIGHTER * problem.effort.tol, RESAMPLE_TOL)
        cursor = np.array([(self.retune, refit, tolerance, problem.effort.max_iter, 0, 0)], CURSOR)
        fitter.state["weighted"] = self.mode
        state = fitter.x, fitter.work, fitter.model, raw, source, batch, fitter.state, cursor[0]
        while not advance_resamples(*state, math.ceil(SLICE_WORK / fitter.sweep_cost)):
            checkpoint()
        return Draws(batch.loadings, batch.supports > 0.0, batch.flags)

    def __call__(self, weights: Array, seeds: Array) -> Draws:
        fitter, cells = self._fitter()
        if self.design.scheme not in REBUILDING:
            return self._fit(fitter, cells, self.raw.reshape(1, -1), weights)
        data, dense = self.problem.data, self.problem.dense
        signal = expand(dense.core, dense.factors)
        inflation = math.sqrt(data.n_observed / degrees_of_freedom(data, self.problem.ranks))
        pools = self.design.pools(np.moveaxis((data.with_nan() - signal) * inflation, self.mode, 0))
        step, parts = max(1, _BATCH_CELLS // signal.size), []
        for first in range(0, len(seeds), step):
            checkpoint()
            rebuilt = np.empty((len(seeds[first : first + step]), *signal.shape))
            for tensor, seed in zip(rebuilt, seeds[first:], strict=False):
                self.design.noise(pools, np.moveaxis(tensor, self.mode, 0), int(seed))
            rebuilt += signal
            rows = rebuilt.reshape(len(rebuilt), -1)
            parts.append(self._fit(fitter, cells, rows, weights[first : first + step]))
        return Draws(*map(np.concatenate, zip(*parts, strict=True)))
