"""The stability of sparse STATIS-dual under resampling."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.checks import Seed
from ..._data.labels import Labels
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from ..._stability.driver import check_size, resample
from ..._stability.metrics import read_threshold
from ..._stability.schemes import Design, read_scheme
from .sparse import PATH_TOL, find_axes, pose, read_sparsity, refuse_empty, trouble_with
from .stability_job import StatisJob
from .stability_result import StatisStability
from .study import Study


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

    Rows are resampled within each table, after its gaps are filled. Every resample redoes the
    centring and scaling, the weights and the axes.

    Parameters
    ----------
    tables, n_components, l1, n_nonzero, **options
        As for `sparse_statis_dual`.
    strata, groups : sequence or mapping, optional
        For each table, a label for each of its rows.
    n_resamples, resampling, threshold, retune, rng, workers, executor, progress
        As for `tucker_stability`.

    Returns
    -------
    StatisStability

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tables(rng=0)
    >>> result = fm.statis_dual_stability(sim.tables, 2, n_nonzero=10, rng=0)
    >>> bool((result.variables.stable == sim.support).all())
    True
    """
    scheme, count = read_scheme(resampling, n_resamples)
    threshold, retune = read_threshold(threshold), checks.flag(retune, "retune")
    random, runner = checks.generator(rng), Runner(workers, executor, progress)
    with serial_blas():
        posed = pose(tables, n_components, workers=workers, **options)
        study, problem = posed.study, posed.problem
        check_size(count, problem.dense.size + sum(map(len, study.tables)))
        parts = zip(
            study.names.rows(0),
            study.own,
            _per_table(strata, study, "strata"),
            _per_table(groups, study, "groups"),
            strict=True,
        )
        designs = [
            Design.read(scheme, Labels(rows.shape, (f"table {name}",), rows.levels), *more)
            for name, rows, *more in parts
        ]
        thresholds, counts = read_sparsity(problem, l1, n_nonzero)
        axes = find_axes(problem, thresholds, counts, posed.settings)
        refuse_empty(axes, problem)
        fit = posed.result(axes)
    settings = posed.settings._replace(tol=max(posed.settings.tol, PATH_TOL))
    job = StatisJob(fit, problem.dense, designs, counts, settings, retune and thresholds is None)
    arithmetic = 2.0 * posed.compromise.root.size * min(posed.compromise.root.shape)
    if arithmetic < 1e7 and executor is None:  # Then Python dominates, and threads would queue.
        runner = Runner(1, None, progress)
    draws = resample(job, designs, count, 1e7 + arithmetic, random, runner)
    result = StatisStability(scheme, threshold, draws.flags, fit, draws.loadings)
    result._warn_of_trouble(trouble_with(fit))
    return result
