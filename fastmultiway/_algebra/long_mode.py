"""The least-squares subspaces of a complete tensor that has one long mode.

That mode is compressed to a few rows, and the model is fitted to what is left. Each pass over the
tensor adds the rows that the fit calls for. See "A long mode" in docs/methods.md.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from .._compiler.decorators import address_of
from .._compiler.lanes import padded
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import Observed
from .._data.pending import Cells, view_from
from .._kernels.linalg import column_signs, orthonormalize, whiten
from .._kernels.long_mode import (
    add_product,
    compressed,
    multiply_twice,
    pass_in_parallel,
    unknown_part,
    wanted_directions,
    widened,
)
from .._runtime.tasks import checkpoint, report
from .ranks import Ranks
from .subspaces import Effort, SubspaceFitter
from .tensors import contracted, expand, project_on, row_squares, tensor_of
from .workspace import Factors, Solution

Item = TypeVar("Item")

_FEWEST_CELLS = 1 << 18  # On fewer, a whole sweep costs less than setting up a pass.
_LONG = 128  # Rows for each direction of a pass. With fewer, the compressed tensor is not small.
_FEWEST_KEPT, _MOST_KEPT = 3, 12  # Passes whose directions are kept, before most are forgotten.
_KEPT_SHARE, _FEW_CELLS = 1 / 16, 1 << 19  # Between those, X·V may take this share, or these cells.
_OPENING_SWEEPS = 2  # As many as a clear signal needs.
_SAMPLED = 8  # The start reads one block of rows in this many.
_SAMPLE_TOL = 1e-3  # Of the fit to the sample.
_RANDOM_SHARE = 1e-3  # Of the first directions. It reaches whatever the sample missed.
_INNER_SWEEPS, _INNER_SHARE = 25, 0.01  # The small fit runs to this share of a pass's likely gain.
_FAST = 0.1  # While each pass calls for less than this share of the last, gains can be foreseen.
_LEAST_SSE, _WEAKEST = 1e-5, 1e-9  # Of the total. Less loses its digits in XᵀX.


class Search:
    """A Tucker fit that sees the unfolding X of its last mode only through products ``XᵀX·V``.

    The caller gives `absorb` the product with ``directions``, until it says that that is enough.
    """

    def __init__(
        self,
        shape: Sequence[int],
        ranks: Ranks,
        total: float,
        seed: int,
        guess: Array | None = None,
    ) -> None:
        """``shape`` is that of one row, and a ``guess`` has the first few directions."""
        self.shape, self.ranks, self.total, self.seed = tuple(shape), ranks, total, seed
        self.known = self.images = np.empty((math.prod(shape), 0))
        self.width = min(padded(ranks[-1]), len(self.known))
        self.directions = widened(self.known if guess is None else guess, self.width, seed)
        self.start: Factors = ()  # Of the next small fit.
        self.sse, self.forecast, self.novelty, self.quiet = total, total / len(self.known), 1.0, 0
        self.n_passes = 0

    def absorb(self, images: Array, tol: float) -> bool:
        """Fit again. Return whether a further pass would gain less than ``tol·SSE``."""
        self.known, self.images, self.change, cells = compressed(
            self.known, self.images, self.directions, images
        )
        cells = cells.reshape(*self.shape, -1)
        self.small = small = SubspaceFitter(
            Observed(cells, self.total, Labels(cells.shape)), self.ranks
        )
        if self.start:
            small.start_from(self.start, self.seed)
        else:
            small.sketch(self.seed)
        enough = max(tol, _INNER_SHARE * self.forecast / self.total)
        settled = small.run(enough, _INNER_SWEEPS, counted=False)
        self.wanted, self.loadings = wanted_directions(small.x, small.work, self.width, self.seed)
        self.directions, novelty = unknown_part(self.wanted, self.known, self.ranks[-1])
        *others, own = small.split(small.work.factors)
        self.start = [*others, np.concatenate([own, np.zeros((self.width, self.ranks[-1]))])]
        left, foreseen = self._left_to_gain(float(small.progress["sse"]), novelty)
        self.quiet = self.quiet + 1 if settled and left <= tol * self.sse else 0
        self.n_passes += 1
        return self.quiet >= (1 if foreseen else 2)

    def _left_to_gain(self, sse: float, novelty: float) -> tuple[float, bool]:
        """Note the fit's progress. Also says whether the estimate is to be trusted.

        A new direction gains at least what noise has in any one, and at most the whole SSE.
        """
        gain, rate = abs(self.sse - sse), novelty / self.novelty if self.novelty else 0.0
        self.sse, self.novelty, self.forecast = sse, novelty, sse * novelty / len(self.known)
        if not self.n_passes:
            return sse * novelty, True
        self.forecast = max(self.forecast, gain * rate)
        return (self.forecast, True) if rate < _FAST else (max(gain, self.forecast), False)

    def make_room(self, room: float) -> Array | None:
        """If there is no room for more directions, keep only the fit's own and the latest.

        Returns the matrix that picks those, or None if all are kept.
        """
        count, width = self.known.shape[1], self.width
        if count + width <= min(max(room, _FEWEST_KEPT * width), _MOST_KEPT * width):
            return None
        picks = np.concatenate(
            [contracted(self.change, self.loadings, 1), np.eye(count)[:, -width:]], 1
        )
        for _ in range(2):  # They are nearly dependent, so once loses digits.
            kept = contracted(self.known, picks, 1)
            picks = contracted(picks, whiten(contracted(kept, kept, 0))[0], 1)
        self.known, self.images = (contracted(a, picks, 1) for a in (self.known, self.images))
        self.start = [*self.start[:-1], np.eye(3 * width, self.ranks[-1])]
        return picks


def long_mode(data: Observed, ranks: Ranks) -> int | None:
    """The mode to compress, if these data have one."""
    if data.cells.size < _FEWEST_CELLS or data.weights is not None:
        return None
    shape = data.cells.shape
    mode = shape.index(max(shape))
    width, others = padded(ranks[mode]), data.cells.size // shape[mode]
    return mode if 0 < _LONG * width <= shape[mode] and _FEWEST_KEPT * width <= others else None


def _others(items: Sequence[Item], mode: int) -> tuple[Item, ...]:
    return (*items[:mode], *items[mode + 1 :])


def _multiply(
    cells: Cells, mode: int, directions: Array, parallel: bool, every: int = 1
) -> tuple[Array, Array]:
    """`multiply_twice`, for directions whose cells are in C order, whatever the tensor's."""
    if cells.flags.c_contiguous:
        x, view = tensor_of(cells, False), view_from(cells.shape, mode)
        return multiply_twice(x, view, directions, every, parallel and address_of(pass_in_parallel))
    stored = np.arange(len(directions)).reshape(_others(cells.shape, mode)).ravel("F")
    scores, images = _multiply(cells.T, cells.ndim - 1 - mode, directions[stored], parallel, every)
    return scores, images[np.argsort(stored)]


