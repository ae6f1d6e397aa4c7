"""The array types of kernel signatures, with views and allocation that compile quickly.

All arrays are in C order. The ``Const`` types also accept read-only arrays.
"""

from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from .decorators import inline, intrinsic, routine
from .stand_ins import OUTSIDE_ARRAY

Vector = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C")]
Matrix = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C")]
Integers = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
ConstVector = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
ConstMatrix = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]
ConstIntegers = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]


def _require_c_order(array: Any) -> None:
    if getattr(array, "layout", None) != "C":
        raise TypingError(f"Only an array in C order can be viewed in another shape, not {array}.")


def _check_fit(context: Any, builder: Any, size: Any, start: Any, rows: Any, columns: Any) -> None:
    cells = builder.mul(rows, columns)
    negative = cgutils.is_neg_int(builder, builder.or_(start, builder.or_(rows, columns)))
    beyond = builder.icmp_signed(">", builder.add(start, cells), size)
    outside = builder.or_(negative, builder.and_(beyond, cgutils.is_not_null(builder, cells)))
    with cgutils.if_unlikely(builder, outside):
        context.call_conv.return_user_exc(builder, IndexError, (OUTSIDE_ARRAY,))


def _view(context: Any, builder: Any, signature: Any, parent: Any, start: Any, shape: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, parent)
    view = context.make_array(signature.return_type)(context, builder)
    strides = [source.itemsize]
    if len(shape) == 2:
        strides.insert(0, builder.mul(shape[1], source.itemsize))
    populate_array(
        view,
        data=builder.gep(source.data, [start]),
        shape=shape,
        strides=strides,
        itemsize=source.itemsize,
        meminfo=source.meminfo,
    )
    return impl_ret_borrowed(context, builder, signature.return_type, view._getvalue())


@intrinsic
def matrix_at(typing_context: Any, array: Any, start: Any, rows: Any, columns: Any) -> Any:
    """View an array's cells from ``start`` on as a matrix."""
    _require_c_order(array)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if context.enable_boundscheck:
            size = context.make_array(array)(context, builder, values[0]).nitems
            _check_fit(context, builder, size, *values[1:])
        return _view(context, builder, signature, values[0], values[1], values[2:])

    return array.copy(ndim=2)(array, types.int64, types.int64, types.int64), emit


@intrinsic
def flat(typing_context: Any, array: Any) -> Any:
    """View all of an array's cells as a vector."""
    _require_c_order(array)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = context.make_array(array)(context, builder, values[0]).nitems
        return _view(context, builder, signature, values[0], size.type(0), [size])

    return array.copy(ndim=1)(array), emit


@intrinsic
def address(typing_context: Any, array: Any) -> Any:
    """The address of an array's first cell.

    Numba frees an array after its last use by name. So take the address only of an argument,
    or of an array that is used again after the address is.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.int64))

    return types.int64(array), emit


@intrinsic
def pointer(typing_context: Any, location: Any, dtype: Any) -> Any:
    """Make an address indexable as cells of a NumPy scalar type. Nothing checks the indices."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@inline
def as_int(index: Any) -> int:
    """Signed, as signatures want. ``prange`` counts without a sign."""
    return np.int64(index)  # type: ignore[return-value]


@routine
def new_matrix(rows: int, columns: int) -> Matrix:
    """A matrix whose cells are not yet set."""
    return np.empty((rows, columns))


@routine
def new_vector(size: int) -> Vector:
    """A vector whose cells are not yet set."""
    return flat(new_matrix(1, size))


@routine
def new_integers(size: int) -> Integers:
    """The integers from 0 up to ``size``."""
    values = np.empty(size, np.int64)
    for i in range(size):
        values[i] = i
    return values


@routine
def fill(target: Vector, value: float) -> None:
    """``target[:] = value``."""
    for i in range(target.size):
        target[i] = value


@routine
def zeros(rows: int, columns: int) -> Matrix:
    """A matrix of zeros."""
    result = new_matrix(rows, columns)
    fill(flat(result), 0.0)
    return result


@routine
def assign(target: Vector, source: ConstVector) -> None:
    """Copy ``source`` into the front of ``target``."""
    for i in range(source.size):
        target[i] = source[i]


@routine
def copy(source: ConstMatrix) -> Matrix:
    """A writable copy."""
    result = new_matrix(source.shape[0], source.shape[1])
    assign(flat(result), flat(source))
    return result


@routine
def transpose(source: ConstMatrix) -> Matrix:
    """``source.T``, as a copy in C order."""
    rows, columns = source.shape
    result = new_matrix(columns, rows)
    for i in range(rows):
        for j in range(columns):
            result[j, i] = source[i, j]
    return result
