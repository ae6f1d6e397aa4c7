"""The sparse estimator of every model. Full fits, paths, folds and resamples all run it.

1. The test of rows picks a block of the data, in the modes that have ``l1="auto"``.
2. A dense model is fitted to that block, and fills its gaps.
3. The model's own penalised fit finds the zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._algebra.subspaces import Effort
from .._algebra.tensors import cut_rows, pad_rows
from .._algebra.workspace import Residuals, Solution
from .._data import checks
from .._data.checks import Array, Seed
from .._data.labels import Labels
from .._data.observed import Observed, Source
from .._data.pending import is_large
from .._kernels.products import PARALLEL_CELLS
from .._runtime.threads import serial_blas, team
from .dense import as_reported
from .estimator import Estimate, estimate, least_squares, residuals_of
from .noise import Roles
from .options import MAX_ITER, TOL, read_effort, read_init, read_source
from .penalties import Penalties, read_penalties
from .protocol import Model, ModePenalty, SparseSolution
from .scores import completed
from .screening import Screen, prepare, screen_modes
from .thresholds import RowNoise, noise_quantile, row_noise

Rows = Sequence[Array | None]  # Per mode, the positions of some rows, or None for all.
Screens = tuple[Screen | None, ...]  # None for a mode that is not automatic.

_ROUNDING = 1e-11  # Noise below this share of the data's size is rounding error.


class Block(NamedTuple):
    """The rows that passed the test, with their dense fit."""

    rows: Rows
    model: Model
    data: Observed
    dense: Solution

    @property
    def shares(self) -> Array:
        """The cell weights, from 0 to 1."""
        weights = self.data.weights
        return np.ones((1,) * len(self.rows)) if weights is None else weights / weights.max()

    def completed(self) -> Observed:
        """The data with the dense fit in their gaps."""
        if self.data.weights is None:
            return self.data
        cells = completed(self.data.values, self.dense.cells(), self.shares)
        return self.data._replace(weights=None, n_missing=0).with_values(cells)

    def padded(self, shape: Sequence[int]) -> Solution:
        return self.dense._replace(factors=pad_rows(self.dense.factors, self.rows, shape))


class Tuning(NamedTuple):
    """The automatic thresholds. Per mode, None unless it has ``l1="auto"``."""

    rules: tuple[RowNoise | None, ...]
    thresholds: tuple[float, ...]  # Of a typical row.
    scales: tuple[Array | None, ...]  # Of the block's rows.

    def take(self, rows: Rows) -> "Tuning":
        return self._replace(scales=tuple(cut_rows(self.scales, rows)))


class SparseProblem(NamedTuple):
    """Checked arguments, the dense fit to all the data, and the test of each automatic mode."""

    model: Model
    source: Source
    penalties: Penalties
    effort: Effort
    found: Estimate
    noise_sd: float
    screens: Screens

    @property
    def rows(self) -> Rows:
        return passing([s and s.verdict.passed for s in self.screens])


def passing(passed: Sequence[Array | None]) -> Rows:
    return [None if p is None or len(rows := p.nonzero()[0]) == len(p) else rows for p in passed]


def estimate_noise(model: Model, data: Observed, sse: float) -> float:
    """The noise SD, from a dense fit's residual; NaN if that has no degrees of freedom."""
    if (freedom := model.freedom(data)) < 0.5:
        return math.nan
    return max(math.sqrt(sse / freedom), _ROUNDING * math.sqrt(data.total / data.n_observed))


def screened(
    model: Model,
    source: Source,
    penalties: Penalties,
    effort: Effort,
    found: Estimate,
    parallel: bool = False,
) -> SparseProblem:
    """Test the rows of each automatic mode."""
    noise_sd = estimate_noise(model, found.data, found.solution.sse)
    screens: list[Screen | None] = [None] * len(model.ranks)
    if any(penalties.automatic):
        if math.isnan(noise_sd):
            raise ValueError(
                'l1="auto" estimates the noise from the residual, but these ranks leave it no '
                "degrees of freedom. Lower the ranks, or give l1 or n_nonzero."
            )
        data = as_reported(source, found, found.data)
        residuals: Array | Residuals = Residuals(data.cells, found.solution)
        if data.weights is not None or data.row_weights is not None:
            residuals = residuals_of(source, found.data, found.solution)
        modes = enumerate(penalties.automatic)
        testers = [prepare(model, data, residuals, m, parallel) if on else None for m, on in modes]
        screens = screen_modes(testers, penalties.false_discovery, parallel)
    return SparseProblem(model, source, penalties, effort, found, noise_sd, tuple(screens))


