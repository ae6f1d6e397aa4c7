"""What a function reads from outside itself. Numba freezes all of that into the machine code."""

import dis
import enum
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Their versions stand for their contents in the cache's key.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


class Linked:
    """Machine code that callers reach through a linker symbol, and so do not contain."""

    interface: str  # All that a caller's machine code knows of it.

    def load(self) -> Any:
        """Make the symbol ready to be linked."""
        raise NotImplementedError


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bodies(constant)


@functools.cache
def _global_names(code: CodeType) -> list[str]:
    steps = (step for body in _bodies(code) for step in dis.get_instructions(body))
    return [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]


def globals_read(function: Any) -> dict[str, Any]:
    names = _global_names(function.__code__)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def describe(value: Any, seen: list[Any], attributes: tuple[str, ...] = ()) -> Iterator[Any]:
    """Yield text that changes whenever this value does, and each `Linked` that it refers to.

    Of a module, only these ``attributes`` count: the names that its reader mentions.
    """
    if isinstance(value, Linked):
        yield value
    elif isinstance(value, FunctionType):
        yield from _describe_function(value, seen)
    elif isinstance(value, ModuleType | type):
        yield from _describe_namespace(value, seen, attributes)
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype} {value.shape} {value.strides} {value.tobytes().hex()}"
    elif isinstance(value, tuple):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for member in value:
            yield from describe(member, seen, attributes)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        yield from describe(value.co_consts, seen)
    elif isinstance(wrapped := getattr(value, "__wrapped__", None), FunctionType):
        yield from describe(wrapped, seen)  # An inline function, an intrinsic, or Numba's own.
    else:
        yield repr(value)


def _describe_function(function: FunctionType, seen: list[Any]) -> Iterator[Any]:
    yield f"{function.__module__}.{function.__name__}"
    if function in seen or _in_library(function.__module__):
        return
    seen.append(function)
    attributes = tuple(name for body in _bodies(function.__code__) for name in body.co_names)
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    read = (function.__code__, function.__defaults__, enclosed, *globals_read(function).values())
    yield from describe(read, seen, attributes)


def _describe_namespace(space: Any, seen: list[Any], attributes: tuple[str, ...]) -> Iterator[Any]:
    yield f"{space.__name__} {getattr(space, '_fields', '')}"
    if _in_library(getattr(space, "__module__", space.__name__)):
        return
    if isinstance(space, enum.EnumType):
        yield repr(list(space))
    elif isinstance(space, ModuleType):
        for name in attributes:
            if name in vars(space):
                others = tuple(other for other in attributes if other != name)
                yield from describe(vars(space)[name], seen, others)
