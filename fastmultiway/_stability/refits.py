"""Fitting resamples of any sparse multiway model. Each runs the full fit's own estimator."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._algebra.subspaces import Effort
from .._algebra.tensors import cut_rows
from .._algebra.workspace import Factors, Solution
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import NO_WEIGHT, RowWeights, Source, take_rows
from .._model.penalties import Penalties
from .._model.protocol import Batch, Fitted, Model
from .._model.screening import cells_to_test, passes, screen
from .._model.sparse import Screens, Tuning, fit_block, mode_penalties, passing, select, tune
from .._runtime.tasks import checkpoint
from .._runtime.threads import serial_blas
from .driver import DEGENERATE, UNCONVERGED, Draws
from .rebuilding import Rebuilder

_BATCH_CELLS = 1 << 18  # A resample of more cells takes far longer than the interpreter does.

Shapes = Sequence[tuple[int, ...] | None]


def split_modes(cells: Array, shapes: Shapes) -> tuple[Any, ...]:
    """Views of each mode's part of rows that hold them end to end."""
    ends = np.cumsum([math.prod(shape or (0,)) for shape in shapes])
    parts = zip(np.split(cells, ends[:-1], axis=1), shapes, strict=True)
    return tuple(shape and part.reshape(len(cells), *shape) for part, shape in parts)


