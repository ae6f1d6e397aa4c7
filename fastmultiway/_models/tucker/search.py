"""Finding the best dense fit: single starts, and as many more as their disagreement calls for."""

import math

import numpy as np

from ..._algebra.long_mode import fit_along, long_mode
from ..._algebra.ranks import Ranks
from ..._algebra.spectrum import leading_vectors
from ..._algebra.subspaces import Attempt, Effort, SubspaceFitter
from ..._algebra.tensors import contracted
from ..._algebra.workspace import Factors, Solution
from ..._data.checks import MAX_CELLS
from ..._data.labels import Labels
from ..._data.observed import Observed
from ..._data.pending import as_double
from ..._model.protocol import Start
from ..._model.scores import completed
from .weighted_fitter import WeightedFitter

COMPRESS_CELLS = 100_000
_SEED_STRIDE = 64
_QUICK_SWEEPS = 3  # Starts that end within these have met a clear signal.
_RIVALS, _NEARLY = 3, 1.003  # Compression favours the first fit, so these near misses may beat it.


def fitter_for(data: Observed, ranks: Ranks, parallel: bool = False) -> SubspaceFitter:
    return (SubspaceFitter if data.weights is None else WeightedFitter)(data, ranks, parallel)


def _started(
    data: Observed, ranks: Ranks, start: Start, seed: int, parallel: bool
) -> SubspaceFitter:
    fitter = fitter_for(data, ranks, parallel)
    if start is None:
        fitter.sketch(seed)
    elif isinstance(start, Solution):
        fitter.start_near(start, seed)
    else:
        fitter.start_from(start, seed)
    return fitter


def fit_once(
    data: Observed,
    ranks: Ranks,
    effort: Effort,
    start: Start,
    parallel: bool = False,
    rival: Solution | None = None,
) -> Solution:
    """The fit from one start, or a ``rival`` that is no worse."""
    done = 0
    if (mode := long_mode(data, ranks)) is not None:
        factors = start.factors if isinstance(start, Solution) else start
        start, precise = fit_along(data, mode, ranks, effort, factors, parallel)
        if precise:
            resolution = SubspaceFitter.resolution
            return start if rival is None or _beats(start.sse, rival, resolution, data) else rival
        done, effort = start.n_iter, effort._replace(max_iter=effort.max_iter - start.n_iter)
    fitter, begun = _started(data, ranks, start, effort.seed, parallel), None
    if rival is not None:
        begun = fitter.attempt(effort, fitter.as_attempt(rival))
        if not _beats(begun.sse, rival, fitter.resolution, data):
            return rival
    found = fitter.solve(effort, begun)
    found = found._replace(n_iter=found.n_iter + done) if done else found
    return found if rival is None or found.sse < rival.sse else rival


def _beats(sse: float, rival: Solution, resolution: float, data: Observed) -> bool:
    return sse < rival.sse * (1.0 - 0.1 * resolution) - 1e-14 * data.total


def same_optimum(sse: float, other: float, fitter: SubspaceFitter) -> bool:
    return abs(sse - other) <= fitter.resolution * min(sse, other) + 1e-12 * fitter.data.total


def explore(fitter: SubspaceFitter, effort: Effort, patience: int = 10) -> list[Attempt]:
    """The distinct optima, best first, of the present start and of random ones after it."""
    optima, hits, slowest = [fitter.attempt(effort)], [1], 0
    for count in range(2, (effort.n_starts or 5 * patience) + 1):
        fitter.start_from((), effort.seed + _SEED_STRIDE * count)
        found = fitter.attempt(effort, optima[0])
        slowest = max(slowest, found.n_iter)
        for k, known in enumerate(optima):
            if same_optimum(found.sse, known.sse, fitter):
                hits[k] += 1
                break
        else:
            place = sum(known.sse < found.sse for known in optima)
            optima.insert(place, found)
            hits.insert(place, 1)
        if effort.n_starts is None:
            # Quick, unanimous starts mean a clear signal. Rivals mean that rarer optima may hide.
            agreed = min(4, patience) if slowest <= _QUICK_SWEEPS else patience
            if count >= agreed if len(optima) == 1 else count >= 2.5 * patience and hits[0] >= 4:
                break
    return optima