def _from_sample(data: Observed, mode: int, ranks: Ranks, seed: int, parallel: bool) -> Search:
    """A search that starts from a rough fit to some of the rows."""
    problem = (
        _others(data.cells.shape, mode),
        (*_others(ranks, mode), ranks[mode]),
        data.total,
        seed,
    )
    scout = Search(*problem)
    random = scout.directions
    images = _multiply(data.cells, mode, random, parallel, _SAMPLED)[1]
    scout.directions = orthonormalize(images / data.total)
    scout.absorb(_multiply(data.cells, mode, scout.directions, parallel, _SAMPLED)[1], _SAMPLE_TOL)
    return Search(*problem, scout.wanted + _RANDOM_SHARE * random)


def _from_factors(
    data: Observed, mode: int, ranks: Ranks, start: Sequence[Any], seed: int, parallel: bool
) -> Search:
    """A search that starts from the best model with these factors."""
    bases: list[Any] = [
        None
        if factor is None or not rank
        else orthonormalize(np.array(factor[:, :rank], order="C"))
        for factor, rank in zip(start, ranks, strict=True)
    ]
    # A factor with too few columns would hide the directions that it lacks.
    whole = [
        b if b is not None and b.shape[1] == r else None for b, r in zip(bases, ranks, strict=True)
    ]
    small = np.moveaxis(contracted(data.cells, bases[mode], mode, parallel), mode, -1)
    small = expand(project_on(small, _others(whole, mode)), _others(whole, mode))
    return _from_profiles(data, mode, ranks, small, _others(bases, mode), seed)


