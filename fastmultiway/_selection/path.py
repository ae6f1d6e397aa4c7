"""A path of penalties for any sparse multiway model."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._algebra.subspaces import ROUGH
from .._algebra.tensors import row_squares
from .._algebra.workspace import Solution
from .._data import checks
from .._data.checks import Array
from .._data.labels import Labels
from .._data.notices import ConvergenceWarning, optional, warn
from .._data.results import Report, Result, Table, percent
from .._model.estimator import estimate
from .._model.penalties import Penalties
from .._model.protocol import Model
from .._model.sparse import Block, SparseProblem, Tuning, pose, screened, tuned_block
from .._model.sparse_fit import SparseFit
from .._model.sparse_result import Outcome, conclude, warn_of_losses
from .._runtime.tasks import Runner
from .._runtime.threads import serial_blas
from .folds import N_FOLDS, hold_out, mean_and_error, simplest_within_error

_LOWEST = 0.2  # The first multiple of the automatic penalties,
_RANGE = (1e-5, 0.1)  # unless that is outside these shares of the last.
_NEARLY = 0.9  # The last is this share of the one that would empty a mode.


@dataclass(frozen=True, eq=False, repr=False)
class SparsePath(Result):
    """Sparse fits along a path of rising penalties."""

    fits: tuple[SparseFit, ...]
    criterion: str
    cv_errors: Array | None

    @property
    def l1(self) -> Array:
        """The penalties, of shape ``(n_penalties, n_modes)``."""
        return np.array([fit.l1 for fit in self.fits])

    @property
    def df(self) -> Array:
        """Non-zero loadings, less the columns, plus the size of the core."""
        counts = []
        for fit in self.fits:  # A smooth column has no more parameters than splines.
            pairs = zip(fit.reduced, fit._model().largest_ranks(fit.labels.shape), strict=True)
            columns = (np.count_nonzero(f, 0).clip(max=most) for f, most in pairs if f is not None)
            counts.append(sum(int((own - 1).sum()) for own in columns) + fit._core().size)
        return np.array(counts)

    @property
    def bic(self) -> Array:
        """``N·log(SSE) + log(N)·df``, for N observed cells."""
        first = self.fits[0]
        cells = math.prod(first.labels.shape) - first.n_missing
        sse = np.maximum([fit.sse for fit in self.fits], 1e-11 * first.total_ss)
        return cells * np.log(sse) + math.log(cells) * self.df

    @property
    def best_index(self) -> int:
        """The position of `best` on the path."""
        if self.cv_errors is None:
            return int(np.argmin(self.bic))
        return simplest_within_error(self.cv_errors, self.df)

    @property
    def best(self) -> Any:
        """The fit with the least BIC, or the sparsest within a standard error of the best."""
        return self.fits[self.best_index]

    def _columns(self) -> dict[str, Array]:
        names = list(self.fits[0].labels.coords())
        columns = {f"{name}_l1": l1 for name, l1 in zip(names, self.l1.T, strict=True)}
        for mode, name in enumerate(names):
            columns[f"{name}_rows"] = np.array([fit.supports[mode].sum() for fit in self.fits])
        for key in ("sse", "explained", "converged"):
            columns[key] = np.array([getattr(fit, key) for fit in self.fits])
        columns |= {"df": self.df, "bic": self.bic}
        if self.cv_errors is not None:
            columns["cv_error"], columns["cv_se"] = mean_and_error(self.cv_errors)
        return columns | {"best": np.arange(len(self.fits)) == self.best_index}

    def table(self) -> Any:
        """One row for each penalty, as a pandas frame."""
        return optional("pandas").DataFrame(self._columns())

    def _brief(self) -> str:
        return f"{len(self.fits)} penalties, best is {self.best_index} by {self.criterion!r}"

    def _report(self) -> Report:
        rows = [
            [
                f"{k}{' (best)' if k == self.best_index else ''}",
                ", ".join(f"{l1:.3g}" for l1 in fit.l1),
                ", ".join(str(support.sum()) for support in fit.supports),
                percent(fit.explained),
                f"{bic:.1f}",
            ]
            for k, (fit, bic) in enumerate(zip(self.fits, self.bic, strict=True))
        ]
        facts = {"Data": self.best._report().facts["Data"], "Chosen by": self.criterion}
        table = Table("Penalties", ["step", "l1", "rows kept", "explained", "BIC"], rows)
        return Report(f"Path of s{self.best._report().title[1:]}s", facts, [table])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {key: ("step", column) for key, column in self._columns().items()}, {}


Kind = TypeVar("Kind", bound=SparsePath)


def _multiples(tuned: tuple[Block, Tuning] | None, whole_rows: bool, count: int) -> Array:
    """Of the automatic penalties, from a fifth up to where a mode nearly empties."""
    if tuned is None:
        return np.geomspace(_LOWEST, 1.0, count)
    (block, tuning), tops = tuned, []
    cells = block.dense.cells()
    for mode, scales in enumerate(tuning.scales):
        if scales is not None:
            # A row's largest loading is at least its length over the root of the rank.
            largest = (np.sqrt(row_squares(cells, mode)) / scales).max()
            largest /= 1.0 if whole_rows else math.sqrt(block.model.ranks[mode])
            tops.append(_NEARLY * largest / tuning.thresholds[mode])
    top = min(tops)
    return np.geomspace(np.clip(_LOWEST, _RANGE[0] * top, _RANGE[1] * top), top, count)


def _walk(problem: SparseProblem, path: list[Penalties]) -> list[Any]:
    """Every fit starts from the dense one, so it is what that penalty alone would give."""
    tuned = tuned_block(problem)
    return [conclude(problem._replace(penalties=penalties), tuned).fit for penalties in path]


def _run_chain(problem: SparseProblem, path: list[Penalties], fold: int | None) -> list[Any]:
    """The fits to the full data, or one fold's held-out errors."""
    with serial_blas():
        if fold is None:
            return _walk(problem, path)
        effort = problem.effort._replace(tol=max(problem.effort.tol, 10.0 * ROUGH))
        held = hold_out(problem.found.source, problem.found.data, fold, effort.seed)
        found = estimate(problem.model, held.training, held.training.checked(), False, effort)
        training = screened(problem.model, held.training, problem.penalties, effort, found)
        fits = _walk(training, path)
        return [
            held.error(f.preprocessing, Solution(f.reduced, f._core(), f.sse, True, 0))
            for f in fits
        ]


