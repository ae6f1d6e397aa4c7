"""The decorators that compile every kernel, and the one place that sets Numba's options.

A kernel has one signature, read from its annotations, so no input compiles it twice. Kernels
call each other through linker symbols. Numba would otherwise copy each callee into every
caller and optimise it again there, which multiplies the time of the first run.
"""

import functools
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from llvmlite import binding
from numba import njit, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, is_jitted, lower_builtin

from .cache import cache_for

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},  # The full gain, and NaN tests still work.
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}

KERNELS: list["Kernel"] = []


def _numba_type(hint: Any) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is typing.Annotated:
        return hint.__metadata__[0]
    if typing.get_origin(hint) is tuple:
        return types.Tuple([_numba_type(member) for member in typing.get_args(hint)])
    fields = typing.get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], hint)


def _callees(function: Callable[..., Any]) -> Iterator["Kernel"]:
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if isinstance(value, Kernel):
            yield value
        elif is_jitted(value):
            yield from _callees(value.py_func)


def _emit_call(context: Any, builder: Any, callee: Any, signature: Any, arguments: Any) -> Any:
    status, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return value


def _holds_arrays(kind: Any) -> bool:
    members = kind.types if isinstance(kind, types.BaseTuple) else ()
    return isinstance(kind, types.Array) or any(map(_holds_arrays, members))


def _lent(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A value whose arrays have no owner, so that a callee spends no time counting references."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    for at, member in enumerate(kind.types if _holds_arrays(kind) else ()):
        part = _lent(context, builder, member, builder.extract_value(value, at))
        value = builder.insert_value(value, part, at)
    return value


def declare(callee: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba to type a call with this signature, and to lower it with ``emit``."""
    members = {"key": callee, "cases": [signature], "unsafe_casting": False}
    infer_global(callee, types.Function(type("Call", (ConcreteTemplate,), members)))
    lower_builtin(callee, *signature.args)(emit)


class Kernel:
    """A function that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        functools.update_wrapper(self, function)
        hints = typing.get_type_hints(function, include_extras=True)
        result = _numba_type(hints.pop("return"))
        self.signature = result(*map(_numba_type, hints.values()))
        self.function = function
        self.options = options
        self.symbol = f"{function.__module__}.{function.__name__}"
        self.dispatcher: Any = None
        self.address = 0
        declare(self, self.signature, self._emit_linked_call)
        KERNELS.append(self)

    def __call__(self, *arguments: Any) -> Any:
        return (self.dispatcher or self.load())(*arguments)

    def load(self) -> Any:
        with global_compiler_lock:
            if self.dispatcher is None:
                for callee in _callees(self.function):
                    callee.load()
                dispatcher = njit(**_OPTIONS, **self.options)(self.function)
                dispatcher._cache = cache_for(self.function)
                dispatcher.compile(self.signature)
                dispatcher.disable_compile()
                (compiled,) = dispatcher.overloads.values()
                name = compiled.fndesc.llvm_func_name
                self.address = compiled.library.get_pointer_to_function(name)
                binding.add_symbol(self.symbol, self.address)
                self.dispatcher = dispatcher
        return self.dispatcher

    def _emit_linked_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, shape, self.symbol)
        # If the result has no arrays, no view of an argument outlives the call.
        if not _holds_arrays(signature.return_type):
            arguments = [
                _lent(context, builder, *pair)
                for pair in zip(signature.args, arguments, strict=True)
            ]
        return _emit_call(context, builder, callee, signature, arguments)


class _Routine(Kernel):
    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.symbol} has no Python wrapper. Declare it with @kernel.")


def kernel(function: Function) -> Function:
    """Compile a serial function that Python and other kernels can call."""
    return cast(Function, Kernel(function))


def parallel_kernel(function: Function) -> Function:
    """Compile with ``@njit(parallel=True)``. Call it only inside ``threads.team``."""
    return cast(Function, Kernel(function, parallel=True))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, which saves building its Python wrapper."""
    return cast(Function, _Routine(function, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    """Compile a few lines into each caller."""
    return cast(Function, njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function))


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
        return _emit_call(context, builder, callee, types.none(argument), values[1:])

    return types.none(types.int64, argument), emit
