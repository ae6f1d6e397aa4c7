"""Preprocessing for smooth models. Where few samples share a day, the means are curves too."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._algebra.splines import Splines
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import Observed, Source, compact, take_rows, with_weights
from .._data.preprocessing import Preprocessing, reciprocal
from .visits import Visits, membership

Rows = Sequence[Array | None]

_SCATTERED = 0.5  # With a smaller share of the visits, a day's own mean rests on too few samples.
_STRENGTHS = np.geomspace(1e-10, 1e1, 23)  # Of the means' penalty, against the sum of the weights.
_ROUNDING = 1e-12


def _gathered(source: Source, visits: Visits, rows: Rows = ()) -> tuple[Array, Array]:
    """The visits' cells, with zero in the gaps, and their weights, for these rows of the rest."""
    cells = np.asarray(take_rows(visits.gather(source.values), rows), np.float64)
    weights = np.ones((len(cells), *[1] * (cells.ndim - 1)))
    if source.weights is not None:
        weights = weights * take_rows(visits.gather(source.weights), rows)
    if (gaps := np.isnan(cells)).any():
        weights = weights * compact(~gaps)
    return cells if weights.all() else np.where(weights > 0.0, cells, 0.0), weights


def _with_row_weights(source: Source, visits: Visits, weights: Array, rows: Rows = ()) -> Array:
    if source.row_weights is None:
        return weights
    return weights * take_rows(visits.gather(source.row_weights.spread(len(visits.shape))), rows)


def mean_curves(
    cells: Array, weights: Array, days: Array, splines: Splines, strength: float
) -> Array:
    """Each variable's penalised regression on the splines, of shape (days, rest...)."""
    size, count = splines.basis.shape
    if weights[0].size > 1:
        weights = np.broadcast_to(weights, cells.shape)
    by_day = membership(days, size)
    mass, sums = (by_day @ part.reshape(len(days), -1) for part in (weights, cells * weights))
    totals = mass.sum(0)
    levels = sums.sum(0) * reciprocal(totals)  # Taken off first, they cost the rest no digits.
    pulls = splines.basis.T @ (sums - mass * levels) * reciprocal(totals)
    systems = ((mass * reciprocal(totals)).T @ splines.pairs).reshape(-1, count, count)
    systems += strength * splines.roughness + _ROUNDING * np.eye(count)
    if len(systems) == 1:
        coefficients = np.linalg.solve(systems[0], pulls)
    else:
        coefficients = np.linalg.solve(systems, pulls.T[:, :, None])[:, :, 0].T
    return (splines.basis @ coefficients + levels).reshape(size, *cells.shape[1:])


def choose_strength(cells: Array, weights: Array, days: Array, splines: Splines) -> float:
    """By generalised cross-validation, in which every variable counts alike."""
    weights = np.broadcast_to(weights, cells.shape).reshape(len(cells), -1)
    cells, roots = cells.reshape(weights.shape), np.sqrt(weights.mean(1) / weights.mean(1).sum())
    levels = (cells * weights).sum(0) * reciprocal(weights.sum(0))
    cells = (cells - levels) * (weights > 0.0) * roots[:, None]
    cells *= reciprocal(np.linalg.norm(cells, axis=0))
    design = splines.basis[days] * roots[:, None]
    gram, pulls, total = design.T @ design, design.T @ cells, np.square(cells).sum()
    products, errors = pulls @ pulls.T, []
    for strength in _STRENGTHS:
        inverse = np.linalg.inv(gram + strength * splines.roughness + _ROUNDING * np.eye(len(gram)))
        left = total - np.vdot(2.0 * inverse - inverse @ gram @ inverse, products)
        errors.append(left / max(len(cells) - np.vdot(inverse, gram), _ROUNDING) ** 2)
    return float(_STRENGTHS[np.argmin(errors)])


def scattered_visits(source: Source, smooth: Sequence[int]) -> Visits | None:
    """The visits, if on a day when anyone was seen, most were not."""
    seen = compact(source.values == source.values)
    if source.weights is not None:
        seen = seen & (source.weights > 0.0)
    visits = Visits.find(seen, source.labels.shape, smooth)
    if len(visits.modes) == 1:
        return None
    samples, days = (len(np.unique(rows)) for rows in visits.rows)
    return visits if len(visits.rows[0]) < _SCATTERED * samples * days else None


