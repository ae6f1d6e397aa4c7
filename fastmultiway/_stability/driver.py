"""The one driver of every resampling scheme and model, and what its results share."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._data import checks
from .._data.checks import Array
from .._data.labels import show
from .._data.notices import ConvergenceWarning, warn
from .._data.results import Result, Table
from .._runtime.tasks import Runner
from .bounds import ASSUMPTIONS, false_selection_bound
from .metrics import SupportStability
from .schemes import Design

UNCONVERGED, DEGENERATE = 1, 2  # Bits of a resample's flags.
_NAMED = 8  # Stable loadings that a summary names for each component.


class Draws(NamedTuple):
    """One row for each resample. Modes lie end to end."""

    loadings: Array
    supports: Array
    flags: Array


class Job(Protocol):
    """Fits resamples. It travels to an executor's workers, once with each chunk."""

    def __call__(self, weights: Array, seeds: Array) -> Draws: ...


def check_size(count: int, n_loadings: int) -> None:
    checks.within_limit((count, n_loadings), "The resamples' loadings", "Lower n_resamples.")


def resample(
    job: Job,
    designs: list[Design],
    count: int,
    cost: float,
    rng: "np.random.Generator",
    runner: Runner,
) -> Draws:
    """Draw every resample here, so that nothing depends on where or in what chunks they run."""
    parts = [design.weights(count, rng) for design in designs]
    weights = parts[0] if len(parts) == 1 else np.hstack(parts)
    seeds = rng.integers(2**62, size=count)
    chunks = runner.chunks(count, cost, most=int(max(1, min(256, 4e9 / cost))))
    tasks = [(weights[c.start : c.stop], seeds[c.start : c.stop]) for c in chunks]
    draws = None
    for index, part in runner.run(job, tasks, [len(chunk) for chunk in chunks], "resample"):
        draws = draws or Draws(*(np.empty((count, *a.shape[1:]), a.dtype) for a in part))
        for whole, piece in zip(draws, part, strict=True):
            whole[chunks[index].start : chunks[index].stop] = piece
    assert draws is not None
    return draws


def percentiles(loadings: Array, level: Any) -> Array:
    tail = (1.0 - checks.real(level, "level", 1.0, positive=True)) / 2.0
    return np.quantile(loadings, [tail, 1.0 - tail], axis=0)


def stable_loadings(
    title: str, heading: str, names: Array, loadings: Array, stable: Array
) -> Table:
    """For each column of ``loadings``, its largest stable ones by name."""
    rows = []
    for k, column in enumerate(loadings.T):
        order = [
            j for j in np.argsort(-np.abs(column), kind="stable") if stable[j, k] and column[j]
        ]
        named = [f"{show(names[j])} ({column[j]:+.2f})" for j in order[:_NAMED]]
        more = f" and {len(order) - _NAMED} more" if len(order) > _NAMED else ""
        rows.append([k + 1, len(order), ", ".join(named) + more])
    return Table(title, [heading, "stable", "largest"], rows)


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Result):
    """What the stability of every model has in common."""

    resampling: str
    threshold: float
    flags: Array

    @property
    def n_resamples(self) -> int:
        """The number of resamples. None is ever dropped."""
        return len(self.flags)

    @property
    def n_unconverged(self) -> int:
        """Resamples that stopped before they converged."""
        return int(np.count_nonzero(self.flags & UNCONVERGED))

    @property
    def n_degenerate(self) -> int:
        """Resamples that lost a component. It counts in them as selecting nothing."""
        return int(np.count_nonzero(self.flags & DEGENERATE))

    def _warn_of_trouble(self, with_fit: str) -> None:
        trouble = [with_fit] if with_fit else []
        if self.n_unconverged:
            trouble.append(
                f"{self.n_unconverged} of {self.n_resamples} resamples did not converge, and "
                "count as they stood when they stopped."
            )
        if trouble:
            warn(" ".join(trouble), ConvergenceWarning)
        if self.n_degenerate:
            warn(
                f"{self.n_degenerate} of {self.n_resamples} resamples lost a component, which "
                "selects nothing in them. The model may have too many."
            )

    def _brief(self) -> str:
        return f"{self.n_resamples} {self.resampling} resamples"

    def _facts(self) -> dict[str, str]:
        return {
            "Resamples": f"{self.n_resamples} ({self.resampling})",
            "Not converged": str(self.n_unconverged),
            "Lost a component": str(self.n_degenerate),
        }

    def _bound(self, metrics: SupportStability, assumption: str) -> float:
        if self.resampling != "pairs":
            raise ValueError('Bounds on false selections hold only for resampling="pairs".')
        p, q = len(metrics.frequency), float(metrics.sizes.mean())
        return false_selection_bound(
            p, q, self.threshold, pairs=self.n_resamples // 2, assumption=assumption
        )

    def _tables(self, columns: dict[str, SupportStability], bounded: list[str]) -> list[Table]:
        figures = [metrics.figures() for metrics in columns.values()]
        rows = [[name, *(column[name] for column in figures)] for name in figures[0]]
        tables = [Table("Stability of the support", ["", *columns], rows)]
        if self.resampling == "pairs" and bounded:
            rows = [
                [a, *(self._bound_text(columns[name], a) for name in bounded)] for a in ASSUMPTIONS
            ]
            tables.append(
                Table("Bound on expected false selections", ["assumption", *bounded], rows)
            )
        return tables

    def _bound_text(self, metrics: SupportStability, assumption: str) -> str:
        try:
            return f"{self._bound(metrics, assumption):.3g}"
        except ValueError:
            return "does not apply"

    @staticmethod
    def _variables_of(metrics: SupportStability) -> dict[str, Any]:
        name = metrics.labels.name(0)
        return {f"{name}_{key}": value for key, value in metrics._dataset()[0].items()}
