"""The Tucker model of some rows, the members, from which the test of rows takes its scores."""

from typing import NamedTuple

import numpy as np

from .._algebra.long_mode import fit_along, long_mode
from .._algebra.ranks import Ranks, make_feasible
from .._algebra.subspaces import Effort, SubspaceFitter
from .._algebra.tensors import contracted
from .._algebra.workspace import Factors
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import Observed, take_rows
from .._data.pending import is_large, times_rows
from .standard_rows import StandardRows

_SWEEPS, _ENOUGH = 30, 10.0  # The fit stops at this many sweeps, or noise variances gained.
_FEW_MEMBERS = 0.0625  # Up to this share of large data, members are copied out to be fitted.


class Guide(NamedTuple):
    """The scores of a test are one step on from this model."""

    members: Array
    scores: Array
    bases: tuple[Array, ...]  # Of the modes that are neither tested nor samples.
    core: Array  # With the samples first and the members last.

    def under(self, position: int, weights: Array) -> "Guide":
        """With one of the bases orthonormal under these weights, and times them."""
        roots, bases = np.sqrt(weights)[:, None], list(self.bases)
        basis, triangle = np.linalg.qr(bases[position] * roots)
        bases[position] = basis * roots
        return self._replace(
            bases=tuple(bases), core=contracted(self.core, triangle.T, position + 1)
        )


def _rough_fit(data: Observed, ranks: Ranks, tol: float, parallel: bool) -> tuple[Factors, Array]:
    """The factors and the core."""
    if data.total and (mode := long_mode(data, ranks)) is not None:
        return fit_along(data, mode, ranks, Effort(1, tol, _SWEEPS, 0), (), parallel)[0][:2]
    fitter = SubspaceFitter(data, ranks, parallel)
    fitter.sketch(0)
    fitter.run(tol, _SWEEPS)
    return fitter.principal_axes()[:2]


def _member_cells(rows: StandardRows, members: Array, gains: Array) -> Observed:
    """Many members of large data are not copied. The other rows are then there, times zero."""
    cells, mode, n_rows = rows.cells, rows.roles.variables, len(rows.squares)
    total = float(rows.squares[members] @ np.square(gains))
    if is_large(cells) and len(members) > _FEW_MEMBERS * n_rows:
        gains = np.bincount(members, gains, n_rows)
    else:
        cells = take_rows(cells, [*[None] * mode, members])
    return Observed(times_rows(cells, mode, gains), total, Labels(cells.shape))


def fit_guide(
    rows: StandardRows, members: Array, gains: Array, ranks: Ranks, parallel: bool
) -> Guide:
    """Fit these rising rows, times their gains. ``ranks`` is in `Roles.order`."""
    data, order = _member_cells(rows, members, gains), rows.roles.order(len(ranks))
    ranks = make_feasible([*ranks[:-1], min(ranks[-1], len(members))])
    tol = _ENOUGH * len(rows.squares) / (rows.cells.size * len(members))
    factors, core = _rough_fit(
        data, tuple([ranks[order.index(m)] for m in range(len(ranks))]), tol, parallel
    )
    scores, *bases = (np.array(factors[mode]) for mode in order[:-1])
    return Guide(members, scores, tuple(bases), np.ascontiguousarray(core.transpose(order)))
