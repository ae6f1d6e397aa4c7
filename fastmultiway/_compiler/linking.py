"""Compiling each kernel once, and linking it to its callers.

Kernels call each other through linker symbols. Numba would otherwise copy each callee into every
caller and optimise it again there, which multiplies the time of the first run.
"""

import collections
import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin

from .cache import cache_for, fingerprint
from .pipeline import Pipeline
from .references import Linked, describe
from .signatures import arrays_in, signature_of
from .target import COMPILER_LOCK

_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},  # The full gain, and NaN tests still work.
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}
_DEFINITIONS: collections.Counter[str] = collections.Counter()  # Of each kernel's name.


def emit_call(context: Any, builder: Any, callee: Any, signature: Any, arguments: Any) -> Any:
    status, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return value


def _lent(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A value whose arrays have no owner, so that a callee spends no time counting references."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    for at, member in enumerate(kind.types if arrays_in(kind) else ()):
        part = _lent(context, builder, member, builder.extract_value(value, at))
        value = builder.insert_value(value, part, at)
    return value


def declare(callee: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba to type a call with this signature, and to lower it with ``emit``."""
    members = {"key": callee, "cases": [signature], "unsafe_casting": False}
    infer_global(callee, types.Function(type("Call", (ConcreteTemplate,), members)))
    lower_builtin(callee, *signature.args)(emit)


def _layout(kind: Any) -> str:
    """A type in full. Numba's name for a named tuple leaves out its module and its fields."""
    if not isinstance(kind, types.BaseTuple):
        return str(kind)
    owner = getattr(kind, "instance_class", tuple)
    return f"{owner}{getattr(kind, 'fields', '')}({', '.join(map(_layout, kind))})"


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """Looking for cycles among the compiler's live objects takes an eighth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Kernel(Linked):
    """A function that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options, self.signature = function, options, signature_of(function)
        name = f"{function.__module__}.{function.__name__}"
        _DEFINITIONS[name] += 1  # A notebook or a factory can define one name many times.
        self.symbol = f"{name}.{_DEFINITIONS[name]}"
        kinds = (self.signature.return_type, *self.signature.args)
        self.interface = " ".join([self.symbol, *map(_layout, kinds)])
        self.dispatcher: Any = None
        self.address = 0
        self._loading = False
        declare(self, self.signature, self._emit_linked_call)

    def __call__(self, *arguments: Any) -> Any:
        try:
            return (self.dispatcher or self.load())(*arguments)
        except SystemError as error:
            # Ctrl-C lands while Numba builds a tuple of arrays to return, and comes out wrapped.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    def load(self) -> Any:
        with COMPILER_LOCK:
            if self._loading:
                raise TypeError(f"The kernel {self.function.__name__} calls itself. Use a loop.")
            if self.dispatcher is None:
                self._loading = True
                try:
                    self.dispatcher = self._compile(self._load_callees())
                finally:
                    self._loading = False
        return self.dispatcher

    def _load_callees(self) -> str:
        """Load what this kernel links to, and return its fingerprint."""
        description = [self.interface, str(self.options)]
        for part in describe(self.function, []):
            if isinstance(part, Linked):
                part.load()
            description.append(part.interface if isinstance(part, Linked) else part)
        return fingerprint(description)

    def _compile(self, stamp: str) -> Any:
        # The machine code is named after this, and the linker keeps the first of two namesakes.
        self.function.__qualname__ = f"{self.function.__name__}_{stamp}"
        dispatcher = njit(**_OPTIONS, **self.options)(self.function)
        dispatcher._cache = cache_for(self.function, stamp)
        with _collection_paused():
            dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        (compiled,) = dispatcher.overloads.values()
        self.address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        binding.add_symbol(self.symbol, self.address)
        return dispatcher

    def _emit_linked_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        self.load()  # In case the caller is a plain Numba function.
        shape = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, shape, self.symbol)
        # If the result has no arrays, no view of an argument outlives the call.
        if not arrays_in(signature.return_type):
            arguments = [
                _lent(context, builder, *pair)
                for pair in zip(signature.args, arguments, strict=True)
            ]
        return emit_call(context, builder, callee, signature, arguments)


class Routine(Kernel):
    """A kernel with no wrapper for Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, no_cpython_wrapper=True)

    def __call__(self, *arguments: Any) -> Any:
        name = self.function.__name__
        raise TypeError(f"Only kernels can call the routine {name}. Declare it with @kernel.")


class Inline:
    """A function that Numba copies into each caller, and that Python runs as Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.dispatcher = njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
        self._numba_type_ = types.Dispatcher(self.dispatcher)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)