def filled(data: Observed, near: Solution) -> Observed:
    """Complete data, with a solution in the gaps."""
    if data.weights is None:
        return data
    return Observed.plain(completed(data.values, near.cells(), data.weights / data.weights.max()))


def compress(
    data: Observed, ranks: Ranks, near: Solution, effort: Effort, parallel: bool
) -> tuple[Observed, Factors]:
    """The data in somewhat wider bases than a solution's, with its gaps as that one fills them."""
    shape = data.labels.shape
    wide = tuple(
        min(size, r + max(4, r // 2)) if r else 0 for size, r in zip(shape, ranks, strict=True)
    )
    widened = fit_once(filled(data, near), wide, effort._replace(max_iter=1), near, parallel)
    core = np.ascontiguousarray(widened.core)
    # Counting what compression lost keeps each SSE near its value on the full data.
    total = widened.sse + float(np.square(core).sum())
    return Observed(core, total, Labels(core.shape)), widened.factors


def lift(factors: Factors, bases: Factors) -> Factors:
    pairs = zip(factors, bases, strict=True)
    return [f if f is None or basis is None else contracted(basis, f, 1) for f, basis in pairs]


def _search_compressed(
    data: Observed, ranks: Ranks, first: Solution, effort: Effort, parallel: bool
) -> Solution:
    small, bases = compress(data, ranks, first, effort, parallel)
    scout = SubspaceFitter(small, ranks)
    pairs = zip(first.factors, bases, strict=True)
    scout.start_from([f if f is None or b is None else contracted(f, b, 0) for f, b in pairs], 0)
    known, best = scout.attempt(effort).sse, first
    rivals = [
        found
        for found in explore(scout, effort)
        # The first fit may not survive compression, and its start then ends in a better one.
        if not same_optimum(found.sse, known, scout)
        or _beats(found.sse, first, scout.resolution, data)
    ]
    for rival in [o for o in rivals if o.sse < _NEARLY * known][:_RIVALS]:
        start = lift(scout.split(rival.loadings), bases)
        best = fit_once(data, ranks, effort, start, parallel, best)
    return best


def _is_matrix_problem(data: Observed, ranks: Ranks) -> bool:
    return len(ranks) - ranks.count(0) == 1 or len(ranks) - data.labels.shape.count(1) <= 2


def best_fit(
    data: Observed, ranks: Ranks, effort: Effort, start: Start = None, parallel: bool = False
) -> Solution:
    """The least-squares fit, to data without row weights. ``ranks`` has 0 for unreduced modes."""
    if not any(ranks):
        return Solution([None] * len(ranks), np.array(as_double(data.cells)), 0.0, True, 0)
    if data.weights is None and _is_matrix_problem(data, ranks):
        effort = effort._replace(n_starts=effort.n_starts or 1)  # An SVD has no local optima.
        data = data.canonical() if sum(map(bool, ranks)) == 1 else data
        mode = max(range(len(ranks)), key=lambda m: (ranks[m] > 0, m))
        size = data.labels.shape[mode]
        direct = 12 < min(size, data.cells.size // size) <= 200 + 30 * ranks[mode]
        if start is None and direct and data.cells.size <= MAX_CELLS:  # It may need a copy.
            start = [None] * mode + [leading_vectors(data.values, mode, ranks[mode])]
    if effort.n_starts == 1:
        return fit_once(data, ranks, effort, start, parallel)
    core_size = math.prod([r or size for r, size in zip(ranks, data.labels.shape, strict=True)])
    if data.cells.size <= max(COMPRESS_CELLS, 8 * core_size):
        fitter = _started(data, ranks, start, effort.seed, parallel)
        return fitter.solve(effort, explore(fitter, effort)[0])
    first = fit_once(data, ranks, effort, start, parallel)
    return _search_compressed(data, ranks, first, effort, parallel)
