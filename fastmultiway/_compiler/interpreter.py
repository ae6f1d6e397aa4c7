"""Running kernels as Python, under ``NUMBA_DISABLE_JIT=1``, for debuggers and coverage.

The source runs as it is. What changes is the values that it gets, so that they behave as compiled
ones do: division by zero gives inf or NaN, integers wrap, and a record's fields are attributes.
"""

import functools
import math
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from .references import globals_read
from .signatures import signature_of

# Where compiled code gives inf or NaN, these raise in Python, or return a float that does later.
_STRICT = ("copysign", "cos", "exp", "expm1", "hypot", "log", "log1p", "sin", "sqrt")
_MATH = SimpleNamespace(**vars(math) | {name: getattr(np, name) for name in _STRICT})


class _Record:
    """A row of a structured array. NumPy's own records hide a field that is named ``size``."""

    _row: Any

    def __init__(self, row: Any) -> None:
        vars(self)["_row"] = row

    def __getitem__(self, field: str) -> Any:
        return self._row[field]

    def __setitem__(self, field: str, value: Any) -> None:
        self._row[field] = value

    __getattr__, __setattr__ = __getitem__, __setitem__


class _Table(np.ndarray[Any, Any]):
    """A structured array whose rows are `_Record`."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Record(found) if isinstance(found, np.void) else found

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value._row if isinstance(value, _Record) else value)


def _convert(value: Any, kind: Any, leaf: Callable[[Any, Any], Any]) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return leaf(value, kind)
    members = [_convert(*pair, leaf) for pair in zip(value, kind, strict=True)]
    return kind.instance_class(*members) if hasattr(kind, "instance_class") else tuple(members)


def _entering(value: Any, kind: Any) -> Any:
    if isinstance(kind, types.Record):
        return _Record(value)
    if isinstance(kind, types.Array):
        same_cells = (value.dtype, value.ndim) == (as_dtype(kind.dtype), kind.ndim)
        ordered = value.flags.c_contiguous or kind.layout != "C"
        if not (same_cells and ordered and (value.flags.writeable or not kind.mutable)):
            raise TypeError(f"No matching definition: the kernel takes {kind}.")
        return value.view(_Table) if value.dtype.names else np.asarray(value)
    return bool(value) if kind == types.boolean else as_dtype(kind).type(value)


def _leaving(value: Any, kind: Any) -> Any:
    is_scalar = isinstance(kind, types.Number | types.Boolean)
    return as_dtype(kind).type(value).item() if is_scalar else value


class Interpreted:
    """A function of any of the decorators' kinds. Only a ``typed`` one has a signature."""

    def __init__(self, function: Callable[..., Any], typed: bool = True) -> None:
        functools.update_wrapper(self, function)
        self.function: Any = function
        self.signature = signature_of(function) if typed else None
        self.address = len(BY_ADDRESS) + 1
        BY_ADDRESS[self.address] = self

    def __call__(self, *arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            if self.signature is None:
                return self.body(*arguments)
            given = _convert(arguments, types.Tuple(self.signature.args), _entering)
            return _convert(self.body(*given), self.signature.return_type, _leaving)

    def load(self) -> None:
        """There is nothing to compile."""

    @functools.cached_property
    def body(self) -> Callable[..., Any]:
        """The function, calling other kernels directly with NumPy's floats and `math`."""
        function, names = self.function, {**self.function.__globals__, "float": np.float64}
        code = function.__code__
        literals = (np.float64(c) if isinstance(c, float) else c for c in code.co_consts)
        code = code.replace(co_consts=tuple(literals))
        for name, value in globals_read(function).items():
            if value is math:
                names[name] = _MATH
            elif isinstance(value, Interpreted):
                names[name] = value.body
        return FunctionType(code, names, None, function.__defaults__, function.__closure__)


BY_ADDRESS: dict[int, Interpreted] = {}
