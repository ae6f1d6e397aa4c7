"""Matrix products on register tiles, for operands that BLAS finds too small or too thin.

On the shapes of a fit they are faster than BLAS. With bounds checks on, every
product but `gemm`, which sees only addresses, checks its shapes.
"""

from .._compiler.arrays import ConstMatrix, Matrix, address, new_matrix
from .._compiler.decorators import inline, routine
from .._compiler.lanes import LANES
from .._compiler.target import CHECKED
from .._compiler.tiles import MAX_ROWS, run_tiles

_SLAB = 256  # Of the depth. It keeps both operands in cache while the tiles pass over them.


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
            left_over = columns - j - width
            # Leave the last tile a whole vector, which needs no mask.
            span = width + min(0, left_over) - (LANES if 0 < left_over < LANES else 0)
            a_tile, b_tile, c_tile = a + i * a_row, b + 8 * j, c + i * c_row + 8 * j
            if narrow:  # The run goes down the rows.
                count, a_next, b_next, c_next = repeats, height * a_row, 0, height * c_row
                ahead = (a_tile + lookahead, 8 * height, a_next)
            else:
                count = 1 if left_over < LANES else 1 + (left_over - LANES) // width
                a_next, b_next, c_next = 0, 8 * span, 8 * span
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


@inline
def _multiply(a: ConstMatrix, transposed: bool, b: ConstMatrix, out: Matrix) -> None:
    """``out = a @ b``, or ``a.T @ b``, to the depth of the rows of ``b``."""
    (rows, columns), depth = out.shape, b.shape[0]
    a_row, a_column = (8, 8 * a.shape[1]) if transposed else (8 * a.shape[1], 8)
    for k in range(0, max(depth, 1), _SLAB):
        gemm(
            (rows, columns, min(_SLAB, depth - k)),
            (address(a) + k * a_column, a_row, a_column),
            (address(b) + 8 * k * columns, 8 * columns),
            (address(out), 8 * columns),
            k > 0,
            0,
        )


@routine
def matmul_into(a: ConstMatrix, b: ConstMatrix, out: Matrix) -> None:
    """``out = a @ b``, of shapes (m, k) and (k, n). Further columns of ``a`` are padding."""
    if CHECKED and (a.shape[1] < len(b) or out.shape != (len(a), b.shape[1])):
        raise ValueError("matmul_into needs shapes (m, k or more), (k, n) and (m, n).")
    _multiply(a, False, b, out)


@routine
def matmul(a: ConstMatrix, b: ConstMatrix) -> Matrix:
    """``a @ b``, of shapes (m, k) and (k, n)."""
    if CHECKED and a.shape[1] != len(b):
        raise ValueError("matmul needs shapes (m, k) and (k, n).")
    out = new_matrix(a.shape[0], b.shape[1])
    _multiply(a, False, b, out)
    return out


@routine
def cross(a: ConstMatrix, b: ConstMatrix) -> Matrix:
    """``a.T @ b``, of shapes (k, m) and (k, n)."""
    if CHECKED and len(a) != len(b):
        raise ValueError("cross needs shapes (k, m) and (k, n).")
    out = new_matrix(a.shape[1], b.shape[1])
    _multiply(a, True, b, out)
    return out
