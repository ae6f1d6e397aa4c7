"""Driving the sparse kernels, and turning their state into a model."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ..._algebra.tensors import contracted, rows_along, without
from ..._data.checks import NOTHING, Array
from ..._data.observed import Observed
from ..._kernels.linalg import column_signs, independence, orthonormalize, pseudo_inverse
from ..._kernels.projection import ALL_MODES, project
from ..._runtime.tasks import slices
from ..._runtime.threads import serial_blas
from .dense_fitter import Effort
from .kernels.sparse import (
    CONVERGED,
    REFIT,
    RUNNING,
    SELECT,
    SWEEPS,
    Model,
    advance_sparse,
    begin_stage,
    start_sparse,
)
from .kernels.sparse_step import LOADINGS, NONE, PENALTY, ROWS
from .penalties import L2, Penalties
from .ranks import Ranks
from .scores import RowRule, Scorer
from .workspace import Fitter, Solution, gap_share

TIGHTER = 0.01  # Zeros come and go on smaller changes than show in the SSE.
_REFIT_SWEEPS = (30, 300)
_MERGING = 0.02  # Two columns with a cosine above 0.99.


class Selection(NamedTuple):
    """The state of a penalised fit, from which others can start."""

    model: Model
    imputed: Array


def copy_model(model: Model) -> Model:
    return Model(*(np.array(part) for part in model))


def _in_terms_of(loadings: Array, basis: Array) -> Array:
    """The matrix that takes a core's mode from an orthonormal basis to loadings that span it."""
    return pseudo_inverse(contracted(loadings, basis, 0)).T


def _unit_columns(loadings: Array, columns: Array) -> Array:
    """The matrix that picks these columns, scales them to length 1 and applies the sign rule."""
    picks = np.zeros((loadings.shape[1], len(columns)))
    lengths = np.linalg.norm(loadings, axis=0)
    picks[columns, np.arange(len(columns))] = column_signs(loadings)[columns] / lengths[columns]
    return picks


def _floors(loadings: Array, whole_rows: bool) -> Array:
    """Half the smallest loading of each component, or half the shortest row."""
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True) if whole_rows else np.abs(loadings)
    return 0.5 * sizes.min(0, where=sizes > 0.0, initial=sizes.max())


