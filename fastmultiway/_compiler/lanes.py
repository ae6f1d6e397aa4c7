"""One vector register of float64 values, as a Numba type.

Numba vectorises only long loops. Rows of a dozen cells need these to leave scalar code. Callers
pad such rows with zeros, to a multiple of `LANES`.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import models, register_model

from .decorators import inline, intrinsic
from .linking import declare
from .target import LANES as LANES

VECTOR = ir.VectorType(ir.DoubleType(), LANES)
INT32 = ir.IntType(32)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("fastmultiway_lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT32, LANES)(None))


def _place(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    check = context.enable_boundscheck
    cells = [
        cgutils.get_item_pointer(context, builder, kind, array, [row, at], boundscheck=check)
        for at in ((column, builder.add(column, column.type(LANES - 1))) if check else (column,))
    ]
    return builder.bitcast(cells[0], VECTOR.as_pointer())


def _require_matrix(kind: Any, writable: bool) -> None:
    cells = (kind.dtype, kind.ndim, kind.layout) if isinstance(kind, types.Array) else None
    if cells != (types.float64, 2, "C") or (writable and not kind.mutable):
        raise TypingError(f"Lanes load from a ConstMatrix and store to a Matrix, not {kind}.")


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column : column + LANES]``."""
    _require_matrix(matrix, writable=False)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_place(context, builder, matrix, *values), align=8)

    return _LANES(matrix, types.int64, types.int64), emit


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """``matrix[row, column : column + LANES] = value``."""
    _require_matrix(matrix, writable=True)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[3], _place(context, builder, matrix, *values[:3]), align=8)

    return types.none(matrix, types.int64, types.int64, _LANES), emit


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """One value in every lane."""
    return _LANES(types.float64), lambda context, builder, _, given: emit_splat(builder, given[0])


@intrinsic
def add_lanes(typing_context: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = [builder.extract_element(values[0], INT32(lane)) for lane in range(LANES)]
        while len(parts) > 1:
            parts = list(map(builder.fadd, parts, parts[len(parts) // 2 :]))
        return parts[0]

    return types.float64(_LANES), emit


@intrinsic
def choose(typing_context: Any, low: Any, high: Any, if_below: Any, otherwise: Any) -> Any:
    """Lane by lane, ``if_below if low < high else otherwise``. It takes four floats too."""
    kind = _LANES if low == _LANES else types.float64

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return kind(kind, kind, kind, kind), emit


def _define(instruction: str, *operators: Any) -> None:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=("contract",))

    for symbol in operators:
        declare(symbol, _LANES(_LANES, _LANES), emit)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
declare(operator.neg, _LANES(_LANES), lambda context, builder, _, given: builder.fneg(given[0]))


@inline
def padded(size: int) -> int:
    """The next multiple of `LANES`."""
    return (size + LANES - 1) // LANES * LANES
