"""The stability of sparse STATIS-dual under resampling."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ..._data import checks
from ..._data.checks import Array, Seed
from ..._data.labels import Labels
from ..._data.preprocessing import preprocess_in_place
from ..._kernels.rotation import align
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import DEGENERATE, UNCONVERGED, Draws, check_size, resample
from ..._stability.metrics import read_threshold
from ..._stability.schemes import REBUILDING, Design, read_scheme
from .compromise import weigh
from .estimator import PATH_TOL, Estimator
from .fit import SparseStatisFit
from .normal_scores import NormalScores
from .sparse import fit_in_full, pose, trouble_with
from .stability_result import StatisStability
from .study import Study

_PYTHON_COST = 1e7  # Of one resample, in multiplications. Below it, threads would only queue.


class StatisJob(NamedTuple):
    """Each resample finds its own weights and axes, and knows nothing of the full fit's."""

    fit: SparseStatisFit
    estimator: Estimator
    scores: NormalScores | None
    designs: list[Design]

    def _rebuilt(self, seed: int) -> Study:
        """The tables' regressions on the fit's scores, plus new noise for each variable."""
        rng, tables, study = np.random.default_rng(seed), [], self.fit.study
        size, count = self.fit.axes.shape
        slopes = np.linalg.lstsq(np.vstack(self.fit.scores), np.vstack(study.tables))[0]
        for table, scores, design in zip(study.tables, self.fit.scores, self.designs, strict=True):
            signal = scores @ slopes * table.any(0)
            residuals = table - signal
            spread = np.sqrt(np.square(residuals).mean(0))
            residuals /= np.where(spread > 0.0, spread, np.nan)
            design.noise(design.pools(residuals), residuals, int(rng.integers(2**62)))
            tables.append(signal + residuals * spread * np.sqrt(size / max(size - count, 1)))
        return dataclasses.replace(study, tables=tuple(tables))

    def _block(self, table: Array, weights: Array) -> Array:
        """A resampled table, preprocessed afresh, with the root of each row's weight in it."""
        study, drawn = self.fit.study, weights > 0.0
        cells, weights = table[drawn], weights[drawn]
        if len(cells) < 2:
            return cells[:0]
        preprocess_in_place(cells, (0,), (1,) * study.scale, weights, np.empty(2 * cells.shape[1]))
        cells *= np.sqrt(weights / weights.sum())[:, None]
        return cells * study.mass_scales if study.scale and study.mass_scales is not None else cells

    def _one(self, weights: Array, seed: int) -> tuple[Array, int]:
        study, scores, columns = self.fit.study, self.scores, np.zeros_like(self.fit.axes)
        if self.designs[0].scheme in REBUILDING:
            study = self._rebuilt(seed)
            scores = scores and NormalScores.of(study)
        parts = np.split(weights, np.cumsum([len(table) for table in study.tables[:-1]]))
        blocks = [block for block in map(self._block, study.tables, parts) if block.any()]
        if not blocks:
            return columns, DEGENERATE
        compromise = weigh(blocks, [1.0] * len(blocks), study.normalize, Runner(1))
        found = self.estimator.axes(compromise, scores and scores.resampled(weights))
        columns[:, : found.axes.shape[1]] = found.axes
        lost = len(blocks) < len(parts) or not columns.any(0).all()
        return align(columns, self.fit.axes), UNCONVERGED * (
            not found.converged
        ) + DEGENERATE * lost

    def __call__(self, weights: Array, seeds: Array) -> Draws:
        loadings = np.empty((len(seeds), *self.fit.axes.shape))
        flags = np.zeros(len(seeds), np.int64)
        for index, seed in enumerate(seeds.tolist() if self.fit.axes.size else ()):
            with serial_blas():
                loadings[index], flags[index] = self._one(weights[index], seed)
        return Draws(loadings, np.empty((len(seeds), 0), bool), flags)


