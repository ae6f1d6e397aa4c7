"""What a multiway model provides.

A model subclasses `Model`, and must give `fit`, `n_parameters` and `result`. It then gets gaps'
means, robust fits, the test of rows, rank selection, stability, scores for new rows and saved
files. The other methods have defaults. "Adding a model" in docs/architecture.md walks through it.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .._algebra.alignment import align
from .._algebra.ranks import Ranks, degrees_of_freedom
from .._algebra.subspaces import Effort
from .._algebra.workspace import Factors, Solution
from .._compiler.decorators import address_of
from .._data.checks import NOTHING, Array
from .._data.observed import Observed, RowWeights, Source
from .._kernels.descent_blocks import PARALLEL_ROWS, descend_in_parallel
from .._kernels.selection import CONCAVITIES
from .rules import Scorer
from .scores import GapRule

# Where a fit starts: the model's own choice; these factors, of which () is a random start; or an
# earlier solution, of any ranks, to go on from.
Start = Factors | Solution | None


class ModePenalty(NamedTuple):
    """The penalty on one mode's loadings A, in ``‖Y − AH‖²`` with each row of H of length 1."""

    threshold: float  # l1 / 2, in the units of the data.
    scales: Array = NOTHING  # What multiplies each row's threshold. Empty for 1.
    l2: float = 0.0
    concave: bool = False  # Minimax concave, through `CONCAVITIES`, and not the lasso.
    n_nonzero: int = 0  # If positive, the loadings or rows to keep, in place of a threshold.
    whole_rows: bool = False
    keeps_rows: bool = False  # A row that would vanish keeps its best loading.

    def rule(self, nonnegative: bool = False, parallel_rows: int = 0) -> tuple[Any, ...]:
        """As a `RULE` record. ``parallel_rows`` are the mode's rows, if threads may share them."""
        terms = self.l2, CONCAVITIES[-1] * self.concave, self.n_nonzero, self.keeps_rows
        shared = parallel_rows >= PARALLEL_ROWS and not self.whole_rows and not self.n_nonzero
        return (
            self.whole_rows,
            *terms,
            nonnegative,
            address_of(descend_in_parallel) if shared else 0,
        )


class SparseSolution(NamedTuple):
    solution: Solution  # Its `sse` is not read.
    scorers: tuple[Scorer | None, ...]  # For each mode that has a penalty; or () for none at all.
    cycling: bool = False
    start: Factors | None = None  # The dense fit's factors, if they were turned before the penalty.


class Batch(NamedTuple):
    """Resamples of small, complete data. Arrays have a line for each."""

    source: Source  # As float64 in C order, with no weights.
    weights: RowWeights
    passed: Sequence[Array]  # Per mode, whether each row is in the resample's block.
    typical_shape: tuple[int, ...]  # Of a block.
    near: Factors  # To start from.
    penalties: Sequence[ModePenalty | None]  # With a scale for every row.
    refit: bool
    effort: Effort


class Fitted(NamedTuple):
    """The factors of some resamples, as (resamples, I, R), with zeros outside their blocks."""

    factors: Factors
    starts: Factors  # Before the penalty.
    converged: Array
    done: Array  # False where a resample has not been fitted.


@dataclass(frozen=True)
class Model:
    """A kind of model, at given ranks. It pickles, and never changes."""

    ranks: Ranks  # The components in each mode.
    unreduced: tuple[int, ...] = ()  # Modes that have no factor. Their rank is their size.

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        """Least squares under ``data.all_weights``, with the means as they are."""
        raise NotImplementedError

    def n_parameters(self, shape: Sequence[int]) -> float:
        raise NotImplementedError

    def result(self, solution: Solution, fields: dict[str, Any]) -> Any:
        """The public result. ``fields`` are those of `MultiwayFit`, and of any `SparseFit`."""
        raise NotImplementedError

    def fit_sparse(
        self,
        data: Observed,
        dense: Solution,
        penalties: Sequence[ModePenalty | None],
        refit: bool,
        effort: Effort,
        whole: bool = True,
        parallel: bool = False,
    ) -> SparseSolution:
        """A penalised fit to complete data, which may have weights on the rows of one mode.

        Without ``whole``, the caller reads only the factors' directions and ``converged``.
        """
        raise ValueError(
            f'{type(self).__name__} selects only whole rows. Use penalty="rows" and l1="auto".'
        )

    def fit_batch(self, batch: Batch) -> Fitted | None:
        """What `fit` and `fit_sparse` give these resamples, if the model has a faster way to it."""
        return None

    def with_ranks(self, ranks: Ranks) -> Self:
        return dataclasses.replace(self, ranks=ranks)

    def within(self, shape: Sequence[int], penalised: Sequence[bool]) -> Self:
        """The model for a block of this shape, with a factor for each penalised mode."""
        return self

    def without_noise(self, data: Observed, dense: Solution) -> Self:
        """The model less any of this fit's components that are only noise."""
        return self

    def canonical(
        self, solution: Solution, data: Observed, oblique: Sequence[int] = ()
    ) -> Solution:
        """The same model in the form, order and signs that users see.

        The ``oblique`` modes have zeros in single loadings, which must stay.
        """
        return solution

    def gap_rules(self, data: Observed, solution: Solution) -> tuple[GapRule | None, ...]:
        """Per mode, how the fit solves a row with gaps. None is plain least squares."""
        return (None,) * len(self.ranks)

    def nonnegative(self) -> tuple[int, ...]:
        """The modes whose loadings may not be negative."""
        return ()

    def smooth(self) -> tuple[int, ...]:
        """The modes whose loadings are curves. They take no penalty."""
        return ()

    def largest_ranks(self, shape: Sequence[int]) -> Ranks:
        """How many independent columns each mode's factor could have."""
        return tuple(shape)

    def source(self, source: Source) -> Source:
        """The user's cells, to be observed as this model needs."""
        return source

    def fit_with_mean_curves(
        self, data: Observed, effort: Effort, start: Start
    ) -> tuple[Observed, Solution]:
        """The model and its means together, if its `source` has made those curves."""
        raise NotImplementedError

    def test_bases(self, data: Observed) -> tuple[Array | None, ...]:
        """What to contract the data with before rows are tested, or () for nothing."""
        return ()

    def fills_gaps(self) -> bool:
        """Whether `fit_sparse` takes the data with their gaps, and fills them itself."""
        return False

    def unconstrained(self) -> Self:
        """The model for data whose rows have been mixed or recentred, where no constraint holds."""
        return self

    def align(self, factors: Factors, reference: Factors) -> Factors:
        """Stacks of factors, as unit-length columns in the order and sign of a reference."""
        return [
            None if ours is None or theirs is None else align(ours, theirs)
            for ours, theirs in zip(factors, reference, strict=True)
        ]

    def freedom(self, data: Observed) -> float:
        """The degrees of freedom of the residual."""
        return degrees_of_freedom(data, self.n_parameters)
