"""Mode products and sums of squares: the kernels that read a whole tensor.

A tensor in C order is seen from one mode as ``(before, size, after)``, so nothing is unfolded.
Tensors come as an address and a cell size, which lets one compiled function read float32 too.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    Vector,
    address,
    as_int,
    copy,
    new_vector,
    pointer,
)
from .._compiler.decorators import call_address, inline, kernel, parallel_kernel, routine
from .._compiler.lanes import LANES, padded
from .._compiler.target import CHECKED
from .matmul import gemm
from .pending import apply_along, contract_patch, count_steps, fold_into, step_at

PARALLEL_CELLS = 1 << 17  # Below this, waking threads costs more than they save.
_BLOCK_CELLS = 1 << 15  # A thread's unit of work. It is fixed, so results do not depend on threads.
_CACHED_CELLS = 1 << 15  # What stays in the second-level cache.
_STAGE_CELLS = 1 << 12  # What stays in the first-level cache: the room for widened cells.
_MAX_WIDTH = _STAGE_CELLS // 8  # Of a block, so that eight of its rows fit the stage.
_MAX_DEPTH = 256  # Of a slab of a matrix that is too large for the cache.
_TILE_ROWS = 24  # Every height of tile divides this, so blocks end on whole tiles.
_MIN_LOOKAHEAD = 2048  # Bytes. Prefetching any nearer hides no latency.
_THIN_DEPTH = 32  # Shallower slices do not repay being transposed back.
_THIN_RANK = 64  # Up to this rank, the product of a thin slice fits the stage.


class Tensor(NamedTuple):
    """Cells that the caller keeps alive, and how to multiply them."""

    address: int
    itemsize: int  # 8 for float64, 4 for float32.
    parallel_product: int  # The address of `product_in_parallel`, or 0 for serial.
    steps: int  # The address of a table of pending `Step`s, or 0 for none.


class Product(NamedTuple):
    """``out[b, r, a] = Σ source[b, i, a] · matrix[i, r]``, cut into fixed blocks."""

    source: int  # An address, as `matrix` and `out` are.
    itemsize: int
    before: int
    size: int
    after: int
    matrix: int
    rank: int
    out: int
    height: int  # Of a block, along `before`.
    width: int  # Of a block, along `after`.
    n_blocks: int


@routine
def widen(source: int, row_stride: int, rows: int, columns: int, stage: int) -> None:
    """Copy a panel of float32 cells to float64."""
    for i in range(rows):
        narrow = pointer(source + i * row_stride, np.float32)
        wide = pointer(stage + 8 * i * columns, np.float64)
        for j in range(columns):
            wide[j] = narrow[j]


@routine
def _contract_last(job: Product, first: int, last: int, stage: int) -> None:
    """``out[first:last] = source[first:last] @ matrix``, where ``after`` is 1."""
    stride = job.itemsize * job.size
    direct = job.itemsize == 8
    cached = direct and job.size * job.rank <= _CACHED_CELLS
    slab = job.size if cached else min(job.size, _MAX_DEPTH)
    height = last - first if direct and job.rank <= 3 * LANES else max(1, _STAGE_CELLS // slab)
    for row in range(first, last, height):
        rows = min(height, last - row)
        for k in range(0, job.size, slab):
            depth = min(slab, job.size - k)
            left = (job.source + row * stride + k * job.itemsize, stride, 8)
            if not direct:
                widen(left[0], stride, rows, depth, stage)
                left = (stage, 8 * depth, 8)
            right = (job.matrix + 8 * k * job.rank, 8 * job.rank)
            out = (job.out + 8 * row * job.rank, 8 * job.rank)
            gemm((rows, job.rank, depth), left, right, out, k > 0, max(8 * stride, _MIN_LOOKAHEAD))


@routine
def _contract_inner(job: Product, index: int, first: int, last: int, stage: int) -> None:
    """``out[index, :, first:last] = matrix.T @ source[index, :, first:last]``."""
    stride, columns = job.itemsize * job.after, last - first
    direct = job.itemsize == 8
    cached = job.before * job.size * job.after <= _CACHED_CELLS
    # Memory streams best a few long rows at a time.
    slab = job.size if cached and direct else max(8, _STAGE_CELLS // columns)
    source = job.source + index * job.size * stride + first * job.itemsize
    out = (job.out + 8 * (index * job.rank * job.after + first), 8 * job.after)
    for k in range(0, job.size, slab):
        depth = min(slab, job.size - k)
        right = (source + k * stride, stride)
        if not direct:
            widen(right[0], stride, depth, columns, stage)
            right = (stage, 8 * columns)
        left = (job.matrix + 8 * k * job.rank, 8, 8 * job.rank)
        gemm((job.rank, columns, depth), left, right, out, k > 0, depth * stride)


@inline
def _is_thin(job: Product) -> bool:
    """Whether a slice's few columns would waste more lanes than the matrix's do, by a quarter."""
    wasteful = 4 * padded(job.after) * job.rank > 5 * job.after * padded(job.rank)
    suitable = job.size >= _THIN_DEPTH and job.rank <= _THIN_RANK
    return job.itemsize == 8 and job.after > 1 and suitable and wasteful


@routine
def _contract_thin(job: Product, index: int, stage: int) -> None:
    """``out[index] = (source[index].T @ matrix).T``."""
    stride, row = 8 * job.after, 8 * job.rank
    left = (job.source + index * job.size * stride, 8, stride)
    gemm((job.after, job.rank, job.size), left, (job.matrix, row), (stage, row), False, 0)
    turned = pointer(stage, np.float64)
    out = pointer(job.out + index * job.rank * stride, np.float64)
    for r in range(job.rank):
        for a in range(job.after):
            out[r * job.after + a] = turned[a * job.rank + r]


@routine
def _run_block(job: Product, block: int, stage: Vector) -> None:
    """Compute one block, in the way that suits its shape."""
    across = (job.after + job.width - 1) // job.width
    first, column = block // across * job.height, block % across * job.width
    last = min(job.before, first + job.height)
    if job.after == 1:
        _contract_last(job, first, last, address(stage))
    elif _is_thin(job):
        for index in range(first, last):
            _contract_thin(job, index, address(stage))
    else:
        for index in range(first, last):
            _contract_inner(job, index, column, min(job.after, column + job.width), address(stage))


@routine
def _run_blocks(job: Product, first: int, last: int) -> None:
    """Compute these blocks, with a stage of their own."""
    stage = new_vector(_STAGE_CELLS if job.itemsize == 4 or _is_thin(job) else 0)
    for block in range(first, last):
        _run_block(job, block, stage)


@parallel_kernel
def product_in_parallel(job: Product) -> None:
    """Compute all blocks, shared among threads."""
    for block in prange(job.n_blocks):
        _run_blocks(job, as_int(block), as_int(block) + 1)


@routine
def _contract_raw(x: Tensor, view: tuple[int, int, int], matrix: ConstMatrix, out: Vector) -> None:
    """`contract`, without the pending steps."""
    before, size, after = view
    rank = matrix.shape[1]
    if CHECKED and (len(matrix) != size or out.size < before * rank * after):
        raise ValueError("contract needs a row of matrix for each index, and room for the result.")
    across = (after + _MAX_WIDTH - 1) // _MAX_WIDTH
    width = min(after, ((after + across - 1) // across + 7) // 8 * 8)
    fitting = _BLOCK_CELLS // (max(size, rank) * width) // _TILE_ROWS * _TILE_ROWS
    height = max(_TILE_ROWS if after == 1 else 1, fitting)
    n_blocks = (before + height - 1) // height * ((after + width - 1) // width)
    job = Product(
        source=x.address, itemsize=x.itemsize, before=before, size=size, after=after,
        matrix=address(matrix), rank=rank, out=address(out),
        height=height, width=width, n_blocks=n_blocks,
    )  # fmt: skip
    if (
        x.parallel_product != 0
        and n_blocks > 1
        and before * max(size, rank) * after >= PARALLEL_CELLS
    ):
        call_address(x.parallel_product, job)
    else:
        _run_blocks(job, 0, n_blocks)


@kernel
def contract(x: Tensor, view: tuple[int, int, int], matrix: ConstMatrix, out: Vector) -> None:
    """``out[b, r, a] = Σ_i x[b, i, a] · matrix[i, r]``, where ``view`` is the shape of ``x``."""
    before, size, _ = view
    rank, own = matrix.shape[1], -1
    for k in range(count_steps(x.steps)):
        step = step_at(x.steps, k)
        own = k if step.before == before and step.size == size else own
    if x.steps == 0:
        _contract_raw(x, view, matrix, out)
        return
    folded = copy(matrix)
    if own >= 0:
        fold_into(step_at(x.steps, own), folded)
    _contract_raw(x, view, folded, out)
    contract_patch(x.steps, view, folded, out)
    for k in range(count_steps(x.steps)):
        step = step_at(x.steps, k)
        if k != own and step.before * step.size <= before:
            apply_along(step, out, step.before, step.after // size * rank)
        elif k != own:
            apply_along(step, out, step.before // size * rank, step.after)


@inline
def view_from(shape: ConstIntegers, mode: int) -> tuple[int, int, int]:
    """A shape as ``(before, size, after)``."""
    before = after = 1
    for m in range(shape.size):
        if m < mode:
            before *= shape[m]
        elif m > mode:
            after *= shape[m]
    return before, shape[mode], after


@routine
def _block_squares(source: int, itemsize: int, size: int, block: int) -> float:
    """The sum of squares of one block of ``size`` cells, in float64."""
    start = block * _BLOCK_CELLS
    count = min(_BLOCK_CELLS, size - start)
    total = 0.0
    if itemsize == 8:
        wide = pointer(source + 8 * start, np.float64)
        for i in range(count):
            total += wide[i] * wide[i]
    else:
        narrow = pointer(source + 4 * start, np.float32)
        for i in range(count):
            total += np.float64(narrow[i]) * np.float64(narrow[i])
    return total


@routine
def _add_up(values: Vector) -> float:
    """``Σ values``, compiled once, so that serial and parallel callers add in one order."""
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total


@kernel
def total_squares(source: int, itemsize: int, size: int) -> float:
    """The sum of squares of ``size`` cells. It is finite only if they all are."""
    sums = new_vector((size + _BLOCK_CELLS - 1) // _BLOCK_CELLS)
    for block in range(sums.size):
        sums[block] = _block_squares(source, itemsize, size, block)
    return _add_up(sums)


@parallel_kernel
def total_squares_in_parallel(source: int, itemsize: int, size: int) -> float:
    """`total_squares`, with the blocks shared among threads."""
    sums = new_vector((size + _BLOCK_CELLS - 1) // _BLOCK_CELLS)
    for block in prange(sums.size):
        sums[block] = _block_squares(source, itemsize, size, as_int(block))
    return _add_up(sums)
