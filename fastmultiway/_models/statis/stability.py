"""The stability of sparse STATIS-dual under resampling."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ..._algebra.alignment import align
from ..._data import checks
from ..._data.checks import Array, Seed
from ..._data.labels import Labels
from ..._data.notices import is_from
from ..._data.preprocessing import preprocess_in_place
from ..._data.wide import is_default
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import DEGENERATE, UNCONVERGED, Draws, check_size, resample
from ..._stability.metrics import read_threshold
from ..._stability.schemes import REBUILDING, Design, read_scheme
from .compromise import weigh
from .estimator import PATH_TOL, Estimator
from .normal_scores import NormalScores
from .sparse import fit_in_full, pose, trouble_with
from .sparse_fit import SparseStatisFit
from .stability_result import StatisStability
from .study import Study

_PYTHON_COST = 1e7  # Of one resample, in multiplications. Below it, threads would only queue.


class StatisJob(NamedTuple):
    """Each resample finds its own weights and axes, and knows nothing of the full fit's."""

    fit: SparseStatisFit
    estimator: Estimator
    scores: NormalScores
    designs: list[Design]

    def _noise(self, residuals: Array, rng: "np.random.Generator") -> Array:
        """Like these residuals in each variable's size, and in its memory of an individual."""
        scores, (rows, size) = self.scores, residuals.shape
        owners = np.arange(rows) if scores.individuals is None else scores.individuals
        shape = owners.max() + 1, size
        if self.designs[0].scheme == "residual":  # A wild bootstrap.
            return np.asarray(residuals * rng.choice([-1.0, 1.0], shape)[owners])
        noise = rng.standard_normal((rows, size))
        if scores.individuals is not None:
            memory = scores.memory(scores.inflation(residuals))
            noise *= np.sqrt(1.0 - memory)
            noise += np.sqrt(memory) * rng.standard_normal(shape)[owners]
        for table, design in enumerate(self.designs):
            for stratum in design.strata:
                at = scores.table_of_row.searchsorted(table) + stratum
                noise[at] *= np.sqrt(np.square(residuals[at]).mean(0))
        return noise

    def _rebuilt(self, seed: int) -> Study:
        """The tables' regressions on the fit's scores, plus new noise."""
        study, (size, count) = self.fit.study, self.fit.axes.shape
        cells, factors = np.vstack(study.tables), np.vstack(self.fit.scores)
        varying = np.array([table.any(0) for table in study.tables])[self.scores.table_of_row]
        signal = factors @ np.linalg.lstsq(factors, cells)[0] * varying
        residuals = (cells - signal) * np.sqrt(size / max(size - count, 1))
        tables = self._by_table(signal + self._noise(residuals, np.random.default_rng(seed)))
        return dataclasses.replace(study, tables=tuple(tables))

    def _by_table(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum([len(table) for table in self.fit.study.tables[:-1]]))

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
        study, columns = self.fit.study, np.zeros_like(self.fit.axes)
        rebuilds, scores = self.designs[0].scheme in REBUILDING, None
        if rebuilds:
            study = self._rebuilt(seed)
        parts = self._by_table(weights)
        blocks = [block for block in map(self._block, study.tables, parts) if block.any()]
        if not blocks:
            return columns, DEGENERATE
        compromise = weigh(blocks, [1.0] * len(blocks), study.normalize, Runner(1))
        if self.estimator.tests_noise:
            scores = NormalScores.of(study) if rebuilds else self.scores.resampled(weights)
        found = self.estimator.axes(compromise, scores)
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


def _by_position(labels: Any, rows: Array) -> bool:
    if is_from(labels, "pandas", "Series") and not is_default(labels.index):
        return False
    return not is_from(labels, "xarray", "DataArray") and np.shape(labels) == rows.shape


def _per_table(option: Any, study: Study, name: str) -> list[Any]:
    """Each table's labels, without those of rows that were dropped."""
    count = len(study.tables)
    if option is None or isinstance(option, str):
        return [option] * count
    if isinstance(option, Mapping):
        given = {study.position(key): value for key, value in option.items()}
        option = [given.get(at) for at in range(count)]
    if not isinstance(option, list | tuple | np.ndarray) or len(option) != count:
        raise ValueError(f"{name} needs one sequence of labels for each of the {count} tables.")
    return [
        np.asarray(labels)[kept] if kept is not None and _by_position(labels, kept) else labels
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
        Design.read(scheme, rows.renamed(f"table {name}"), *more) for name, rows, *more in parts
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
    strata, groups : sequence or mapping, or str, optional
        For each table, a label for each of its rows. Or the name of a coordinate.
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
    checks.known_options(
        "statis_dual_stability", options, pose, Estimator.read, statis_dual_stability
    )
    scheme, count = read_scheme(resampling, n_resamples)
    threshold, retune = read_threshold(threshold), checks.flag(retune, "retune")
    random, runner = checks.generator(rng), Runner(workers, executor, progress)
    with serial_blas():
        study, compromise, estimator = pose(
            tables, n_components, workers, l1=l1, n_nonzero=n_nonzero, **options
        )
        check_size(count, study.shared.shape[0] * estimator.n_axes + len(compromise.root))
        scores = NormalScores.of(study)
        designs = _designs(scheme, study, scores, strata, groups)
        fit = fit_in_full(study, compromise, estimator, scores if estimator.tests_noise else None)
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
