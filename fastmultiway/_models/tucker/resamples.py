"""Driving the kernel that fits many resamples at once."""

import numpy as np

from ..._algebra.ranks import Ranks
from ..._algebra.workspace import plan_for
from ..._data.checks import NOTHING
from ..._data.observed import NO_WEIGHT
from ..._kernels.subspaces import PROGRESS
from ..._model.protocol import Batch, Fitted
from .kernels.resamples import CONVERGED, SKIPPED, Room, Study, fit_resamples
from .kernels.stages import Goal
from .sparse_fitter import new_state, read_terms

UNDRAWN = 1e3 * NO_WEIGHT  # Of the total. A smaller component is made of rows that were not drawn.


def fit_batch(batch: Batch, ranks: Ranks) -> Fitted:
    """``ranks`` has 0 for unreduced modes, and the resampled mode is not one."""
    source, effort, (weighted, weights) = batch.source, batch.effort, batch.weights
    shape, count = source.values.shape, len(weights)
    whole, typical = (plan_for(own, ranks, False) for own in (shape, batch.typical_shape))
    modes = typical.modes.copy()
    modes["length"], modes["offset"] = shape, whole.modes["offset"]
    terms, thresholds = read_terms(batch.penalties, shape, NOTHING, False)
    study = Study(
        cells=source.values.ravel(),
        modes=modes,
        center=np.array(source.center, np.int64),
        scale=np.array(source.scale, np.int64),
        near=np.concatenate([factor.ravel() for factor in batch.near if factor is not None]),
        thresholds=thresholds,
        no_weight=NO_WEIGHT,
        undrawn=UNDRAWN,
        seed=effort.seed,
    )
    progress = np.zeros(1, PROGRESS)[0]
    progress["tolerance"] = effort.tol
    room = Room(
        modes.copy(), terms.rules.copy(), progress, new_state(1.0, weighted, typical, terms)
    )
    found, before = np.zeros((2, count, whole.n_loadings))
    goal = Goal(effort.tol, effort.max_iter, batch.refit)
    passed = np.concatenate(batch.passed, 1, dtype=np.int64)
    statuses = fit_resamples(study, terms, room, goal, weights, passed.ravel(), found, before)
    factors, starts = (
        [s and lines[:, s[0] : s[1]].reshape(count, -1, s[2]) for s in whole.slots]
        for lines in (found, before)
    )
    return Fitted(factors, starts, statuses == CONVERGED, statuses != SKIPPED)
