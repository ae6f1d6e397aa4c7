"""Numba's pipeline, less two things that kernels do not need: atomic counts and a first pass.

Counting references atomically takes a tenth of a small fit. No two threads ever share a count:
an array from Python gets a new one in each call, and the arrays in a parallel loop have none.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_ON_OWNER = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
# Numba prunes needless calls to these by name. So they keep its names, and are never inlined.
_STEPS = {"NRT_incref": 1, "NRT_decref": -1}


def _define_counting(module: Any) -> None:
    """An array's owner starts with its count, and is freed when that reaches zero."""
    free = ir.Function(module, _ON_OWNER, "NRT_MemInfo_call_dtor")
    for name, step in _STEPS.items():
        function = ir.Function(module, _ON_OWNER, name)
        function.attributes.add("noinline")
        builder, (owner,) = ir.IRBuilder(function.append_basic_block()), function.args
        with builder.if_then(cgutils.is_not_null(builder, owner)):
            place = builder.bitcast(owner, cgutils.intp_t.as_pointer())
            count = builder.add(builder.load(place), cgutils.intp_t(step))
            builder.store(count, place)
            if step < 0:
                with builder.if_then(cgutils.is_null(builder, count)):
                    builder.call(free, [owner])
        builder.ret_void()


class _InlineLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module repeat these, which take a tenth of the first run."""
        module.data_layout = self._codegen._data_layout


class _KernelLibrary(_InlineLibrary):
    def finalize(self) -> None:
        _define_counting(module := self.create_ir_module("counting"))
        self.add_ir_module(module)
        super().finalize()

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for name in _STEPS:  # Other users of Numba in this process keep the atomic ones.
            self._final_module.get_function(name).linkage = "internal"


class Pipeline(Compiler):
    """An inline function counts as the kernel that it is copied into does."""

    def define_pipelines(self) -> Any:
        state = self.state
        kind = _InlineLibrary if state.flags.forceinline else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
