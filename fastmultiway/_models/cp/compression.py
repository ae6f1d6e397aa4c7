"""A small core that stands in for the data while many starts are tried."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.long_mode import fit_along, long_mode
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import contracted, project_on, rows_along
from ..._data.arrays import sum_of_squares
from ..._data.checks import Array
from ..._data.labels import Labels
from ..._data.observed import Observed
from ..._data.pending import Cells, as_double
from ..._kernels.constraints import FREE
from ..._runtime.tasks import report
from .kernels.bases import leading_basis
from .problem import Task

_NOISY = 0.05  # If the core misses more than this share, its bases need more than one round.
_MOST_ROUNDS = 3
_ROUGH = 1e-2  # The tolerance of the Tucker fit that compresses data with a long mode.


class Compressed(NamedTuple):
    """The data are near ``core`` times each mode's basis. None leaves a mode as it is."""

    core: Array
    bases: list[Array | None]
    total: float  # Of the data, so that a fit to the core knows its true residual.

    def task(self, constraints: Sequence[int]) -> Task:
        """A constrained mode keeps all its rows, since that is where its constraint holds."""
        kept = [None if c == FREE else b for b, c in zip(self.bases, constraints, strict=True)]
        return Task(self.core, None, self.total, constraints, bases=kept)

    def expand(self, factors: Sequence[Array]) -> list[Array]:
        """Factors of the core, as factors of the data."""
        return [
            factor if basis is None or len(factor) == len(basis) else contracted(basis, factor, 1)
            for factor, basis in zip(factors, self.bases, strict=True)
        ]


def _refined(cells: Array, mode: int, guess: Array) -> Array:
    return leading_basis(np.ascontiguousarray(rows_along(cells, mode), np.float64), guess)


def compress(
    values: Cells, total: float, width: int, random: np.random.Generator, parallel: bool
) -> Compressed:
    """Reduce each mode to ``width`` rows, in two passes over the data for each round."""
    shape = values.shape
    data, ranks = Observed(values, total, Labels(shape)), tuple(width * (n > width) for n in shape)
    if (longest := long_mode(data, ranks)) is not None:
        effort = Effort(1, _ROUGH, _MOST_ROUNDS, int(random.integers(2**32)))
        fit, precise = fit_along(data, longest, ranks, effort, (), parallel)
        if precise:
            return Compressed(fit.core, list(fit.factors), total)
    long = sorted((m for m, size in enumerate(shape) if size > width), key=lambda m: -shape[m])
    found = {mode: random.random((shape[mode], width)) - 0.5 for mode in long}
    core = values
    for _ in range(_MOST_ROUNDS if long else 0):
        first, *rest = long
        cells = contracted(values, found[first], first, parallel) if rest else as_double(values)
        for mode in rest:
            found[mode] = _refined(cells, mode, found[mode])
            cells = contracted(cells, found[mode], mode) if mode != rest[-1] else cells
        others = [found[mode] if mode in rest else None for mode in range(len(shape))]
        cells = project_on(values, others, parallel)
        found[first] = _refined(cells, first, found[first])
        core = contracted(cells, found[first], first)
        report(1)
        if sum_of_squares(core) > (1.0 - _NOISY) * total:
            break
    bases = [found.get(mode) for mode in range(len(shape))]
    return Compressed(as_double(core), bases, total)