class SparseFitter(Fitter):
    def __init__(
        self,
        data: Observed,
        ranks: Ranks,
        penalties: Penalties,
        dense_sse: float,
        parallel: bool = False,
    ) -> None:
        shape = data.labels.shape
        used = zip(ranks, shape, penalties.penalised, strict=True)
        super().__init__(
            data, tuple(r if r < size or held else 0 for r, size, held in used), parallel
        )
        self.unit = 1.0 / math.sqrt(data.total)
        core_size, n_loadings = math.prod(ranks), self.plan.n_loadings
        self.model = Model(
            np.zeros(len(shape), PENALTY), np.zeros(n_loadings), np.zeros(n_loadings),
            np.zeros(len(shape) * core_size), np.zeros((len(shape), max(self.ranks))),
        )  # fmt: skip
        self.state = np.zeros(1, SWEEPS)[0]
        self.state["unit"], self.state["keep"] = self.unit, gap_share(dense_sse, data.total)
        self.state["carries"] = True
        # An inner loop is cut off at about this cost.
        self.sweep_cost = self.plan.sweep_cost + (
            0.0 if penalties.whole_rows else 2e3 * n_loadings * core_size**0.5
        )
        self.set_penalties(penalties)

    def set_penalties(self, penalties: Penalties) -> None:
        self.penalties, kind = penalties, ROWS if penalties.whole_rows else LOADINGS
        core_size = math.prod(self.plan.core_shape)
        for m, penalised in enumerate(penalties.penalised):
            self.model.penalties[m] = (
                kind if penalised else NONE, 0.5 * penalties.l1[m] * self.unit, penalties.l2[m],
                0.0, penalties.counts[m], penalties.quantiles[m], m * core_size,
            )  # fmt: skip

    def dense_bases(self, dense: Solution) -> Array:
        """A dense fit's factors end to end. A full-rank mode with a penalty gets principal axes."""
        parts = []
        for mode, (rank, factor) in enumerate(zip(self.ranks, dense.factors, strict=True)):
            if rank and factor is None:
                with serial_blas():
                    rows = rows_along(dense.core, mode)
                    parts.append(
                        np.linalg.svd(rows, full_matrices=len(rows) > rows.shape[1])[0].ravel()
                    )
            elif factor is not None:
                parts.append(factor.ravel())
        return np.concatenate(parts)

    def start(self, dense: Solution) -> None:
        self.work.factors[:] = self.model.bases[:] = self.dense_bases(dense)
        self.impute_from(dense)
        start_sparse(self.x, self.work, self.model, NOTHING, self.state)

    def resume(self, selection: Selection) -> None:
        self.model = copy_model(selection.model)
        self.work.factors[:] = self.model.bases
        self.fill_gaps(selection.imputed)

    def run(self, stage: int, effort: Effort) -> int:
        begin_stage(self.state, stage, TIGHTER * effort.tol)
        arguments = self.x, self.work, self.model, NOTHING, self.gaps, self.state
        for sweeps in slices(effort.max_iter, self.sweep_cost):
            if (status := advance_sparse(*arguments, len(sweeps))) != RUNNING:
                return status
        return RUNNING

    def select(self, effort: Effort) -> tuple[Selection, int]:
        status = self.run(SELECT, effort)
        return Selection(copy_model(self.model), self.targets.copy()), status

    def _matrices(self) -> Iterator[tuple[int, Array, Array]]:
        """Each reduced mode, with its loadings in the data's units and their basis."""
        loadings, bases = self.split(self.model.loadings / self.unit), self.split(self.model.bases)
        for mode, (a, basis) in enumerate(zip(loadings, bases, strict=True)):
            if a is not None and basis is not None:
                yield mode, a, basis

    def _independence(self) -> Array:
        """For each oblique factor, the least share of a column that the others leave."""
        loadings = enumerate(self.split(self.model.loadings))
        return np.array(
            [independence(a) for m, a in loadings if a is not None and self._is_oblique(m)]
        )

    def _is_oblique(self, mode: int) -> bool:
        return bool(self.model.penalties[mode]["kind"] == LOADINGS)

    def _refit(self, selection: Selection, effort: Effort) -> bool:
        """Least squares with the zeros held.

        That has no minimiser when two columns can gain by merging while the core grows. Then
        the refit starts again, with the ridge that prevents this.
        """
        if self.penalties.whole_rows:
            return self.run(REFIT, effort) == CONVERGED
        floor = np.minimum(_MERGING, 0.25 * self._independence())
        for sweeps in _REFIT_SWEEPS:
            status = self.run(REFIT, effort._replace(max_iter=min(effort.max_iter, sweeps)))
            if (self._independence() < floor).any():
                break
            if status == CONVERGED:
                return True
        self.resume(selection)
        self.model.penalties["refit_l2"] = L2
        status = self.run(REFIT, effort)
        return status == CONVERGED

    def _span_loadings(self) -> None:
        """Bring the bases up to date with loadings that a last step has set to their counts."""
        for m, a, basis in self._matrices():
            if self._is_oblique(m):
                alive = basis.any(0)
                basis[:, alive] = orthonormalize(np.ascontiguousarray(a[:, alive]))
        self.work.factors[:] = self.model.bases
        self.fill_gaps(self.targets)

    def _row_rules(self) -> dict[int, RowRule]:
        """The problem that each penalised mode has just solved."""
        shape, bases = self.plan.core_shape, self.split(self.model.bases.copy())
        core = project(self.x, self.work, ALL_MODES).reshape(shape)
        atoms, whole_rows = self.model.atoms.reshape(len(shape), -1), self.penalties.whole_rows
        rules, held = {}, bool(self.state["stage"] == REFIT)
        for m, a, basis in self._matrices():
            if self.penalties.penalised[m]:
                h = atoms[m].reshape(shape[m], *shape[:m], *shape[m + 1 :])
                rules[m] = RowRule(
                    bases=tuple(without(bases, m)),
                    atoms=np.array(np.moveaxis(h, 0, m), order="C"),
                    core=contracted(core, _in_terms_of(a, basis), m),
                    thresholds=self.model.thresholds[m, : 1 if whole_rows else shape[m]]
                    / self.unit,
                    floors=_floors(a, whole_rows)
                    if self.penalties.counts[m] and not held
                    else np.zeros(1),
                    l2=float(self.model.penalties[m]["refit_l2" if held else "l2"]),
                    whole_rows=whole_rows,
                    holds_zeros=held,
                )
        return rules

    def conclude(
        self, selection: Selection, refit: bool, effort: Effort
    ) -> tuple[Solution, tuple[Scorer | None, ...]]:
        """Refit if asked, drop empty components, and give the model its unit-length columns.

        The solution's ``converged`` speaks only of the refit.
        """
        n_iter, stages, converged = int(self.state["sweeps"]), [self._row_rules()], True
        if refit:
            converged = self._refit(selection, effort)
            n_iter += int(self.state["sweeps"])
            stages.append(self._row_rules())
        elif any(self.penalties.counts):
            self._span_loadings()
        scorers: list[Scorer | None] = [None] * len(self.ranks)
        factors, core, sse = self.measure(float(self.state["keep"]))
        energy = np.square(core)
        for m, a, unturned in self._matrices():
            axes, sizes = cast(Array, factors[m]), rows_along(energy, m).sum(1)
            if self._is_oblique(m):
                to_loadings = _unit_columns(a, np.flatnonzero(unturned.any(0) & sizes.any()))
                change = _in_terms_of(contracted(a, to_loadings, 1), axes)
                order = np.argsort(-(np.square(change) * sizes[:, None]).sum(0), kind="stable")
                to_loadings, core = to_loadings[:, order], contracted(core, change[:, order], m)
                factors[m] = contracted(a, to_loadings, 1)
            else:
                alive = int((sizes > 1e-26 * sizes.sum()).sum())
                factors[m], core = axes[:, :alive].copy(), core.take(np.arange(alive), m)
                to_loadings = _in_terms_of(a, axes[:, :alive]).T
            if m in stages[0]:
                scorers[m] = Scorer(tuple(rules[m] for rules in stages), to_loadings)
        return Solution(factors, core, sse, converged, n_iter), tuple(scorers)