def pose(
    model: Model,
    values: Array,
    labels: Labels,
    *,
    l1: Any = "auto",
    l2: Any = 0.0,
    n_nonzero: Any = None,
    penalty: str = "loadings",
    refit: bool = True,
    false_discovery: float | None = None,
    center: Any = None,
    scale: Any = None,
    cell_weights: Any = None,
    robust: bool = False,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
) -> SparseProblem:
    """Check the options of a sparse fit, fit the dense model, and test the rows."""
    values = values if is_large(values) else np.ascontiguousarray(values, np.float64)
    source = read_source(values, labels, center, scale, cell_weights)
    penalties = read_penalties(
        model, labels, source.center, l1, l2, n_nonzero, penalty, refit, false_discovery
    )
    effort = read_effort(n_starts, tol, max_iter, rng, init)
    start = read_init(init, labels, model.ranks)
    robust, source = checks.flag(robust, "robust"), model.source(source)
    with team(workers, values.size >= PARALLEL_CELLS) as parallel, serial_blas():
        data = source.checked(parallel)
        found = estimate(model, source, data, robust, effort, start, parallel)
        problem = screened(model, source, penalties, effort, found, parallel)
    data.warn_of_faults()
    return problem


def fit_block(
    model: Model,
    source: Source,
    rows: Rows,
    penalised: Sequence[bool],
    effort: Effort,
    near: Solution,
    parallel: bool = False,
) -> Block | None:
    """The dense fit to a block, from a fit to all the rows. None if the block has nothing in it."""
    if any(chosen is not None and not chosen.size for chosen in rows):
        return None
    data = source.observe_block(rows, parallel)
    if not data.total > 0.0:
        return None
    model = model.within(data.labels.shape, penalised)
    held = [m for m, r in enumerate(rows) if r is not None]
    return Block(rows, model, *least_squares(model, data, effort, near.take(rows), parallel, held))


def _first_block(problem: SparseProblem, parallel: bool = False) -> Block | None:
    """The block of the full data, without components that are only noise."""
    found, rows, penalised = problem.found, problem.rows, problem.penalties.penalised
    model, effort = problem.model, problem.effort
    block: Block | None = Block(rows, model, found.data, found.solution)
    if (
        any(r is not None for r in rows)
        or model.within(found.data.labels.shape, penalised) != model
    ):
        block = fit_block(model, found.source, rows, penalised, effort, found.solution, parallel)
    if block is None or not any(penalised):
        return block
    # Other penalties lose only components that are rounding error, whose loadings are arbitrary.
    dense = block.dense if any(problem.penalties.automatic) else block.dense._replace(sse=0.0)
    if (smaller := block.model.without_noise(block.data, dense)) == block.model:
        return block
    near = block.padded(found.data.labels.shape)
    return fit_block(smaller, found.source, rows, penalised, effort, near, parallel)


def tune(
    block: Block, penalties: Penalties, screens: Screens, noise_sd: float, parallel: bool = False
) -> Tuning:
    """Set each automatic threshold from its row's residual in the block."""
    count = len(block.rows)
    rules: list[RowNoise | None] = [None] * count
    scales: list[Array | None] = [None] * count
    thresholds = [0.0] * count
    for mode, tested in enumerate(screens):
        if tested is None:
            continue
        roles = Roles(tested.tester.standardizer.sample_mode, mode)
        rule, scales[mode] = row_noise(
            block.model, block.data, block.dense, block.shares, roles, noise_sd, parallel
        )
        size, rank = block.data.labels.shape[mode], block.model.ranks[mode]
        rules[mode] = rule
        thresholds[mode] = rule.typical * noise_quantile(size, rank, penalties.whole_rows)
    return Tuning(tuple(rules), tuple(thresholds), tuple(scales))


def tuned_block(problem: SparseProblem, parallel: bool = False) -> tuple[Block, Tuning] | None:
    """The block of the full data and its thresholds, or None if nothing is more than noise."""
    block = _first_block(problem, parallel)
    return block and (
        block,
        tune(block, problem.penalties, problem.screens, problem.noise_sd, parallel),
    )


def mode_penalties(penalties: Penalties, tuning: Tuning) -> list[ModePenalty | None]:
    """What is left to penalise. Under "rows", the test has already made the automatic choice."""
    found: list[ModePenalty | None] = []
    for mode, scales in enumerate(tuning.scales):
        shared = ModePenalty(
            0.5 * penalties.l1[mode], l2=penalties.l2[mode], n_nonzero=penalties.counts[mode],
            whole_rows=penalties.whole_rows,
        )  # fmt: skip
        on_path = penalties.multiple is not None
        if scales is None or (penalties.whole_rows and not on_path):
            found.append(shared if shared.threshold or shared.n_nonzero else None)
        else:
            threshold = tuning.thresholds[mode] * (penalties.multiple or 1.0)
            found.append(
                shared._replace(
                    threshold=threshold, scales=scales, concave=True, keeps_rows=not on_path
                )
            )
    return found


def select(
    block: Block,
    penalties: Penalties,
    tuning: Tuning,
    effort: Effort,
    whole: bool = True,
    parallel: bool = False,
) -> SparseSolution:
    """The sparse fit to a block."""
    left = mode_penalties(penalties, tuning)
    if not any(left):
        return SparseSolution(block.dense, ())
    data, refit = block.data if block.model.fills_gaps() else block.completed(), penalties.refit
    return block.model.fit_sparse(data, block.dense, left, refit, effort, whole, parallel)
