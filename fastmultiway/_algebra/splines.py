"""Cubic B-splines along a mode, and rows that are solved together as smooth curves.

See "Smooth loadings" in docs/methods.md.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.checks import Array
from .._data.preprocessing import reciprocal
from .._data.storage import Record
from .._kernels.rows import RowProblems, solve_nonnegative_rows

_DEGREE = 3
# The penalty sets the smoothness, so the count need only be ample. It sets the cost.
_FEWEST, _MOST, _POSITIONS_PER_SPLINE = 20, 40, 4
_STRAIGHT = 2  # The parameters of a straight line, which the penalty leaves free.
_STRENGTHS = 1e-14, 1e2  # Against the data's curvature: from no smoothing to a straight line.
_FIRST_STRENGTH = 1e-5
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Splines(Record):
    """The splines of one mode."""

    mode: int
    positions: Array  # Of the mode's rows, in any order.
    knots: Array  # From 0 at the first position to 1 at the last.

    @classmethod
    def over(cls, mode: int, positions: Array) -> "Splines":
        """Knots lie halfway between even steps and quantiles, so crowded stretches get more."""
        places = np.unique((positions - positions.min()) / np.ptp(positions))
        ample = np.clip(len(places) // _POSITIONS_PER_SPLINE, _FEWEST, _MOST)
        steps = np.linspace(0.0, 1.0, min(len(places) + 2, ample) - _DEGREE + 1)
        inner = 0.5 * (steps + np.quantile(places, steps))
        return cls(mode, positions, np.pad(inner, _DEGREE, "edge"))

    def at(self, positions: Array) -> Array:
        """Each spline at these positions. Beyond the ends, they keep their last values."""
        from scipy.interpolate import BSpline

        places = np.clip((positions - self.positions.min()) / np.ptp(self.positions), 0.0, 1.0)
        return BSpline(self.knots, np.eye(len(self.knots) - _DEGREE - 1), _DEGREE)(places)

    @cached_property
    def basis(self) -> Array:
        """(rows, splines)"""
        return self.at(self.positions)

    @cached_property
    def pairs(self) -> Array:
        """(rows, splines²): the products of the basis's columns."""
        return pair_products(self.basis)

    @cached_property
    def roughness(self) -> Array:
        """P, such that ``cᵀPc`` sums the squared second divided differences of coefficients c."""
        centres = np.convolve(self.knots[1:-1], np.full(_DEGREE, 1.0 / _DEGREE), "valid")
        slopes = np.diff(np.eye(len(centres)), axis=0) / np.diff(centres)[:, None]
        bends = np.diff(slopes, axis=0) / np.sqrt(0.5 * (centres[2:] - centres[:-2]))[:, None]
        return bends.T @ bends

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Curves that are orthonormal over the rows, smoothest first, and their coefficients."""
        from scipy.linalg import eigh

        gram, rough = self.basis.T @ self.basis, self.roughness
        shares, vectors = eigh(gram, gram + rough * (gram.trace() / rough.trace()))
        seen = np.flatnonzero(shares > 1e3 * _ROUNDING)[::-1]
        curves, triangle = np.linalg.qr(self.basis @ vectors[:, seen])
        return curves, vectors[:, seen] @ np.linalg.inv(triangle)

    @property
    def waves(self) -> Array:
        """An orthonormal basis of every curve over the rows, smoothest first."""
        return self._spectrum[0]

    def interpolation(self, positions: Array) -> Array:
        """(rows, positions): takes a curve's values at the rows to its values at these."""
        curves, coefficients = self._spectrum
        return curves @ (self.at(positions) @ coefficients).T


def pair_products(matrix: Array) -> Array:
    """The outer product of each row with itself, flat."""
    return (matrix[:, :, None] * matrix[:, None, :]).reshape(len(matrix), -1)


def pack(grams: Array) -> Array:
    """The lower triangles of a stack of matrices, as `RowProblems` holds them."""
    return np.ascontiguousarray(grams[:, np.tri(grams.shape[1], dtype=bool)])


def unpack(problems: RowProblems) -> Array:
    """Each row's whole Gram matrix."""
    rows, rank = problems.rhs.shape
    lower, places = np.tri(rank, dtype=bool), np.zeros((rank, rank), np.int64)
    places[lower] = np.arange(lower.sum())
    return np.broadcast_to(problems.grams[:, np.maximum(places, places.T)], (rows, rank, rank))


def _normal_equations(
    grams: Array, rhs: Array, splines: Splines, penalty: Array
) -> tuple[Array, Array, Array]:
    """The coefficients' curvature without and with the penalty, and their right-hand side."""
    (rows, rank), count = rhs.shape, splines.basis.shape[1]
    blocks = (grams.reshape(rows, -1).T @ splines.pairs).reshape(rank, rank, count, count)
    plain = blocks.transpose(0, 2, 1, 3).reshape(rank * count, -1)
    bending = penalty[:, None, :, None] * splines.roughness[:, None, :]
    system = plain + bending.reshape(plain.shape)
    system[np.diag_indices_from(system)] += _ROUNDING * (plain.diagonal().max() or 1.0)
    return plain, system, (rhs.T @ splines.basis).ravel()


def smooth_rows(
    problems: RowProblems, splines: Splines, penalty: Array, nonnegative: bool = False
) -> Array:
    """Solve a mode's rows together, as loadings ``A = basis @ C``.

    Adds ``trace(penalty · CᵀPC)`` to the sum of the rows' objectives, for an (R, R) ``penalty``.
    """
    _, system, rhs = _normal_equations(unpack(problems), problems.rhs, splines, penalty)
    found = np.linalg.solve(system, rhs)[None]
    if nonnegative:
        joint = RowProblems(pack(system[None]), rhs[None], np.zeros(1), np.zeros(rhs.size))
        solve_nonnegative_rows(joint, found[:0], found)
    return splines.basis @ found.reshape(len(penalty), -1).T


def choose_penalty(
    problems: RowProblems, splines: Splines, variance: float, axes: Array, last: Array | None
) -> Array:
    """One Fellner–Schall step toward the penalty of greatest restricted likelihood.

    The curves along the orthonormal ``axes`` each get their own strength. Their noise is the
    rows' scatter about them, which takes in correlated errors, and is at least ``variance``.
    """
    grams, rhs = axes.T @ unpack(problems) @ axes, problems.rhs @ axes
    curvatures = np.einsum("irr->ir", grams)
    unit = curvatures.sum(0) + _ROUNDING * curvatures.sum()
    strengths = _FIRST_STRENGTH * unit if last is None else (axes.T @ last @ axes).diagonal()
    plain, system, pulls = _normal_equations(grams, rhs, splines, np.diag(strengths))
    inverse = np.linalg.inv(system)
    coefficients = (inverse @ pulls).reshape(len(axes), -1)
    used = (inverse * plain).reshape(len(axes), -1).sum(1)
    misfit = rhs - np.einsum("irs,is->ir", grams, splines.basis @ coefficients.T)
    seen = curvatures > 1e-10 * curvatures.max(0)  # The rest were not observed, or not drawn.
    scatter = (misfit * reciprocal(curvatures * seen) * misfit).sum(0)
    noise = np.maximum(scatter / np.maximum(seen.sum(0) - used, 1.0), variance)
    bends = ((coefficients @ splines.roughness) * coefficients).sum(1)
    strengths = noise * np.maximum(used - _STRAIGHT, 1e-3) * reciprocal(bends)
    return (axes * np.clip(strengths, _STRENGTHS[0] * unit, _STRENGTHS[1] * unit)) @ axes.T
