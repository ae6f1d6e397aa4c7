"""Validating a CP or Tucker model by split halves."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from ._data import checks
from ._data.arrays import read_array
from ._data.checks import Seed
from ._data.labels import Mode
from ._model.options import MAX_ITER, read_effort, read_source
from ._model.protocol import Model
from ._models.cp.components import component_agreement
from ._models.cp.options import read_model
from ._models.tucker.options import read_model as read_tucker
from ._runtime.tasks import Runner
from ._stability.halves import Halving, SplitHalf, subspace_agreement
from ._stability.schemes import Design

_MODELS: dict[str, tuple[Any, Any]] = {
    "cp": (read_model, component_agreement),
    "tucker": (read_tucker, subspace_agreement),
}


def split_half(
    x: Any,
    rank: Any,
    *,
    model: str = "cp",
    mode: Mode = 0,
    n_splits: int = 10,
    strata: Any = None,
    groups: Any = None,
    center: Any = None,
    scale: Any = None,
    cell_weights: Any = None,
    robust: bool = False,
    n_starts: int | str = "auto",
    tol: float = 1e-8,
    max_iter: int = MAX_ITER,
    rng: Seed = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **constraints: Any,
) -> SplitHalf:
    """Fit a model to two halves of the samples, and see whether its components repeat.

    A split scores its worst matched component's product of cosines, over the modes that were not
    split. Tucker's components can be rotated, so there each mode gives the cosine of the largest
    angle between the two subspaces. Real components score near 1, and those of noise far lower.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    rank : int, or Tucker's ranks
    model : {"cp", "tucker"}
    mode : int or str
        The mode to split. Each half must hold every component, so it needs several rows for each.
    n_splits : int
    strata, groups : array-like of shape (I_mode,), or a coordinate's name, optional
        Halve each stratum; keep the rows of a group, such as replicates, in one half.
    center, scale, cell_weights, robust, n_starts, tol, max_iter
        As for `cp`. Each half is preprocessed on its own.
    rng : int, Generator or None
        Seeds the splits.
    workers, executor, progress
        As for `tucker_stability`.
    **constraints
        The model's own options, such as ``nonnegative``.

    Returns
    -------
    SplitHalf

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_cp((40, 20, 10), 2, rng=0).x
    >>> fm.split_half(x, 2, n_splits=3, rng=0).score > 0.95
    True
    """
    read, agreement = _MODELS[checks.choice(model, "model", _MODELS)]
    checks.known_options("split_half", constraints, read, split_half)
    values, labels = read_array(x)
    kind: Model = read(rank, labels, **constraints)
    mode, count = labels.mode(mode), checks.whole(n_splits, "n_splits", 1, checks.MAX_STARTS)
    if mode in getattr(kind, "fixed", ()):
        raise ValueError(f"{labels.phrase(mode).capitalize()} is fixed. Split another mode.")
    checks.within_limit((2 * count, labels.shape[mode]), "The splits", "Ask for fewer.")
    design = Design.read("pairs", labels.only(mode), strata, groups)
    source = kind.source(read_source(values, labels, center, scale, cell_weights))
    source.checked().warn_of_faults()
    effort, runner = read_effort(n_starts, tol, max_iter, 0), Runner(workers, executor, progress)
    halving = Halving(kind, agreement, source, mode, checks.flag(robust, "robust"), effort)
    splits = design.weights(2 * count, checks.generator(rng)).reshape(count, 2, -1)
    if (fewest := int(np.count_nonzero(splits, 2).min())) < (needed := 2 + (mode in source.center)):
        raise ValueError(
            f"A half of {labels.phrase(mode)} would have {fewest} rows, but needs {needed}. Split "
            "a longer mode."
        )
    found = runner.map(halving.judge, [(split, k == 0) for k, split in enumerate(splits)], "split")
    return SplitHalf(np.array([score for score, _ in found]), mode, found[0][1])
