"""Numba's pipeline, less what kernels do not need: atomic counts, some passes and most unrolling.

Counting references atomically takes a tenth of a small fit. No two threads ever share a count:
an array from Python gets a new one in each call, and the arrays in a parallel loop have none.
The rest takes a fifth of the first run, and makes no kernel faster.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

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


def hint_loop(latch: Any, hint: str) -> None:
    """Give LLVM a hint on the loop whose last block this is."""
    module = latch.module
    named = module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{hint}")])
    loop = ir.values.MDValue(module, [named], name=str(len(module.metadata)))
    loop.operands = (loop, named)
    latch.terminator.set_metadata("llvm.loop", loop)


def _keep_rolled(function: Any) -> None:
    """Leave unrolling to the vectoriser, and to loops of a fixed length."""
    earlier = set()
    for block in function.blocks:
        earlier.add(id(block))
        jump = block.terminator
        goes_back = jump is not None and any(id(target) in earlier for target in jump.operands)
        if goes_back and "llvm.loop" not in jump.metadata:
            hint_loop(block, "unroll.runtime.disable")


class _InlineLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            _keep_rolled(function)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module repeat these."""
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
        (manager,) = super().define_pipelines()
        if not state.flags.auto_parallel.enabled:  # They serve closures and array expressions.
            unused = InlineClosureLikes, NopythonRewrites
            manager.passes = [step for step in manager.passes if step[0] not in unused]
            manager.finalize()
        return [manager]