def follow_path(
    kind: type[Kind],
    model: Model,
    values: Array,
    labels: Labels,
    modes: Any,
    criterion: Any,
    l1: Any,
    n_penalties: Any,
    runner: Runner,
    **options: Any,
) -> Kind:
    """Fit a model for rising penalties. ``options`` are those of `pose`."""
    checks.choice(criterion, "criterion", ("bic", "cv"))
    count = checks.whole(n_penalties, "n_penalties", 2, checks.MAX_PENALTIES)
    if "n_nonzero" in options:
        raise TypeError("A path varies l1, so it takes no n_nonzero. Fit each count on its own.")
    given = checks.rising(l1, "l1")
    each = "auto" if given is None else 1.0
    chosen = each if modes is None else dict.fromkeys(labels.modes(modes, "modes"), each)
    problem = pose(model, values, labels, l1=chosen, workers=runner.workers, **options)
    penalties = problem.penalties
    if not any(penalties.penalised):
        raise ValueError("A path needs a mode to penalise. Name one in modes, or lower a rank.")
    with serial_blas():
        tuned = tuned_block(problem)
    if given is None:
        multiples = _multiples(tuned, penalties.whole_rows, count).tolist()
        path = [penalties._replace(multiple=multiple) for multiple in multiples]
    else:
        path = [penalties._replace(l1=tuple(row)) for row in np.outer(given, penalties.l1).tolist()]
    folds = [None, *(range(N_FOLDS) if criterion == "cv" else ())]
    fits, *errors = runner.map(_run_chain, [(problem, path, k) for k in folds], "chain")
    result = kind(tuple(fits), criterion, np.array(errors) if errors else None)
    warn_of_losses(problem, Outcome(result.best, tuned and tuned[0]))
    if not result.best.converged:
        warn(
            "The best fit on the path did not converge. Raise max_iter or tol.", ConvergenceWarning
        )
    return result
