"""Register tiles: the innermost loops of every matrix product, written as LLVM vector code.

Each cell of a result is one chain of multiply-adds in order of depth. So the bits of a product
do not depend on the tile, the blocking or the number of threads.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .decorators import intrinsic
from .lanes import INT32, VECTOR, emit_splat
from .pipeline import hint_loop
from .target import LANES

# The most rows for a tile 1, 2 or 3 vectors wide, so that its sums stay in registers.
MAX_ROWS = (8, 8, 8) if LANES == 8 else (8, 6, 4)

_INT = ir.IntType(64)
_BYTES = 8 * LANES
_CACHE_LINE = 64


class _Emitter:
    """Vector operations on integer addresses."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, shape, name)
        return self.builder.call(function, arguments)

    def offset(self, base: Any, index: Any, step: Any) -> Any:
        index, step = (_INT(n) if isinstance(n, int) else n for n in (index, step))
        return self.builder.gep(base, [self.builder.mul(index, step)])

    def broadcast(self, place: Any) -> Any:
        cell = self.builder.bitcast(place, ir.DoubleType().as_pointer())
        return emit_splat(self.builder, self.builder.load(cell))

    def load(self, place: Any, mask: Any) -> Any:
        place = self.builder.bitcast(place, VECTOR.as_pointer())
        if mask is None:
            return self.builder.load(place, align=8)
        name = f"llvm.masked.load.v{LANES}f64.p0"
        return self.call(name, VECTOR, place, INT32(8), mask, VECTOR(None))

    def store(self, value: Any, place: Any) -> None:
        self.builder.store(value, self.builder.bitcast(place, value.type.as_pointer()), align=8)

    def store_lanes(self, pairs: list[tuple[Any, Any]], count: Any) -> None:
        """Store the first lanes one by one, since masked stores are slow on some processors."""
        for lane in range(LANES - 1):
            with self.builder.if_then(self.builder.icmp_signed(">", count, _INT(lane))):
                for value, place in pairs:
                    cell = self.builder.extract_element(value, INT32(lane))
                    self.store(cell, self.offset(place, lane, 8))

    def prefetch(self, place: Any) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), place, INT32(0), INT32(2), INT32(1))


def _emit_tiles(emit: _Emitter, job: Any, rows: int, vectors: int, mask: Any) -> None:
    builder = emit.builder
    cells = [(i, j) for i in range(rows) for j in range(vectors)]
    # The last vector ends at the last column, and may overlap the one before it.
    last = builder.mul(builder.sub(job.columns, _INT(LANES)), _INT(8)) if vectors > 1 else 0
    starts = [*range(0, (vectors - 1) * _BYTES, _BYTES), last]
    sums = {cell: cgutils.alloca_once(builder, VECTOR) for cell in cells}
    with cgutils.for_range(builder, job.count) as tile:
        a = emit.offset(job.a, tile.index, job.a_next)
        b = emit.offset(job.b, tile.index, job.b_next)
        c = emit.offset(job.c, tile.index, job.c_next)
        ahead = emit.offset(job.ahead, tile.index, job.ahead_next)
        out = {(i, j): emit.offset(emit.offset(c, i, job.c_row), starts[j], 1) for i, j in cells}
        for cell in cells:
            builder.store(VECTOR(None), sums[cell])
        with builder.if_then(cgutils.is_not_null(builder, job.accumulate)):
            for cell in cells:
                builder.store(emit.load(out[cell], mask), sums[cell])
        with cgutils.for_range(builder, job.depth) as step:
            a_column = emit.offset(a, step.index, job.a_column)
            b_row = emit.offset(b, step.index, job.b_row)
            wanted = emit.offset(ahead, step.index, job.ahead_step)
            for line in range(max(1, vectors * _BYTES // _CACHE_LINE)):
                emit.prefetch(emit.offset(wanted, line, _CACHE_LINE))
            right = [emit.load(emit.offset(b_row, start, 1), mask) for start in starts]
            for i in range(rows):
                left = emit.broadcast(emit.offset(a_column, i, job.a_row))
                for j in range(vectors):
                    terms = left, right[j], builder.load(sums[i, j])
                    total = emit.call(f"llvm.fmuladd.v{LANES}f64", VECTOR, *terms)
                    builder.store(total, sums[i, j])
            latch = builder.block
        hint_loop(latch, "unroll.disable")  # That costs seconds to compile, and gains nothing.
        results = [(builder.load(sums[cell]), out[cell]) for cell in cells]
        if mask is None:
            for result in results:
                emit.store(*result)
        else:
            emit.store_lanes(results, job.columns)


@intrinsic
def run_tiles(typing_context: Any, size: Any, a: Any, b: Any, c: Any, ahead: Any) -> Any:
    """Compute ``c = a @ b``, or add it, for a run of equal tiles.

    The arguments are tuples of addresses and strides in bytes, named below. Each ``next`` is the
    stride from tile to tile. ``ahead`` is memory to prefetch, one ``step`` per unit of depth.
    """
    names = (
        ("count", "rows", "columns", "depth", "accumulate"),
        ("a", "a_row", "a_column", "a_next"),
        ("b", "b_row", "b_next"),
        ("c", "c_row", "c_next"),
        ("ahead", "ahead_step", "ahead_next"),
    )

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit, job = _Emitter(builder), SimpleNamespace()
        for group, value in zip(names, values, strict=True):
            vars(job).update(zip(group, cgutils.unpack_tuple(builder, value), strict=True))
        for name in ("a", "b", "c", "ahead"):
            setattr(job, name, builder.inttoptr(getattr(job, name), cgutils.voidptr_t))
        lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
        mask = builder.icmp_signed("<", lanes, emit_splat(builder, job.columns))
        # A key's digits, in base 16, are the width in vectors (0 for less than one) and the rows.
        covering = builder.udiv(builder.add(job.columns, _INT(LANES - 1)), _INT(LANES))
        partial = builder.icmp_signed("<", job.columns, _INT(LANES))
        key = builder.add(
            builder.mul(builder.select(partial, _INT(0), covering), _INT(16)), job.rows
        )
        done = builder.append_basic_block("done")
        switch = builder.switch(key, done)
        for vectors, most in enumerate((MAX_ROWS[0], *MAX_ROWS)):
            for rows in range(1, most + 1):
                block = builder.append_basic_block("tile")
                switch.add_case(_INT(16 * vectors + rows), block)
                builder.position_at_end(block)
                _emit_tiles(emit, job, rows, max(vectors, 1), None if vectors else mask)
                builder.branch(done)
        builder.position_at_end(done)

    return types.none(*(types.UniTuple(types.int64, len(group)) for group in names)), generate
