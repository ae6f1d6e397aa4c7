"""Learning the means and scales of a large, complete tensor, where it lies."""

import math
from typing import Literal, NamedTuple

import numpy as np

from .._kernels.moments import WIDTH, Moments, add_moments, add_moments_in_parallel
from .._runtime.tasks import slices
from .arrays import is_squarable
from .checks import Array
from .pending import ModeStep, Pending, part_of, slabs, view_from
from .preprocessing import CONSTANT, Preprocessing, other_modes, reciprocal

# Means of this many SDs cost a folded product four of its sixteen digits. Larger ones need a copy.
_LARGEST_MEANS = 1e4
_CELL_COST = 8.0  # Reading a cell from memory, in multiplications.


class Learned(NamedTuple):
    cells: Pending
    preprocessing: Preprocessing
    mean_square: float  # Of the preprocessed cells, under the shares.


def _moments(raw: Array, mode: int, shares: Array, parallel: bool) -> tuple[Array, Array]:
    """The means and variances across a mode, which keeps a size of 1."""
    if not raw.flags.c_contiguous:
        means, variances = _moments(raw.T, raw.ndim - 1 - mode, shares, parallel)
        return means.T, variances.T
    before, size, after = view_from(raw.shape, mode)
    means, variances = (np.zeros((*raw.shape[:mode], 1, *raw.shape[mode + 1 :])) for _ in range(2))
    job = Moments(
        raw.ctypes.data, raw.itemsize, size, after, shares.ctypes.data, int(shares.argmax()),
        means.ctypes.data, variances.ctypes.data,
    )  # fmt: skip
    add = add_moments_in_parallel if parallel else add_moments
    for blocks in slices(before * -(-after // WIDTH), _CELL_COST * size * min(after, WIDTH)):
        add(job, blocks.start, blocks.stop)
    return means, variances


def _average(values: Array, shares: list[Array], modes: tuple[int, ...]) -> Array:
    """Across these modes, which keep a size of 1."""
    every = list(range(values.ndim))
    for mode in modes:
        if values.shape[mode] > 1:
            kept = every[:mode] + every[mode + 1 :]
            values = np.expand_dims(np.einsum(values, every, shares[mode], [mode], kept), mode)
    return values


def _mean_squares(cells: Pending, shares: list[Array], kept: tuple[int, ...]) -> Array:
    """Across all modes but the ``kept``, a slab at a time."""
    modes, longest = range(cells.ndim), int(np.argmax(cells.shape))
    across = tuple(m for m in modes if m not in kept and m != longest)
    squares = np.zeros([1 if m in across else cells.shape[m] for m in modes])
    for where in slabs(cells.shape, longest):
        part_of(squares, where)[...] = _average(np.square(cells[where]), shares, across)
    return squares


def learn_in_place(
    raw: Array, center: tuple[int, ...], scale: tuple[int, ...], shares: list[Array], parallel: bool
) -> Learned | None:
    """What `Preprocessing.learn` finds, with each mode's rows weighted by its ``shares``.

    Returns None if the cells need a copy: for gaps, for faults, or to keep their digits.
    """
    every = tuple(range(raw.ndim))
    order: Literal["C", "F"] = "C" if raw.flags.c_contiguous else "F"
    along = center[0] if center else max(every, key=lambda m: (m not in scale, raw.shape[m]))
    first, squares = _moments(raw, along, shares[along], parallel)
    if not is_squarable(raw.size * _average(squares + np.square(first), shares, every).item()):
        return None
    means = [first] if center else []
    for mode in center[1:]:
        later = _moments(raw, mode, shares[mode], parallel)[0]
        for earlier in center[: len(means)]:
            later -= _average(later, shares, (earlier,))
        means.append(np.asarray(later, order=order))
    steps = {m: ModeStep(np.ones(raw.shape[m])) for m in scale}
    for mode, own in zip(center, means, strict=True):
        steps[mode] = ModeStep(np.ones(raw.shape[mode]), shares[mode], own)
    if len(center) > 1 or along in scale:  # Then the fibres' variances do not tell enough.
        squares = _mean_squares(Pending(raw, steps), shares, scale)
    elif not center:
        squares += np.square(first)
    # From here on, only the scaled modes differ.
    unscaled = tuple(m for m in every if m not in scale)
    squares = _average(squares, shares, unscaled)
    removed = sum((_average(np.square(own), shares, unscaled) for own in means), 0.0 * squares)
    scales: list[Array] = []
    for mode in scale:
        others = other_modes(mode, raw.ndim)
        own = _average(squares, shares, others)
        floor = CONSTANT * (1.0 if scales else own + _average(removed, shares, others))
        scales.append(np.sqrt(np.where(own > floor, own, 0.0)))
        inverse = reciprocal(scales[-1])
        steps[mode] = steps[mode]._replace(factors=inverse.ravel())
        squares, removed = squares * inverse * inverse, removed * inverse * inverse
    left, lost = (_average(part, shares, every).item() for part in (squares, removed))
    if not (is_squarable(raw.size * left) and math.sqrt(lost / left) <= _LARGEST_MEANS):
        return None
    return Learned(
        Pending(raw, steps), Preprocessing(center, scale, tuple(means), tuple(scales)), left
    )
