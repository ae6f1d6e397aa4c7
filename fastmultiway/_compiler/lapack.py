"""SciPy's LAPACK, for kernels. It is linked by name, since an address cannot be cached."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from .decorators import inline, intrinsic
from .references import Linked

_INT = ir.IntType(32)
_CHARACTER = ir.IntType(8)


class _Routine(Linked):
    def __init__(self, name: str) -> None:
        self.name, self.interface = name, f"fastmultiway.lapack.{name}"

    def load(self) -> None:
        address = get_cython_function_address("scipy.linalg.cython_lapack", self.name)
        binding.add_symbol(self.interface, address)

    def emit_call(self, builder: Any, *arguments: Any) -> Any:
        """Pass everything by reference, as Fortran does. Return whether the routine succeeded."""
        self.load()
        info = cgutils.alloca_once_value(builder, _INT(0))
        references = [
            value if value.type.is_pointer else cgutils.alloca_once_value(builder, value)
            for value in (*arguments, info)
        ]
        shape = ir.FunctionType(ir.VoidType(), [reference.type for reference in references])
        function = cgutils.get_or_insert_function(builder.module, shape, self.interface)
        builder.call(function, references)
        return cgutils.is_null(builder, builder.load(info))


_DSYEVD = _Routine("dsyevd")


@inline
def eigh_work_size(size: int) -> int:
    """What ``dsyevd`` asks for: 2n² + 6n + 1 floats, and 5n + 3 integers."""
    return 2 * size * size + 11 * size + 4


@intrinsic
def lapack_eigh(typing_context: Any, matrix: Any, values: Any, work: Any) -> Any:
    """Overwrite a symmetric matrix with its eigenvectors, as rows, by rising eigenvalue.

    ``work`` has `eigh_work_size` cells. Returns whether LAPACK converged.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        a, w, room = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, given, strict=True)
        )
        size = builder.trunc(w.nitems, _INT)
        n_integers = builder.add(builder.mul(size, _INT(5)), _INT(3))
        n_floats = builder.sub(builder.trunc(room.nitems, _INT), n_integers)
        with_vectors, upper = _CHARACTER(ord("V")), _CHARACTER(ord("U"))
        return _DSYEVD.emit_call(
            builder, with_vectors, upper, size, a.data, size, w.data,
            room.data, n_floats, builder.gep(room.data, [n_floats]), n_integers,
        )  # fmt: skip

    return types.boolean(matrix, values, work), emit
