"""Split halves: whether two independent halves of the samples give the same components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._algebra.subspaces import Effort
from .._data.checks import Array
from .._data.observed import Source, take_rows
from .._data.results import Report, Result
from .._model.dense import dense_result
from .._model.estimator import estimate
from .._model.protocol import Model
from .._model.result import MultiwayFit
from .._runtime.threads import serial_blas

# Takes the factors of two fits, in the modes that they share, to a score from 0 to 1.
Agreement = Callable[[Sequence[Array], Sequence[Array]], float]


def subspace_agreement(first: Sequence[Array], second: Sequence[Array]) -> float:
    """For components that can be rotated: the product of each mode's least principal cosine."""
    score = 1.0
    for pair in zip(first, second, strict=True):
        if pair[0].shape != pair[1].shape:
            return 0.0
        ours, theirs = (np.linalg.qr(factor)[0] for factor in pair)
        score *= min(1.0, float(np.linalg.svd(ours.T @ theirs, compute_uv=False)[-1]))
    return score


class Halving(NamedTuple):
    """Fits each half on its own, preprocessing included, and from its own starts."""

    model: Model
    agreement: Agreement
    source: Source
    mode: int
    robust: bool
    effort: Effort

    def _fit(self, rows: Array) -> MultiwayFit:
        whole = self.source
        block = [rows if mode == self.mode else None for mode in range(whole.values.ndim)]
        source = whole._replace(
            values=take_rows(whole.values, block),
            labels=whole.labels.take(self.mode, rows),
            weights=None if whole.weights is None else take_rows(whole.weights, block),
            row_weights=whole.row_weights and whole.row_weights.take(block),
        )
        model = self.model.within(source.labels.shape, [False] * len(block))
        source = model.source(source)
        found = estimate(model, source, source.checked(), self.robust, self.effort)
        fit: MultiwayFit = dense_result(model, source, found)
        return fit

    def judge(self, halves: Array, keep: bool = False) -> tuple[float, tuple[MultiwayFit, ...]]:
        """The score of one split, given as two rows of weights; and its fits, if asked."""
        with serial_blas():
            fits = tuple(self._fit(np.flatnonzero(half)) for half in halves)
            shared: tuple[list[Array], list[Array]] = [], []
            for mode, factors in enumerate(zip(*(fit.reduced for fit in fits), strict=True)):
                if mode != self.mode and all(factor is not None for factor in factors):
                    unseen = [row for fit in fits if fit.unobserved for row in fit.unobserved[mode]]
                    for own, factor in zip(shared, factors, strict=True):
                        own.append(np.delete(factor, unseen, 0))
            return self.agreement(*shared), fits if keep else ()


@dataclass(frozen=True, eq=False, repr=False)
class SplitHalf(Result):
    """How well a model's components repeat between halves of the samples.

    Attributes
    ----------
    scores : ndarray of shape (n_splits,)
        For each split, the worst matched component's product of cosines over the other modes.
    mode : int
        The mode that was split.
    fits : tuple
        The two fits of the first split.
    """

    scores: Array
    mode: int
    fits: tuple[MultiwayFit, ...]

    @property
    def fit(self) -> MultiwayFit:
        """The fit to the first half of the first split."""
        return self.fits[0]

    @property
    def score(self) -> float:
        """The median of the scores."""
        return float(np.median(self.scores))

    def _brief(self) -> str:
        return f"{len(self.scores)} splits, median score={self.score:.3f}"

    def _report(self) -> Report:
        first = self.fit
        facts = {
            "Model": f"{first._report().title}, of ranks {first.ranks}",
            "Splits": f"{len(self.scores)}, of {first.labels.title(self.mode)}",
            "Median score": f"{self.score:.3f}",
            "Range": f"{self.scores.min():.3f} to {self.scores.max():.3f}",
        }
        return Report("Split halves", facts)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"scores": ("split", self.scores)}, {"split": np.arange(1, len(self.scores) + 1)}
