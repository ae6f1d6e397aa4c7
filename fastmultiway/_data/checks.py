"""Checks on scalar options, and the library's limits."""

import difflib
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = "int | np.random.Generator | np.random.SeedSequence | None"

NOTHING = np.empty(0)  # For a kernel's optional vector.

MAX_MODES = 16
MAX_CELLS = 2**31
MAX_MODELS = 20_000
MAX_RESAMPLES = 1_000_000
MAX_STARTS = 100_000
MAX_PENALTIES = 10_000
MAX_SQUARE = 5_000  # Rows of a square matrix whose work is cubic: 200 MB a copy, and minutes.


def whole(value: Any, name: str, low: int = 1, high: float = math.inf) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be a whole number, not {value!r}.")
        value = int(value)
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}.")
    if value > high:
        raise ValueError(f"{name} must be at most {high:,}, not {value:,}.")
    return value


def real(value: Any, name: str, high: float = math.inf, *, positive: bool = False) -> float:
    """A finite number from 0 to ``high``."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}.")
        value = float(value)
    if not (0.0 <= value <= high and value < math.inf) or (positive and value == 0.0):
        lower = "above 0" if positive else "at least 0"
        upper = "finite" if high == math.inf else f"at most {high:g}"
        raise ValueError(f"{name} must be {lower} and {upper}, not {value}.")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or np.ndim(value) > 0


def rising(values: Any, name: str) -> Array | None:
    """The distinct penalties of a path, in rising order."""
    if values is None:
        return None
    values = values if is_sequence(values) else [values]
    whole(len(values), f"The number of values in {name}", 1, MAX_PENALTIES)
    return np.unique([real(value, f"Each value in {name}") for value in values])


def within_limit(shape: Iterable[int], what: str, advice: str) -> None:
    cells = math.prod(map(int, shape))
    if cells > MAX_CELLS:
        raise ValueError(
            f"{what} would hold {cells:,} cells, above the limit of {MAX_CELLS:,}. {advice}"
        )


def within_square(size: int, what: str, advice: str = "Give that mode a lower rank.") -> None:
    if size > MAX_SQUARE:
        raise ValueError(
            f"{what} needs a square matrix of {size:,} rows, above the limit of {MAX_SQUARE:,}. "
            f"{advice}"
        )


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def known_options(
    function: str, options: Iterable[str], *accepted: Callable[..., Any] | Collection[str]
) -> None:
    """Refuse an option in the name of the public function that was called.

    ``accepted`` holds collections of names, and functions whose keyword-only parameters count.
    """
    known = [name for a in accepted for name in (_keywords(a) if callable(a) else a)]
    for option in options:
        if option not in known:
            near = difflib.get_close_matches(option, known, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {option!r}.{hint}")


def generator(rng: Any) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a non-negative integer, a numpy Generator or None, not {rng!r}."
        ) from None


def _draw_seed(rng: Any) -> int:
    return int(generator(rng).integers(2**62))


_cached_seed = functools.lru_cache(maxsize=16)(_draw_seed)


def kernel_seed(rng: Any) -> int:
    """A seed for the kernels. Making a generator costs a tenth of a small fit, hence the cache."""
    return _cached_seed(rng) if type(rng) is int else _draw_seed(rng)
