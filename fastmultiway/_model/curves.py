"""The positions of a smooth mode's rows, and a fit's values between them."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._algebra.splines import Splines
from .._algebra.tensors import project_on
from .._algebra.workspace import Factors
from .._data.arrays import modes_of_axes, read_labelled
from .._data.checks import Array
from .._data.keys import same_labels
from .._data.labels import Labels, as_levels, match_key, mention
from .._data.preprocessing import Preprocessing, reciprocal
from .scores import Regression
from .scoring import Scoring


def _on_a_line(levels: Array) -> tuple[Array, str] | None:
    """Labels as numbers, and what they were; or None if they are only names."""
    items, day = levels.tolist(), np.timedelta64(1, "D")
    if levels.dtype.kind not in "mM" and all(hasattr(item, "start_time") for item in items):
        items = [item.start_time for item in items]
    if levels.dtype.kind == "M":
        return (levels.astype("datetime64[us]") - np.datetime64(0, "us")) / day, "dates"
    if levels.dtype.kind == "m" or all(hasattr(item, "total_seconds") for item in items):
        return np.array(levels, "timedelta64[us]") / day, "durations"
    if all(hasattr(item, "toordinal") for item in items):
        local = [item.replace(tzinfo=None) if hasattr(item, "tzinfo") else item for item in items]
        return _on_a_line(np.array(local, "datetime64[us]"))
    items = [getattr(item, "mid", item) for item in items]
    if all(isinstance(item, numbers.Real | str) for item in items):
        for dtype in (np.float64, "datetime64[us]"):  # Files hold both as text.
            try:
                values = np.array(items, dtype)
            except ValueError:
                continue
            return (values, "numbers") if dtype is np.float64 else _on_a_line(values)
    return None


def positions_of(labels: Labels, mode: int) -> Array:
    """Of a mode's rows: their labels if those are numbers or dates, and otherwise even steps."""
    levels, ranks = labels.given(mode), labels.ranks(mode)
    if (line := None if levels is None else _on_a_line(levels)) is None:
        return np.array(range(labels.shape[mode]) if ranks is None else ranks, np.float64)
    if not np.isfinite(line[0]).all():
        raise ValueError(
            f"smooth needs a position for every row of {labels.phrase(mode)}, but some of its "
            "labels are missing or infinite. Drop those rows."
        )
    return line[0]


def read_positions(at: Any, labels: Labels, splines: Splines, name: str) -> Array:
    """New positions along a smooth mode, given as its labels are."""
    mode, given = splines.mode, getattr(at, "values", at) if hasattr(at, "dims") else at
    single = isinstance(given, str) or not np.ndim(given)
    if np.ndim(given) > 1:
        raise ValueError(f"{name} must be a list of positions, not of shape {np.shape(given)}.")
    wanted = as_levels(np.atleast_1d(given)[0:1] if single else given)
    if not len(wanted):
        return np.empty(0)
    levels, line = labels.given(mode), _on_a_line(wanted)
    own = None if levels is None else _on_a_line(levels)
    kind = own[1] if own else "numbers"
    if line is not None and line[1] == kind and np.isfinite(line[0]).all():
        return line[0]
    known = dict(zip(map(match_key, labels.rows(mode)), splines.positions, strict=True))
    if own is None and all(match_key(label) in known for label in wanted):
        return np.array([known[match_key(label)] for label in wanted])
    raise ValueError(
        f"{name} must hold finite {kind}, as {labels.phrase(mode)} does, not {mention(wanted)}."
    )


def with_new_positions(
    new: Any, labels: Labels, splines: Sequence[Splines], free: int
) -> tuple[Labels, dict[int, tuple[Splines, Array]]]:
    """A fit's labels, with those of ``new`` in each smooth mode where they differ; and where."""
    own, count = read_labelled(new, "new")[1], len(labels.shape)
    modes = [m for m in range(count) if m != free or len(own.shape) == count]
    axes = {mode: axis for axis, mode in modes_of_axes(own, labels, modes).items()}
    left = (axis for axis in range(len(own.shape)) if axis not in axes.values())
    axes |= dict(zip([mode for mode in modes if mode not in axes], left, strict=False))
    parts, moved = list(map(labels.only, range(count))), {}
    for curves in splines:
        mode, fitted = curves.mode, labels.given(curves.mode)
        found = own.given(axes[mode]) if mode in axes else None
        if found is not None and fitted is not None and not same_labels(fitted, found):
            moved[mode] = curves, read_positions(found, labels, curves, "new")
            parts[mode] = Labels((len(found),), (labels.name(mode),), (found,))
    return Labels.joined(parts) if moved else labels, moved


def _nearest(splines: Splines, positions: Array) -> Array:
    """(positions, rows): 1 at the row that is closest to each position."""
    closest = np.abs(positions[:, None] - splines.positions).argmin(1)
    return np.equal.outer(closest, np.arange(len(splines.positions))) * 1.0


def _along(cells: Array, matrices: Factors) -> Array:
    """`project_on`, in the modes along which the cells vary."""
    pairs = zip(matrices, cells.shape, strict=True)
    return project_on(cells, [m if m is not None and len(m) == n else None for m, n in pairs])


def scores_elsewhere(
    values: Array,
    weights: Array | None,
    mode: int,
    moved: Mapping[int, tuple[Splines, Array]],
    model: tuple[Array, Factors],
    steps: Preprocessing,
    scoring: Scoring,
) -> Array:
    """Scores for rows that were seen at other positions, against the curves' values there."""
    (core, factors), modes = model, range(values.ndim)
    spread = [moved[m][0].interpolation(moved[m][1]) if m in moved else None for m in modes]
    nearest = [_nearest(*moved[m]) if m in moved else None for m in modes]
    picks = [None if near is None else near.T for near in nearest]
    steps = dataclasses.replace(
        steps,
        means=tuple(_along(part, spread) for part in steps.means),
        scales=tuple(_along(part, picks) for part in steps.scales),
    )
    cells = steps.apply(values, mode)
    there = [f if f is None or s is None else s.T @ f for f, s in zip(factors, spread, strict=True)]
    rows = [None if near is None else near.argmax(1) for near in nearest]
    dense = dataclasses.replace(
        scoring,
        weights=None if scoring.weights is None else _along(scoring.weights, picks),
        row_weights=None if scoring.row_weights is None else _along(scoring.row_weights, picks),
        noise=scoring.noise and scoring.noise.take(rows),
        selector=None,
    )
    if scoring.selector is None:
        return dense.scores(cells, cells, mode, core, there, weights)
    # A sparse fit's rules belong to its own rows, so each residual moves to the nearest of those.
    rough = dataclasses.replace(dense, gap_rules=(None,) * values.ndim)
    scores, seen = rough.scores(cells, cells, mode, core, there, weights), cells == cells
    shares = seen * (1.0 if weights is None else weights)
    left = np.where(seen, cells - Regression(core, there, mode).cells(scores), 0.0) * shares
    mass = project_on(shares * 1.0, nearest)
    cells = Regression(core, factors, mode).cells(scores)
    cells += project_on(left, nearest) * reciprocal(mass)
    given = None if weights is None else mass
    cells = np.where(mass > 0.0, cells, np.nan)
    return scoring.scores(cells, cells, mode, core, factors, given)
