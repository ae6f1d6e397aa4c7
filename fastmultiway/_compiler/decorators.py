"""The decorators that make a function a kernel. They work in any module.

A kernel has one signature, read from its annotations, so no input compiles it twice.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import extending, types
from numba.core import cgutils

from . import stand_ins
from .interpreter import Interpreted
from .linking import Inline, Kernel, Routine, emit_call
from .target import INTERPRETED

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Kernel] = []


def _define(function: Function, kind: type[Kernel], **options: bool) -> Function:
    if INTERPRETED:
        return cast(Function, Interpreted(function))
    KERNELS.append(compiled := kind(function, **options))
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a serial function that Python and other kernels can call."""
    return _define(function, Kernel)


def parallel_kernel(function: Function) -> Function:
    """Compile with ``@njit(parallel=True)``. Call it only inside ``threads.team``."""
    return _define(function, Kernel, parallel=True)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, which saves building its Python wrapper."""
    return _define(function, Routine)


def inline(function: Function) -> Function:
    """Compile a few lines into each caller, for any types. Called from Python, they stay Python."""
    return cast(Function, Interpreted(function, typed=False) if INTERPRETED else Inline(function))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define a function in LLVM code. Its namesake in `stand_ins` does the same in Python."""
    stand_in = getattr(stand_ins, definition.__name__)
    return stand_in if INTERPRETED else extending.intrinsic(definition)


def address_of(function: Callable[..., Any]) -> int:
    """The machine address of a kernel, for `call_address`."""
    compiled = cast(Kernel, function)
    compiled.load()
    return compiled.address


@intrinsic
def call_address(typing_context: Any, address: Any, argument: Any) -> Any:
    """Call the kernel of one argument at an address, so that callers need not link to it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shape = context.call_conv.get_function_type(types.none, [argument])
        callee = builder.inttoptr(values[0], shape.as_pointer())
        return emit_call(context, builder, callee, types.none(argument), values[1:])

    return types.none(types.int64, argument), emit


@intrinsic
def call_python(typing_context: Any, identity: Any) -> Any:
    """Call the Python function that has this `id`, with no arguments, and raise what it raises.

    It waits for the interpreter's lock, so call it seldom, and never in a parallel loop.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), [])
        python.decref(result)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return types.none(types.int64), emit
