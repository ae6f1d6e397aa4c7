"""Starting factors for a dense fit."""

import numpy as np

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    Matrix,
    address,
    as_int,
    assign,
    flat,
    new_integers,
    new_matrix,
    pointer,
)
from .._compiler.decorators import inline, kernel, routine
from .linalg import orthonormalize, scale, squares
from .matmul import cross, matmul
from .pending import preprocess_fibre
from .products import Tensor, view_from
from .projection import NO_ANCHOR, Modes, Workspace, factor_of, full_shape, hold_anchor, multiply


@inline
def _uniform(seed: int, index: int) -> float:
    """Number ``index`` of a SplitMix64 stream, in [0, 1)."""
    z = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) / 2.0**53


@inline
def _quotient(number: int, divisor: int) -> int:
    """``number // divisor``, in 32 bits where both fit, since that is several times faster."""
    if (number | divisor) >> 32:
        return number // divisor
    return as_int(np.uint32(number) // np.uint32(divisor))


@routine
def randomize(factor: Matrix, kept: int, seed: int) -> None:
    """Replace all but the first ``kept`` columns by random ones."""
    for i in range(factor.shape[0]):
        for r in range(kept, factor.shape[1]):
            factor[i, r] = _uniform(seed, i * factor.shape[1] + r) - 0.5


@routine
def power_step(y: ConstMatrix, basis: ConstMatrix) -> tuple[Matrix, float]:
    """A basis nearer to the leading left singular vectors, and the old one's sum of squares."""
    right = cross(y, basis)
    energy = squares(right)
    if energy > 0.0:
        scale(flat(right), 1.0 / energy)  # Or the Gram matrix would hold fourth powers.
    return orthonormalize(matmul(y, right)), energy


@routine
def _sample_fibres(x: Tensor, shape: ConstIntegers, modes: Modes, mode: int, seed: int) -> Matrix:
    """Columns of the unfolding: all of a small one, or enough to find its leading directions."""
    before, size, after = view_from(shape, mode)
    available = before * after
    count = max(6 * modes[mode].rank + 8, min(available // 48, 1024))
    count = available if available <= 2 * count else count
    sample = new_matrix(size, count)
    strides = new_integers(modes.size)
    for m in range(modes.size):
        strides[m] = view_from(shape, m)[2]
    for j in range(count):
        # Choose each index in the order of the sweep, so that storage order does not matter.
        start, rest = 0, j if count == available else int(_uniform(seed, j) * available)
        for k in range(modes.size):
            m = modes[k].visit
            if m != mode:
                quotient = _quotient(rest, shape[m])
                start, rest = start + (rest - quotient * shape[m]) * strides[m], quotient
        wide, narrow = pointer(x.address, np.float64), pointer(x.address, np.float32)
        for i in range(size):
            cell = start + i * after
            sample[i, j] = wide[cell] if x.itemsize == 8 else narrow[cell]
        if x.steps:
            preprocess_fibre(x.steps, start, after, sample, j)
    return sample


@kernel
def sketch_start(x: Tensor, work: Workspace, seed: int) -> None:
    """Approximate the sequentially truncated HOSVD, in one pass over the tensor."""
    modes, factors = work.modes, work.factors
    shape, cells = full_shape(modes), work.partial
    first = 0
    while modes[modes[first].visit].rank == 0:
        first += 1
    first = modes[first].visit
    anchor = modes[first].anchor
    work.held[0] = NO_ANCHOR
    # The anchor of the sweep's first mode leads, so the sweep reuses its product. That mode ends.
    for k in range(-1, modes.size + 1):
        mode = anchor if k < 0 else first if k == modes.size else modes[k].cheapest
        if mode < 0 or modes[mode].rank == 0 or (0 <= k < modes.size and mode in (anchor, first)):
            continue
        factor = factor_of(factors, modes, mode)
        source = x if work.held[0] == NO_ANCHOR else Tensor(address(cells), 8, 0, 0)
        sample = _sample_fibres(source, shape, modes, mode, seed + 2 * k)
        randomize(factor, 0, seed + 2 * k + 1)
        for _ in range(2):
            assign(flat(factor), flat(power_step(sample, factor)[0]))
        if mode == anchor:
            hold_anchor(x, work, anchor)
            shape[mode] = modes[mode].rank
        elif mode != first:
            cells = multiply(cells, shape, mode, factor, x.parallel_product)


@kernel
def complete_start(work: Workspace, kept: ConstIntegers, seed: int) -> None:
    """Keep this many columns of each factor, draw the rest at random, and orthonormalise."""
    modes, factors = work.modes, work.factors
    work.held[0] = NO_ANCHOR
    for k in range(modes.size):
        mode = modes[k].visit
        if modes[mode].rank > 0:
            factor = factor_of(factors, modes, mode)
            randomize(factor, kept[mode], seed + k)
            assign(flat(factor), flat(orthonormalize(factor)))