class SmoothObserver(NamedTuple):
    """Observes a source for a smooth model, in which a day without data still has loadings."""

    smooth: tuple[int, ...]
    visits: Visits | None = None  # Of (samples, days), if they are scattered.
    splines: Splines | None = None  # Of those days, if the means are curves.
    strength: float = 0.0

    @classmethod
    def of(cls, source: Source, splines: Sequence[Splines]) -> "SmoothObserver":
        smooth = tuple(own.mode for own in splines)
        if (visits := scattered_visits(source, smooth)) is None:
            return cls(smooth)
        samples, days = visits.modes
        if days in source.scale:
            raise ValueError(
                f"scale cannot name the smooth {source.labels.phrase(days)}: few samples share "
                "each of its rows, so their scales would be noise. Scale the variables."
            )
        if samples not in source.center:
            return cls(smooth, visits)
        own, (cells, weights) = splines[smooth.index(days)], _gathered(source, visits)
        weights = _with_row_weights(source, visits, weights)
        with np.errstate(all="ignore"):  # Infinite and huge cells are refused later.
            return cls(smooth, visits, own, choose_strength(cells, weights, visits.rows[1], own))

    def observe(self, source: Source, rows: Rows | None, parallel: bool) -> Observed:
        """All the data, or the block of these rows of each mode."""
        plain, visits = source._replace(observer=None), self.visits
        if visits is None:
            data = plain.observe(parallel) if rows is None else plain.observe_block(rows, parallel)
        elif set(source.center) <= {visits.modes[0]} and set(source.scale) <= set(visits.rest):
            data = self._by_visits(plain, visits, rows or [None] * len(visits.shape))
            data = data.canonical()._replace(labels=source.labels) if rows is None else data
        else:
            data = self._by_cells(plain, visits).take(rows or [None] * len(visits.shape))
        return data._replace(
            unobserved=tuple(
                u[:0] if m in self.smooth else u for m, u in enumerate(data.unobserved)
            )
        )

    def _means(self, visits: Visits, cells: Array, weights: Array) -> Array:
        """Shaped to broadcast against the data."""
        assert self.splines is not None
        curves = mean_curves(cells, weights, visits.rows[1], self.splines, self.strength)
        return np.moveaxis(curves[None], (0, 1), visits.modes)

    def _by_cells(self, source: Source, visits: Visits) -> Observed:
        """Any steps: the smooth means, and then the others as for every model."""
        samples = visits.modes[0]
        if samples not in source.center:
            return source.observe()
        cells, weights = _gathered(source, visits)
        means = self._means(visits, cells, _with_row_weights(source, visits, weights))
        others = tuple(m for m in source.center if m != samples)
        data = source._replace(values=source.values - means, center=others).observe()
        steps = data.preprocessing
        steps = dataclasses.replace(
            steps, center=(samples, *others), means=(means, *steps.means), smoothed=self.strength
        )
        return data._replace(preprocessing=steps)

    def _by_visits(self, source: Source, visits: Visits, rows: Rows) -> Observed:
        """Centring across samples and scaling of variables, which need only the visits."""
        samples = visits.modes[0]
        early = [
            chosen if m in visits.rest and set(source.scale) <= {m} else None
            for m, chosen in enumerate(rows)
        ]
        within = [None, *(early[m] for m in visits.rest)]
        cells, weights = _gathered(source, visits, within)
        both, means = _with_row_weights(source, visits, weights, within), []
        if source.center:
            means.append(self._means(visits, cells, both))
            cells -= visits.gather(means[0])
            cells *= weights > 0.0
        axes = tuple(1 + visits.rest.index(m) for m in source.scale)
        scales = tuple(
            np.moveaxis(part[None], (0, 1), visits.modes)
            for part in (Preprocessing.learn_weighted(cells, (), axes, both).scales if axes else ())
        )
        late = [chosen if early[m] is None else None for m, chosen in enumerate(rows)]
        steps = Preprocessing(
            source.center, source.scale, tuple(take_rows(part, late) for part in means),
            tuple(take_rows(part, late) for part in scales), smoothed=self.strength,
        )  # fmt: skip
        kept = [None, *(late[m] for m in visits.rest)]
        if (chosen := rows[samples]) is not None:
            kept[0] = inside = np.flatnonzero(np.isin(visits.rows[0], chosen))
            shape = tuple(len(chosen) if m == samples else n for m, n in enumerate(visits.shape))
            own = np.searchsorted(chosen, visits.rows[0][inside]), visits.rows[1][inside]
            visits = Visits(shape, visits.modes, own)
        cells, weights, both = (take_rows(part, kept) for part in (cells, weights, both))
        values, given = visits.scatter(cells), source.row_weights
        total = float(np.vdot(cells * both, cells))
        data = Observed(
            values, total, Labels(values.shape), None, given and given.take(rows), steps
        )
        return with_weights(data, visits.scatter(weights))
