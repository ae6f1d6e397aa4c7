"""A kernel's one signature, read from its annotations."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import register_model

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}


class _TupleWithConst(types.NamedTuple):
    """A named tuple whose ``Const`` fields take writable and read-only arrays alike.

    Numba converts a lone array to its read-only type, but not an array in a named tuple.
    """

    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        if getattr(other, "instance_class", None) is not self.instance_class:
            return None
        steps = [typing_context.can_convert(*pair) for pair in zip(other, self, strict=True)]
        safe = all(step is not None and step <= Conversion.safe for step in steps)
        return Conversion.safe if safe else None


register_model(_TupleWithConst)(models.TupleModel)


@lower_cast(types.NamedTuple, _TupleWithConst)
@lower_cast(types.NamedUniTuple, _TupleWithConst)
def _cast_fields(context: Any, builder: Any, given: Any, wanted: Any, value: Any) -> Any:
    fields = zip(cgutils.unpack_tuple(builder, value), given, wanted, strict=True)
    return context.make_tuple(builder, wanted, [context.cast(builder, *field) for field in fields])


def arrays_in(kind: Any) -> list[Any]:
    """The array types in a Numba type, however deep in tuples."""
    if isinstance(kind, types.BaseTuple):
        return [array for member in kind for array in arrays_in(member)]
    return [kind] if isinstance(kind, types.Array) else []


def _numba_type(hint: Any, owner: str) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is typing.Annotated:
        return hint.__metadata__[0]
    if typing.get_origin(hint) is tuple:
        return types.Tuple([_numba_type(member, owner) for member in typing.get_args(hint)])
    if not hasattr(hint, "_fields"):
        raise TypeError(
            f"{owner} must be annotated with int, float, bool, None, an array type such as Matrix, "
            f"or a tuple or NamedTuple of those, not {hint!r}."
        )
    hints = typing.get_type_hints(hint, include_extras=True)
    fields = [_numba_type(field, f"{hint.__name__}.{name}") for name, field in hints.items()]
    if all(array.mutable for field in fields for array in arrays_in(field)):
        return types.BaseTuple.from_types(fields, hint)
    return _TupleWithConst(fields, hint)


def signature_of(function: Callable[..., Any]) -> Any:
    hints = typing.get_type_hints(function, include_extras=True)
    result, *arguments = (
        _numba_type(hints.get(name, "nothing"), f"In the kernel {function.__name__}, {name!r}")
        for name in ("return", *inspect.getargs(function.__code__).args)
    )
    return result(*arguments)