def _per_table(option: Any, study: Study, name: str) -> list[Any]:
    """Each table's labels, without those of rows that were dropped."""
    count = len(study.tables)
    if option is None:
        return [None] * count
    if isinstance(option, Mapping):
        given = {study.position(key): value for key, value in option.items()}
        option = [given.get(at) for at in range(count)]
    if not isinstance(option, list | tuple | np.ndarray) or len(option) != count:
        raise ValueError(f"{name} needs one sequence of labels for each of the {count} tables.")
    return [
        np.asarray(labels)[kept] if kept is not None and np.shape(labels) == kept.shape else labels
        for labels, kept in zip(option, study.kept_rows, strict=True)
    ]


def _designs(
    scheme: str, study: Study, scores: NormalScores, strata: Any, groups: Any
) -> list[Design]:
    """One for each table, or one for all if individuals repeat, which are then drawn whole."""
    if scores.individuals is not None and scheme not in REBUILDING and strata is groups is None:
        return [Design.read(scheme, Labels((len(scores.cells),)), None, scores.individuals)]
    parts = zip(
        study.names.rows(0),
        study.own,
        _per_table(strata, study, "strata"),
        _per_table(groups, study, "groups"),
        strict=True,
    )
    return [
        Design.read(scheme, Labels(rows.shape, (f"table {name}",), rows.levels), *more)
        for name, rows, *more in parts
    ]


def statis_dual_stability(
    tables: Any,
    n_components: int = 2,
    *,
    n_resamples: int = 100,
    resampling: str = "bootstrap",
    threshold: float = 0.8,
    strata: Any = None,
    groups: Any = None,
    retune: bool = False,
    l1: Any = "auto",
    n_nonzero: Any = None,
    rng: Seed = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> StatisStability:
    """Fit sparse STATIS-dual, and find how often resamples select each variable.

    Rows are resampled within each table, after its gaps are filled. Where the tables repeat the
    same individuals, and there are no ``strata`` or ``groups``, each is drawn with all its rows.
    Every resample redoes the centring and scaling, the weights, the test against noise and the
    axes. If the fit is empty, nothing is selected.

    Parameters
    ----------
    tables, n_components, l1, n_nonzero, **options
        As for `sparse_statis_dual`.
    strata, groups : sequence or mapping, optional
        For each table, a label for each of its rows.
    retune : bool
        With ``keep``, choose the penalty afresh in each resample, rather than use the fit's.
    n_resamples, resampling, threshold, rng, workers, executor, progress
        As for `tucker_stability`.

    Returns
    -------
    StatisStability

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tables(rng=0)
    >>> result = fm.statis_dual_stability(sim.tables, 2, n_resamples=20, rng=0)
    >>> bool((result.variables.stable == sim.support).all())
    True
    """
    scheme, count = read_scheme(resampling, n_resamples)
    threshold, retune = read_threshold(threshold), checks.flag(retune, "retune")
    random, runner = checks.generator(rng), Runner(workers, executor, progress)
    with serial_blas():
        study, compromise, estimator = pose(
            tables, n_components, workers, l1=l1, n_nonzero=n_nonzero, **options
        )
        check_size(count, study.shared.shape[0] * estimator.n_axes + len(compromise.root))
        ranks = NormalScores.of(study)
        designs = _designs(scheme, study, ranks, strata, groups)
        scores = ranks if estimator.tests_noise else None
        fit = fit_in_full(study, compromise, estimator, scores)
    estimator = estimator._replace(
        n_axes=fit.axes.shape[1], tol=max(estimator.tol, PATH_TOL), known=True
    )
    if estimator.keep is not None and not retune:
        estimator = estimator._replace(keep=None, l1=fit.l1)
    arithmetic = 2.0 * compromise.root.size * min(compromise.root.shape)
    if arithmetic < _PYTHON_COST and executor is None:
        runner = Runner(1, None, progress)
    job = StatisJob(fit, estimator, scores, designs)
    draws = resample(job, designs, count, _PYTHON_COST + arithmetic, random, runner)
    result = StatisStability(scheme, threshold, draws.flags, fit, draws.loadings)
    result._warn_of_trouble(trouble_with(fit))
    return result