def _opening(data: Observed, ranks: Ranks, effort: Effort, parallel: bool) -> Solution:
    """The sketch and a few sweeps, which are the whole fit where the signal is clear."""
    fitter = SubspaceFitter(data, ranks, parallel)
    fitter.sketch(effort.seed)
    converged = fitter.run(effort.tol, min(effort.max_iter, _OPENING_SWEEPS))
    return fitter.solution(converged, fitter.n_sweeps)


def _from_profiles(
    data: Observed, mode: int, ranks: Ranks, profiles: Array, others: Factors, seed: int
) -> Search:
    """A search that starts from what the long loadings multiply, and from any other factors."""
    guess = np.array(profiles, order="C").reshape(-1, profiles.shape[-1]) / math.sqrt(data.total)
    search = Search(
        profiles.shape[:-1], (*_others(ranks, mode), ranks[mode]), data.total, seed, guess
    )
    if any(factor is not None for factor in others):
        search.start = [*others, np.eye(search.width, ranks[mode])]
    return search


def _combined(scores: list[Array], weights: Array) -> Array:
    """The blocks of ``scores``, side by side, times a matrix."""
    total, width = np.zeros((len(scores[0]), weights.shape[1])), scores[0].shape[1]
    for k, block in enumerate(scores):
        add_product(block, np.ascontiguousarray(weights[k * width : (k + 1) * width]), total)
    return total


def fit_along(
    data: Observed, mode: int, ranks: Ranks, effort: Effort, start: Factors | None, parallel: bool
) -> tuple[Solution, bool]:
    """Fit from a start, where () is a random one, or from its own with None.

    Also says whether the fit has all its digits. A random start takes the least memory.
    """
    given = [*(start or ()), *[None] * len(ranks)][: len(ranks)]
    n_sweeps = 0
    if start is not None and given[mode] is None:
        given[mode] = widened(np.empty((data.cells.shape[mode], 0)), ranks[mode], effort.seed)
    if start is not None:
        search = _from_factors(data, mode, ranks, given, effort.seed, parallel)
    elif data.preprocessing.scale[-1:] == (mode,):  # Otherwise a few rows may outweigh the rest.
        search = _from_sample(data, mode, ranks, effort.seed, parallel)
    else:
        first = _opening(data, ranks, effort, parallel)
        if first.converged or first.n_iter == effort.max_iter:
            return first, True
        others, n_sweeps = _others(first.factors, mode), first.n_iter
        profiles = expand(np.moveaxis(first.core, mode, -1), others)
        search = _from_profiles(data, mode, ranks, profiles, others, effort.seed)
    found, precise = _finish(
        search, data, mode, effort._replace(max_iter=effort.max_iter - n_sweeps), parallel
    )
    return found._replace(n_iter=found.n_iter + n_sweeps), precise


def _finish(
    search: Search, data: Observed, mode: int, effort: Effort, parallel: bool
) -> tuple[Solution, bool]:
    scores: list[Array] = []  # X times the known directions.
    room = max(_KEPT_SHARE * data.cells.size, _FEW_CELLS) / data.cells.shape[mode]
    for _ in range(max(effort.max_iter, 1)):
        checkpoint()
        if (picks := search.make_room(room)) is not None:
            scores = [_combined(scores, half) for half in np.hsplit(picks, 2)]
        latest, images = _multiply(data.cells, mode, search.directions, parallel)
        scores.append(latest)
        converged = search.absorb(images, effort.tol)
        report(1)
        if converged or search.sse < _LEAST_SSE * data.total:
            break
    if converged:
        search.small.run(effort.tol, _INNER_SWEEPS, counted=False)
    (*factors, own), core, energy = search.small.principal_axes()
    loadings = _combined(scores, contracted(search.change, cast(Array, own), 1))
    del scores  # They are the largest arrays.
    loadings = orthonormalize(loadings)
    loadings *= (signs := column_signs(loadings))
    factors.insert(mode, loadings)
    sse, weakest = data.total - energy, row_squares(core, core.ndim - 1).min()
    core = np.ascontiguousarray(np.moveaxis(core * signs, -1, mode))
    precise = sse > _LEAST_SSE * data.total and weakest > _WEAKEST * data.total
    return Solution(factors, core, sse, converged, search.n_passes), precise
