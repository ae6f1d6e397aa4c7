"""The register tile of bit counts, written as LLVM vector code.

LLVM picks the instructions: a vector population count where there is one, and table look-ups
within registers elsewhere.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .decorators import intrinsic
from .lanes import emit_splat
from .target import LANES

# A tile compares `LANES` sets with a panel of two registers. Its sums fill half of the registers.
PANEL = 2 * LANES

_WORD = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, LANES)


@intrinsic
def count_shared_bits(
    typing_context: Any, left: Any, first: Any, right: Any, counts: Any, column: Any
) -> Any:
    """``counts[i, column + j] = Σ_w popcount(left[w, first + i] & right[w, j])``.

    The panels ``left`` and ``right`` have shape (words, `PANEL`), and ``counts`` has `LANES` rows.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def place(argument: int, row: Any, start: Any, offset: int) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, values[argument])
            index = [row, builder.add(start, _WORD(offset))]
            check = context.enable_boundscheck
            return cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=check)

        def vector_at(*where: Any) -> Any:
            return builder.bitcast(place(*where), _WORDS.as_pointer())

        shape, name = ir.FunctionType(_WORDS, [_WORDS]), f"llvm.ctpop.v{LANES}i64"
        popcount = cgutils.get_or_insert_function(builder.module, shape, name)
        offsets = range(0, PANEL, LANES)
        cells = [(i, j) for i in range(LANES) for j in offsets]
        sums = {cell: cgutils.alloca_once_value(builder, _WORDS(None)) for cell in cells}
        panel = context.make_array(left)(context, builder, values[0])
        with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as word:
            theirs = {
                j: builder.load(vector_at(2, word.index, _WORD(0), j), align=8) for j in offsets
            }
            for i in range(LANES):
                ours = emit_splat(builder, builder.load(place(0, word.index, values[1], i)))
                for j in offsets:
                    shared = builder.call(popcount, [builder.and_(ours, theirs[j])])
                    builder.store(builder.add(builder.load(sums[i, j]), shared), sums[i, j])
        for i, j in cells:
            builder.store(builder.load(sums[i, j]), vector_at(3, _WORD(i), values[4], j), align=8)

    return types.none(left, types.int64, right, counts, types.int64), emit
