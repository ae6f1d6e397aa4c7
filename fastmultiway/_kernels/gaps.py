"""Missing cells: finding them, and filling them from a model."""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from .._compiler.arrays import (
    ConstVector,
    Integers,
    Matrix,
    Vector,
    as_int,
    flat,
    matrix_at,
    new_matrix,
    pointer,
    transpose,
    zeros,
)
from .._compiler.decorators import call_address, kernel, parallel_kernel, routine
from .linalg import add_scaled
from .matmul import matmul_into
from .products import Tensor
from .projection import ALL_MODES, Workspace, core_shape, factor_of, multiply, project

SHRINKAGE = 0.1  # Imputed cells are the model times 1 - SHRINKAGE * (1 - explained).
_BLOCK_CELLS = 1 << 11


class Gaps(NamedTuple):
    places: Integers  # Flat indices, rising.
    targets: Vector  # What filled them last, before extrapolation.
    peak: float  # The largest observed magnitude.
    team: int  # The address of `fill_in_parallel`, or 0 for serial.


@kernel
def clear_gaps(source: ConstVector, cells: Vector, places: Integers) -> tuple[int, float]:
    """Copy cells with 0 for NaN, and list those. Return their count and the largest magnitude."""
    count, peak = 0, 0.0
    for start in range(0, source.size, _BLOCK_CELLS):
        given, copied = source[start : start + _BLOCK_CELLS], cells[start:]
        for i in range(given.size):
            places[np.uint64(count)] = start + i
            count += given[i] != given[i]
        bits = 0  # Integers order as magnitudes do, and their maximum vectorises.
        for i in range(given.size):
            copied[i] = value = given[i] if given[i] == given[i] else 0.0
            bits = max(bits, int(np.float64(abs(value)).view(np.int64)))
        peak = max(peak, np.int64(bits).view(np.float64))
    return count, peak


class Fill(NamedTuple):
    """The model is ``rest @ profiles``, or ``rest`` alone if there are no profiles."""

    cells: int  # An address.
    places: Integers
    targets: Vector
    rest: Matrix
    profiles: Matrix
    keep: float
    limit: float
    momentum: float
    height: int  # Of a chunk, in rows of the model.
    sums: Matrix  # For each chunk, what `impute` returns.


@routine
def _fill_block(job: Fill, model: ConstVector, start: int, first: int, sums: Vector) -> int:
    """Fill the gaps from number ``first`` on that lie in a block. Return the next one's number."""
    places, targets, keep, limit = job.places, job.targets, job.keep, job.limit
    size = len(job.rest) * max(job.rest.shape[1], job.profiles.shape[1])
    # A plain step closes only the observed share of the distance. Much more would be unstable.
    relaxation = min(0.3, places.size / (size - places.size))
    cells, k, end = pointer(job.cells, np.float64), np.uint64(first), start + model.size
    fitted = surplus = distance = 0.0
    while k < np.uint64(places.size) and places[k] < end:
        place = places[k]
        value, old = model[np.uint64(place - start)], cells[place]
        target = keep * value
        if abs(target) > limit:
            fitted += (abs(target) - limit) ** 2 / (keep * (1.0 - keep))
            target = math.copysign(limit, target)
        fitted += value * value
        surplus += value * (value - 2.0 * old)
        distance += (target - old) * (target - old)
        target += relaxation * (target - old)
        cells[place], targets[k] = target + job.momentum * (target - targets[k]), target
        k += np.uint64(1)
    sums[0], sums[1], sums[2] = sums[0] + fitted, sums[1] + surplus, sums[2] + distance
    return as_int(k)


@routine
def _fill_chunk(job: Fill, chunk: int) -> None:
    rank, size = job.rest.shape[1], max(job.rest.shape[1], job.profiles.shape[1])
    first, last = chunk * job.height, min(len(job.rest), (chunk + 1) * job.height)
    done, high = 0, job.places.size
    while done < high:
        middle = (done + high) // 2
        done, high = (middle + 1, high) if job.places[middle] < first * size else (done, middle)
    block = new_matrix(min(last - first, max(4, _BLOCK_CELLS // size)), size)
    for row in range(first, last, len(block)):
        model = matrix_at(job.rest, row * rank, min(len(block), last - row), rank)
        if job.profiles.size:
            matmul_into(model, job.profiles, block[: len(model)])
            model = block[: len(model)]
        done = _fill_block(job, flat(model), row * size, done, job.sums[chunk])


@parallel_kernel
def fill_in_parallel(job: Fill) -> None:
    # Plain values cross into the parallel body; the tuple is rebuilt there.
    cells, places, targets, rest, profiles, keep, limit, momentum, height, sums = job
    for chunk in prange(len(sums)):
        part = Fill(cells, places, targets, rest, profiles, keep, limit, momentum, height, sums)
        _fill_chunk(part, as_int(chunk))


@kernel
def impute(
    x: Tensor, work: Workspace, bases: Vector, gaps: Gaps, keep: float, momentum: float
) -> tuple[float, float, float]:
    """Fill the gaps with ``keep`` times the model, extrapolated. The model is never formed whole.

    Returns three sums of squares over the gaps: of the model, of the residuals less that of the
    imputed cells, and of the distance that those cells had left to go.
    """
    modes, last = work.modes, work.modes.size - 1
    shape, rest = core_shape(modes), flat(project(x, work, ALL_MODES))
    for k in range(modes.size):
        m = modes[last - k].cheapest
        if modes[m].rank > 0 and m != last:
            rest = multiply(rest, shape, m, transpose(factor_of(bases, modes, m)), x.team)
    rows, height = rest.size // shape[last], max(4, 8 * _BLOCK_CELLS // modes[last].length)
    # Shrinkage toward zero is too weak to hold uncentred data, so cap what an inexact fit imputes.
    limit, sums = gaps.peak * (1.2 + 1e-4 / (1.0 - keep)), zeros((rows + height - 1) // height, 3)
    job = Fill(
        x.address, gaps.places, gaps.targets, matrix_at(rest, 0, rows, shape[last]),
        transpose(factor_of(bases, modes, last)), keep, limit, momentum, height, sums,
    )  # fmt: skip
    if gaps.team != 0:
        call_address(gaps.team, job)
    else:
        for chunk in range(len(sums)):
            _fill_chunk(job, chunk)
    for chunk in range(1, len(sums)):
        add_scaled(sums[0], 1.0, sums[chunk])
    work.partial[-1] = -1.0
    return sums[0, 0], sums[0, 1], sums[0, 2]
