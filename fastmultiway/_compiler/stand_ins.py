"""What each intrinsic does, in NumPy. These run in its place under ``NUMBA_DISABLE_JIT=1``."""

import ctypes
from typing import Any

import numpy as np

from .interpreter import BY_ADDRESS
from .target import LANES

OUTSIDE_ARRAY = "matrix_at: the matrix does not lie within the array."

_CELL_TYPES = {np.float64: ctypes.c_double, np.float32: ctypes.c_float, np.int64: ctypes.c_int64}
_FIRST_ADDRESS = 8  # NumPy takes a buffer at address 0 for no buffer.
_MEMORY: Any = (ctypes.c_char * (1 << 62)).from_address(_FIRST_ADDRESS)


def flat(array: Any) -> Any:
    if not array.flags.c_contiguous:
        raise TypeError("Only an array in C order can be viewed in another shape.")
    return array.reshape(-1)


def matrix_at(array: Any, start: int, rows: int, columns: int) -> Any:
    if min(start, rows, columns) < 0 or (rows * columns and start + rows * columns > array.size):
        raise IndexError(OUTSIDE_ARRAY)
    return flat(array)[start : start + rows * columns].reshape(rows, columns)


def address(array: Any) -> int:
    return array.ctypes.data


def pointer(location: int, dtype: Any) -> Any:
    cell: Any = _CELL_TYPES.get(dtype) or np.ctypeslib.as_ctypes_type(dtype)
    return ctypes.cast(int(location), ctypes.POINTER(cell))


def call_address(location: int, argument: Any) -> None:
    BY_ADDRESS[location].body(argument)


def call_python(identity: int) -> None:
    ctypes.cast(int(identity), ctypes.py_object).value()


class _Lanes(np.ndarray[Any, Any]):
    """A register is a value: ``a += b`` must not change another name for ``a``."""

    __iadd__: Any = np.ndarray.__add__
    __isub__: Any = np.ndarray.__sub__
    __imul__: Any = np.ndarray.__mul__


def _cells_of_lanes(matrix: Any, row: int, column: int) -> Any:
    if row < 0 or not 0 <= column <= matrix.shape[1] - LANES:
        raise IndexError("index is out of bounds")
    return matrix[row, column : column + LANES]


def load(matrix: Any, row: int, column: int) -> Any:
    return _cells_of_lanes(matrix, row, column).copy().view(_Lanes)


def store(matrix: Any, row: int, column: int, value: Any) -> None:
    _cells_of_lanes(matrix, row, column)[:] = value


def splat(value: float) -> Any:
    lanes = _Lanes(LANES)
    lanes.fill(value)
    return lanes


def add_lanes(value: Any) -> Any:
    return np.asarray(value).sum()


def choose(low: Any, high: Any, if_below: Any, otherwise: Any) -> Any:
    if isinstance(low, _Lanes):
        return np.where(low < high, if_below, otherwise).view(_Lanes)
    return if_below if low < high else otherwise


def _cells_at(location: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return np.ndarray(shape, np.float64, _MEMORY, location - _FIRST_ADDRESS, strides)


def run_tiles(size: Any, a: Any, b: Any, c: Any, ahead: Any) -> None:
    count, rows, columns, depth, accumulate = size
    (a, a_row, a_column, a_next), (b, b_row, b_next), (c, c_row, c_next) = a, b, c
    left = _cells_at(a, (count, rows, depth), (a_next, a_row, a_column))
    right = _cells_at(b, (count, depth, columns), (b_next, b_row, 8))
    out = _cells_at(c, (count, rows, columns), (c_next, c_row, 8))
    out[...] = out + left @ right if accumulate else left @ right


def count_shared_bits(left: Any, first: int, right: Any, counts: Any, column: int) -> None:
    both = (left[:, first : first + LANES, None] & right[:, None, :]).view(np.uint64)
    counts[:, column : column + right.shape[1]] = np.bitwise_count(both).sum(0)


def lapack_eigh(matrix: Any, values: Any, work: Any) -> bool:
    if not np.isfinite(matrix).all():
        return False
    values[:], matrix.T[:] = np.linalg.eigh(matrix)
    return True