class Refits(NamedTuple):
    """Each starts from the full data's dense fit, and never from its sparse one, whose rotation
    and support it would inherit."""

    model: Model
    source: Source  # With the full fit's robust weights, if it had any.
    tested: Source  # Without them.
    plain: bool  # Whether the source has no gaps and no weights.
    penalties: Penalties
    effort: Effort
    screens: Screens
    block_shape: tuple[int, ...]  # In the full fit.
    near: Solution
    tuning: Tuning | None  # With a scale for every row; or None to retune.
    noise_sd: float
    mode: int
    rebuilder: Rebuilder | None
    reference: Factors
    shapes: Shapes

    def _passed(self, weights: RowWeights | None, values: Array | None = None) -> list[Array]:
        """Per mode, which rows pass the test under each line of weights, or on these new values."""
        rate, cells, passed = self.penalties.false_discovery, None, []
        lines = (
            [None] if weights is None else [RowWeights(self.mode, w[None]) for w in weights.values]
        )
        if values is not None and any(self.screens):
            cells = cells_to_test(self.tested._replace(values=values).observe())
        for size, full in zip(self.source.labels.shape, self.screens, strict=True):
            if full is None or full.guide is None:
                passed.append(np.ones((len(lines), size), bool))
                continue
            tester = full.tester if cells is None else full.tester.on(cells)
            if self.tuning is None:
                passed.append(np.array([screen(tester, rate, w).verdict.passed for w in lines]))
            else:
                passed.append(passes(tester, full.guide, rate, weights))
        return passed

    def _nothing(self, count: int) -> Fitted:
        factors, starts = (
            [None if f is None else np.zeros((count, *f.shape)) for f in self.near.factors]
            for _ in range(2)
        )
        return Fitted(factors, starts, np.zeros(count, bool), np.zeros(count, bool))

    def _fit_one(self, source: Source, passed: list[Array], fitted: Fitted, index: int) -> None:
        """Fit one resample into its place, unless its block is empty."""
        checkpoint()
        rows, penalties = passing(passed), self.penalties
        block = fit_block(self.model, source, rows, penalties.penalised, self.effort, self.near)
        if block is None:
            return
        tuning = (
            self.tuning.take(rows)
            if self.tuning
            else tune(block, penalties, self.screens, self.noise_sd)
        )
        sparse = select(block, penalties, tuning, self.effort, whole=False)
        found = sparse.solution.factors, sparse.start or block.dense.factors
        for stacks, factors in zip((fitted.factors, fitted.starts), found, strict=True):
            for stack, factor, own in zip(stacks, factors, passed, strict=True):
                if stack is not None and factor is not None:
                    stack[index, own, : factor.shape[1]] = factor
        fitted.converged[index] = sparse.solution.converged and block.dense.converged
        fitted.done[index] = True

    def _in_batch(self, weights: RowWeights, passed: list[Array]) -> Fitted:
        """The resamples that the model can fit all at once."""
        source, whole = self.source, self._nothing(len(weights.values))
        alone = [source.stands_alone(mode) for mode in range(len(passed))]
        sizes = np.where(alone, self.block_shape, source.labels.shape)
        if not self.plain or self.tuning is None or math.prod(sizes) > _BATCH_CELLS:
            return whole
        used = [
            np.asarray(own.any(0) | (not free)) for own, free in zip(passed, alone, strict=True)
        ]
        if not all(own.any() for own in used):
            return whole
        rows = passing(used)
        values = np.ascontiguousarray(take_rows(source.values, rows), np.float64)
        batch = Batch(
            source=source._replace(values=values, labels=Labels(values.shape)),
            weights=RowWeights(self.mode, weights.values.compress(used[self.mode], 1)),
            passed=[own.compress(chosen, 1) for own, chosen in zip(passed, used, strict=True)],
            typical_shape=self.block_shape,
            near=cut_rows(self.near.factors, rows),
            penalties=mode_penalties(self.penalties, self.tuning.take(rows)),
            refit=self.penalties.refit,
            effort=self.effort,
        )
        if (found := self.model.fit_batch(batch)) is None:
            return whole
        for stack, part, chosen in zip(
            [*whole.factors, *whole.starts], [*found.factors, *found.starts], 2 * used, strict=True
        ):
            if stack is not None:
                stack[:, chosen] = part
        return found._replace(factors=whole.factors, starts=whole.starts)

    def _fit(self, drawn: Array, seeds: Array) -> Fitted:
        if self.rebuilder is not None:
            fitted = self._nothing(len(seeds))
            for index, seed in enumerate(seeds.tolist()):
                source = self.source._replace(values=self.rebuilder.draw(seed))
                self._fit_one(
                    source, [own[0] for own in self._passed(None, source.values)], fitted, index
                )
            return fitted
        # A mean weight of 1 keeps thresholds on their scale when half the rows are drawn.
        weights = RowWeights(self.mode, np.maximum(drawn / drawn.mean(1, keepdims=True), NO_WEIGHT))
        passed = self._passed(weights)
        fitted = self._in_batch(weights, passed)
        for index in np.flatnonzero(~fitted.done).tolist():
            source = self.source.resampled(RowWeights(self.mode, weights.values[index]))
            self._fit_one(source, [own[index] for own in passed], fitted, index)
        return fitted

    def __call__(self, weights: Array, seeds: Array) -> Draws:
        count, shape = len(seeds), self.source.labels.shape
        with serial_blas():
            fitted = self._fit(np.ascontiguousarray(weights), seeds)
            aligned = list(self.model.align(fitted.factors, self.reference))
            if any(self.shapes[len(shape) :]):
                aligned += self.model.align(fitted.starts, self.reference)
        loadings = np.zeros((count, sum(math.prod(s) for s in self.shapes if s is not None)))
        parts = split_modes(loadings, self.shapes)
        for part, matched in zip(parts, aligned, strict=False):
            if part is not None and matched is not None:
                part[:] = matched
        flags = np.where(fitted.done, UNCONVERGED * ~fitted.converged, DEGENERATE)
        for part in parts[: len(shape)]:
            if part is not None:
                flags[~part.any(1).all(1)] |= DEGENERATE
        supports = [
            fitted.done[:, None].repeat(size, 1) if stack is None else stack.any(2)
            for stack, size in zip(fitted.factors, shape, strict=True)
        ]
        return Draws(loadings, np.concatenate(supports, 1), flags)
