"""Matrix products on register tiles, for operands that BLAS finds too small or too thin."""

from .arrays import ConstMatrix, Matrix, address, new_matrix
from .compiler import routine
from .tiles import LANES, MAX_ROWS, run_tiles


@routine
def gemm(
    size: tuple[int, int, int],
    left: tuple[int, int, int],
    right: tuple[int, int],
    out: tuple[int, int],
    accumulate: bool,
    lookahead: int,
) -> None:
    """Compute ``out = left @ right``, or add it, for ``size = (rows, columns, depth)``.

    Each operand is an address and a row stride in bytes; ``left`` has a column stride too.
    The long operand is prefetched ``lookahead`` bytes ahead.
    """
    rows, columns, depth = size
    a, a_row, a_column = left
    b, b_row = right
    c, c_row = out
    narrow = columns <= 3 * LANES
    vectors = (columns + LANES - 1) // LANES if narrow else 3 if rows <= MAX_ROWS[2] else 2
    width = vectors * LANES
    most = MAX_ROWS[vectors - 1]
    i = 0
    while i < rows and columns > 0:
        remaining = rows - i
        # Split the last two tiles evenly: a short tile cannot hide the latency of its sums.
        height = remaining if remaining <= most else min(most, (remaining + 1) // 2)
        repeats = max(1, remaining // height) if narrow else 1
        j = 0
        while j < columns:
            span = min(width, columns - j)
            a_tile, b_tile, c_tile = a + i * a_row, b + 8 * j, c + i * c_row + 8 * j
            if narrow:  # The run goes down the rows.
                count, a_next, b_next, c_next = repeats, height * a_row, 0, height * c_row
                ahead = (a_tile + lookahead, 8 * height, a_next)
            else:
                count, a_next, b_next, c_next = (columns - j) // span, 0, 8 * span, 8 * span
                ahead = (b_tile + lookahead, b_row, b_next)
            run_tiles(
                (count, height, span, depth, 1 if accumulate else 0),
                (a_tile, a_row, a_column, a_next),
                (b_tile, b_row, b_next),
                (c_tile, c_row, c_next),
                ahead,
            )
            j += span if narrow else count * span
        i += repeats * height


@routine
def _product(a: ConstMatrix, transposed: bool, b: ConstMatrix) -> Matrix:
    depth, columns = b.shape
    rows = a.shape[1] if transposed else a.shape[0]
    a_row, a_column = (8, 8 * rows) if transposed else (8 * depth, 8)
    out = new_matrix(rows, columns)
    # Slabs of the depth keep both operands in cache while the tiles pass over them.
    slab = 256
    for k in range(0, max(depth, 1), slab):
        gemm(
            (rows, columns, min(slab, depth - k)),
            (address(a) + k * a_column, a_row, a_column),
            (address(b) + 8 * k * columns, 8 * columns),
            (address(out), 8 * columns),
            k > 0,
            0,
        )
    return out


@routine
def matmul(a: ConstMatrix, b: ConstMatrix) -> Matrix:
    """``a @ b``."""
    return _product(a, False, b)


@routine
def cross(a: ConstMatrix, b: ConstMatrix) -> Matrix:
    """``a.T @ b``."""
    return _product(a, True, b)
