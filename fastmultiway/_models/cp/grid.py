"""CP models of rising rank, and the rule that picks one. See "The CP rank" in docs/methods.md."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._data.observed import Observed, Source
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._selection.criteria import CRITERIA, is_pure_noise
from ..._selection.ranks import NO_STRUCTURE, Choice, Fits, Grid, fit_one
from ..._stability.halves import Halving
from ..._stability.schemes import Design
from .components import DEGENERATE, component_agreement, grams_of, least_congruence
from .model import CPModel
from .noise import SEARCH, noise_gain
from .rank_result import CPRankSelection

_SPLITS = 3
_ROWS_PER_HALF = 3, 1.5  # Halves say nothing with fewer rows than this, or than this many each.
_REPEATS, _RESEMBLES, _UNRELATED = (
    0.85,
    0.5,
    0.3,
)  # Scores of split halves. Noise has below the last.
_CONSISTENT = 0.8
_STEP = 1.5  # At a floor, the last component gains this many times what the next does.
_CLIFF = 100.0  # With this many times, what is left is small change, even if it is not noise.
_SPARE_RANKS = 2


@dataclass(frozen=True)
class CPGrid(Grid):
    """Ranks 1, 2, and so on. The grid may grow up to ``limit``."""

    limit: int = 0

    def fit(self, data: Observed, effort: Effort, runner: Runner) -> list[Solution]:
        """Components of noise, and of small change, converge slowest and get a short search."""
        starts = min(effort.n_starts or math.inf, cast(int, SEARCH.n_starts))
        rough = effort._replace(n_starts=int(starts), tol=max(effort.tol, SEARCH.tol))
        found = super().fit(data, rough, runner)
        gains, count = -np.diff([solution.sse for solution in found], prepend=data.total), 1
        for k, model in enumerate(self.models):
            past_cliff = k > 1 and gains[k - 1] > _CLIFF * gains[k:].max()
            if past_cliff:
                break
            if gains[k] > noise_gain(data, found[k].sse, model):
                count = k + 1
        if effort != rough:
            tasks = [
                (m, data, effort, start)
                for m, start in zip(self.models[:count], found, strict=False)
            ]
            found[:count] = runner.map(fit_one, tasks, "model")
        for k in range(1, len(found)):  # No model may fit worse than the one nested in it.
            if found[k].sse > found[k - 1].sse or effort.n_starts == 1:
                nested = fit_one(self.models[k], data, rough._replace(n_starts=1), found[k - 1])
                found[k] = min(found[k], nested, key=lambda solution: solution.sse)
        return found

    def grown(
        self, ranks: Sequence[int], clear: Sequence[bool], shape: Sequence[int]
    ) -> Self | None:
        most = max((rank for rank, own in zip(ranks, clear, strict=True) if own), default=0)
        most = min(most + _SPARE_RANKS, self.limit)
        if most <= len(self.models):
            return None
        first = cast(CPModel, self.models[0])
        return dataclasses.replace(self, models=tuple(map(first.with_rank, range(1, most + 1))))

    def _halves(self, source: Source, count: int, effort: Effort, runner: Runner) -> Array:
        """The median score of the first ``count`` models, where there are enough samples."""
        mode = source.center[0] if source.center else 0
        least, each = _ROWS_PER_HALF
        rows, scores = source.labels.shape[mode] // 2, np.full(len(self.models), math.nan)
        count = min(count, len(scores), int(rows / each)) if rows >= least else 0
        if count:
            design = Design.read("pairs", source.labels.only(mode), None, None)
            splits = design.weights(2 * _SPLITS, np.random.default_rng(effort.seed))
            tasks = [
                (Halving(model, component_agreement, source, mode, False, SEARCH), split)
                for model in self.models[:count]
                for split in splits.reshape(_SPLITS, 2, -1)
            ]
            found = np.reshape(runner.map(_score, tasks, "split"), (count, _SPLITS))
            scores[:count] = np.median(found, 1)
        return scores

    def automatic(
        self, fits: Fits, judge: Fits, source: Source, effort: Effort, runner: Runner
    ) -> Choice:
        with serial_blas():
            pairs = zip(self.models, fits.solutions, strict=True)
            forms = [model.canonical(solution, fits.data) for model, solution in pairs]
        empty = is_pure_noise(judge.table)
        count = 0 if empty else 1 + (CRITERIA["noise"](judge.table) or 0)
        evidence = {
            "core_consistency": np.array([form.extras.core_consistency for form in forms]),
            "split_half": self._halves(source, count + 1, effort, runner),
            "degenerate": np.array(list(map(_is_degenerate, forms))),
            "n_agreeing": np.array([form.extras.n_agreeing for form in forms]),
        }
        if empty:
            return Choice(0, NO_STRUCTURE, evidence)
        pick, reason = _weigh(_drops(fits), _drops(judge), count, evidence)
        if 0 < pick == len(self.models) - 1:
            reason = f"{reason[:-1]}; it is also the largest that was tried, so raise max_rank."
        return Choice(pick, reason, evidence)

    def result(self, *fields: Any, **evidence: Any) -> CPRankSelection:
        return CPRankSelection(*fields, **evidence)


def _score(halving: Halving, split: Array) -> float:
    try:
        return halving.judge(split)[0]
    except ValueError:  # This half has too few observed cells for the model, or nothing to fit.
        return math.nan


def _is_degenerate(solution: Solution) -> bool:
    cancels = least_congruence(grams_of(cast(list[Array], solution.factors))) < DEGENERATE
    return bool(cancels or solution.extras.diverging or not solution.core.all())


def _drops(fits: Fits) -> Array:
    """What each model's last component gains, over what the next does. NaN for the largest."""
    table = fits.table
    gains = np.maximum(-np.diff(table.sse, prepend=table.total), 1e-30 * table.total)
    return np.append(gains[:-1] / gains[1:], math.nan)


def _weigh(
    drops: Array, even_drops: Array, count: int, evidence: dict[str, Array]
) -> tuple[int, str]:
    """The pick among the ``count`` models that stand above the noise, and the reason for it."""
    core_consistency, split_half = evidence["core_consistency"], evidence["split_half"]
    last, sound = count - 1, ~evidence["degenerate"][:count]
    if sound[last] and even_drops[last] >= _STEP and not split_half[last] < _UNRELATED:
        return last, "These components stand above the noise, and no others do."
    cliffs = sound & (drops[:count] >= _CLIFF) & (core_consistency[:count] >= _CONSISTENT)
    if cliffs[1:].any():  # The first component of uncentred data is often a cliff by itself.
        pick = int(np.flatnonzero(cliffs)[-1])
        return pick, (
            f"The noise has no floor, but one more component gains {drops[pick]:,.0f} times less "
            "than the last of these."
        )
    for pick in np.flatnonzero(sound)[::-1].tolist():
        lead = "This is the largest model above the noise that is not degenerate, and "
        if split_half[pick] >= _REPEATS:
            return pick, f"{lead}whose components repeat in split halves."
        if core_consistency[pick] >= _CONSISTENT and not split_half[pick] < _RESEMBLES:
            return pick, f"{lead}whose core is consistent."
    return 0, NO_STRUCTURE
